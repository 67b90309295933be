"""Where a tile's elements are, among the lanes and registers of its warps.

This is the tensor cores' accumulator layout. Warps take turns down the tile in strips of 16 rows,
and share its columns side by side. In each 8 by 8 square of a warp's piece, lane `l` holds row
`l // 4` and the two columns from `2 * (l % 4)`. An axis of size 1 is held by every lane.
"""

from __future__ import annotations

from typing import Final

from gass.tile.ir import HALVES, InWarps, Type

STRIP: Final = 16
SQUARE: Final = 8


def place_of(kind: Type) -> InWarps:
    assert isinstance(kind.place, InWarps)
    return kind.place


def row_offsets(kind: Type) -> list[int]:
    """The rows that a thread holds, counted from its first."""
    if not kind.shape or kind.shape[0] == 1:
        return [0]
    strips = range(0, kind.shape[0], STRIP * place_of(kind).down)
    return [strip + half for strip in strips for half in (0, SQUARE)]


def column_offsets(kind: Type) -> list[int]:
    if not kind.shape or kind.shape[1] == 1:
        return [0]
    squares = range(0, kind.shape[1] // place_of(kind).across, SQUARE)
    return [square + second for square in squares for second in (0, 1)]


def is_packed(kind: Type) -> bool:
    """Whether neighbours in a row share a register."""
    return kind.element in HALVES and bool(kind.shape) and kind.shape[1] > 1


def registers_of(kind: Type) -> int:
    return len(row_offsets(kind)) * len(column_offsets(kind)) // (2 if is_packed(kind) else 1)
