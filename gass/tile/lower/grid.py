"""map-grid: turn the parallel loops into a grid of blocks.

The last two loops are walked in bands: a few values of the outer one, for each of the inner.
Blocks that run at the same time then read the same few rows and columns.

If there are fewer blocks than tiles, they take tiles in waves, forwards and then backwards. Where
tiles get shorter and shorter, that evens out the blocks' shares.
"""

from __future__ import annotations

from math import prod

from gass.tile.check import need
from gass.tile.ir import INDEX, Block, Op, Program, Value
from gass.tile.lower.context import Context
from gass.tile.lower.ranges import find_ranges, trips
from gass.tile.lower.rewriting import Writer, parallel_nest, remove_dead, roles_of


def map_grid(program: Program, context: Context) -> None:
    ranges = find_ranges(program)
    program.attrs["grid"] = 1
    for block in roles_of(program):
        nest = parallel_nest(block)
        counts = [trips(loop, ranges) for loop in nest]
        need(all(low == high for low, high in counts), "parallel loops need constant bounds")
        if nest:
            _flatten(program, block, nest, [count for count, _ in counts], context)
    remove_dead(program.body)


def _flatten(
    program: Program, block: Block, nest: list[Op], counts: list[int], context: Context
) -> None:
    tiles = prod(counts)
    need(0 < tiles < 2**31, f"a grid cannot have {tiles} blocks")
    grid = program.attrs["grid"] = min(tiles, context.options.blocks or tiles)
    at = block.ops.index(nest[0])
    outside, body = Writer(block.ops[:at]), Block([Value(INDEX)])
    first = outside.make("block_index", INDEX)
    inside, number = outside, first
    if grid < tiles:
        inside, wave = Writer(body.ops), body.params[0]
        backwards = outside.pointwise("sub", grid - 1, first)
        is_odd = inside.pointwise("eq", inside.pointwise("remainder", wave, 2), 1)
        place = inside.make("select", INDEX, is_odd, backwards, first)
        number = inside.pointwise("add", inside.pointwise("mul", wave, grid), place)
        number = inside.pointwise("minimum", number, tiles - 1)  # so that its range is known

    ops, indices = nest[:1], {}
    for loop, trip in zip(nest, _coordinates(inside, number, counts, context.options.band)):
        inside.ops += [op for op in ops if op is not loop]
        offset = inside.pointwise("mul", trip, loop.attrs["step"])
        indices[loop.inside.params[0]] = inside.pointwise("add", loop.operands[0], offset)
        ops = loop.inside.ops
    inside.ops += ops
    if grid < tiles:
        whole, rest = divmod(tiles, grid)
        has_more = outside.pointwise("lt", backwards if whole % 2 else first, rest)
        outside.loop(0, outside.make("select", INDEX, has_more, whole + 1, whole), body, step=1)
    block.ops = outside.ops + block.ops[at + 1 :]
    block.substitute(indices)


def _coordinates(writer: Writer, number: Value, counts: list[int], band: int) -> list[Value]:
    def divide(value: Value, by: Value | int) -> tuple[Value, Value]:
        return writer.pointwise("quotient", value, by), writer.pointwise("remainder", value, by)

    if len(counts) == 1:
        return [number]
    if len(counts) > 2:
        outer, number = divide(number, prod(counts[1:]))
        return [outer, *_coordinates(writer, number, counts[1:], band)]
    rows, columns = counts
    band = min(band, rows)
    which, within = divide(number, band * columns)
    top = writer.pointwise("mul", which, band)
    column, row = divide(within, band)
    if rows % band:  # the last band is lower; dividing by two constants is cheaper than by a value
        is_last = writer.pointwise("eq", which, rows // band)
        column, row = (
            writer.make("select", INDEX, is_last, *choices)
            for choices in zip(divide(within, rows % band), (column, row))
        )
    return [writer.pointwise("add", top, row), column]
