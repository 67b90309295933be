"""guard-scaling: skip multiplying a carried tile by row factors while they are all 1.

A running sum is often kept relative to a running reference, such as a maximum, and scaled by
`exp2(old - new)` when that moves. It seldom does, so a warp first asks whether any of its rows did.
"""

from __future__ import annotations

from typing import Final

from gass.tile.ir import TRUTH, Block, Op, Program, Type, Value
from gass.tile.lower.context import Context
from gass.tile.lower.rewriting import Writer
from gass.tile.pointwise import ELEMENTWISE, REDUCTIONS

_ARITHMETIC: Final = {*ELEMENTWISE, *REDUCTIONS, "const"}


def guard_scaling(program: Program, _: Context) -> None:
    makers = program.body.makers()
    following = {
        param: value
        for op in program.body.walk()
        if op.name == "loop"
        for param, value in zip(op.inside.params[1:], op.inside.yields)
    }

    def is_usually_one(factor: Value) -> bool:
        if factor not in makers or makers[factor].name != "exp2":
            return False
        change = makers.get(makers[factor].operands[0])
        if change is None or change.name != "sub":
            return False
        return following.get(change.operands[0]) is change.operands[1]

    def guard(op: Op) -> list[Op]:
        if op.name != "mul" or len(op.result.type.shape) != 2 or op.result.type.shape[1] == 1:
            return [op]
        factor, tile = sorted(op.operands, key=lambda value: value.type.size)
        by_row = factor.type.shape[1:] == (1,) and tile.type == op.result.type
        if not (by_row and tile in following and is_usually_one(factor)):
            return [op]
        writer, scaled = Writer(), op.clone({})
        one = writer.make("const", Type(factor.type.element), value=1.0)
        needed = writer.make("any", TRUTH, writer.pointwise("ne", factor, one))
        body = Block([], [scaled], [scaled.result])
        return [*writer.ops, Op("if", [needed, tile], op.results, {}, body)]

    program.body.rewrite(guard)


def sink_guards(block: Block) -> None:
    """Put such a branch after the arithmetic that follows it, which the back end can then mix with
    the arithmetic before it. The scheduler does not know that a branch is a wall."""
    ops = block.ops
    for test in [op for op in ops if op.name == "any"]:
        first = ops.index(test)
        while first and ops[first - 1].name in ("const", "ne", "free"):
            first -= 1
        at = next(n for n, op in enumerate(ops) if test.result in op.operands) + 1
        while at < len(ops) and ops[at].name in _ARITHMETIC:
            waiting = {value for op in ops[first:at] for value in op.results}
            if waiting.isdisjoint(ops[at].operands):
                ops.insert(first, ops.pop(at))
                first += 1
            at += 1
