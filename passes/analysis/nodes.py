"""An instruction as the scheduler, the control codes, the timing model and the annealer see it."""

from __future__ import annotations

from typing import Final

from gass.isa.codec import Codec
from gass.isa.instruction import Control, Instr
from gass.isa.operands import Reg
from gass.isa.timing import Timing

_COLLECTORS: Final = ("core", "half", "tensor")
_ENTRIES_PER_COLLECTOR: Final = 16

CacheOperand = tuple[int, tuple[Reg, ...], tuple[int, ...]]
"""A source that passes through the reuse cache: its bit in `Control.reuse`, its registers, and
where the cache would hold it, which is an entry for each bank that it lies in. The low bit of
an entry is its bank."""


class Node:
    """The answers that the ISA description gives about one instruction, kept for asking often."""

    __slots__ = ("_operands", "instr", "manual", "opcode", "reads", "unit", "writes")

    def __init__(self, instr: Instr, timing: Timing) -> None:
        self.instr = instr
        self.opcode, self.unit, self.reads, self.writes = timing.describe(instr)
        self.manual = False
        """Its control code was written by hand, and is not to be changed."""
        self._operands: list[CacheOperand] | None = None

    def cache_operands(self, codec: Codec) -> list[CacheOperand]:
        if self._operands is None:
            self._operands = self._find_operands(codec) if self.unit.reuses else []
        return self._operands

    def _find_operands(self, codec: Codec) -> list[CacheOperand]:
        found: list[CacheOperand] = []
        first = _ENTRIES_PER_COLLECTOR * _COLLECTORS.index(self.unit.collector)
        for slot, source in zip(codec.slots(self.instr), self.instr.srcs):
            regs = source.regs
            if slot and regs and regs[0].kind == "R" and not regs[0].fixed:
                entry = first + 2 * slot + bank_of(regs[0])
                entries = (entry,) if len(regs) == 1 else (entry, entry ^ 1)
                found.append((slot, regs, entries))
        return found


def bank_of(reg: Reg) -> int:
    """The register file has two banks: the even registers and the odd ones."""
    return reg.index & 1


def raised_scoreboards(control: Control) -> int:
    """The mask of the scoreboards that a control code raises."""
    read = 0 if control.read is None else 1 << control.read
    return read if control.write is None else read | 1 << control.write
