"""Give each bundle a home: registers that are free at all of its points.

Bundles go in order of need: those that cross hot code, then the wide, then the long. Short ones
come last and from top to bottom, as in linear scan. Among the registers that fit, a bundle takes
the lowest that is in its better bank and that no slow instruction may still be using.

A bundle may find no home although there are enough registers at every point. It then goes earlier
in another round, and if that does not help, `repair` moves it from gap to gap.
"""

from __future__ import annotations

from functools import reduce
from operator import or_
from typing import Final

from gass.ir.function import Function
from gass.isa.operands import Reg
from gass.isa.timing import Timing
from gass.passes.regalloc.banks import Rivals
from gass.passes.regalloc.bundles import Bundle, Bundles
from gass.passes.regalloc.files import aligned_starts, lowest
from gass.passes.regalloc.ranges import Ranges

Homes = dict[Reg, int]
Shadows = dict[int, set[Reg]]
"""By the point at which their ranges end: values that a slow instruction may yet read or write."""

_SHADOW_POINTS: Final = 20
_ROUNDS: Final = 4
_CHUNK: Final = 16
_WIDEST_ORDINARY: Final = 4


def find_shadows(function: Function, ranges: Ranges, timing: Timing) -> Shadows:
    """Whoever takes the register of one of these values too soon has to wait for a scoreboard."""
    shadows: Shadows = {}
    for block in function.blocks:
        for point, instr in ranges.numbered(block):
            if timing.unit(instr).variable or _is_slow_copy(instr.op, instr.written()):
                shadows.setdefault(point, set()).update(instr.read())
                shadows[point + 1] = {r for r in instr.written() if r.virtual}
    return shadows


def _is_slow_copy(op: str, results: list[Reg]) -> bool:
    return op == "copy" and results[0].kind == "M"


class _Occupancy:
    """A mask of the registers in use at each point, summarised by chunks to keep long spans cheap."""

    def __init__(self, points: int) -> None:
        chunks = (points + _SHADOW_POINTS) // _CHUNK + 2
        self.at_point = [0] * (chunks * _CHUNK)
        self.throughout = [0] * chunks
        self.somewhere = [0] * chunks

    def used(self, start: int, end: int) -> int:
        first, last = start // _CHUNK, (end - 1) // _CHUNK
        mask = self.throughout[first] | self.throughout[last]
        if last - first < 2:
            return reduce(or_, self.at_point[start:end], mask)
        mask = reduce(or_, self.at_point[start : (first + 1) * _CHUNK], mask)
        mask = reduce(or_, self.somewhere[first + 1 : last], mask)
        return reduce(or_, self.at_point[last * _CHUNK : end], mask)

    def take(self, start: int, end: int, mask: int) -> None:
        for chunk in range(start // _CHUNK, (end - 1) // _CHUNK + 1):
            self.somewhere[chunk] |= mask
            low, high = chunk * _CHUNK, (chunk + 1) * _CHUNK
            if start <= low and high <= end:
                self.throughout[chunk] |= mask
            else:
                part = slice(max(start, low), min(end, high))
                self.at_point[part] = [used | mask for used in self.at_point[part]]


class Assigner:
    def __init__(self, bundles: Bundles, points: int, rivals: Rivals, shadows: Shadows) -> None:
        self.lane = bundles.lane
        self.points = points
        self.rivals = rivals
        self.shadows = shadows
        self.by_file: dict[str, list[Bundle]] = {}
        for bundle in bundles.all():
            self.by_file.setdefault(bundle.file, []).append(bundle)

    def assign(self, file: str, usable: int) -> tuple[Homes, bool]:
        """Homes among the registers in the mask `usable`, and whether every value has one."""
        order = sorted(self.by_file[file], key=_urgency)
        best: tuple[float, Homes] | None = None
        for attempt in range(_ROUNDS):
            homes, homeless = self._round(order, usable, self.shadows if attempt < 2 else {})
            cost = sum(bundle.heat * len(bundle.lanes) for bundle in homeless)
            if best is None or cost < best[0]:
                best = cost, homes
            if not homeless:
                break
            order = _promoted(order, set(homeless))
        assert best is not None
        return best[1], best[0] == 0

    def _round(
        self, order: list[Bundle], usable: int, shadows: Shadows
    ) -> tuple[Homes, list[Bundle]]:
        live, shaded = _Occupancy(self.points), _Occupancy(self.points)
        homes: Homes = {}
        homeless = []
        for bundle in order:
            free = quiet = -1
            for at, lane in enumerate(bundle.lanes):
                used = busy = 0
                for start, end, value in lane:
                    used |= live.used(start, end)
                    busy |= shaded.used(start, start + 1)
                    if value in shadows.get(end, ()):
                        busy |= live.used(end, end + _SHADOW_POINTS)
                free &= (usable & ~used) >> at
                quiet &= ~busy >> at
            if len(bundle.lanes) > 1:
                free = aligned_starts(free, bundle.align)
            elif self.rivals:
                free = self._better_bank(bundle, free, homes) or free
            if not free:
                homeless.append(bundle)
                continue
            base = lowest(free & quiet or free)
            for at, lane in enumerate(bundle.lanes, base):
                for start, end, value in lane:
                    live.take(start, end, 1 << at)
                    if value in shadows.get(end, ()):
                        shaded.take(end, end + _SHADOW_POINTS, 1 << at)
            for value in bundle.values:
                homes[value] = base + self.lane[value]
        return homes, homeless

    def _better_bank(self, bundle: Bundle, free: int, homes: Homes) -> int:
        lost = [0.0, 0.0]
        for value in bundle.values:
            for rival, cycles in self.rivals.get(value, ()):
                if rival in homes:
                    lost[homes[rival] & 1] += cycles
        if lost[0] == lost[1]:
            return free
        even = aligned_starts(free, 2)
        return even if lost[0] < lost[1] else free ^ even


def _urgency(bundle: Bundle) -> tuple[bool, float, int, int, int]:
    width = len(bundle.lanes)
    first = bundle.lanes[0]
    if width == 1 and len(first) == 1 and first[0][1] - first[0][0] < _CHUNK:
        length = 0
    else:
        length = sum(end - start for lane in bundle.lanes for start, end, _ in lane)
    return width <= _WIDEST_ORDINARY, -bundle.heat, -width, -length, first[0][0]


def _promoted(order: list[Bundle], homeless: set[Bundle]) -> list[Bundle]:
    """The same order, but with the homeless first among those of their heat and width."""
    return sorted(order, key=lambda bundle: (_urgency(bundle)[:3], bundle not in homeless))
