"""Copies from a tensor to a tile in shared memory: by the TMA, by `cp.async`, or via registers."""

from __future__ import annotations

from typing import Final

from gass.tile.emit.code import Reg
from gass.tile.emit.panels import HALF, at, offset_in, panel_width
from gass.tile.emit.role import Role
from gass.tile.emit.tensors import Window
from gass.tile.ir import Op

_MOST_BOX_ROWS: Final = 256
_BATCH_REGISTERS: Final = 16
"""What the loads that are in flight together may hold."""
_BATCH_COPIES: Final = 16


def coordinates(role: Role, op: Op, row: Reg | int, column: Reg | int) -> list[Reg]:
    """An access's indices, moved by so much, in the TMA's order."""
    *leading, first_row, first_column = (role.one(index) for index in op.operands[1:])
    return [first_column + column, first_row + row, *reversed(leading)]


def placeholders(first: int, count: int) -> str:
    return "{" + ", ".join(f"${n}" for n in range(first, first + count)) + "}"


def copy_by_tma(role: Role, op: Op, barrier: Reg) -> None:
    part, base = role.program.part(op.operands[0]), role.one(op.operands[0])
    tensor, (lines, columns) = role.program.tensors[op.attrs["tensor"]], part.shape
    width, rank = panel_width(part), len(tensor.shape)
    height = next(h for h in range(min(lines, _MOST_BOX_ROWS), 0, -16) if lines % h == 0)
    tensor_map = role.function.tensor_map(tensor, height, width // HALF, part.swizzle)
    text = (
        f"cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes"
        f" [$0], [$1, {placeholders(3, rank)}], [$2];"
    )
    for column in range(0, columns, width // HALF):
        for line in range(0, lines, height):
            target = base + (column * HALF * lines + line * width)
            role.code.asm(text, target, tensor_map, barrier, *coordinates(role, op, line, column))


def copy_by_threads(role: Role, op: Op, in_background: bool) -> None:
    """Neighbouring threads take neighbouring pieces of a line."""
    part, width = role.program.part(op.operands[0]), op.attrs.get("width", HALF)
    pieces = part.size // width
    rounds, rest = divmod(pieces, role.threads)
    most = _BATCH_COPIES if in_background else min(8, _BATCH_REGISTERS * 4 // width)
    batches, straight = divmod(rounds, most) if rounds > most else (0, rounds)
    if batches:
        with role.code.loop(
            0, batches * most * role.threads, most * role.threads, [], True
        ) as done:
            _copy_rounds(role, op, role.thread + done, most, in_background)
    _copy_rounds(role, op, role.thread + batches * most * role.threads, straight, in_background)
    if rest:
        with role.code.when(role.thread.compare("ult", rest)):
            _copy_rounds(role, op, role.thread + rounds * role.threads, 1, in_background)


def _copy_rounds(role: Role, op: Op, first: Reg, rounds: int, in_background: bool) -> None:
    code, part, base = role.code, role.program.part(op.operands[0]), role.one(op.operands[0])
    width = op.attrs.get("width", HALF)
    per_line = part.shape[1] * HALF // width
    regular = role.threads % per_line == 0  # then a thread keeps its column, round after round
    stores = []
    for number in range(rounds):
        if not (regular and number):
            piece = first + number * role.threads
            line, byte = piece // per_line, piece % per_line * width
            window = Window(role, op, part.shape, line, byte // HALF)
        lower = number * role.threads // per_line if regular else 0
        target = base + offset_in(part, line, byte, lower)
        if in_background:
            source, inside = window.safe_address(lower, 0)
            text = f"cp.async.{'cg' if width == 16 else 'ca'}.shared.global [$0], [$1], {width}"
            sizes = [inside.select(width, 0)] if inside else []
            code.asm(
                text + ", $2" * len(sizes) + ";", target, source.convert("ptrtoint", "i64"), *sizes
            )
        else:
            stores.append((window.load(lower, 0, width), target))
    for data, target in stores:
        code.do(f"store {data}, {at(target)}, align {width}")
