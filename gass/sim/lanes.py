"""A set of threads that run one instruction together, across warps and blocks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Final

import numpy as np

from gass.isa.target import WARP_SIZE
from gass.sim.faults import Fault
from gass.sim.floats import Array
from gass.sim.warp import Warp

FULL_MASK: Final = (1 << WARP_SIZE) - 1


def pack_masks(flags: Array) -> Array:
    """Each row of 32 booleans as a lane mask."""
    return np.packbits(flags, axis=-1, bitorder="little").view("<u4")[..., 0]


class Lanes:
    """`ids` are the threads' numbers in the batch, ascending. Values come one for each of them."""

    def __init__(self, ids: Array, distinct: bool = True) -> None:
        self.ids = ids
        self.size = len(ids)
        low, high = int(ids[0]), int(ids[-1]) + 1
        consecutive = distinct and high - low == self.size
        self.index: slice | Array = slice(low, high) if consecutive else ids
        """Picks these lanes from a register. A slice, where it can be, saves copying."""

    @classmethod
    def running_in(cls, warps: Sequence[Warp]) -> Lanes:
        masks = np.array([warp.mask for warp in warps], "<u4")
        starts = np.array([warp.number * WARP_SIZE for warp in warps])
        running = np.unpackbits(masks.view(np.uint8), bitorder="little").view(bool)
        return cls((starts[:, None] + np.arange(WARP_SIZE)).ravel()[running])

    def where(self, chosen: Array) -> Lanes | None:
        count = np.count_nonzero(chosen)
        if count == self.size:
            return self
        return Lanes(self.ids[chosen]) if count else None

    @cached_property
    def warp(self) -> Array:
        """Each thread's warp."""
        return self.ids // WARP_SIZE

    @cached_property
    def lane(self) -> Array:
        """Each thread's place in its warp."""
        return self.ids % WARP_SIZE

    @cached_property
    def firsts(self) -> Array:
        """Where each warp's threads begin."""
        return np.flatnonzero(np.diff(self.warp, prepend=-1))

    @cached_property
    def warps(self) -> Array:
        """The warps that take part."""
        return np.asarray(self.warp[self.firsts])

    @cached_property
    def row(self) -> Array:
        """Each thread's warp, as an index into `warps`."""
        return np.searchsorted(self.warps, self.warp)

    @cached_property
    def whole_warps(self) -> bool:
        return self.size == len(self.firsts) * WARP_SIZE

    def by_warp(self, values: Array) -> Array:
        """`values` in one row for each warp, with zeros for absent lanes."""
        if self.whole_warps:
            return values.reshape(-1, WARP_SIZE)
        table = np.zeros((len(self.warps), WARP_SIZE), values.dtype)
        table[self.row, self.lane] = values
        return table

    def ballots(self, flags: Array) -> Array:
        """For each warp, the mask of its lanes whose flag is set."""
        return pack_masks(self.by_warp(flags))

    @cached_property
    def masks(self) -> Array:
        return self.ballots(np.ones(self.size, bool))

    def forbid(self, wrong: Array, message: str, values: Array | None = None) -> None:
        """Blame the first thread that is `wrong`. Its entry of `values` formats the message."""
        if wrong.any():
            at = int(wrong.argmax())
            text = message if values is None else message.format(int(values[at]))
            raise Fault(text, int(self.ids[at]))

    def require_uniform(self, values: Array, claim: str) -> None:
        """Blame the first thread whose value is not that of the lane before it in its warp."""
        differs = np.empty(self.size, bool)
        np.not_equal(values[1:], values[:-1], out=differs[1:])
        differs[self.firsts] = False
        self.forbid(differs, f"{claim}, but this thread has {{:#x}}, unlike the one before", values)

    def require_whole_warps(self) -> None:
        if not self.whole_warps:
            partial = self.masks[self.row] != FULL_MASK
            self.forbid(partial, "only part of the warp runs a warp-wide instruction")
