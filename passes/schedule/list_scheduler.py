"""The list scheduler: hide latency by moving instructions up, without running out of registers.

It starts from a lean order. Working backwards from there gives each instruction a deadline: early
enough for its result to arrive when the lean order wants it. Then, cycle by cycle, it issues the
ready instruction with the earliest deadline.

A plain list scheduler hoists loads until the registers are gone, and is then stuck. This one keeps
the pressure that the rest of the lean order will have, and lets an instruction jump the queue only
if its results fit at every point that it jumps over. The head of the queue can always go, so the
schedule never needs more registers than the limit or the lean order, whichever is greater.
"""

from __future__ import annotations

from bisect import insort
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import Final

from gass.passes.schedule.region import Region

_REACH: Final = 640
"""How many instructions one may jump over."""
_CANDIDATES: Final = 24
"""How many ready instructions are considered in a cycle."""
_GUARD_CYCLES: Final = 13


@dataclass(frozen=True, slots=True)
class Schedule:
    order: list[int]
    cycles: int
    """How long one warp alone would take."""
    cramped: bool
    """Whether more registers would have changed it."""


def list_schedule(region: Region, lean: list[int]) -> Schedule:
    graph = region.graph
    units, successors = graph.units, graph.successors
    pressure = _Pressure(region, lean)
    deadlines = _deadlines(region, lean)
    keys = [(deadline, pressure.place[node], node) for node, deadline in enumerate(deadlines)]
    unmet = [len(before) for before in graph.predecessors]
    earliest = [0] * len(lean)
    in_flight = [(0, node) for node, count in enumerate(unmet) if not count]
    ready: list[tuple[int, int, int]] = []
    pipe_free = dict.fromkeys((unit.pipe for unit in units), 0)
    order: list[int] = []
    now = finish = 0

    while len(order) < len(lean):
        while in_flight and in_flight[0][0] <= now:
            insort(ready, keys[heappop(in_flight)[1]])
        candidates = ready[:_CANDIDATES]
        head = lean[pressure.head]
        if len(ready) > _CANDIDATES and not unmet[head] and earliest[head] <= now:
            candidates.append(keys[head])
        next_chance = in_flight[0][0] if in_flight else now + 1000
        for key in candidates:
            node = key[2]
            free = pipe_free[units[node].pipe]
            if free > now:
                next_chance = min(next_chance, free)
            elif node == head or pressure.has_room(node):
                break
        else:
            now = next_chance
            continue

        ready.remove(key)
        order.append(node)
        pressure.issue(node)
        pipe_free[units[node].pipe] = now + units[node].issue
        for successor, cycles in successors[node].items():
            earliest[successor] = max(earliest[successor], now + cycles)
            unmet[successor] -= 1
            if not unmet[successor]:
                heappush(in_flight, (earliest[successor], successor))
        if not successors[node] and graph.writes[node]:
            finish = max(finish, now + units[node].latency)
        now += 1
    return Schedule(order, max(now, finish), pressure.cramped)


def _deadlines(region: Region, lean: list[int]) -> list[int]:
    """Just in time: a matmul whose shared loads come earlier than that is slower."""
    graph, end = region.graph, len(lean)
    closer_reads = region.closer.read()
    deadlines = [0] * end
    for at in reversed(range(end)):
        node, deadline = lean[at], at
        for successor, cycles in graph.successors[node].items():
            deadline = min(deadline, deadlines[successor] - cycles)
        for reg in graph.writes[node]:
            if reg in region.live_out:
                cycles = max(graph.units[node].latency, _GUARD_CYCLES * (reg in closer_reads))
                deadline = min(deadline, end - cycles)
        deadlines[node] = deadline
    return deadlines


class _Pressure:
    """The registers that will be live at each point of the lean order that is still to come."""

    def __init__(self, region: Region, lean: list[int]) -> None:
        self.region = region
        self.graph = graph = region.graph
        self.live = region.pressures(lean)
        """By file: entry `at` is for just before the instruction at that place."""
        self.place = [0] * len(lean)
        for at, node in enumerate(lean):
            self.place[node] = at
        self.users = {
            reg: sorted(self.place[node] for node in nodes)
            for reg, nodes in graph.users.items()
            if reg not in region.live_out
        }
        """The places of the readers still to come, for each value that dies in the region."""
        self.head = 0
        self.issued = [False] * (len(lean) + 1)
        self.reliefs = 0
        """How often the pressure has dropped."""
        self.blocked_until = [(0, 0)] * len(lean)
        """A refusal stands until the pressure drops or the head moves on: (reliefs, head)."""
        self.cramped = False

    def has_room(self, node: int) -> bool:
        """Whether `node` may go now, ahead of its place."""
        at, head = self.place[node], self.head
        if (self.reliefs, head) < self.blocked_until[node] or at - head > _REACH:
            return False
        growth: dict[str, int] = {}
        for reg in self.graph.writes[node]:
            growth[reg.kind] = growth.get(reg.kind, 0) + 1
        for reg in self.graph.reads[node]:
            if reg.kind in growth and len(self.users.get(reg, ())) == 1:
                growth[reg.kind] -= 1
        for file, more in growth.items():
            if more > 0:
                jumped = self.live[file][head : at + 1]
                peak = max(jumped)
                if peak + more > self.region.limits[file]:
                    self.blocked_until[node] = self.reliefs, head + 1 + min(jumped.index(peak), 8)
                    self.cramped |= file == "R"
                    return False
        return True

    def issue(self, node: int) -> None:
        at, head = self.place[node], self.head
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
                self.reliefs += change < 0
                if change:
                    live = self.live[file]
                    live[start : at + 1] = [count + change for count in live[start : at + 1]]
        self.issued[at] = True
        while self.issued[self.head]:
            self.head += 1
