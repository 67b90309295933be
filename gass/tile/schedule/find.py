"""The scheduler's entry points. Every schedule that leaves here has passed the checker."""

from __future__ import annotations

from typing import Final

from gass.errors import CompileError
from gass.tile.schedule.bounds import least_interval, recurrence_bound, resource_bound
from gass.tile.schedule.check import check
from gass.tile.schedule.greedy import greedy, sequential
from gass.tile.schedule.layout import Layout, Loop, layouts
from gass.tile.schedule.machines import Machine
from gass.tile.schedule.problem import Graph, Schedule
from gass.tile.schedule.solution import Solution
from gass.tile.schedule.storage import deepen

METHODS: Final = ("solver", "greedy", "sequential")


def find_schedule(
    graph: Graph,
    machine: Machine,
    method: str = "solver",
    specialise: bool = True,
    rank: int = 0,
    seconds: float = 60,
) -> Solution:
    if method not in METHODS:
        raise CompileError(f"unknown scheduling method '{method}'")
    loops = [Loop(graph, machine, layout) for layout in layouts(graph, machine, specialise)]
    found: list[tuple[Loop, Schedule]] = []
    if method != "sequential":
        tried = [(loop, greedy(loop)) for loop in loops if loop.layout.workers == 1]
        found = [(loop, deepen(loop, schedule)) for loop, schedule in tried if schedule]
    if not found:
        plain = Loop(graph, machine, Layout())
        found = [(plain, sequential(plain))]
    loop, schedule = min(found, key=lambda pair: pair[1].interval)
    check(graph, machine, schedule)
    optimal = schedule.interval <= min(map(least_interval, loops))
    return Solution(schedule, optimal, resource_bound(loop), recurrence_bound(loop), method)
