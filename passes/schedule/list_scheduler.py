"""The list scheduler: hide latency by moving instructions up, without running out of registers.

It starts from a base order that needs few registers. Working backwards from there gives each
instruction a deadline: early enough for its result to arrive when the base order wants it. Then,
cycle by cycle, it issues the ready instruction with the earliest deadline.

A plain list scheduler hoists loads until the registers are gone, and is then stuck. This one keeps
the pressure that the rest of the base order will have, and lets an instruction jump the queue only
if its results fit at every point that it jumps over. The head of the queue can always go, so the
schedule never needs more registers than the limit or the base order, whichever is greater.
"""

from __future__ import annotations

from bisect import insort
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import Final

from gass.passes.analysis.timing_model import GUARD_CYCLES, Pipes
from gass.passes.schedule.region import Region, places

_MAX_HOIST_INSTRUCTIONS: Final = 640
"""How many instructions one may jump over."""
_MAX_CANDIDATES_PER_CYCLE: Final = 24
_MAX_RETRY_INSTRUCTIONS: Final = 8
"""A refusal stands until the pressure drops, or the head has moved on by at most this many."""
_NEVER: Final = 1 << 30


@dataclass(frozen=True, slots=True)
class Schedule:
    order: list[int]
    cycles: int
    """How long one warp alone would take."""
    register_limited: bool
    """Whether more registers would have changed it."""


def list_schedule(region: Region, base: list[int]) -> Schedule:
    graph = region.graph
    units, successors = graph.units, graph.successors
    pressure = _Pressure(region, base)
    pipe_of = [unit.pipe for unit in units]
    keys = list(zip(_deadlines(region, base), pressure.place, range(len(base)), pipe_of))
    unmet = list(map(len, graph.predecessors))
    earliest = [0] * len(base)
    pending = [(0, node) for node, count in enumerate(unmet) if not count]
    ready: list[tuple[int, int, int, str]] = []
    pipes = Pipes()
    free_at, refused = pipes.free, pressure.refused_until
    order: list[int] = []
    now = finish = 0

    while ready or pending:
        while pending and pending[0][0] <= now:
            insort(ready, keys[heappop(pending)[1]])
        candidates, head = ready, base[pressure.head]
        if len(ready) > _MAX_CANDIDATES_PER_CYCLE:
            candidates = ready[:_MAX_CANDIDATES_PER_CYCLE]
            if not unmet[head] and earliest[head] <= now:
                candidates.append(keys[head])
        next_chance = pending[0][0] if pending else _NEVER
        state = pressure.drops, pressure.head
        for key in candidates:
            _, _, node, pipe = key
            if free_at[pipe] > now:
                if free_at[pipe] < next_chance:
                    next_chance = free_at[pipe]
            elif node == head or (refused[node] <= state and pressure.has_room(node)):
                break
        else:
            now = next_chance
            continue

        ready.remove(key)
        order.append(node)
        pressure.issue(node)
        pipes.occupy(units[node], now)
        for successor, cycles in successors[node].items():
            if earliest[successor] < now + cycles:
                earliest[successor] = now + cycles
            unmet[successor] -= 1
            if not unmet[successor]:
                heappush(pending, (earliest[successor], successor))
        if not successors[node] and graph.writes[node]:
            finish = max(finish, now + units[node].latency)
        now += 1
    return Schedule(order, max(now, finish), pressure.register_limited)


def _deadlines(region: Region, base: list[int]) -> list[int]:
    """Just in time: a matmul whose shared loads come earlier than that is slower."""
    graph, end = region.graph, len(base)
    boundary_reads = region.boundary.read()
    deadlines = [0] * end
    for at in reversed(range(end)):
        node, deadline = base[at], at
        for successor, cycles in graph.successors[node].items():
            if deadlines[successor] - cycles < deadline:
                deadline = deadlines[successor] - cycles
        for reg in graph.writes[node]:
            if reg in region.live_out:
                cycles = max(graph.units[node].latency, GUARD_CYCLES * (reg in boundary_reads))
                deadline = min(deadline, end - cycles)
        deadlines[node] = deadline
    return deadlines


class _Pressure:
    """The registers that will be live at each point of the base order that is still to come."""

    def __init__(self, region: Region, base: list[int]) -> None:
        self.limits, self.graph = region.limits, region.graph
        self.live = {
            file: region.pressure(file, base)
            for file, limit in region.limits.items()
            if region.most_live(file) > limit
        }
        """For each file that could run out: entry `at` is for just before that place."""
        self.place = place = places(base)
        self.users = {
            reg: [place[nodes[0]]] if len(nodes) == 1 else sorted(map(place.__getitem__, nodes))
            for reg, nodes in self.graph.users.items()
            if self.live and reg not in region.live_out
        }
        """The places of the readers still to come, for each value that dies in the region."""
        self.head = 0
        self.issued = [False] * (len(base) + 1)
        self.drops = 0
        """How often the pressure has dropped."""
        self.refused_until = [(0, 0)] * len(base)
        """For each node, the `drops` and the `head` before which it need not ask again."""
        self.register_limited = False

    def has_room(self, node: int) -> bool:
        """Whether `node` may go now, ahead of its place."""
        at, head = self.place[node], self.head
        if at - head > _MAX_HOIST_INSTRUCTIONS:
            return False
        if not self.live:
            return True
        growth: dict[str, int] = {}
        for reg in self.graph.writes[node]:
            if reg.kind in self.live:
                growth[reg.kind] = growth.get(reg.kind, 0) + 1
        for file, more in growth.items():
            for reg in self.graph.reads[node]:
                if reg.kind == file and len(self.users.get(reg, ())) == 1:
                    more -= 1
            if more > 0:
                jumped = self.live[file][head : at + 1]
                peak = max(jumped)
                if peak + more > self.limits[file]:
                    retry = head + 1 + min(jumped.index(peak), _MAX_RETRY_INSTRUCTIONS)
                    self.refused_until[node] = self.drops, retry
                    self.register_limited |= file == "R"
                    return False
        return True

    def issue(self, node: int) -> None:
        at = self.place[node]
        if self.live:
            self._hoist(node, at)
        self.issued[at] = True
        while self.issued[self.head]:
            self.head += 1

    def _hoist(self, node: int, at: int) -> None:
        """Its results are now live from the head on, and its sources may die sooner."""
        head = self.head
        changes: dict[tuple[str, int], int] = {}
        for reg in self.graph.reads[node]:
            if users := self.users.get(reg):
                last = users[-1] == at
                users.remove(at)
                if last and at > head:  # it now dies at the reader before, or at once
                    key = reg.kind, users[-1] + 1 if users else head
                    changes[key] = changes.get(key, 0) - 1
        if at > head:
            for reg in self.graph.writes[node]:
                changes[reg.kind, head] = changes.get((reg.kind, head), 0) + 1
            for (file, start), change in changes.items():
                self.drops += change < 0
                if change and (live := self.live.get(file)):
                    live[start : at + 1] = [count + change for count in live[start : at + 1]]
