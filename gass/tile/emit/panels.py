"""Tiles of halves in shared memory: where each byte is, and moving them to and from registers.

A tile is cut into panels as wide as its swizzle, which lie one after another. Within a panel, the
16-byte chunks of each line are permuted by the line's address, as the TMA and wgmma expect.
"""

from __future__ import annotations

from typing import Final

from gass.tile.emit.code import Reg
from gass.tile.emit.role import Role
from gass.tile.ir import Part, Type
from gass.tile.lower.shared import CHUNK
from gass.tile.registers import SQUARE, STRIP, column_offsets, row_offsets

HALF: Final = 2


def panel_width(part: Part) -> int:
    return part.swizzle or part.shape[1] * HALF


def offset_in(part: Part, line: Reg, byte: Reg, more_lines: int = 0, more_bytes: int = 0) -> Reg:
    """Whole panels and eights of lines are added last, so they become an access's immediate."""
    width, panel = panel_width(part), panel_width(part) * part.shape[0]
    line = line + more_lines % SQUARE
    fixed = (more_lines - more_lines % SQUARE) * width
    if not part.swizzle:
        return line * width + byte + (fixed + more_bytes)
    byte = byte + more_bytes % width
    twist = (line * width >> 7) % (width // CHUNK) * CHUNK
    inside = byte // width * panel + line * width + (byte % width ^ twist)
    return inside + (fixed + more_bytes // width * panel)


def at(address: Reg) -> Reg:
    return address.convert("inttoptr", "ptr addrspace(3)")


def load_squares(
    role: Role, part: Part, base: Reg, corner: tuple[Reg, Reg], more: tuple[int, int], flip: bool
) -> list[Reg]:
    """The four squares of the 16 by 16 that is `more` past `corner`, a column at a time.

    With `flip`, the tile's columns count as its rows, which is how a right operand is wanted.
    """
    lane, turned = role.lane, part.transposed != flip
    if turned:
        line, column = corner[1] + lane % 8 + lane // 16 * 8, corner[0] + lane // 8 % 2 * 8
        more = more[::-1]
    else:
        line, column = corner[0] + lane % 16, corner[1] + lane // 16 * 8
    address = base + offset_in(part, line, column * HALF, more[0], more[1] * HALF)
    text = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * turned}.shared.b16 {{$0, $1, $2, $3}}, [$4];"
    return role.code.asm(text, address, gives=["i32"] * 4)


def read_tile(role: Role, part: Part, base: Reg, kind: Type) -> list[Reg]:
    corner, words = role.warp_corner(kind, uniform=False), []
    for strip in row_offsets(kind)[::2]:
        squares = [
            square
            for column in column_offsets(kind)[::4]
            for square in load_squares(role, part, base, corner, (strip, column), flip=False)
        ]
        words += squares[::2] + squares[1::2]
    return words


def write_strip(
    role: Role, part: Part, base: Reg, corner: tuple[Reg, Reg], line: int, rows: list[list[Reg]]
) -> None:
    """Write the words of two rows for each thread, which are 16 lines from `line` past `corner`."""
    code, lane = role.code, role.lane
    if role.function.target.has_stmatrix:
        first = (corner[0] + lane % 16, (corner[1] + lane // 16 * 8) * HALF)
        for n in range(0, len(rows[0]), 2):
            address = base + offset_in(part, *first, line, n * CHUNK)
            text = "stmatrix.sync.aligned.m8n8.x4.shared.b16 [$0], {$1, $2, $3, $4};"
            code.asm(text, address, rows[0][n], rows[1][n], rows[0][n + 1], rows[1][n + 1])
        return
    first = (corner[0] + lane // 4, (corner[1] + lane % 4 * 2) * HALF)
    for lower, words in zip(range(line, line + STRIP, SQUARE), rows):
        for n, word in enumerate(words):
            code.do(
                f"store {word}, {at(base + offset_in(part, *first, lower, n * CHUNK))}, align 4"
            )


def strips(kind: Type, words: list[Reg]) -> list[tuple[int, list[list[Reg]]]]:
    """For each of a warp's strips, where it starts and the thread's two rows of words."""
    width = len(column_offsets(kind)) // 2
    rows = [words[start : start + width] for start in range(0, len(words), width)]
    return [(line, rows[2 * n : 2 * n + 2]) for n, line in enumerate(row_offsets(kind)[::2])]
