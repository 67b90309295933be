"""How long a warpgroup multiplication may be in flight.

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
class Stretch:
    """Instructions of a block that run during a flight."""

    block: Block
    start: int
    end: int
    landed: bool
    """Whether the instruction at `end` is the wait that ends the flight."""
    age: int
    """At the start."""


@dataclass(slots=True)
class Flight:
    product: Instr
    first: Stretch
    """What follows the multiplication in its own block."""
    later: dict[Block, Stretch] = field(default_factory=dict)
    """The blocks that it may still be in flight at the top of."""

    def stretches(self) -> list[Stretch]:
        return [self.first, *self.later.values()]


def flights(function: Function) -> Iterator[Flight]:
    for block in function.blocks:
        for at, instr in enumerate(block.instrs):
            if instr.op in wgmma.PRODUCTS and instr.written():
                yield _follow(block, at)


def _follow(home: Block, at: int) -> Flight:
    product = home.instrs[at]
    first, age = _walk(home, at + 1, wgmma.closes_group(product))
    flight = Flight(product, first)
    pending = [] if first.landed else [(block, age) for block in home.successors()]
    while pending:
        block, age = pending.pop()
        if block not in flight.later or age < flight.later[block].age:
            flight.later[block], age = _walk(block, 0, age)
            if not flight.later[block].landed:
                pending += [(successor, age) for successor in block.successors()]
    return flight


def _walk(block: Block, start: int, first_age: int) -> tuple[Stretch, int]:
    """The stretch from `start` on, and the age at its end."""
    age = first_age
    for at in range(start, len(block.instrs)):
        instr = block.instrs[at]
        if instr.op in wgmma.PRODUCTS:
            age += wgmma.closes_group(instr)
        elif (left := wgmma.groups_left(instr)) is not None and age > left:
            return Stretch(block, start, at, True, first_age), age
    return Stretch(block, start, len(block.instrs), False, first_age), age
