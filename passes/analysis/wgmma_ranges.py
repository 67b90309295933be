"""The range of each wgmma: the instructions during which it may be in flight.

Its *age* counts the groups that have been closed since it began, its own included. A wait that
leaves N groups ends it once its age is above N. Where paths meet, the least age counts.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from gass.ir.function import Block, Function
from gass.isa import wgmma
from gass.isa.instruction import Instr


@dataclass(slots=True)
class Segment:
    """Instructions of a block that run while a wgmma is in flight."""

    block: Block
    start: int
    end: int
    ends_in_wait: bool
    """Whether the instruction at `end` is the wait that completes the wgmma."""
    age: int
    """At the start."""


@dataclass(slots=True)
class WgmmaRange:
    mma: Instr
    first: Segment
    """What follows the wgmma in its own block."""
    later: dict[Block, Segment] = field(default_factory=dict)
    """The blocks that it may still be in flight at the top of."""

    def segments(self) -> list[Segment]:
        return [self.first, *self.later.values()]


def wgmma_ranges(function: Function) -> Iterator[WgmmaRange]:
    for block in function.blocks:
        for at, instr in enumerate(block.instrs):
            if instr.opcode.is_wgmma and instr.written():
                yield _follow(block, at)


def _follow(origin: Block, at: int) -> WgmmaRange:
    mma = origin.instrs[at]
    first, age = _walk(origin, at + 1, wgmma.closes_group(mma))
    extent = WgmmaRange(mma, first)
    pending = [] if first.ends_in_wait else [(block, age) for block in origin.successors()]
    while pending:
        block, age = pending.pop()
        if block not in extent.later or age < extent.later[block].age:
            extent.later[block], age = _walk(block, 0, age)
            if not extent.later[block].ends_in_wait:
                pending += [(successor, age) for successor in block.successors()]
    return extent


def _walk(block: Block, start: int, first_age: int) -> tuple[Segment, int]:
    """The segment from `start` on, and the age at its end."""
    age = first_age
    for at in range(start, len(block.instrs)):
        instr = block.instrs[at]
        if instr.opcode.is_wgmma:
            age += wgmma.closes_group(instr)
        elif (left := wgmma.groups_left(instr)) is not None and age > left:
            return Segment(block, start, at, True, first_age), age
    return Segment(block, start, len(block.instrs), False, first_age), age
