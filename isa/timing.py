"""The timing model that the scheduler, the control codes and the verifier share.

It joins `opcodes` and `units` (who runs what) to `latencies` (how far apart dependent instructions
must be). An instruction touches each register through a *port*: a register file, and a kind of
access to it. The distances are matrices indexed by the earlier port and then the later one.
"""

from __future__ import annotations

from functools import cache
from itertools import cycle
from typing import Final

from gass.errors import CompileError
from gass.isa.instruction import Instr
from gass.isa.latencies import DISTANCES, Tables
from gass.isa.opcode import Opcode
from gass.isa.opcodes import OPCODES
from gass.isa.operands import FILE_SIZES, Imm, Reg, physical
from gass.isa.queries import source
from gass.isa.target import Target
from gass.isa.units import UNITS
from gass.isa.units import Unit as Unit

SCOREBOARD_DELAY: Final = 2
"""Cycles until a scoreboard is raised. A wait that comes sooner passes straight through."""
BARRIER_DELAY: Final = 6
"""Cycles until BAR.DEFER_BLOCKING holds the warp. An access that comes sooner slips past it."""
LONGEST_STALL_WITHOUT_YIELD: Final = 11

_UNIT_KINDS: Final = dict.fromkeys(unit.kind for unit in UNITS[80].values())
_KINDS: Final = (*_UNIT_KINDS, "guard", "lo", "hi", "r2p", "dsum")
PORTS: Final = tuple((file, kind) for file in FILE_SIZES for kind in _KINDS)
_PORT: Final = {kind: {file: PORTS.index((file, kind)) for file in FILE_SIZES} for kind in _KINDS}
_GUARD: Final = _PORT["guard"]
_LOW, _HIGH = _PORT["lo"]["R"], _PORT["hi"]["R"]
_ADDEND_PORTS: Final = {"wide": (_LOW, _HIGH), "dmma": (_PORT["dsum"]["R"],)}
_PREDICATES: Final = [physical("P", index) for index in range(FILE_SIZES["P"])]

Access = tuple[Reg, int]
"""A register, and the index in PORTS through which it is read or written."""


class _Matrix(dict[int, list[int]]):
    """Distances by earlier port and later port. A row is built when it is first needed."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.longest = max(n for t in tables.values() for row in t.values() for n in row.values())

    def __missing__(self, port: int) -> list[int]:
        file, earlier = PORTS[port]
        cells = self.tables.get(file, {}).get(earlier, {})
        row = [cells.get(kind) or cells.get("*", 1) for kind in _KINDS] * len(FILE_SIZES)
        self[port] = row
        return row


def barrier_distance(earlier: Instr, later: Instr) -> int:
    """The cycles that must part a barrier from what it is to hold back, or else 0."""
    mods, held = earlier.mods, later.opcode
    is_late = earlier.opcode.is_barrier and "DEFER_BLOCKING" in mods and "ARV" not in mods
    return BARRIER_DELAY if is_late and held.access and held.space != "local" else 0


class Timing:
    """One target's timing. Instructions may have virtual registers, or be pseudo-operations."""

    def __init__(self, target: Target) -> None:
        self.units = UNITS[target.sm]
        self.raw, self.waw, self.guarded_waw, self.war = map(_Matrix, DISTANCES[target.sm])
        self.horizon = max(m.longest for m in (self.raw, self.waw, self.guarded_waw, self.war))
        """No dependence of fixed latency reaches further than this."""
        self._min_stalls = {
            name: stall
            for name, opcode in OPCODES.items()
            for since, stall in opcode.min_stalls.items()
            if since <= target.sm
        }
        self._known: dict[tuple[str, tuple[str, ...]], Unit] = {}

    def unit(self, instr: Instr) -> Unit:
        key = instr.op, instr.mods
        unit = self._known.get(key)
        if unit is None:
            unit = self._known[key] = self.units[_unit_name(instr.opcode, instr.mods)]
        return unit

    def min_stall(self, instr: Instr) -> int:
        """The least stall that `instr` takes, whatever follows it."""
        return self._min_stalls.get(instr.op, 1)

    def reads(self, instr: Instr) -> list[Access]:
        """The registers that the hardware reads for `instr`, guard included."""
        return self._reads(instr, instr.opcode, self.unit(instr).kind)

    def writes(self, instr: Instr) -> list[Access]:
        return self._writes(instr, instr.opcode, self.unit(instr).kind)

    def describe(self, instr: Instr) -> tuple[Opcode, Unit, list[Access], list[Access]]:
        """Its opcode, its unit, its reads and its writes, quicker than one by one."""
        opcode, unit = instr.opcode, self.unit(instr)
        reads = self._reads(instr, opcode, unit.kind)
        return opcode, unit, reads, self._writes(instr, opcode, unit.kind)

    def _reads(self, instr: Instr, opcode: Opcode, kind: str) -> list[Access]:
        ports = _GUARD if opcode.is_terminator else _PORT[kind]
        found = []
        for operand in instr.srcs:
            for reg in operand.regs:
                if not reg.fixed:
                    found.append((reg, ports[reg.kind]))
        if kind in _ADDEND_PORTS and (addend := source(instr, "c").regs) and addend[0].kind == "R":
            found = [a for a in found if a[0] not in addend or _is_factor(instr, a[0])]
            found += [a for a in zip(addend, cycle(_ADDEND_PORTS[kind])) if not a[0].fixed]
        elif opcode.moves_predicates:
            # Unpacking writes back the predicates that its mask leaves out.
            masked, packs = _masked_predicates(instr), opcode.moves_predicates == "pack"
            found += [(reg, ports["P"]) for reg in _PREDICATES if (reg in masked) == packs]
        if instr.guard is not None:
            found += [(reg, _GUARD[reg.kind]) for reg in instr.guard.regs if not reg.fixed]
        return found

    def _writes(self, instr: Instr, opcode: Opcode, kind: str) -> list[Access]:
        ports = _PORT[kind]
        if kind == "wide":
            result, *carries = instr.defs
            found = list(zip(reversed(result.regs), (_HIGH, _LOW)))
            found += [(reg, ports["P"]) for carry in carries for reg in carry.regs]
            return [access for access in found if not access[0].fixed]
        if opcode.moves_predicates == "unpack":
            return [(reg, _PORT["r2p"]["P"]) for reg in _masked_predicates(instr)]
        if instr.op == "BMOV" and instr.defs[0].regs[0].kind == "B":
            return []  # the hardware itself orders the accesses to convergence barriers
        found = []
        for operand in instr.defs:
            for reg in operand.regs:
                if not reg.fixed:
                    found.append((reg, ports[reg.kind]))
        return found

    def overwrites(self, first: Instr, second: Instr) -> _Matrix:
        """The write-after-write distances that gass keeps: the longer if either has a guard."""
        return self.waw if first.guard is None and second.guard is None else self.guarded_waw

    def read_after_write(self, producer: Instr, reg: Reg, consumer: Instr) -> int:
        """The least distance at which `consumer` sees the fixed-latency result in `reg`."""
        return _distance(self.raw, self.writes(producer), reg, self.reads(consumer))

    def write_after_write(self, first: Instr, reg: Reg, second: Instr) -> int:
        """The least distance at which `second` replaces the fixed-latency result in `reg`."""
        return _distance(
            self.overwrites(first, second), self.writes(first), reg, self.writes(second)
        )

    def write_after_read(self, reader: Instr, reg: Reg, writer: Instr) -> int:
        """The least distance at which `writer` leaves a fixed-latency read of `reg` unharmed."""
        return _distance(self.war, self.reads(reader), reg, self.writes(writer))


@cache
def timing_for(target: Target) -> Timing:
    return Timing(target)


def _distance(matrix: _Matrix, earlier: list[Access], reg: Reg, later: list[Access]) -> int:
    distance = 1
    for first, port in earlier:
        if first is reg:
            row = matrix[port]
            for second, column in later:
                if second is reg and row[column] > distance:
                    distance = row[column]
    return distance


def _unit_name(opcode: Opcode, mods: tuple[str, ...]) -> str:
    if not opcode.unit:
        raise CompileError("the timing of generic operations is unknown")
    for names, unit in opcode.variants.items():
        if any({*name.split(".")} <= {*mods} for name in names.split()):
            return unit
    return opcode.unit


def _is_factor(instr: Instr, reg: Reg) -> bool:
    return reg in source(instr, "a").regs or reg in source(instr, "b").regs


def _masked_predicates(instr: Instr) -> list[Reg]:
    """The predicates that R2P or P2R moves: those in its mask, or all if that may vary."""
    mask = source(instr, "mask")
    bits = mask.value if isinstance(mask, Imm) else -1
    return [reg for reg in _PREDICATES if bits >> reg.index & 1]
