"""Schedules that take no solver: one without overlap, and a quick pipelined one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from gass.integers import ceil_div, round_up
from gass.tile.schedule.bounds import least_interval, resource_bound
from gass.tile.schedule.layout import Loop
from gass.tile.schedule.problem import Schedule
from gass.tile.schedule.solution import DoesNotFit
from gass.tile.schedule.storage import complete


def sequential(loop: Loop) -> Schedule:
    """The program's order, with each iteration complete before the next one starts."""
    groups = loop.plain_groups
    starts: list[int] = []
    group_free = 0
    for node, cost in enumerate(loop.costs):
        ready = [group_free + loop.lead(node, groups)]
        edges = [edge for edge in loop.inputs[node] if not edge.distance]
        ready += [starts[edge.source] + loop.delay(edge, groups, 0) for edge in edges]
        starts.append(max(ready))
        # Only copies run ahead: that costs no registers.
        group_free = starts[node] + (cost.hold if cost.variable else cost.latency)
    end = max(start + cost.latency for start, cost in zip(starts, loop.costs))
    return complete(loop, max(end, resource_bound(loop)), starts, groups)


def serial_interval(loop: Loop) -> int:
    """An interval in which every node, wait and transfer can happen one after another."""
    cycles = sum(cost.latency + cost.transfer + loop.wait + loop.signal for cost in loop.costs)
    cycles += sum(loop.costs[edge.source].transfer for edge in loop.graph.edges)
    return round_up(cycles * loop.layout.replicas, loop.step)


def greedy(loop: Loop) -> Schedule | None:
    """Tries longer and longer intervals until every node finds a place. One worker only."""
    interval, longest = least_interval(loop), serial_interval(loop)
    while interval <= longest:
        if (starts := _Table(loop, interval).fill()) is not None:
            with suppress(DoesNotFit):
                return complete(loop, interval, starts, loop.plain_groups)
        interval += round_up(ceil_div(interval, 128), loop.step)
    return None


class _Table:
    """A modulo reservation table. Each unit and group is a bit mask of ticks."""

    def __init__(self, loop: Loop, interval: int) -> None:
        self.loop, self.interval, self.groups = loop, interval, loop.plain_groups
        self.taken: dict[str | int, int] = {}
        self.starts: dict[int, int] = {}
        self.gaps = {
            edge: loop.delay(edge, self.groups, interval) - edge.distance * interval
            for edge in loop.graph.edges
        }

    def fill(self) -> Sequence[int] | None:
        """Places nodes as early as they can go, and then what they fetch as late as it can."""
        loop, starts, gaps = self.loop, self.starts, self.gaps
        fetches = [n for n in loop.nodes if loop.uses[n] and not loop.inputs[n]]
        fetches = [n for n in fetches if loop.costs[n].variable]
        previous = 0
        for node in (n for n in loop.nodes if n not in fetches):
            ready = [starts[e.source] + gaps[e] for e in loop.inputs[node] if e.source in starts]
            # Keeping the program's order keeps its need for registers too.
            earliest = max([previous, *ready])
            if not self._place(node, range(earliest, earliest + self.interval, loop.tick)):
                return None
            previous = starts[node]
        for node in reversed(fetches):
            latest = min(starts[edge.target] - gaps[edge] for edge in loop.uses[node])
            if not self._place(node, range(latest, latest - self.interval, -loop.tick)):
                return None
        span = max(starts.values()) - min(starts.values())
        late = any(starts[e.target] < starts[e.source] + gap for e, gap in gaps.items())
        if late or span >= loop.machine.max_stages * self.interval:
            return None
        return [starts[node] for node in loop.nodes]

    def _place(self, node: int, times: Iterable[int]) -> bool:
        claims = list(self._claims(node))
        for time in times:
            masks = [(what, self._mask(time + after, cycles)) for what, after, cycles in claims]
            if not any(self.taken.get(what, 0) & mask for what, mask in masks):
                for what, mask in masks:
                    self.taken[what] = self.taken.get(what, 0) | mask
                self.starts[node] = time
                return True
        return False

    def _claims(self, node: int) -> Iterator[tuple[str | int, int, int]]:
        """What a node holds, from how long after its start, and for how many cycles."""
        loop, cost = self.loop, self.loop.costs[node]
        lead = loop.lead(node, self.groups)
        yield self.groups[node], -lead, lead + loop.tail(node, self.groups)
        for replica in range(0 if cost.variable else loop.layout.replicas):
            for unit, cycles in cost.units:
                yield unit, replica * self.interval // loop.layout.replicas, cycles

    def _mask(self, start: int, cycles: int) -> int:
        tick = self.loop.tick
        ticks = self.interval // tick
        mask = ((1 << cycles // tick) - 1) << start // tick % ticks
        return (mask | mask >> ticks) & ((1 << ticks) - 1)
