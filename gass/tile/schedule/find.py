"""The scheduler's entry points. Every schedule that leaves here has passed the checker."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Final, NamedTuple

from gass.errors import CompileError
from gass.tile.schedule import cache
from gass.tile.schedule.bounds import least_interval, recurrence_bound, resource_bound
from gass.tile.schedule.check import check
from gass.tile.schedule.greedy import greedy, sequential
from gass.tile.schedule.layout import Layout, Loop, layouts
from gass.tile.schedule.machines import Machine
from gass.tile.schedule.problem import Graph, Schedule
from gass.tile.schedule.solution import Solution, SolverMissing
from gass.tile.schedule.storage import deepen

METHODS: Final = ("solver", "greedy", "sequential")
SECONDS: Final = 60


class Problem(NamedTuple):
    graph: Graph
    machine: Machine
    specialise: bool = True
    ranks: int = 1
    """How many of the best schedules are wanted."""


def find_schedule(
    graph: Graph,
    machine: Machine,
    method: str = "solver",
    specialise: bool = True,
    rank: int = 0,
    seconds: float = SECONDS,
) -> Solution:
    """`rank` picks from `best_schedules`. Raises `DoesNotFit` if there is no schedule."""
    if method not in METHODS:
        raise CompileError(f"unknown method '{method}'; choose from {', '.join(METHODS)}")
    if rank < 0:
        raise CompileError(f"the ranks of schedules start at 0, not {rank}")
    if method == "solver":
        found = best_schedules(graph, machine, rank + 1, specialise, seconds)
    elif method == "greedy":
        found = [_greedy(_loops(graph, machine, specialise))]
    else:
        found = [_sequential(_loops(graph, machine, specialise))]
    if rank >= len(found):
        raise CompileError(f"there is no schedule of rank {rank}; the last is {len(found) - 1}")
    return found[rank]


def best_schedules(
    graph: Graph, machine: Machine, count: int, specialise: bool = True, seconds: float = SECONDS
) -> list[Solution]:
    """The best schedule, then others that differ in their groups or in the order of large nodes.

    There may be fewer than `count`. Each is cached, and may take `seconds` if it is not.
    """
    loops = _loops(graph, machine, specialise)
    found: list[Solution] = []
    for rank in range(count):
        key = cache.key_of(graph, machine, specialise, rank)
        if not (solution := cache.load(key, graph, machine, seconds)):
            if not (solution := _solve(loops, found, seconds)):
                break
            cache.save(key, solution, seconds)
        found.append(solution)
    return found


def ship(problems: Iterable[Problem], path: Path = cache.SHIPPED, seconds: float = SECONDS) -> None:
    """Solves the problems afresh, and replaces the schedules that come with the package."""
    solutions = {}
    for graph, machine, specialise, ranks in problems:
        loops = _loops(graph, machine, specialise)
        found: list[Solution] = []
        while len(found) < ranks and (solution := _solve(loops, found, seconds)):
            solutions[cache.key_of(graph, machine, specialise, len(found))] = solution
            found.append(solution)
    cache.write(path, solutions, seconds)


def _loops(graph: Graph, machine: Machine, specialise: bool) -> list[Loop]:
    return [Loop(graph, machine, layout) for layout in layouts(graph, machine, specialise)]


def _solve(loops: Sequence[Loop], better: Sequence[Solution], seconds: float) -> Solution | None:
    if find_spec("ortools") is None:
        raise SolverMissing(
            "solving for this schedule needs OR-Tools: install gass[solver], "
            "or choose the 'greedy' method"
        )
    from gass.tile.schedule.search import search

    found, proven = search(loops, [solution.schedule for solution in better], seconds)
    if found is None:
        # If nothing fits, the plainest schedule is the one to say what is lacking.
        return None if better else _sequential(loops)
    loop, schedule = found
    if better:
        proven = better[0].optimal and schedule.interval == better[0].schedule.interval
    return _solution(loop, deepen(loop, schedule), proven, "solver")


def _greedy(loops: Sequence[Loop]) -> Solution:
    simple = [loop for loop in loops if loop.layout.workers == 1]
    found = [(loop, schedule) for loop in simple if (schedule := greedy(loop))]
    if not found:
        return _sequential(loops)
    loop, schedule = min(found, key=lambda pair: pair[1].interval)
    return _solution(loop, deepen(loop, schedule), _meets_bounds(loops, schedule), "greedy")


def _sequential(loops: Sequence[Loop]) -> Solution:
    loop = next(loop for loop in loops if loop.layout == Layout())
    schedule = sequential(loop)
    return _solution(loop, schedule, _meets_bounds(loops, schedule), "sequential")


def _meets_bounds(loops: Sequence[Loop], schedule: Schedule) -> bool:
    return schedule.interval <= min(map(least_interval, loops))


def _solution(loop: Loop, schedule: Schedule, optimal: bool, method: str) -> Solution:
    check(loop.graph, loop.machine, schedule)
    return Solution(schedule, optimal, resource_bound(loop), recurrence_bound(loop), method)
