"""unroll: write out short loops, and double the bodies of small ones.

A doubled body lets the back end overlap one trip's loads with the other's arithmetic. Warp groups
gain nothing from it, since their matmuls already run across the loop's branch.
"""

from __future__ import annotations

from typing import Final

from gass.tile.ir import Block, Op, Program, Value
from gass.tile.lower.context import Context
from gass.tile.lower.ranges import find_ranges, trips
from gass.tile.lower.rewriting import Writer, is_parallel

_SHORT_TRIPS: Final = 2
_FACTOR: Final = 2


def unroll(program: Program, _: Context) -> None:
    ranges = find_ranges(program)
    replaced: dict[Value, Value] = {}

    def change(op: Op) -> list[Op]:
        if op.name != "loop" or is_parallel(op) or any(inner.body for inner in _computing(op)):
            return [op]
        count, most = trips(op, ranges)
        small = sum(inner.name == "matmul" for inner in op.inside.ops) == 1
        if count != most or (count > _SHORT_TRIPS and (program.attrs["warp_groups"] or not small)):
            return [op]
        writer, straight = Writer(), count if count <= _SHORT_TRIPS else count % _FACTOR
        start, step = op.operands[0], op.attrs["step"]
        carried = _repeat(op, writer, start, op.operands[2:], straight)
        if straight < count:
            body = Block([Value(param.type) for param in op.inside.params])
            body.yields = _repeat(op, Writer(body.ops), body.params[0], body.params[1:], _FACTOR)
            start = writer.pointwise("add", start, straight * step)
            carried = writer.loop(start, op.operands[1], body, *carried, step=step * _FACTOR)
        replaced.update(zip(op.results, (replaced.get(value, value) for value in carried)))
        return writer.ops

    program.body.rewrite(change)
    program.body.substitute(replaced)


def _computing(loop: Op) -> list[Op]:
    return [op for op in loop.inside.ops if op.name != "fill"]


def _repeat(
    loop: Op, writer: Writer, index: Value, carried: list[Value], count: int
) -> list[Value]:
    for trip in range(count):
        now = writer.pointwise("add", index, trip * loop.attrs["step"]) if trip else index
        new = dict(zip(loop.inside.params, [now, *carried]))
        writer.ops += [op.clone(new) for op in loop.inside.ops]
        carried = [new.get(value, value) for value in loop.inside.yields]
    return carried
