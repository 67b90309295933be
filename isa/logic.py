"""The truth tables of LOP3 and PLOP3.

A table is the operation applied to the three constants below: `A & B | C` is the table of a & b |
c.
"""

from __future__ import annotations

from functools import cache
from typing import Final

A, B, C = INPUTS = 0xF0, 0xCC, 0xAA
TRUE: Final = 0xFF


@cache
def apply_table(table: int, a: int, b: int, c: int) -> int:
    """The table of the operation `table` when its three inputs are themselves these tables."""
    rows = ((a >> row & 1) << 2 | (b >> row & 1) << 1 | c >> row & 1 for row in range(8))
    return sum((table >> index & 1) << row for row, index in enumerate(rows))
