"""Lower bounds on the interval."""

from __future__ import annotations

from bisect import bisect_left
from math import ceil

from gass.integers import round_up
from gass.tile.schedule.layout import Loop


def resource_bound(loop: Loop) -> int:
    return max(loop.unit_loads().values())


def recurrence_bound(loop: Loop) -> int:
    """The least interval at which no cycle of dependences is late, or 0 if there is none."""
    edges = [(edge, loop.delay(edge, loop.plain_groups, 0)) for edge in loop.graph.edges]

    def settles(interval: int) -> bool:
        starts = [0 for _ in loop.nodes]
        for _ in range(len(starts) + 1):
            before = starts.copy()
            for edge, delay in edges:
                earliest = starts[edge.source] + delay - edge.distance * interval
                starts[edge.target] = max(starts[edge.target], earliest)
            if starts == before:
                return True
        return False

    return bisect_left(range(sum(delay for _, delay in edges) + 1), True, key=settles)


def least_interval(loop: Loop) -> int:
    """The greatest of the two bounds and the time that the groups take to issue their nodes."""
    groups = loop.plain_groups
    issue = [0, 0]
    for node in loop.nodes:
        issue[groups[node]] += loop.lead(node, groups) + loop.tail(node, groups)
    shares = [1] * loop.layout.producer + [loop.layout.workers]
    streams = max(cycles / share for cycles, share in zip(issue, shares))
    return round_up(max(resource_bound(loop), recurrence_bound(loop), ceil(streams)), loop.step)
