"""What the stages of allocation share: facts about register files, and masks of registers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from gass.integers import ceil_div
from gass.isa.instruction import Instr
from gass.isa.operands import Operand, Ref, Reg

MEMORY: Final = "M"
"""Spill slots, treated as one more register file: the same code coalesces and assigns them."""
UNIFORM_FILES: Final = ("UR", "UP")
WORD_BYTES: Final = 4


class OutOfRegisters(Exception):
    """This attempt did not fit a register file. The allocator makes more room and tries again."""

    def __init__(self, file: str) -> None:
        self.file = file


def aligned_starts(free: int, align: int) -> int:
    """The bits of the mask `free` whose index is a multiple of `align`."""
    groups = ceil_div(free.bit_length(), align)
    return free & ((1 << groups * align) - 1) // ((1 << align) - 1)


def lowest(mask: int) -> int:
    return (mask & -mask).bit_length() - 1


def highest(mask: int) -> int:
    return mask.bit_length() - 1


def members(mask: int) -> Iterator[int]:
    """The indices of a mask's bits, in rising order."""
    while mask:
        yield lowest(mask)
        mask &= mask - 1


def rename(instr: Instr, names: dict[Reg, Reg]) -> None:
    """Put physical registers in place of these values."""
    instr.defs = _renamed(instr.defs, names)
    instr.srcs = _renamed(instr.srcs, names)
    if instr.guard is not None:
        instr.guard, *instr.keep = _renamed([instr.guard, *instr.keep], names)


def _renamed(operands: list[Operand], names: dict[Reg, Reg]) -> list[Operand]:
    name = names.get
    return [
        name(o, o)
        if type(o) is Reg
        else Ref(tuple(map(name, o.regs, o.regs)), o.neg, o.abs, o.select)
        if type(o) is Ref
        else o
        for o in operands
    ]
