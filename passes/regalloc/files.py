"""What the stages of allocation share: facts about register files, and masks of registers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Final, cast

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


class Renaming(dict[Operand, Operand]):
    """Physical registers in place of values. It works out any other operand once, on request."""

    def __missing__(self, operand: Operand) -> Operand:
        new = operand
        if type(operand) is Ref:
            regs = cast(Iterable[Reg], map(self.__getitem__, operand.regs))
            new = Ref(tuple(regs), operand.neg, operand.abs, operand.select)
        self[operand] = new
        return new

    def apply(self, instr: Instr) -> None:
        renamed = self.__getitem__
        instr.defs, instr.srcs = [*map(renamed, instr.defs)], [*map(renamed, instr.srcs)]
        if instr.guard is not None:
            instr.guard, instr.keep = renamed(instr.guard), [*map(renamed, instr.keep)]
