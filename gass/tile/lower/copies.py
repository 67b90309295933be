"""vectorise-copies, async-copies and stage-output: move tiles as widely as alignment allows.

Every tensor starts at a multiple of 16 bytes. What else lines up follows from the lengths of its
rows, and from what divides the column where the tile starts.
"""

from __future__ import annotations

from math import gcd
from typing import Final

from gass.tile.ir import BYTES, HALVES, Op, Program, Value
from gass.tile.lower.context import Context
from gass.tile.lower.ranges import Range, find_ranges
from gass.tile.lower.rewriting import roles_of
from gass.tile.lower.shared import CHUNK
from gass.tile.lower.shared_layout import spare_shared, staging_bytes

_NARROWEST_ASYNC: Final = 4


def _alignment(op: Op, program: Program, ranges: dict[Value, Range]) -> int:
    tensor = program.tensors[op.attrs["tensor"]]
    return gcd(CHUNK, tensor.row_bytes, ranges[op.operands[-1]].divisor * BYTES[tensor.element])


def vectorise_copies(program: Program, _: Context) -> None:
    """Say how many bytes of a row each access may move at once."""
    ranges = find_ranges(program)
    for op in program.body.walk():
        if op.name in ("copy", "load", "store"):
            op.attrs["width"] = _alignment(op, program, ranges)


def async_copies(program: Program, context: Context) -> None:
    """Let a fill run in the background: by the TMA where there is one, else by `cp.async`."""
    for fill in program.body.walk():
        if fill.name != "fill" or any(op.name != "copy" for op in fill.inside.ops):
            continue
        width = min(op.attrs.get("width", 0) for op in fill.inside.ops)
        if program.attrs["warp_groups"]:
            if width == CHUNK:
                fill.attrs["by"] = "tma"
        elif width >= _NARROWEST_ASYNC and context.target.has_cp_async:
            fill.attrs["by"] = "async"


def stage_output(program: Program, context: Context) -> None:
    """Send tiles of halves out through shared memory, which turns them into whole rows.

    Each warp has its own small buffers, so it needs no barrier, and the TMA empties them while the
    warp goes on to its next tile.
    """
    ranges = find_ranges(program)
    if spare_shared(program, context.target) < staging_bytes(program):
        return
    stores = [[op for op in role.walk() if can_stage(op)] for role in roles_of(program)]
    chosen = max(stores, key=len)  # there are buffers for one role's warps
    for op in chosen:
        # The TMA drops what is past the far edges, but faults before the near ones.
        forwards = all(ranges[index].low >= 0 for index in op.operands[1:])
        by_tma = program.attrs["warp_groups"] and forwards and context.enabled("async-copies")
        op.attrs["by"] = "tma" if by_tma else "rows"


def can_stage(op: Op) -> bool:
    if op.name != "store" or op.attrs.get("width") != CHUNK:
        return False
    kind = op.operands[0].type
    return kind.element in HALVES and 1 not in kind.shape
