"""What the search keeps asking about an instruction. Sets of registers are sets of bits."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final, NamedTuple

from gass.isa.codec import RAW, codec_for
from gass.isa.effects import effects
from gass.isa.instruction import Control, Instr
from gass.isa.operands import Name, Reg
from gass.isa.target import Target
from gass.isa.timing import timing_for

_FIRST_BIT: Final = {"R": 0, "P": 256, "UR": 264, "UP": 328, "B": 336}
MEMORY: Final = 1 << 352
"""Stands among the registers for what a fence, an acquiring load or a copy makes visible."""
WIDTH: Final = 353
EVERYTHING: Final = (1 << WIDTH) - 1

_MOVABLE_PIPES: Final = {"alu", "fma", "fp32", "half", "fp64", "xu", "uniform", "constant"}
_MOVABLE_OPS: Final = {
    *("LDG", "STG", "LDS", "STS", "LDL", "STL", "LD", "ST", "LDGSTS", "LDSM", "STSM"),
    *("SHFL", "MOVM", "HMMA", "IMMA", "BMMA", "DMMA", "S2R", "S2UR", "R2UR"),
}
_FIXED_OPS: Final = {"LEPC", "RPCMOV", "PMTRIG", "ELECT"}
_FIXED_MODS: Final = {"STRONG", "MMIO", "884"}
_CONSTANT_NAMES: Final = ("SRZ", "PR", "UPR", "SR_TID", "SR_CTAID", "SR_LANEID", "SR_Cga")
"""Any other special register may be a clock."""
_COLLECTORS: Final = ("core", "half", "tensor")


class Source(NamedTuple):
    """An operand that passes through the reuse cache."""

    slot: int
    regs: int
    entries: tuple[int, ...]
    """Where the cache would hold it: one for each bank that it lies in. The low bit is the bank."""


def bits(regs: Iterable[Reg]) -> int:
    return sum({1 << _FIRST_BIT[reg.kind] + reg.index for reg in regs if not reg.fixed})


class Node:
    """An instruction less its control code, which the search keeps apart."""

    def __init__(self, instr: Instr, target: Target) -> None:
        timing = timing_for(target)
        self.instr = instr
        known = Instr("NOP") if instr.op == RAW else instr
        self.unit = unit = timing.unit(known)
        self.min_stall = timing.min_stall(known)
        self.read_ports, self.write_ports = timing.reads(known), timing.writes(known)
        self.reads = bits(reg for reg, _ in self.read_ports)
        self.writes = bits(reg for reg, _ in self.write_ports)
        self.kills = self.writes if instr.guard is None else 0
        """The registers whose old values are gone after it."""
        self.movable = _is_movable(instr, unit.pipe)
        self.sources = _sources(instr, unit.collector, target) if unit.reuses else []
        self.queues = {unit.read_queue, unit.queue} - {""}
        """It stays in order with all that shares one, so every scoreboard covers what it did."""
        if effects(known).convergent and not effects(known).whole_warp:
            self.queues.add("lanes")


def _is_movable(instr: Instr, pipe: str) -> bool:
    names = (source.name for source in instr.srcs if isinstance(source, Name))
    return (
        (pipe in _MOVABLE_PIPES or instr.op in _MOVABLE_OPS)
        and instr.op not in _FIXED_OPS
        and _FIXED_MODS.isdisjoint(instr.mods)
        and "volatile" not in instr.notes
        and all(name.startswith(_CONSTANT_NAMES) for name in names)
    )


def _sources(instr: Instr, collector: str, target: Target) -> list[Source]:
    found = []
    for slot, source in zip(codec_for(target).slots(instr), instr.srcs):
        regs = [reg for reg in source.regs if reg.kind == "R" and not reg.fixed]
        if slot and regs:
            entry = 16 * _COLLECTORS.index(collector) + 2 * slot
            found.append(Source(slot, bits(regs), tuple(entry + r.index % 2 for r in regs[:2])))
    return found


def raised(control: Control) -> int:
    """The mask of the scoreboards that a control code raises."""
    return sum({1 << board for board in (control.read, control.write) if board is not None})


def distance(earlier: Node, later: Node, target: Target, replaced: int = 0) -> int:
    """The cycles that must part two instructions, or 0 if their order is free.

    `replaced` holds the registers that are written between the two.
    """
    results = earlier.writes & ~replaced
    if not (results & (later.reads | later.writes) or earlier.reads & later.writes):
        return 0
    timing = timing_for(target)
    waw = timing.overwrites(earlier.instr, later.instr)
    written = [(reg, port) for reg, port in earlier.write_ports if bits([reg]) & results]
    pairs = (
        (timing.raw, written, later.read_ports),
        (waw, written, later.write_ports),
        (timing.war, earlier.read_ports, later.write_ports),
    )
    return max(
        matrix[port][other_port]
        for matrix, first, second in pairs
        for reg, port in first
        for other, other_port in second
        if reg is other
    )
