"""Bundles: sets of values whose registers are fixed relative to each other.

A bundle is a few adjacent *lanes*, each to become one register. Values share a lane when their live
ranges are disjoint.

Where an instruction demands that a value be in a certain lane, a *stand-in* first reserves that
lane for the moment of the use. If the value itself joins the lane later, the stand-in vanishes.
Otherwise it becomes a copy of the value, for which there is sure to be room.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from operator import itemgetter

from gass.isa.operands import Reg
from gass.passes.regalloc.ranges import Ranges

Span = tuple[int, int, Reg]
_START = itemgetter(0)


class Bundle:
    __slots__ = ("align", "file", "heat", "lanes", "values")

    def __init__(self, file: str, heat: float, lanes: list[list[Span]], values: list[Reg]) -> None:
        self.file = file
        self.heat = heat
        self.lanes = lanes
        """Each is sorted."""
        self.values = values
        self.align = 1
        """The first lane's register is a multiple of this."""


class Bundles:
    """A partition of the values into bundles. At first each value is alone."""

    def __init__(self, ranges: Ranges) -> None:
        self.of = {
            reg: Bundle(reg.kind, ranges.heat[reg], [[(s, e, reg) for s, e in spans]], [reg])
            for reg, spans in ranges.spans.items()
        }
        self.lane = dict.fromkeys(self.of, 0)
        self.stands_for: dict[Reg, Reg] = {}
        """The stand-ins that are still needed, and their values."""

    def all(self) -> list[Bundle]:
        return list(dict.fromkeys(self.of.values()))

    def join_as_tuple(self, regs: tuple[Reg, ...], align: int) -> None:
        """Put values that are still alone side by side."""
        parts = [self.of[reg] for reg in regs]
        heat = max(part.heat for part in parts)
        bundle = Bundle(regs[0].kind, heat, [part.lanes[0] for part in parts], list(regs))
        bundle.align = align
        for lane, reg in enumerate(regs):
            self.of[reg] = bundle
            self.lane[reg] = lane

    def add_stand_in(self, stand_in: Reg, value: Reg, start: int, end: int, heat: float) -> None:
        self.of[stand_in] = Bundle(value.kind, heat, [[(start, end, stand_in)]], [stand_in])
        self.lane[stand_in] = 0
        self.stands_for[stand_in] = value

    def is_tuple(self, regs: tuple[Reg, ...], align: int) -> bool:
        """Whether these are bound to get consecutive, aligned registers."""
        bundle, first = self.of[regs[0]], self.lane[regs[0]]
        return first % align == bundle.align % align == 0 and all(
            self.of[reg] is bundle and self.lane[reg] == lane
            for lane, reg in enumerate(regs, first)
        )

    def merge(self, one: Reg, other: Reg) -> bool:
        """Give two values the same register, if their bundles fit together."""
        host, guest = self.of[one], self.of[other]
        shift = self.lane[one] - self.lane[other]
        if host is guest:
            return shift == 0
        if (len(host.lanes), len(host.values)) < (len(guest.lanes), len(guest.values)):
            host, guest, shift = guest, host, -shift
        if shift < 0 or shift % guest.align or shift + len(guest.lanes) > len(host.lanes):
            return False
        needless: set[Reg] = set()
        pairs = list(zip(host.lanes[shift:], guest.lanes))
        if not all(self._fits(lane, spans, needless) for lane, spans in pairs):
            return False
        for lane, spans in pairs:
            _unite(lane, spans, needless)
        for reg in guest.values:
            self.of[reg] = host
            self.lane[reg] += shift
        for reg in needless:
            del self.stands_for[reg]
        host.values += guest.values
        host.heat = max(host.heat, guest.heat)
        host.align = max(host.align, guest.align)
        return True

    def _fits(self, lane: list[Span], spans: list[Span], needless: set[Reg]) -> bool:
        """Whether only stand-ins overlap their own values. Those are added to `needless`."""
        for start, end, reg in spans:
            at = bisect_left(lane, end, key=_START) - 1
            while at >= 0 and lane[at][1] > start:
                other = lane[at][2]
                if self.stands_for.get(reg) is other:
                    needless.add(reg)
                elif self.stands_for.get(other) is reg:
                    needless.add(other)
                else:
                    return False
                at -= 1
        return True


def _unite(lane: list[Span], spans: list[Span], needless: set[Reg]) -> None:
    for span in spans:
        if span[2] in needless:
            continue
        if needless:
            last = first = bisect_left(lane, span[1], key=_START)
            while first and lane[first - 1][1] > span[0]:
                first -= 1
            del lane[first:last]
        insort(lane, span, key=_START)
