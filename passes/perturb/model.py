"""The cost of a window: a scheduler's cycles for each warp that passes through it.

This is the timing model of `analysis.timeline`, made quick, and joined as the scheduler joins it:
the cycles that a warp keeps the issue slot, the pipes and the register banks busy, and the time
that it would take alone, which the resident warps share. With many warps the first rules.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from math import exp, hypot
from typing import Final

from gass.isa.instruction import SCOREBOARDS, Control
from gass.passes.analysis.timeline import BANK_SLACK, READ_CYCLES, YIELD_CYCLES
from gass.passes.perturb.listing import Listing
from gass.passes.perturb.nodes import Node

_SIGHT: Final = 256
"""Instructions to look along, either way, for the other end of a scoreboard."""
_LATE_CHANCE: Final = 0.25
"""Latencies vary, so some of a wait is paid even after the typical time."""
_LONGEST_TURN: Final = 2
"""After a longer stall, another warp has taken the reuse cache."""


class Model:
    """For one window, with the code around it as it now is."""

    def __init__(self, listing: Listing, span: range) -> None:
        self.warps = listing.warps
        pipes: Counter[str] = Counter()
        for at in span:
            pipes[listing.nodes[at].unit.pipe] += listing.nodes[at].unit.issue
        self.busy = max(len(span), *pipes.values())
        self.arriving = _arriving(listing, span)
        self.slack = _slack(listing, span)
        self.cached: dict[int, int] = {}
        for at in range(max(span.start - 2, 0), span.start):
            _read_banks(listing.nodes[at], listing.controls[at], self.cached)
        self.wanted = [
            (entry, source.regs)
            for node in listing.nodes[span.stop : span.stop + 1]
            for source in node.sources
            for entry in source.entries
        ]

    def cost(self, nodes: Sequence[Node], controls: Sequence[Control]) -> float:
        busy = self.busy + self.bank_conflicts(nodes, controls)
        return hypot(busy, self.lone_cycles(nodes, controls) / self.warps)

    def bank_conflicts(self, nodes: Sequence[Node], controls: Sequence[Control]) -> float:
        """The cycles lost to the banks if an instruction were ready in every cycle."""
        cache = dict(self.cached)
        lost = even = odd = 0  # the reads by which each bank is behind
        for node, control in zip(nodes, controls):
            evens, odds = _read_banks(node, control, cache)
            delay = max(even if evens else 0, odd if odds else 0) - BANK_SLACK
            cycles = 1 if node.unit.issue == 1 or not node.sources else 2
            if delay > 0:
                lost, cycles = lost + delay, cycles + delay
            even, odd = max(even + evens - cycles, 0), max(odd + odds - cycles, 0)
        return lost + (max(even, odd) - sum(cache.get(e) == regs for e, regs in self.wanted)) / 2

    def lone_cycles(self, nodes: Sequence[Node], controls: Sequence[Control]) -> float:
        boards = dict(self.arriving)
        pipes: dict[str, int] = {}
        now, late = 0, 0.0
        for node, control in zip(nodes, controls):
            unit = node.unit
            if control.wait:
                for board in [board for board in boards if control.wait >> board & 1]:
                    done, latency = boards.pop(board)
                    now = max(now, done)
                    late += latency * exp((done - now) / latency - 1)
            if pipes.get(unit.pipe, 0) > now:
                now = pipes[unit.pipe]
            pipes[unit.pipe] = now + unit.issue
            if unit.variable:
                _raise(boards, node, control, now)
            now += YIELD_CYCLES if control.yields and control.stall == 1 else control.stall
        end = now
        for board, (done, latency) in boards.items():
            if board in self.slack:
                end = max(end, done - self.slack[board])
                late += latency * exp(min(done - now - self.slack[board], 0) / latency - 1)
        return end + _LATE_CHANCE * late


def _read_banks(node: Node, control: Control, cache: dict[int, int]) -> tuple[int, int]:
    """How many registers an instruction takes from each bank. Updates the reuse cache."""
    reads, seen = [0, 0], 0
    for slot, regs, entries in node.sources if node.unit.pipe != "tensor" else ():
        for entry in entries:
            if cache.pop(entry, 0) != regs and not regs & seen:
                reads[entry & 1] += 1
            if control.reuse & slot:
                cache[entry] = regs
        seen |= regs
    if control.yields or control.stall > _LONGEST_TURN:
        cache.clear()
    return reads[0], reads[1]


def _raise(boards: dict[int, tuple[int, int]], node: Node, control: Control, now: int) -> None:
    """`boards` holds, for each raised scoreboard, when it will fall and after what latency."""
    latency = node.unit.latency
    for board, cycles in (control.read, min(latency, READ_CYCLES)), (control.write, latency):
        if board is not None and (board not in boards or boards[board][0] < now + cycles):
            boards[board] = now + cycles, cycles


def _arriving(listing: Listing, span: range) -> dict[int, tuple[int, int]]:
    """The scoreboards that are raised at the start, on the usual path."""
    boards: dict[int, tuple[int, int]] = {}
    now = waited = 0
    for at in islice(listing.usual_path(span.start, listing.predecessors), _SIGHT):
        control = listing.controls[at]
        now -= control.stall
        if listing.nodes[at].unit.variable:
            earlier = dict(boards)
            _raise(earlier, listing.nodes[at], control, now)
            boards |= {b: fall for b, fall in earlier.items() if not waited >> b & 1}
        waited |= control.wait
    return boards


def _slack(listing: Listing, span: range) -> dict[int, int]:
    """The cycles from the end to the next wait for each scoreboard, on the usual path."""
    slack: dict[int, int] = {}
    now = 0
    for at in islice(listing.usual_path(span[-1], listing.successors), _SIGHT):
        control = listing.controls[at]
        for board in range(SCOREBOARDS if control.wait else 0):
            if control.wait >> board & 1:
                slack.setdefault(board, now)
        now += control.stall
    return dict.fromkeys(range(SCOREBOARDS), now) | slack


def kernel_cost(listing: Listing) -> float:
    """All windows and anchors, each as often as it is expected to run."""
    total, anchors = 0.0, dict(listing.frequency)
    for span in listing.windows:
        part = slice(span.start, span.stop)
        cost = Model(listing, span).cost(listing.nodes[part], listing.controls[part])
        total += listing.frequency[span.start] * cost
        for at in span:
            del anchors[at]
    return total + sum(times * listing.nodes[at].unit.issue for at, times in anchors.items())
