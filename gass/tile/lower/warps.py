"""tile-warps: cut each tile in registers among the block's warps.

There is one layout, that of a matmul's accumulator, with a choice of how many warps go down and
how many across. Tiles that meet in an operation get the same choice, so none is ever rearranged.
Warps that a small tile has no work for repeat the work of others.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Final

from networkx.utils import UnionFind

from gass.tile.check import need
from gass.tile.ir import InWarps, Op, Program, Value
from gass.tile.lower.context import Context
from gass.tile.lower.shared import WARP_GROUP_ROWS
from gass.tile.pointwise import REDUCTIONS

WARP_ROWS: Final = 16
GROUP_WARPS: Final = 4
_PANEL_COLUMNS: Final = 64
_LARGE_TILE_ELEMENTS: Final = 128 * 128


def tile_warps(program: Program, context: Context) -> None:
    groups = program.attrs["warp_groups"]
    tiles = [value for value in program.body.values() if value.in_registers]
    warps = program.attrs["warps"] = context.options.warps or _default_warps(tiles, groups)
    need(not groups or warps % GROUP_WARPS == 0, f"{warps} warps are not whole groups of four")
    families = UnionFind(tiles)
    whole_rows, matmuls = set(), set()
    for op in program.body.walk():
        for meeting in _meetings(op):
            families.union(*(value for value in meeting if value.in_registers))
        if op.name in REDUCTIONS or (op.name == "matmul" and op.operands[0].in_registers):
            whole_rows.add(op.result)
        if op.name == "matmul":
            matmuls.add(op.result)
    for family in families.to_sets():
        by_groups = groups and not matmuls.isdisjoint(family)
        place = _choose(family, warps, not whole_rows.isdisjoint(family), by_groups)
        for value in family:
            value.type = replace(value.type, place=place)


def _meetings(op: Op) -> Iterator[tuple[Value, ...]]:
    if op.name == "loop":
        yield from zip(op.operands[2:], op.inside.params[1:], op.inside.yields, op.results)
    elif op.name == "if":
        yield from zip(op.operands[1:], op.inside.yields, op.results)
    else:
        yield (*op.operands, *op.results)


def _default_warps(tiles: list[Value], groups: bool) -> int:
    rows, columns = max((tile.type.shape for tile in tiles), key=lambda shape: shape[0] * shape[1])
    if groups:
        count = rows // WARP_GROUP_ROWS
        return GROUP_WARPS * (3 if count == 3 else 2 if count > 1 or columns > 256 else 1)
    return 8 if rows * columns >= _LARGE_TILE_ELEMENTS else 4


def _choose(family: set[Value], warps: int, whole_rows: bool, by_groups: bool) -> InWarps:
    heights = {value.type.shape[0] for value in family} - {1}
    widths = {value.type.shape[1] for value in family} - {1}

    def fits(down: int, across: int) -> bool:
        unit = _PANEL_COLUMNS if by_groups and across > 1 else WARP_ROWS
        return (
            down * across <= warps
            and all(height % (WARP_ROWS * down) == 0 for height in heights)
            and all(width % (unit * across) == 0 for width in widths)
            and not (whole_rows and across > 1)
            and not (by_groups and down % GROUP_WARPS)
        )

    def cost(place: InWarps) -> tuple[int, float]:
        """Use every warp. Then read the least from shared memory, where groups share their B."""
        rows, columns = max(heights, default=1) / place.down, max(widths, default=1) / place.across
        return -place.down * place.across, place.across if by_groups else rows + columns

    counts = range(1, warps + 1)
    return min((InWarps(d, a) for d in counts for a in counts if fits(d, a)), key=cost)
