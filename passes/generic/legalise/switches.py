"""Lower `switch` to a balanced tree of comparisons.

The cases, and the gaps between them that go to the default, cut the unsigned values into ranges.
Each comparison halves the ranges that are left. Where one range lies between two that share a
target, a single test picks it out, so a sparse switch ends in equality tests.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

from gass.ir.builder import Builder
from gass.ir.edit import remove_unreachable
from gass.ir.function import Block, Function, incoming, phi_sources
from gass.ir.generic import bit_width, type_of
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand
from gass.passes.context import Context

_MAX_CHAINED_CASES = 3
"""Up to this many cases are tested one after another."""


class _Range(NamedTuple):
    first: int
    last: int
    target: Block


def lower_switches(function: Function, context: Context) -> None:
    if all(block.terminator.op != "switch" for block in function.blocks):
        return
    blocks, function.blocks = function.blocks, []
    for block in blocks:
        function.blocks.append(block)
        if block.terminator.op == "switch":
            _lower(function, block)
    remove_unreachable(function)  # a default that no value reaches


def _lower(function: Function, block: Block) -> None:
    targets, start = block.successors(), len(function.blocks) - 1
    switch = block.instrs.pop()
    _branch_among(Builder(function, block), switch.srcs[0], _ranges(switch))
    sources: dict[Block, list[Block]] = {}
    for source in function.blocks[start:]:
        for target in source.successors():
            sources.setdefault(target, []).append(source)
    for target in targets:
        for phi in target.phis():
            values = incoming(phi)
            values.update(dict.fromkeys(sources.get(target, ()), values.pop(block)))
            phi.srcs = phi_sources(values)


def _ranges(switch: Instr) -> list[_Range]:
    """Every value of the type, in order, with neighbours that share a target joined."""
    value, default, *rest = switch.srcs
    cases = {key.value: target for key, target in pairwise(rest) if isinstance(key, Imm)}
    end = 1 << bit_width(type_of(value))
    edges = sorted({0, end, *cases, *(key + 1 for key in cases)})
    ranges: list[_Range] = []
    for first, after in pairwise(edges):
        target = cases.get(first, default)
        assert isinstance(target, Block)
        if ranges and ranges[-1].target is target:
            first = ranges.pop().first
        ranges.append(_Range(first, after - 1, target))
    return ranges


def _branch_among(b: Builder, value: Operand, ranges: list[_Range]) -> None:
    """End the block with tests that send `value`, which is in one of `ranges`, to its target."""
    if len(ranges) == 1:
        b.jump(ranges[0].target)
        return
    if 3 <= len(ranges) <= 2 * _MAX_CHAINED_CASES + 1 and ranges[0].target is ranges[2].target:
        below, inner, above, *rest = ranges
        condition = _within(b, value, inner)
        halves = [inner], [_Range(below.first, above.last, below.target), *rest]
    else:
        middle = len(ranges) // 2
        condition = b.icmp("ult", value, ranges[middle].first)
        halves = ranges[:middle], ranges[middle:]
    arms = [half[0].target if len(half) == 1 else b.function.new_block() for half in halves]
    b.branch(condition, arms[0], arms[1])
    for arm, half in zip(arms, halves):
        if len(half) > 1:
            b.start(arm)
            _branch_among(b, value, half)


def _within(b: Builder, value: Operand, span: _Range) -> Operand:
    if span.first == span.last:
        return b.icmp("eq", value, span.first)
    return b.icmp("ule", b.sub(value, span.first), span.last - span.first)
