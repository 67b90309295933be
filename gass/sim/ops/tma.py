"""Bulk and tensor copies. A warp issues each once, and the bytes move at that moment.

`gass.sim.background` then keeps everyone away from the shared memory until the copy is waited for.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Final

import numpy as np

from gass.isa.tensor_maps import CHUNK, MAP_ALIGNMENT, MAP_BYTES, MOST_AXES, Tiling
from gass.sim.binding import Action, Binding, Builder, nothing
from gass.sim.faults import Fault, unmodelled
from gass.sim.floats import Array
from gass.sim.lanes import Lanes
from gass.sim.machine import Machine
from gass.sim.tensor_maps import unpack_map

_BOX_ALIGNMENT: Final = 128
_RANKS: Final = {f"{rank}D": rank for rank in range(1, MOST_AXES + 1)}


def _once_a_warp(b: Binding, sources: tuple[int, ...], run: Callable[..., None]) -> Action:
    """`run` gets the warp's first thread, and a list of words for each of these sources."""
    readers = [b.words(index) for index in sources]

    def issue(lanes: Lanes) -> None:
        for thread in lanes.ids[lanes.firsts].tolist():
            one = Lanes(np.array([thread]))
            try:
                run(thread, *([int(read(one)[0]) for read in words] for words in readers))
            except Fault as fault:
                raise Fault(str(fault), thread) from None

    return issue


def _locate(
    machine: Machine, space: str, thread: int, addresses: Array, size: int, writes: bool = False
) -> Array:
    if not addresses.size:
        return np.empty(0, np.int64)
    owner = Lanes(np.full(addresses.size, thread), distinct=False)
    return machine.memory.locate(space, owner, addresses.astype(np.uint64), size, writes)


def _claim(machine: Machine, thread: int, chunks: Array, barrier: int | None) -> Array:
    """The places of chunks of shared memory that a copy fills, or with no `barrier` reads."""
    places = _locate(machine, "shared", thread, chunks, CHUNK, writes=barrier is not None)
    background = machine.memory.watch()
    if barrier is None:
        warps = Lanes(np.array([thread])).warps
        background.start_reading("copies", warps, machine.committed[warps], places)
    else:
        place = int(_locate(machine, "shared", thread, np.array([barrier]), 8)[0])
        background.deliver(place, places)
        machine.wake(place)
    return places


def _copy_bulk(b: Binding) -> Action:
    machine, memory, spaces = b.machine, b.machine.memory, b.one_of("SG") + b.one_of("SG")
    if spaces == "SS":
        raise unmodelled("a copy between blocks")
    loads = spaces == "SG"

    def copy(thread: int, to: list[int], origin: list[int], count: list[int]) -> None:
        near, (low, high) = (to, origin) if loads else (origin, to)
        offsets = np.arange(count[0] & 0xFFFF) * CHUNK
        shared = _claim(machine, thread, near[0] + offsets, near[1] if loads else None)
        outer = _locate(machine, "global", thread, (high << 32 | low) + offsets, CHUNK, not loads)
        written, read = (shared, outer) if loads else (outer, shared)
        for half in (0, 8):
            memory.write(written + half, 8, memory.read(read + half, 8))

    return _once_a_warp(b, (1, 4, 6), copy)


def _read_map(machine: Machine, thread: int, low: int, high: int) -> tuple[int, Tiling]:
    halves = (high << 32 | low) + np.arange(0, MAP_BYTES, MAP_ALIGNMENT, dtype=np.uint64)
    place = _locate(machine, "global", thread, halves, MAP_ALIGNMENT)[0]
    return unpack_map(machine.memory.bytes[place : place + MAP_BYTES].tobytes())


def _box_in_shared(tiling: Tiling, start: int) -> Array:
    """The address of each of the box's chunks. A swizzled row takes the swizzle's whole width."""
    if start % _BOX_ALIGNMENT:
        raise Fault(f"a box at shared address {start:#x} is not aligned to {_BOX_ALIGNMENT} bytes")
    row = tiling.box[-1] * tiling.itemsize
    rows = start + np.arange(prod(tiling.box[:-1])) * max(row, tiling.swizzle)
    chunks: Array = (rows[:, None] + np.arange(0, row, CHUNK)).ravel()
    chunks ^= (chunks >> 7 & max(tiling.swizzle // CHUNK - 1, 0)) << 4
    return chunks


def _box_in_array(tiling: Tiling, corner: list[int]) -> tuple[Array, Array]:
    """Each element's offset in bytes, and whether it is inside the array."""
    if corner[-1] * tiling.itemsize % CHUNK:
        raise Fault(f"a box that starts at element {corner[-1]} is not aligned to {CHUNK} bytes")
    offsets, inside = np.zeros(1, np.int64), np.ones(1, bool)
    for start, side, size, stride in zip(corner, tiling.box, tiling.shape, tiling.strides):
        indices = start + np.arange(side)
        offsets = np.add.outer(offsets, indices * stride).ravel()
        inside = np.logical_and.outer(inside, (indices >= 0) & (indices < size)).ravel()
    return offsets, inside


def _copy_tensor(b: Binding) -> Action:
    """What lies outside the array is loaded as zeros, and not stored."""
    machine, memory = b.machine, b.machine.memory
    rank, loads = b.choose(_RANKS), b.op == "UTMALDG"

    def copy(thread: int, words: list[int], pointer: list[int]) -> None:
        base, tiling = _read_map(machine, thread, *pointer)
        if len(tiling.shape) != rank:
            raise Fault(f"the tensor map has {len(tiling.shape)} axes, not {rank}")
        corner = [word - (word >> 31 << 32) for word in reversed(words[-rank:])]
        if not loads and min(corner) < 0:
            raise Fault(f"a stored box cannot start at {min(corner)}")
        size, (offsets, inside) = tiling.itemsize, _box_in_array(tiling, corner)
        outer = _locate(machine, "global", thread, base + offsets[inside], size, not loads)
        chunks = _box_in_shared(tiling, words[0])
        places = _claim(machine, thread, chunks, words[1] if loads else None)
        shared = (places[:, None] + np.arange(0, CHUNK, size)).ravel()
        if loads:
            memory.write(shared, size, np.zeros(1, np.uint8))
            memory.write(shared[inside], size, memory.read(outer, size))
        else:
            memory.write(outer, size, memory.read(shared[inside], size))

    return _once_a_warp(b, (1, 4), copy)


def _hint(b: Binding) -> Action:
    b.allow(("IV", "PF", "L2", *_RANKS))
    return nothing


OPERATIONS: Final[dict[str, Builder]] = {
    "UBLKCP": _copy_bulk,
    **dict.fromkeys(("UTMALDG", "UTMASTG"), _copy_tensor),
    **dict.fromkeys(("UTMACCTL", "UTMAPF", "UBLKPF"), _hint),
}
