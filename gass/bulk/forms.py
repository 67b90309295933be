"""One target's instructions as arrays for the sweeps, derived from the codec and the timing tables.

A *form* is an operation with its choice of immediate settled. Its word is linear in its register
numbers, so encoding it with all of them zero, and then with each one raised, gives a template and
one multiplier for each operand. No bit position is written down here.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Final, NamedTuple

import numpy as np

from gass.bulk import operations
from gass.bulk.jit import Array, Record
from gass.bulk.operations import MAX_SOURCES, OFFSET, OPERATIONS, POINTER, PREDICATE, Operation
from gass.errors import CompileError, InternalError
from gass.isa.codec import codec_for
from gass.isa.instruction import MAX_STALL, SCOREBOARDS, Control, Instr
from gass.isa.layout import CONTROL_MASK, encode_control
from gass.isa.operands import Imm, Reg, physical
from gass.isa.target import MAX_ACCESS_OFFSET, Target
from gass.isa.timing import timing_for

SLOTS: Final = 1 + MAX_SOURCES
"""An instruction's register operands: the result, then the sources."""
FIRST_PREDICATE: Final = 256
REGISTERS: Final = FIRST_PREDICATE + 8
"""The sweeps number the predicates after the ordinary registers."""
UNFOLDED: Final = MAX_SOURCES
"""In place of a source's position: no source is an immediate."""
NO_BOARD: Final = SCOREBOARDS

# What a form does, as far as ordering and scoreboards go.
FIXED, VARIABLE, GLOBAL_LOAD, LOCAL_LOAD, GLOBAL_STORE, LOCAL_STORE = range(6)
_ROLES: Final = {
    ("global", "load"): GLOBAL_LOAD,
    ("local", "load"): LOCAL_LOAD,
    ("global", "store"): GLOBAL_STORE,
    ("local", "store"): LOCAL_STORE,
}

_MAX_PORTS: Final = 32
_LONGEST_BUSY_STALL: Final = 2  # a warp that waits for longer has no use for its turn
_FORM: Final = np.dtype(
    [
        ("word", "u8", 2),
        ("multipliers", "u8", (SLOTS, 2)),
        ("number_multiplier", "u8"),
        ("number_mask", "u8"),
        ("folded", "i1"),  # which source is the immediate
        ("names_constant", "?"),  # whether the number is a constant's index, not its bits
        ("role", "i1"),
        ("early", "?"),  # whether it is a load, or may be what a load is waiting for
        ("follows_stores", "?"),  # whether its result comes after earlier stores have read
        ("min_stall", "i1"),
        ("read_count", "i1"),
        ("write_count", "i1"),
        ("reads", "i2", (4, 3)),  # (slot, what to add to its register, port of the timing tables)
        ("writes", "i2", (2, 3)),
    ],
    align=True,
)
_RULES: Final = np.dtype(
    [
        ("read_after_write", "i1", (_MAX_PORTS, _MAX_PORTS)),
        ("write_after_write", "i1", (_MAX_PORTS, _MAX_PORTS)),
        ("write_after_read", "i1", _MAX_PORTS),  # by the writer's port, whoever has read
        # The parts of a control code, as bits of the word's high half.
        ("stall_bits", "u8", MAX_STALL + 1),
        ("write_bits", "u8", SCOREBOARDS + 1),
        ("read_bits", "u8", SCOREBOARDS + 1),
        ("wait_bits", "u8", 1 << SCOREBOARDS),
    ],
    align=True,
)


class Machine(NamedTuple):
    forms: Array
    """Form 0 is none."""
    choices: Array
    """By operation, and by the source that is to be an immediate or `UNFOLDED`: the form, or 0."""
    rules: Record


@cache
def machine_for(target: Target) -> Machine:
    forms = np.zeros(256, _FORM)
    choices = np.zeros((len(OPERATIONS), MAX_SOURCES + 1), np.uint8)
    ports: dict[int, int] = {}
    count = 0
    for code, operation in enumerate(OPERATIONS):
        for spelling in _spellings(operation, target):
            for folded in _foldings(operation):
                if not choices[code, folded] and (probe := _Probe(spelling, folded)).fits():
                    choices[code, folded] = count = count + 1
                    probe.describe_word(forms[count])
                    probe.describe_timing(forms[count], ports)
        if not choices[code, _foldings(operation)[-1]]:
            raise InternalError(f"{target.name} has no instruction for {operation.name}")
    return Machine(forms, choices, _rules(target, list(ports)))


def _foldings(operation: Operation) -> list[int]:
    """The choices of immediate that are worth trying. The last must exist."""
    sources = operation.sources
    if OFFSET in sources:
        return [sources.index(OFFSET)]
    if len(sources) < 2 or operation.name.startswith("spill"):
        return [UNFOLDED]
    return [*(at for at, kind in enumerate(sources) if kind not in (PREDICATE, POINTER)), UNFOLDED]


class _Spelling:
    """One alternative for an operation, parsed with a different register in each slot."""

    def __init__(self, operation: Operation, text: str, target: Target) -> None:
        self.operation, self.text, self.target = operation, text, target
        self.registers: list[tuple[Reg, ...]] = []
        for slot, kind in enumerate((operation.result, *operation.sources)):
            if kind == PREDICATE:
                self.registers.append((physical("P", slot),))
            else:
                width = 2 if kind == POINTER else 1
                self.registers.append(tuple(physical("R", 4 * slot + i) for i in range(width)))
        self.instr = self.parse(0)

    def parse(self, number: int) -> Instr:
        target = self.target
        names = {slot: repr(regs[0]) for slot, regs in zip("dabc", self.registers)}
        places = {"n": number, "parameter": target.params_at + number}
        for at, axis in enumerate("XYZ"):
            places[f"block{axis}"] = target.block_dim_at + 4 * at
            places[f"grid{axis}"] = target.grid_dim_at + 4 * at
        text = self.text.format(**names, **{name: hex(at) for name, at in places.items()})
        return codec_for(target).parse(text)


def _spellings(operation: Operation, target: Target) -> Iterator[_Spelling]:
    for text in operation.spellings:
        try:
            yield _Spelling(operation, text, target)
        except CompileError:
            continue  # it is another target's


class _Probe:
    """Finds out how the codec encodes one form, and what the timing tables say of it."""

    def __init__(self, spelling: _Spelling, folded: int) -> None:
        self.spelling, self.folded = spelling, folded
        self.codec, self.timing = codec_for(spelling.target), timing_for(spelling.target)
        self.has_offset = "{n}" in spelling.text or "{parameter}" in spelling.text
        self.instr = self._with_number(0)

    def _with_number(self, number: int) -> Instr:
        if self.has_offset:
            return self.spelling.parse(number)
        instr = self.spelling.instr.copy()
        if self.folded != UNFOLDED:
            (replaced,) = self.spelling.registers[1 + self.folded]
            instr.srcs = [Imm(number) if src is replaced else src for src in instr.srcs]
        return instr

    def fits(self) -> bool:
        """A source with a modifier stays a register, so that a constant's bits are never edited."""
        if self.folded != UNFOLDED and not self.has_offset:
            (replaced,) = self.spelling.registers[1 + self.folded]
            if replaced in self.instr.read():
                return False
        return self.codec.accepts(self.instr)

    def describe_word(self, form: Record) -> None:
        template = word = self.codec.encode(self.instr)
        for slot, regs in enumerate(self.spelling.registers):
            moved = self.instr.copy()
            names = {reg: physical(reg.kind, reg.index + 2) for reg in regs}
            moved.rename_uses(names)
            moved.rename_defs(names)
            multiplier = (self.codec.encode(moved) - word) // 2
            form["multipliers"][slot] = _halves(multiplier)
            template -= multiplier * regs[0].index
        form["word"] = _halves(template & ~CONTROL_MASK)
        form["folded"] = self.folded
        is_constant = self.spelling.operation.name.startswith("constant")
        form["names_constant"] = is_constant or self.folded != UNFOLDED
        form["number_multiplier"] = (self.codec.encode(self._with_number(8)) - word) // 8
        is_offset = self.has_offset and not is_constant
        form["number_mask"] = 2 * MAX_ACCESS_OFFSET - 1 if is_offset else 0xFFFFFFFF

    def describe_timing(self, form: Record, ports: dict[int, int]) -> None:
        """`ports` gives small numbers to those of the timing tables that are used."""
        instr, timing, operation = self.instr, self.timing, self.spelling.operation
        unit = timing.unit(instr)
        access = instr.opcode.space, instr.opcode.access
        role = form["role"] = _ROLES.get(access, VARIABLE if unit.variable else FIXED)
        is_load = role in (GLOBAL_LOAD, LOCAL_LOAD)
        is_leaf = operations.CODES[operation.name] < operations.FIRST_COMPUTED
        form["early"] = is_load or is_leaf or operation.result == POINTER
        queues = {timing.unit(Instr(op)).read_queue for op in ("STG", "STL")}
        form["follows_stores"] = bool(unit.read_queue) and queues == {unit.read_queue}
        form["min_stall"] = timing.min_stall(instr)
        places = {
            reg: (slot, FIRST_PREDICATE if reg.kind == "P" else word)
            for slot, regs in enumerate(self.spelling.registers)
            for word, reg in enumerate(regs)
        }
        for name, accesses in ("read", timing.reads(instr)), ("write", timing.writes(instr)):
            # The only uniform registers hold the descriptor, which never changes.
            rows = [
                (*places[reg], ports.setdefault(port, len(ports)))
                for reg, port in accesses
                if reg.kind != "UR"
            ]
            form[f"{name}_count"] = len(rows)
            for at, row in enumerate(rows):
                form[f"{name}s"][at] = row


def _halves(word: int) -> tuple[int, int]:
    high, low = divmod(word, 1 << 64)
    return low, high


def _rules(target: Target, ports: list[int]) -> Record:
    timing, rules = timing_for(target), np.zeros(1, _RULES)[0]
    raw, waw, war = (
        np.array([[matrix[earlier][later] for later in ports] for earlier in ports])
        for matrix in (timing.raw, timing.waw, timing.war)
    )
    if max(raw.max(), waw.max(), war.max()) > MAX_STALL:
        raise InternalError(f"a latency of {target.name} is longer than one stall")
    count = len(ports)
    rules["read_after_write"][:count, :count] = raw
    rules["write_after_write"][:count, :count] = waw
    rules["write_after_read"][:count] = war.max(axis=0)

    def bits(control: Control) -> int:
        """How the control code differs from the plain one."""
        return _halves(encode_control(control) ^ encode_control(Control()))[1]

    plain = _halves(encode_control(Control()))[1]
    for stall in range(1, MAX_STALL + 1):
        yields = stall > _LONGEST_BUSY_STALL
        rules["stall_bits"][stall] = plain ^ bits(Control(stall, yields))
    for board in range(SCOREBOARDS):
        rules["write_bits"][board] = bits(Control(write=board))
        rules["read_bits"][board] = bits(Control(read=board))
    rules["wait_bits"] = [bits(Control(wait=mask)) for mask in range(1 << SCOREBOARDS)]
    return rules
