"""Queues: which slot comes next, the mbarriers that guard it, and what goes in and out.

A role counts its own fills, takes and frees. Each count is a slot and the parity of the lap.
"""

from __future__ import annotations

from typing import Final

from gass.isa.target import WARP_SIZE
from gass.tile.emit.code import Reg
from gass.tile.emit.copies import copy_by_threads, copy_by_tma
from gass.tile.emit.panels import at, read_tile, strips, write_strip
from gass.tile.emit.role import Function, Role
from gass.tile.ir import Block, Op, Type, Value
from gass.tile.lower.shared_layout import MBARRIER_BYTES, part_offsets, slot_bytes
from gass.tile.registers import is_packed, registers_of

_WAIT: Final = (
    "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1; @!p bra again; }"
)
_ARRIVE: Final = "mbarrier.arrive.shared::cta.b64 _, [$0];"
_COUNTED: Final = ("fill", "take", "free")


def initialise(function: Function, roles: list[tuple[Block, int]], thread: Reg) -> None:
    """A slot is full when its fill is done, and empty when each warp that takes it has freed it."""
    code = function.code
    with code.when(thread.compare("eq", 0)):
        for name, start in function.shared_layout.barriers.items():
            full = empty = 0
            for block, warps in roles:
                ops = [op for op in block.walk() if op.attrs.get("queue") == name]
                empty += warps * any(op.name == "take" for op in ops)
                for fill in (op for op in ops if op.name == "fill"):
                    full = 1 if "by" in fill.attrs else warps * WARP_SIZE
            depth = function.program.queues[name].depth
            for number, count in enumerate([full] * depth + [empty] * depth if full else []):
                address = function.shared(start + number * MBARRIER_BYTES)
                code.asm(f"mbarrier.init.shared::cta.b64 [$0], {count};", address)
        code.asm("fence.mbarrier_init.release.cluster;")
    code.asm("bar.sync 0;")


def start_counting(role: Role, block: Block) -> None:
    for op in block.walk():
        if op.name in _COUNTED:
            role.code.counters[op.attrs["queue"], op.name, "slot"] = role.code.lift(0)
            # Waiting for the lap before the first succeeds at once, which suits empty slots.
            role.code.counters[op.attrs["queue"], op.name, "lap"] = role.code.lift(
                int(op.name == "fill")
            )


def _advance(role: Role, op: Op) -> None:
    counters, name = role.code.counters, op.attrs["queue"]
    slot, lap = (name, op.name, "slot"), (name, op.name, "lap")
    depth = role.program.queues[name].depth
    following = counters[slot] + 1
    if depth & (depth - 1) == 0:
        counters[slot], counters[lap] = following % depth, counters[lap] ^ following // depth
    else:
        wraps = following.compare("eq", depth)
        counters[slot] = wraps.select(0, following)
        counters[lap] = counters[lap] ^ wraps.convert("zext", "i32")


def _barrier(role: Role, name: str, count: str, empty: bool) -> Reg:
    first = role.function.shared_layout.barriers[name]
    first += empty * role.program.queues[name].depth * MBARRIER_BYTES
    return role.code.counters[name, count, "slot"] * MBARRIER_BYTES + role.function.shared(first)


def _bind_slot(role: Role, op: Op, tiles: list[Value]) -> None:
    name = op.attrs["queue"]
    queue = role.program.queues[name]
    slot = role.code.counters[name, op.name, "slot"] * slot_bytes(queue)
    for tile, offset in zip(tiles, part_offsets(queue)):
        role.values[tile] = [
            slot + role.function.shared(role.function.shared_layout.slots[name] + offset)
        ]


def wait_full(role: Role, op: Op) -> None:
    name = op.attrs["queue"]
    role.code.asm(
        _WAIT, _barrier(role, name, "take", False), role.code.counters[name, "take", "lap"]
    )


def wait_empty(role: Role, op: Op) -> None:
    name = op.attrs["queue"]
    operands = _barrier(role, name, "fill", True), role.code.counters[name, "fill", "lap"]
    if "by" in op.attrs:  # a warp that has no part in the fill could fall a lap behind, and hang
        with role.first_warp():
            role.code.asm(_WAIT, *operands)
    else:
        role.code.asm(_WAIT, *operands)


def fill(role: Role, op: Op) -> None:
    code, name, by = role.code, op.attrs["queue"], op.attrs.get("by")
    _bind_slot(role, op, op.inside.params)
    if by == "tma":
        barrier = _barrier(role, name, "fill", False)
        size = sum(part.size for part in role.program.queues[name].parts)
        with role.first_warp(), role.one_lane():
            code.asm(f"mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {size};", barrier)
            for copy in op.inside.ops:
                copy_by_tma(role, copy, barrier)
    else:
        for inner in op.inside.ops:
            if inner.name == "copy":
                copy_by_threads(role, inner, in_background=by == "async")
            else:
                _put(role, inner)
        if by == "async":
            code.asm("cp.async.commit_group;")
        elif role.program.attrs["warp_groups"]:
            code.asm("fence.proxy.async.shared::cta;")  # wgmma does not read as threads do
            code.asm(_ARRIVE, _barrier(role, name, "fill", False))
    _advance(role, op)


def take(role: Role, op: Op) -> None:
    _bind_slot(role, op, op.results)
    _advance(role, op)


def free(role: Role, op: Op) -> None:
    if role.program.attrs["warp_groups"]:
        barrier = _barrier(role, op.attrs["queue"], "free", True)
        with role.one_lane():
            role.code.asm(_ARRIVE, barrier)
    _advance(role, op)


def _dump(role: Role, tile: Value, kind: Type) -> list[Reg]:
    """Where each of a thread's registers goes in a tile that is kept by thread."""
    first = role.one(tile) + role.thread * 4
    return [at(first + n * role.threads * 4) for n in range(registers_of(kind))]


def _put(role: Role, op: Op) -> None:
    tile, value = op.operands
    part, registers = role.program.part(tile), role.values[value]
    if part.by_thread:
        for register, address in zip(registers, _dump(role, tile, value.type)):
            word = register.convert("zext", "i32") if register.type == "i1" else register
            role.code.do(f"store {word}, {address}, align 4")
        return
    corner = role.warp_corner(value.type, uniform=False)
    for line, rows in strips(value.type, registers):
        write_strip(role, part, role.one(tile), corner, line, rows)


def read(role: Role, op: Op) -> None:
    (tile,), kind = op.operands, op.result.type
    part = role.program.part(tile)
    if not part.by_thread:
        role.values[op.result] = read_tile(role, part, role.one(tile), kind)
        return
    word = "i32" if is_packed(kind) or kind.element in ("i32", "i1") else "float"
    words = [role.code.add(word, f"load {word}, {a}, align 4") for a in _dump(role, tile, kind)]
    role.values[op.result] = [w.compare("ne", 0) for w in words] if kind.element == "i1" else words
