"""guard-masks: skip a `select` in the tiles where its mask cannot change anything.

A mask that compares positions lets everything through in most tiles. The least and greatest
element of each side are scalars, so one scalar test finds those tiles.
"""

from __future__ import annotations

from gass.tile.ir import Block, Op, Program, Value
from gass.tile.lower.context import Context
from gass.tile.lower.ranges import Range, find_ranges
from gass.tile.lower.rewriting import Writer, remove_dead

_LARGEST_TERM = 2**28
"""Bounds are only trusted for terms this small, since a sum of larger ones might wrap around."""


class _UnknownError(Exception):
    """The mask is not one that compares positions."""


def guard_masks(program: Program, _: Context) -> None:
    makers, ranges = program.body.makers(), find_ranges(program)
    tests: dict[Op, Value] = {}

    def guard(op: Op) -> list[Op]:
        if op.name != "select" or not op.operands[0].type.shape:
            return [op]
        condition, if_true, if_false = op.operands
        usual = if_true.type == op.result.type
        if usual == (if_false.type == op.result.type):  # no side stands out as the filler
            return [op]
        bounds = _Bounds(makers, ranges)
        try:
            skip = bounds.always(condition, usual)
        except _UnknownError:
            return [op]
        needed = bounds.writer.pointwise("not", skip)
        new: dict[Value, Value] = {}
        body = [each.clone(new) for each in (*bounds.visited, op)]
        for each in (each for each in body if each.name in ("lt", "le")):
            each.attrs["bounded"] = True
        operands = [needed, if_true if usual else if_false]
        guarded = Op("if", operands, op.results, {}, Block([], body, body[-1].results[:]))
        tests[guarded] = skip
        return [*bounds.writer.ops, guarded]

    program.body.rewrite(guard)
    ranges = find_ranges(program)
    for op, skip in reversed(tests.items()):
        if ranges[skip].constant == 1:
            program.body.substitute({op.result: op.operands[1]})
    remove_dead(program.body)


class _Bounds:
    def __init__(self, makers: dict[Value, Op], ranges: dict[Value, Range]) -> None:
        self._makers, self._ranges = makers, ranges
        self.writer = Writer()
        self.visited: dict[Op, None] = {}
        """The operations that make the mask, each after its operands."""

    def _maker(self, tile: Value) -> Op:
        if tile not in self._makers or len(self.visited) > 8:
            raise _UnknownError
        return self._makers[tile]

    def always(self, mask: Value, truth: bool) -> Value:
        """A scalar that holds only if every element of the mask is `truth`."""
        if not mask.type.shape:
            return mask if truth else self.writer.pointwise("not", mask)
        op = self._maker(mask)
        if op.name in ("and", "or"):
            both = "and" if truth == (op.name == "and") else "or"
            test = self.writer.pointwise(both, *(self.always(x, truth) for x in op.operands))
        elif op.name == "not":
            test = self.always(op.operands[0], not truth)
        elif op.name in ("lt", "le") and op.operands[0].type.element == "i32":
            lesser, greater = op.operands[:: 1 if truth else -1]
            name = op.name if truth else {"lt": "le", "le": "lt"}[op.name]
            test = self.writer.pointwise(name, self._bound(lesser, 1), self._bound(greater, 0))
        else:
            raise _UnknownError
        self.visited[op] = None
        return test

    def _bound(self, value: Value, upper: int) -> Value | int:
        if not value.type.shape:
            if max(-self._ranges[value].low, self._ranges[value].high) > _LARGEST_TERM:
                raise _UnknownError
            return value
        op = self._maker(value)
        bound: Value | int
        if op.name == "iota":
            bound = upper * (max(value.type.shape) - 1)
        elif op.name == "broadcast":
            bound = self._bound(op.operands[0], upper)
        elif op.name in ("add", "sub", "minimum", "maximum"):
            left = self._bound(op.operands[0], upper)
            right = self._bound(op.operands[1], upper ^ (op.name == "sub"))
            bound = self.writer.pointwise(op.name, left, right)
        else:
            raise _UnknownError
        self.visited[op] = None
        return bound
