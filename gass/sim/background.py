"""What goes on behind the threads' backs: TMA copies, and wgmmas that read shared memory.

Each lasts as long as it may. A copy into shared memory is over only when a thread has waited for
its mbarrier, and a reader only when its group has been waited for. Whoever touches those bytes
sooner is at fault, even if this run's order of warps would have let it get away with that.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Final, NamedTuple

import numpy as np

from gass.isa.tensor_maps import CHUNK
from gass.sim.floats import Array

EARLY_ACCESS: Final = "before the mbarrier of the bulk copy that fills it has been waited for"
EARLY_WRITE: Final = "while a wgmma or a bulk store that reads it has not been waited for"


class Delivery(NamedTuple):
    """A copy into shared memory. Its bytes are there already, but nobody may know."""

    chunks: Array
    size: int


class _Reading(NamedTuple):
    """A row of chunks for each of some warps, and the group that each warp reads them in."""

    warps: Array
    groups: Array
    chunks: Array


class Background:
    """Keeps track of memory by the chunk: `place // CHUNK`."""

    def __init__(self, size: int) -> None:
        self._incoming = np.zeros(size // CHUNK, bool)
        self._readers = np.zeros(size // CHUNK, np.int32)
        self._readings: dict[str, list[_Reading]] = {"copies": [], "wgmmas": []}
        self.deliveries: defaultdict[int, list[Delivery]] = defaultdict(list)
        """By their mbarrier's place: those that it has not counted yet."""
        self.counted: defaultdict[int, list[Delivery]] = defaultdict(list)
        """Those that it has counted, in a phase that is not over."""

    def conflict(self, places: Array, writes: bool) -> tuple[Array, str] | None:
        """If some of these accesses come too early: which, and why."""
        if (early := self._incoming[places // CHUNK]).any():
            return early, EARLY_ACCESS
        if writes and (early := self._readers[places // CHUNK] > 0).any():
            return early, EARLY_WRITE
        return None

    def deliver(self, barrier: int, places: Array) -> None:
        """Start a copy to the chunks at `places`."""
        self._incoming[places // CHUNK] = True
        self.deliveries[barrier].append(Delivery(places // CHUNK, CHUNK * len(places)))

    def hand_over(self, barrier: int) -> None:
        for delivery in self.counted.pop(barrier, ()):
            self._incoming[delivery.chunks] = False

    def start_reading(self, kind: str, warps: Array, groups: Array, places: Array) -> None:
        reading = _Reading(warps, groups, places.reshape(len(warps), -1) // CHUNK)
        np.add.at(self._readers, reading.chunks, np.int32(1))
        self._readings[kind].append(reading)

    def stop_reading(self, kind: str, due: Array) -> None:
        """`due` has, for each warp of the batch, how many of its groups are over."""
        left = []
        for reading in self._readings[kind]:
            over = reading.groups < due[reading.warps]
            np.subtract.at(self._readers, reading.chunks[over], np.int32(1))
            if not over.all():
                left.append(_Reading(*(column[~over] for column in reading)))
        self._readings[kind] = left
