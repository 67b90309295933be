"""Every address space, laid out in one array of bytes.

Each space turns its addresses into places in that array, checking bounds and alignment on the way,
so that one gather or scatter serves all lanes even when generic addresses point to different
spaces. Global allocations lie far apart, each across a multiple of 4 GiB, so that an overrun or a
lost carry into an address's high word faults.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

import numpy as np

from gass.integers import round_up
from gass.isa.target import DATA_BANK, Target
from gass.sim.background import Background
from gass.sim.floats import Array
from gass.sim.lanes import Lanes

STACK_TOP: Final = 0xFFFDC0
_WINDOW_BYTES: Final = 1 << 24
_ALIGNMENT: Final = 256

# Allocation i is somewhere in the 2**36 bytes from (_FIRST_SLOT + i) << 36.
_SLOT_BITS: Final = 36
_FIRST_SLOT: Final = 0x100

_UNITS: Final = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}


def junk(size: int) -> Array:
    """Arbitrary bytes, the same in every run."""
    return np.resize(np.frombuffer(np.random.default_rng(0).bytes(65521), np.uint8), size)


class Memory:
    """Reserve everything, call `commit`, and then read and write."""

    def __init__(self, target: Target) -> None:
        self.windows = {
            "shared": 0x7FE0_0000_0000 + (0 if target.shared_window_at is None else 0xFD00_0000),
            "local": 0x7FE1_FB00_0000,
            "constant": 0x7FE2_F900_0000,
        }
        """The generic address at which each space appears."""
        self.heap = 0
        """The address of what `malloc` hands out, if the module calls it."""
        self.background: Background | None = None
        """None until the batch first has use for it."""
        self._shared_start = target.shared_start
        self._size = _ALIGNMENT
        self._allocations: list[tuple[int, int, int]] = []
        self._banks: dict[int, tuple[int, int]] = {}

    def _reserve(self, size: int) -> int:
        place = self._size
        self._size += round_up(size, _ALIGNMENT)
        return place

    def allocate(self, size: int) -> tuple[int, int]:
        """Global memory: its address, and its place in `bytes`."""
        slot = _FIRST_SLOT + len(self._allocations)
        address = (slot << _SLOT_BITS) + (1 << _SLOT_BITS - 1) - (size // 2 & -1024)
        self._allocations.append((address, size, self._reserve(size)))
        return address, self._allocations[-1][2]

    def reserve_bank(self, bank: int, size: int) -> int:
        self._banks[bank] = (self._reserve(size), size)
        return self._banks[bank][0]

    def commit(self, blocks: int, block_lanes: int, shared_bytes: int, stack_bytes: int) -> None:
        """Add the memory of a batch's blocks and threads, and create the array."""
        self.shared_bytes, self.stack_bytes = shared_bytes, stack_bytes
        self._scratch = self._size
        shared_stride, stack_stride = round_up(shared_bytes, _ALIGNMENT), round_up(stack_bytes, 16)
        threads = np.arange(blocks * block_lanes)
        self._shared = self._reserve(blocks * shared_stride) - self._shared_start
        self._shared_of = self._shared + threads // block_lanes * shared_stride
        stacks = self._reserve(len(threads) * stack_stride)
        self._local_of = stacks + (threads + 1) * stack_stride - STACK_TOP
        self.bytes: Array = np.zeros(self._size, np.uint8)
        self._views = {size: self.bytes.view(unit) for size, unit in _UNITS.items()}
        # Addresses outside every slot find the empty allocation at the end.
        self._starts, self._sizes, self._places = np.array([*self._allocations, (0, 0, 0)]).T

    def scramble(self, junk: Callable[[int], Array]) -> None:
        """Fill shared and local memory with junk."""
        self.bytes[self._scratch :] = junk(self._size - self._scratch)
        self.background = None

    def watch(self) -> Background:
        self.background = self.background or Background(self._size)
        return self.background

    def bank(self, bank: int) -> Array:
        place, size = self._banks.get(bank, (0, 0))
        return self.bytes[place : place + size]

    def in_window(self, space: str, addresses: Array) -> Array:
        return np.asarray(addresses - np.uint64(self.windows[space]) < _WINDOW_BYTES)

    def locate(
        self,
        space: str,
        lanes: Lanes,
        addresses: Array,
        size: int,
        writes: bool = False,
        counts: Array | None = None,
    ) -> Array:
        """The place in `bytes` of each lane's access. `space` may also be "generic", or "c3".

        With `counts`, each lane touches only that many of the `size` bytes.
        """
        if space == "generic":
            return self._locate_generic(lanes, addresses, size, writes)
        signed = addresses.astype(np.int64)
        if space == "global":
            slots = (addresses >> np.uint64(_SLOT_BITS)) - np.uint64(_FIRST_SLOT)
            slots = np.minimum(slots, np.uint64(len(self._allocations))).view(np.int64)
            low = self._starts[slots]
            high, base = low + self._sizes[slots], self._places[slots] - low
        elif space == "shared":
            low, base = self._shared_start, self._shared_of[lanes.index]
            high = low + self.shared_bytes
        elif space == "local":
            low, high, base = STACK_TOP - self.stack_bytes, STACK_TOP, self._local_of[lanes.index]
        else:
            low, (base, high) = 0, self._banks.get(int(space[1:]), (0, 0))
            space = f"constant bank {space[1:]}"
        outside = (signed < low) | (signed > high - (size if counts is None else counts))
        misaligned = signed & size - 1
        if outside.any() or misaligned.any():
            access = f"{size}-byte {'write' if writes else 'read'} at {space} address {{:#x}}"
            lanes.forbid(outside, f"out-of-bounds {access}", addresses)
            lanes.forbid(misaligned != 0, f"misaligned {access}", addresses)
        places = np.asarray(signed + base)
        watcher = self.background if space == "shared" else None
        if watcher and (found := watcher.conflict(places, writes)):
            access = f"{'write' if writes else 'read'} at shared address {{:#x}}"
            lanes.forbid(found[0], f"{access} {found[1]}", addresses)
        return places

    def _locate_generic(self, lanes: Lanes, addresses: Array, size: int, writes: bool) -> Array:
        places = np.empty(lanes.size, np.int64)
        elsewhere = np.ones(lanes.size, bool)
        for space, window in self.windows.items():
            inside = self.in_window(space, addresses)
            if some := lanes.where(inside):
                if space == "constant":
                    lanes.forbid(inside & writes, "write to constant memory at {:#x}", addresses)
                    space = f"c{DATA_BANK}"
                offsets = addresses[inside] - np.uint64(window)
                places[inside] = self.locate(space, some, offsets, size, writes)
                elsewhere &= ~inside
        if some := lanes.where(elsewhere):
            places[elsewhere] = self.locate("global", some, addresses[elsewhere], size, writes)
        return places

    def read(self, places: Array, size: int) -> Array:
        """Unsigned numbers of `size` bytes, from aligned places."""
        return np.asarray(self._views[size][places >> size.bit_length() - 1])

    def write(self, places: Array, size: int, values: Array) -> None:
        self._views[size][places >> size.bit_length() - 1] = values
