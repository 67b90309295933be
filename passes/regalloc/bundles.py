"""Bundles: sets of coalesced values whose registers are fixed relative to each other.

A bundle is a few adjacent *slots*, each to become one register. Values share a slot when their live
ranges are disjoint.

Where an instruction demands that a value be in a certain slot, a *placeholder* first reserves that
slot for the moment of the use. If the value itself joins the slot later, the placeholder vanishes.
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
    __slots__ = ("align", "file", "frequency", "slots", "values")

    def __init__(
        self, file: str, frequency: float, slots: list[list[Span]], values: list[Reg]
    ) -> None:
        self.file = file
        self.frequency = frequency
        self.slots = slots
        """Each is sorted."""
        self.values = values
        self.align = 1
        """The first slot's register is a multiple of this."""


class Bundles:
    """A partition of the values into bundles. At first each value is alone."""

    def __init__(self, ranges: Ranges) -> None:
        self.of = {
            reg: Bundle(
                reg.kind, ranges.peak_frequency[reg], [[(s, e, reg) for s, e in spans]], [reg]
            )
            for reg, spans in ranges.spans.items()
        }
        self.slot = dict.fromkeys(self.of, 0)
        self.placeholders: dict[Reg, Reg] = {}
        """The placeholders that are still needed, and their values."""

    def all(self) -> list[Bundle]:
        return list(dict.fromkeys(self.of.values()))

    def join_as_tuple(self, regs: tuple[Reg, ...], align: int) -> None:
        """Put values that are still alone side by side."""
        parts = [self.of[reg] for reg in regs]
        frequency = max(part.frequency for part in parts)
        bundle = Bundle(regs[0].kind, frequency, [part.slots[0] for part in parts], list(regs))
        bundle.align = align
        for slot, reg in enumerate(regs):
            self.of[reg] = bundle
            self.slot[reg] = slot

    def add_placeholder(
        self, placeholder: Reg, value: Reg, start: int, end: int, frequency: float
    ) -> None:
        self.of[placeholder] = Bundle(
            value.kind, frequency, [[(start, end, placeholder)]], [placeholder]
        )
        self.slot[placeholder] = 0
        self.placeholders[placeholder] = value

    def is_tuple(self, regs: tuple[Reg, ...], align: int) -> bool:
        """Whether these are bound to get consecutive, aligned registers."""
        bundle, first = self.of[regs[0]], self.slot[regs[0]]
        return first % align == bundle.align % align == 0 and all(
            self.of[reg] is bundle and self.slot[reg] == slot
            for slot, reg in enumerate(regs, first)
        )

    def merge(self, one: Reg, other: Reg) -> bool:
        """Give two values the same register, if their bundles fit together."""
        host, guest = self.of[one], self.of[other]
        shift = self.slot[one] - self.slot[other]
        if host is guest:
            return shift == 0
        if (len(host.slots), len(host.values)) < (len(guest.slots), len(guest.values)):
            host, guest, shift = guest, host, -shift
        if shift < 0 or shift % guest.align or shift + len(guest.slots) > len(host.slots):
            return False
        needless: set[Reg] = set()
        pairs = list(zip(host.slots[shift:], guest.slots))
        if not all(self._fits(slot, spans, needless) for slot, spans in pairs):
            return False
        for slot, spans in pairs:
            _unite(slot, spans, needless)
        for reg in guest.values:
            self.of[reg] = host
            self.slot[reg] += shift
        for reg in needless:
            del self.placeholders[reg]
        host.values += guest.values
        host.frequency = max(host.frequency, guest.frequency)
        host.align = max(host.align, guest.align)
        return True

    def _fits(self, slot: list[Span], spans: list[Span], needless: set[Reg]) -> bool:
        """Whether only placeholders overlap their own values. Those are added to `needless`."""
        for start, end, reg in spans:
            at = bisect_left(slot, end, key=_START) - 1
            while at >= 0 and slot[at][1] > start:
                other = slot[at][2]
                if self.placeholders.get(reg) is other:
                    needless.add(reg)
                elif self.placeholders.get(other) is reg:
                    needless.add(other)
                else:
                    return False
                at -= 1
        return True


def _unite(slot: list[Span], spans: list[Span], needless: set[Reg]) -> None:
    for span in spans:
        if span[2] in needless:
            continue
        if needless:
            last = first = bisect_left(slot, span[1], key=_START)
            while first and slot[first - 1][1] > span[0]:
                first -= 1
            del slot[first:last]
        insort(slot, span, key=_START)
