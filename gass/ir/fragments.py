"""How a matrix lies across the registers of a warp, for the tensor cores.

Every operand is cut into *tiles* of 8 rows. Four lanes share each row of a tile, and each holds a
few neighbouring elements. A's and B's rows run along the dimension that is summed over, so B is
described transposed.
"""

from __future__ import annotations

from typing import Final, NamedTuple

TILE_ROWS: Final = 8
LANES_PER_ROW: Final = 4

Corner = tuple[int, int]
"""The row and the column at which a tile starts."""


class Fragment(NamedTuple):
    rows: int
    columns: int
    bits: int
    """The size of an element."""
    per_lane: int
    """How many elements of a tile each lane holds."""

    @classmethod
    def factor(cls, rows: int, depth: int, bits: int) -> Fragment:
        return cls(rows, depth, bits, max(1, 32 // bits))

    @classmethod
    def accumulator(cls, rows: int, columns: int, bits: int) -> Fragment:
        return cls(rows, columns, bits, 2)

    @classmethod
    def parse(cls, mod: str) -> Fragment:
        return cls(*map(int, mod[1:].split("x")))

    @property
    def mod(self) -> str:
        """As a modifier of a generic operation."""
        return "m" + "x".join(map(str, self))

    @property
    def tile_columns(self) -> int:
        return LANES_PER_ROW * self.per_lane

    @property
    def tile_words(self) -> int:
        return self.bits * self.per_lane // 32

    @property
    def words(self) -> int:
        return len(self.corners()) * self.tile_words

    def corners(self, band: int = 16) -> list[Corner]:
        """The tiles in the order of their registers: column by column, in each band of rows."""
        return [
            (row, column)
            for top in range(0, self.rows, band)
            for column in range(0, self.columns, self.tile_columns)
            for row in range(top, min(top + band, self.rows), TILE_ROWS)
        ]
