"""From start times and groups to a whole schedule: the buffers and registers that they need."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Final, NamedTuple

from gass.integers import ceil_div, round_up
from gass.tile.schedule.costs import Storage
from gass.tile.schedule.layout import Loop
from gass.tile.schedule.problem import Schedule
from gass.tile.schedule.solution import DoesNotFit

_PRODUCER_REGISTERS: Final = 56
"""A producer has no use for more spare registers than this."""


class _Life(NamedTuple):
    birth: int
    death: int
    size: int


def complete(loop: Loop, interval: int, starts: Sequence[int], groups: Sequence[int]) -> Schedule:
    """The schedule with the fewest buffers. Raises `DoesNotFit` if storage runs out."""
    first = min(starts)
    starts = [start - first for start in starts]
    timed = Schedule(
        interval=interval,
        starts=tuple(starts),
        ends=tuple(start + cost.latency for start, cost in zip(starts, loop.costs)),
        groups=tuple(groups),
        phase=interval // loop.layout.replicas % interval,
        depths=(),
        registers=(),
    )
    buffered = replace(timed, depths=tuple(_depth(loop, timed, node) for node in loop.nodes))
    if (excess := buffer_bytes(loop, buffered) - loop.buffer_budget) > 0:
        have = loop.machine.shared_bytes
        raise DoesNotFit("shared memory", f"it needs {have + excess} bytes of {have}")
    tiles = [n for n in loop.nodes if loop.in_tensor_memory(n)]
    lives = [_Life(starts[n], _death(loop, timed, n, None), loop.costs[n].size) for n in tiles]
    if (peak := _peak(lives, interval)) > loop.machine.tensor_bytes:
        raise DoesNotFit("tensor memory", f"it needs {peak} bytes of {loop.machine.tensor_bytes}")
    return replace(buffered, registers=_share_registers(loop, needed_registers(loop, timed)))


def deepen(loop: Loop, schedule: Schedule) -> Schedule:
    """Spends spare shared memory on starting copies earlier, since their latency varies."""
    copies = [n for n in loop.nodes if loop.costs[n].variable and not loop.inputs[n]]
    copies = [n for n in copies if schedule.depths[n]]
    machine, interval = loop.machine, schedule.interval
    while copies:
        least = min(schedule.depths[node] for node in copies)
        moved = [node for node in copies if schedule.depths[node] == least]
        starts = [start - interval * (n in moved) for n, start in enumerate(schedule.starts)]
        if least >= machine.max_depth or max(starts) - min(starts) >= machine.max_stages * interval:
            break
        try:
            schedule = complete(loop, interval, starts, schedule.groups)
        except DoesNotFit:
            break
    return schedule


def buffer_bytes(loop: Loop, schedule: Schedule) -> int:
    return sum(
        depth * loop.costs[node].size * max(1, len(loop.passed(node, schedule.groups)))
        for node, depth in enumerate(schedule.depths)
    )


def needed_registers(loop: Loop, schedule: Schedule) -> list[int]:
    """For each thread of each group, at the worst moment."""
    lives: list[list[_Life]] = [[] for _ in loop.warps]
    starts, groups = schedule.starts, schedule.groups
    for node, cost in enumerate(loop.costs):
        if cost.storage is not Storage.REGISTERS:
            continue
        for group in {groups[node]} | loop.passed(node, groups):
            readers = [starts[e.target] for e in loop.uses[node] if groups[e.target] == group]
            birth = starts[node] if group == groups[node] else min(readers)
            death = _death(loop, schedule, node, group)
            lives[group].append(_Life(birth, death, loop.registers_of(cost.size, group)))
    return [
        loop.fixed_registers(g) + _peak(each, schedule.interval) for g, each in enumerate(lives)
    ]


def _death(loop: Loop, schedule: Schedule, node: int, group: int | None) -> int:
    """When a group, or with None every group, has finished with a node's result."""
    death = schedule.starts[node] + loop.tick if loop.uses[node] else schedule.ends[node]
    fetched = group not in (None, schedule.groups[node])
    for edge in loop.uses[node]:
        if group in (None, schedule.groups[edge.target]):
            start = schedule.starts[edge.target] + edge.distance * schedule.interval
            death = max(death, start + max(loop.frees_after(edge), loop.tick * fetched))
    return death


def _peak(lives: Sequence[_Life], interval: int) -> int:
    def live(time: int) -> int:
        return sum(
            size * ((time - birth) // interval - (time - death) // interval)
            for birth, death, size in lives
        )

    return max((live(life.birth) for life in lives), default=0)


def _depth(loop: Loop, schedule: Schedule, node: int) -> int:
    interval, groups, uses = schedule.interval, schedule.groups, loop.uses[node]
    if loop.passed(node, groups):
        uses = [edge for edge in uses if groups[edge.target] != groups[node]]
    elif loop.costs[node].storage is not Storage.SHARED:
        return 0
    ends = [
        schedule.ends[edge.target]
        + edge.distance * interval
        + loop.signal * (groups[edge.target] != groups[node])
        for edge in uses
    ]
    free = max(ends, default=schedule.ends[node]) + loop.skew(interval)
    return ceil_div(free - schedule.starts[node], interval)


def _share_registers(loop: Loop, needed: Sequence[int]) -> tuple[int, ...]:
    """Gives each group what it needs, then the rest to the workers, then to the producer."""
    limit, granule = loop.register_limit, loop.machine.register_granule
    if max(needed) > limit:
        raise DoesNotFit("registers", f"each thread needs {max(needed)} of {limit}")
    if len(needed) == 1:
        return (limit,)
    shares = [round_up(count, granule) for count in needed]
    spare = loop.register_pool - sum(count * warps for count, warps in zip(shares, loop.warps))
    if spare < 0:
        counts = " + ".join(map(str, shares))
        raise DoesNotFit("registers", f"the groups cannot have {counts} for each thread at once")
    workers = range(loop.layout.producer, len(shares))
    for takers, most in ((workers, limit), (range(workers.start), _PRODUCER_REGISTERS)):
        for _ in range(limit // granule):
            for group in takers:
                if shares[group] + granule <= most and granule * loop.warps[group] <= spare:
                    shares[group] += granule
                    spare -= granule * loop.warps[group]
    return tuple(shares)
