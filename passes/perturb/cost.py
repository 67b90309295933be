"""The cost of a window under the timing model: a scheduler's cycles for each warp that passes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Final

from gass.isa.instruction import Control
from gass.isa.queries import awaited_counters
from gass.passes.analysis.timing_model import (
    BankReads,
    Banks,
    ReuseCache,
    Warp,
    busy_cycles,
    cycles_per_warp,
    read_operands,
    stall_cycles,
)
from gass.passes.perturb.listing import Listing
from gass.passes.perturb.nodes import SearchNode

_CONTEXT_INSTRUCTIONS: Final = 256
"""How far to look along the usual path, either way, for the other end of a scoreboard."""
_OVERRUN_PROBABILITY: Final = 0.25
"""Latencies vary, so some of a wait is paid even after the typical time."""


class WindowCost:
    """For one window, with the code around it as it now is."""

    def __init__(self, listing: Listing, span: range) -> None:
        self._listing = listing
        self._busy = busy_cycles([listing.nodes[at].unit for at in span])
        self._warp = Warp()
        self._cache: ReuseCache = {}
        path = listing.usual_path(span.start, listing.predecessors)
        for at in reversed(list(islice(path, _CONTEXT_INSTRUCTIONS))):
            node, control = listing.nodes[at], listing.controls[at]
            self._warp.issue(
                node, control, read_operands(self._cache, node, control, listing.codec)
            )

        self._slack: dict[str, int] = {}
        """The cycles from the window's end to the next wait for each scoreboard."""
        self._longest_slack = 0
        for at in islice(listing.usual_path(span[-1], listing.successors), _CONTEXT_INSTRUCTIONS):
            for counter, allowed in awaited_counters(
                listing.nodes[at].instr, listing.controls[at]
            ).items():
                if not allowed:
                    self._slack.setdefault(counter, self._longest_slack)
            self._longest_slack += stall_cycles(listing.controls[at])
        following = listing.nodes[span.stop : span.stop + 1]
        self._next_operands = [operand for node in following for operand in node.operands]

    def of(self, nodes: Sequence[SearchNode], controls: Sequence[Control]) -> float:
        reads, conflicts = self.bank_conflicts(nodes, controls)
        alone = self._lone_cycles(nodes, controls, reads)
        return cycles_per_warp(self._busy + conflicts, alone, self._listing.warps)

    def bank_conflicts(
        self, nodes: Sequence[SearchNode], controls: Sequence[Control]
    ) -> tuple[list[BankReads], float]:
        """Each node's reads, and the cycles lost to them if a warp were ready in every cycle."""
        cache, codec, banks = dict(self._cache), self._listing.codec, Banks()
        found = []
        now = lost = 0
        for node, control in zip(nodes, controls):
            found.append(reads := read_operands(cache, node, control, codec))
            if (ready := banks.ready(reads)) > now:
                lost, now = lost + ready - now, ready
            banks.occupy(reads, now)
            now += 2 if node.unit.issue > 1 and node.operands else 1
        # The next instruction may or may not meet the backlog, or need what is kept for it.
        kept = sum(
            cache.get(e) == regs for _, regs, entries in self._next_operands for e in entries
        )
        return found, lost + (max(banks.even, banks.odd, now) - now - kept) / 2

    def _lone_cycles(
        self, nodes: Sequence[SearchNode], controls: Sequence[Control], reads: Sequence[BankReads]
    ) -> float:
        """What one warp takes, with any delay that it leaves to the waits after the window."""
        warp = self._warp.copy()
        for node, control, own in zip(nodes, controls, reads):
            warp.issue(node, control, own)
        end = warp.stalled_until
        for counter in warp.counters:
            slack = self._slack.get(counter, self._longest_slack)
            end = max(end, warp.wait_for(counter, warp.stalled_until + slack) - slack)
        return end - self._warp.stalled_until + _OVERRUN_PROBABILITY * warp.overrun


def kernel_cost(listing: Listing) -> float:
    """All windows and anchors, each as often as it is expected to run."""
    total, anchors = 0.0, dict(listing.frequency)
    for span in listing.windows:
        part = slice(span.start, span.stop)
        cost = WindowCost(listing, span).of(listing.nodes[part], listing.controls[part])
        total += listing.frequency[span.start] * cost
        for at in span:
            del anchors[at]
    return total + sum(times * listing.nodes[at].unit.issue for at, times in anchors.items())
