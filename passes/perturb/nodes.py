"""What the search keeps asking about an instruction. Sets of registers are masks of bits."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate
from typing import Final

from gass.isa.attributes import VOLATILE
from gass.isa.codec import codec_for
from gass.isa.instruction import Instr
from gass.isa.operands import FILE_SIZES, Name, Reg
from gass.isa.target import Target
from gass.isa.timing import timing_for
from gass.passes.analysis.nodes import Node

_FIRST_BIT: Final = dict(zip(FILE_SIZES, accumulate(FILE_SIZES.values(), initial=0)))
MASK_BITS: Final = sum(FILE_SIZES.values()) + 1
MEMORY: Final = 1 << MASK_BITS - 1
"""Stands among the registers for what a fence, an acquiring load or a copy makes visible."""
EVERYTHING: Final = (1 << MASK_BITS) - 1

_ANCHORING_MODS: Final = frozenset({"STRONG", "MMIO", "884"})
_CONSTANT_NAMES: Final = ("SRZ", "PR", "UPR", "SR_TID", "SR_CTAID", "SR_LANEID", "SR_Cga")
"""Any other special register may be a clock."""


def mask_of(regs: Iterable[Reg]) -> int:
    return sum({1 << _FIRST_BIT[reg.kind] + reg.index for reg in regs if not reg.fixed})


class SearchNode(Node):
    """An instruction less its control code, which the search keeps apart."""

    __slots__ = ("kill_mask", "movable", "operands", "read_mask", "write_mask")

    def __init__(self, instr: Instr, target: Target) -> None:
        super().__init__(instr, timing_for(target))
        self.read_mask = mask_of(reg for reg, _ in self.reads)
        self.write_mask = mask_of(reg for reg, _ in self.writes)
        self.kill_mask = self.write_mask if instr.guard is None else 0
        """The registers whose old values are gone after it."""
        self.operands = self.cache_operands(codec_for(target))
        self.movable = (
            self.opcode.is_movable
            and _ANCHORING_MODS.isdisjoint(instr.mods)
            and not instr.has(VOLATILE)
            and all(s.name.startswith(_CONSTANT_NAMES) for s in instr.srcs if isinstance(s, Name))
        )

    def conflicts_with(self, later: SearchNode) -> bool:
        """Whether one of the two writes a register that the other touches."""
        touched = later.read_mask | later.write_mask
        return bool(self.write_mask & touched or self.read_mask & later.write_mask)
