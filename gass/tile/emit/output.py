"""Stores by way of a warp's own buffers in shared memory, 16 rows of one panel at a time."""

from __future__ import annotations

from gass.isa.target import WARP_SIZE
from gass.tile.emit.code import Reg
from gass.tile.emit.copies import coordinates, placeholders
from gass.tile.emit.panels import HALF, at, offset_in, strips, write_strip
from gass.tile.emit.role import Role
from gass.tile.emit.tensors import Window, words_of
from gass.tile.ir import Op, Part
from gass.tile.lower.shared import CHUNK, swizzle_for
from gass.tile.lower.shared_layout import STAGE_BYTES, stages_per_warp
from gass.tile.registers import STRIP, place_of


def staged_store(role: Role, op: Op) -> None:
    kind, code, by_tma = op.operands[0].type, role.code, op.attrs["by"] == "tma"
    width = swizzle_for(kind.shape[1] // place_of(kind).across * HALF)
    part, stages = (
        Part(kind.element, (STRIP, width // HALF), swizzle=width),
        stages_per_warp(role.program),
    )
    first = role.warp * (stages * STAGE_BYTES) + role.function.shared(
        role.function.shared_layout.staging
    )
    words, origin = width // CHUNK, (code.lift(0), code.lift(0))
    pieces = [
        (line, start * CHUNK // HALF, [row[start : start + words] for row in rows])
        for line, rows in strips(kind, role.values[op.operands[0]])
        for start in range(0, len(rows[0]), words)
    ]
    for number, (line, column, rows) in enumerate(pieces):
        buffer = first + number % stages * STAGE_BYTES
        if role.sends_by_tma and not 0 < number < stages:
            code.asm(f"cp.async.bulk.wait_group.read {min(number, stages - 1)};")
        role.sync_warp()
        write_strip(role, part, buffer, origin, 0, rows)
        (_send_by_tma if by_tma else _send_by_lanes)(role, op, part, buffer, line, column)


def _send_by_tma(role: Role, op: Op, part: Part, buffer: Reg, line: int, column: int) -> None:
    tensor, corner = role.program.tensors[op.attrs["tensor"]], role.warp_corner(op.operands[0].type)
    tensor_map = role.function.tensor_map(tensor, STRIP, part.shape[1], part.swizzle)
    place = coordinates(role, op, corner[0] + line, corner[1] + column)
    text = (
        f"cp.async.bulk.tensor.{len(place)}d.global.shared::cta.bulk_group"
        f" [$0, {placeholders(2, len(place))}], [$1];"
    )
    role.code.asm("fence.proxy.async.shared::cta;")
    role.sync_warp()
    with role.one_lane():
        role.code.asm(text, tensor_map, buffer, *place)
    role.code.asm("cp.async.bulk.commit_group;")


def _send_by_lanes(role: Role, op: Op, part: Part, buffer: Reg, line: int, column: int) -> None:
    kind, per_line = op.operands[0].type, part.swizzle // CHUNK
    own_line, own_byte = role.lane // per_line, role.lane % per_line * CHUNK
    corner = role.warp_corner(kind, uniform=False)
    window = Window(role, op, kind.shape, corner[0] + own_line, corner[1] + own_byte // HALF)
    role.sync_warp()
    for lower in range(0, STRIP, WARP_SIZE // per_line):
        address = at(buffer + offset_in(part, own_line, own_byte, lower))
        data = role.code.add("<4 x i32>", f"load <4 x i32>, {address}, align {CHUNK}")
        window.store(line + lower, column, words_of(data, CHUNK))
