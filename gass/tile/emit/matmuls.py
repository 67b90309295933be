"""Matmuls: `mma.sync` on operands from `ldmatrix`, or `wgmma` on descriptors of shared memory."""

from __future__ import annotations

from typing import Final

from gass.tile.emit.code import Reg
from gass.tile.emit.copies import placeholders
from gass.tile.emit.panels import HALF, load_squares, panel_width
from gass.tile.emit.role import Role
from gass.tile.ir import Op, Part, Value
from gass.tile.lower.shared import WARP_GROUP_ROWS
from gass.tile.registers import SQUARE, STRIP, column_offsets, is_packed, row_offsets

_MMA_DEPTH: Final = 16
_MOST_WGMMA_COLUMNS: Final = 256
_SWIZZLE_CODES: Final = {16: 0, 128: 1, 64: 2, 32: 3}


class _Sums:
    """An accumulator's registers, in the order that the instructions list them."""

    def __init__(self, role: Role, value: Value) -> None:
        self.registers = list(role.values[value])
        self._each = 1 if is_packed(value.type) else 2
        self.squares = len(column_offsets(value.type)) // 2

    def places(self, strip: int, first: int, count: int) -> list[int]:
        width = self.squares * self._each
        return [
            (2 * strip + lower) * width + square * self._each + n
            for square in range(first, first + count)
            for lower in (0, 1)
            for n in range(self._each)
        ]

    def update(self, role: Role, places: list[int], text: str, *operands: Reg) -> None:
        old = [self.registers[place] for place in places]
        for place, new in zip(places, role.code.asm(text, *operands, updates=old)):
            self.registers[place] = new


def _left_registers(role: Role, a: Value, strip: int, depth: int) -> list[Reg]:
    words, width = role.values[a], a.type.shape[1] // SQUARE
    squares = (depth // SQUARE, depth // SQUARE + 1)
    return [words[(2 * strip + lower) * width + square] for square in squares for lower in (0, 1)]


def matmul(role: Role, op: Op) -> None:
    sums = _Sums(role, op.operands[2])
    (_by_groups if role.program.attrs["warp_groups"] else _by_warps)(role, op, sums)
    role.values[op.result] = sums.registers


def _by_warps(role: Role, op: Op, sums: _Sums) -> None:
    (a, b, _), kind, zero = op.operands, op.result.type, role.code.lift(0)
    row, column = role.warp_corner(kind, uniform=False)

    def squares(tile: Value, first: Reg, more: int, depth: int, flip: bool) -> list[Reg]:
        part, base = role.program.part(tile), role.one(tile)
        return load_squares(role, part, base, (first, zero), (more, depth), flip)

    for depth in range(0, a.type.shape[1], _MMA_DEPTH):
        lefts = [
            squares(a, row, line, depth, False) if a.shared else _left_registers(role, a, n, depth)
            for n, line in enumerate(row_offsets(kind)[::2])
        ]
        for square in range(0, sums.squares, 2):
            right = squares(b, column, square * SQUARE, depth, True)
            for strip, left in enumerate(lefts):
                for n in (0, 1):
                    _mma(role, op, sums, sums.places(strip, square + n, 1), left, right[n::2])


def _mma(
    role: Role, op: Op, sums: _Sums, places: list[int], left: list[Reg], right: list[Reg]
) -> None:
    total, element, count = op.result.type.element, op.operands[0].type.element, len(places)
    whole = role.function.target.has_mma_k16
    for a, b in [(left, right)] if whole else [(left[:2], right[:1]), (left[2:], right[1:])]:
        lists = (0, count), (count, len(a)), (count + len(a), len(b)), (0, count)
        name = f"mma.sync.aligned.m16n8k{4 * len(a)}.row.col.{total}.{element}.{element}.{total}"
        text = f"{name} {', '.join(placeholders(*each) for each in lists)};"
        sums.update(role, places, text, *a, *b)


class _Descriptors:
    """For an operand whose first row or column, on the side that is not summed, is `first`."""

    def __init__(self, part: Part, base: Reg, first: Reg, depth_down: bool) -> None:
        self._width, self.depth_down = panel_width(part), depth_down
        self._panel = self._width * part.shape[0]
        if depth_down:
            start = first * HALF // self._width * self._panel + first * HALF % self._width
        else:
            start = first * self._width
        self._start = ((base + start) >> 4 & 0x3FFF).convert("zext", "i64")

    def at(self, side: int, depth: int) -> Reg:
        line, byte = (depth, side * HALF) if self.depth_down else (side, depth * HALF)
        offset = byte // self._width * self._panel + line * self._width + byte % self._width
        leading, stride = self._panel, SQUARE * self._width
        if self.depth_down and not _SWIZZLE_CODES[self._width]:
            leading, stride = stride, leading
        fields = _SWIZZLE_CODES[self._width] << 62 | stride >> 4 << 32 | leading >> 4 << 16
        return self._start + ((fields + (offset >> 4) + 2**63) % 2**64 - 2**63)


def _by_groups(role: Role, op: Op, sums: _Sums) -> None:
    (a, b, total), kind, code = op.operands, op.result.type, role.code
    row, column = role.warp_corner(kind)
    part = role.program.part(b)
    rights = _Descriptors(part, role.one(b), column, not part.transposed)
    flags = f"{int(rights.depth_down)}"
    if a.shared:
        part = role.program.part(a)
        lefts = _Descriptors(part, role.one(a), row & -WARP_GROUP_ROWS, part.transposed)
        flags = f"{int(lefts.depth_down)}, {flags}"
    code.asm("wgmma.fence.sync.aligned;")
    for depth in range(0, a.type.shape[1], _MMA_DEPTH):
        adds = int(depth > 0 or total not in role.zeros)
        for strip, line in enumerate(row_offsets(kind)[:: STRIP // SQUARE]):
            left = [lefts.at(line, depth)] if a.shared else _left_registers(role, a, strip, depth)
            for square in range(0, sums.squares, _MOST_WGMMA_COLUMNS // SQUARE):
                count = min(sums.squares - square, _MOST_WGMMA_COLUMNS // SQUARE)
                places = sums.places(strip, square, count)
                first, types = len(places), f"{kind.element}.{a.type.element}.{a.type.element}"
                text = (
                    f"wgmma.mma_async.sync.aligned.m64n{count * SQUARE}k16.{types}"
                    f" {placeholders(0, first)},"
                    f" {f'${first}' if a.shared else placeholders(first, 4)},"
                    f" ${first + len(left)}, {adds}, 1, 1, {flags};"
                )
                operands = (*left, rights.at(square * SQUARE, depth))
                if adds:
                    sums.update(role, places, text, *operands)
                else:
                    kinds = [sums.registers[place].type for place in places]
                    for place, new in zip(places, code.asm(text, *operands, gives=kinds)):
                        sums.registers[place] = new
    code.asm("wgmma.commit_group.sync.aligned;")
