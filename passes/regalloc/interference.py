"""Interference masks: which registers are taken at each point, as bit masks."""

from __future__ import annotations

from functools import reduce
from operator import or_
from typing import Final

from gass.integers import ceil_div

_CHUNK_POINTS: Final = 16


class InterferenceMasks:
    """Each chunk of points has two summaries, which keep long spans cheap."""

    def __init__(self, points: int) -> None:
        chunks = points // _CHUNK_POINTS + 1
        self.at_point = [0] * (chunks * _CHUNK_POINTS)
        self.throughout = [0] * chunks
        self.somewhere = [0] * chunks

    def used(self, start: int, end: int) -> int:
        """The registers that are taken at any point of a span."""
        first, last = start // _CHUNK_POINTS, (end - 1) // _CHUNK_POINTS
        mask = self.throughout[first] | self.throughout[last]
        if last - first < 2:
            return reduce(or_, self.at_point[start:end], mask)
        mask = reduce(or_, self.at_point[start : (first + 1) * _CHUNK_POINTS], mask)
        mask = reduce(or_, self.somewhere[first + 1 : last], mask)
        return reduce(or_, self.at_point[last * _CHUNK_POINTS : end], mask)

    def used_at(self, point: int) -> int:
        return self.at_point[point] | self.throughout[point // _CHUNK_POINTS]

    def take(self, start: int, end: int, mask: int) -> None:
        for chunk in range(start // _CHUNK_POINTS, (end - 1) // _CHUNK_POINTS + 1):
            self.somewhere[chunk] |= mask
        first, last = ceil_div(start, _CHUNK_POINTS), end // _CHUNK_POINTS
        if first >= last:
            self._take_points(start, end, mask)
            return
        self._take_points(start, first * _CHUNK_POINTS, mask)
        self.throughout[first:last] = [used | mask for used in self.throughout[first:last]]
        self._take_points(last * _CHUNK_POINTS, end, mask)

    def _take_points(self, start: int, end: int, mask: int) -> None:
        at_point = self.at_point
        for point in range(start, end):
            at_point[point] |= mask
