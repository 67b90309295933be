"""The search over layouts for the least interval, and the choice among schedules that have it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from fractions import Fraction
from math import ceil, floor
from typing import Final, NamedTuple

from ortools.sat.python import cp_model

from gass.errors import InternalError
from gass.integers import ceil_div
from gass.tile.schedule.bounds import least_interval
from gass.tile.schedule.greedy import greedy, serial_interval
from gass.tile.schedule.layout import Loop
from gass.tile.schedule.model import MARGIN_STEPS, Model
from gass.tile.schedule.pressure import limit_live_data
from gass.tile.schedule.problem import Schedule

_EFFORT_PER_SECOND: Final = 0.15
"""CP-SAT's deterministic time for each second allowed. It runs out well before the clock does."""
_POLISH_SHARE: Final = 0.2
_WANTED_MARGIN: Final = MARGIN_STEPS // 2
_REPEAT_PENALTY: Final = Fraction(1, 20)
"""How much longer an alternative counts as, for each schedule already taken from its layout."""
_WORKER_PENALTY: Final = Fraction(1, 4)
"""The same for each worker after the first, since the model flatters passing values on."""
_NEAR_INTERVAL_RATIO: Final = Fraction(9, 8)
_LARGE_NODE_SHARE: Final = Fraction(1, 10)
"""The part of the longest node's time from which a node's place is of interest."""
_WORST_INTERVAL_RATIO: Final = 2
"""An alternative is of no interest if its interval is more than this many times the best."""


class Found(NamedTuple):
    loop: Loop
    schedule: Schedule


class Outcome(NamedTuple):
    found: Found | None
    proven: bool
    """That there is nothing better, or if nothing was found that there is nothing."""


class _Budget:
    """Counts the solver's work, so that results repeat. The clock is only a backstop."""

    def __init__(self, seconds: float) -> None:
        self.effort = seconds * _EFFORT_PER_SECOND
        self.deadline = time.monotonic() + seconds

    @property
    def spent(self) -> bool:
        return self.effort <= 0 or time.monotonic() >= self.deadline

    def solve(self, model: Model, effort: float) -> tuple[Schedule | None, bool]:
        solver = cp_model.CpSolver()
        solver.parameters.num_workers = 1
        solver.parameters.linearization_level = 0
        solver.parameters.max_deterministic_time = effort
        solver.parameters.max_time_in_seconds = max(0, self.deadline - time.monotonic())
        status = solver.solve(model.cp)
        if status == cp_model.MODEL_INVALID:
            raise InternalError(f"invalid scheduling model: {model.cp.validate()}")
        self.effort -= solver.deterministic_time
        solved = status in (cp_model.OPTIMAL, cp_model.FEASIBLE)
        proven = status in (cp_model.OPTIMAL, cp_model.INFEASIBLE)
        return model.read(solver) if solved else None, proven


def search(loops: Sequence[Loop], taken: Sequence[Schedule], seconds: float) -> Outcome:
    """The best schedule that differs from all of those taken. With none, the least interval."""
    budget = _Budget(seconds)
    polish_effort = budget.effort * _POLISH_SHARE
    budget.effort -= polish_effort
    incumbent = _Incumbent(loops, taken)
    for loop in loops:
        if loop.layout.workers == 1 and (schedule := greedy(loop)):
            incumbent.offer(Found(loop, schedule))
    # The program's own order is the first alternative to try, if it is nearly as good.
    if (
        taken
        and incumbent.best
        and incumbent.best.schedule.interval <= _NEAR_INTERVAL_RATIO * taken[0].interval
    ):
        return Outcome(incumbent.best, proven=False)

    least = {loop: least_interval(loop) for loop in loops}
    waiting = sorted(loops, key=lambda loop: (loop.layout.workers, -loop.layout.replicas))
    proven = True
    while waiting := [loop for loop in waiting if least[loop] <= incumbent.longest(loop)]:
        loop, *waiting = waiting
        if not budget.spent:
            model = Model(loop, least[loop], incumbent.longest(loop))
            limit_live_data(model)
            _exclude(model, incumbent.excluded[loop])
            model.cp.minimize(model.period)
            schedule, settled = budget.solve(model, budget.effort / (2 if waiting else 1))
            if schedule:
                incumbent.offer(Found(loop, schedule))
            if settled:
                continue
        # A layout that could at most tie leaves the interval proven.
        proven &= incumbent.best is not None and least[loop] >= incumbent.best.schedule.interval

    best = incumbent.best
    if best and time.monotonic() < budget.deadline:
        model = _polishing(best, incumbent.excluded[best.loop])
        best = Found(best.loop, budget.solve(model, polish_effort)[0] or best.schedule)
    return Outcome(best, proven)


class _Incumbent:
    """The best schedule so far. Alternatives are handicapped so that they come out varied."""

    def __init__(self, loops: Sequence[Loop], taken: Sequence[Schedule]) -> None:
        self.loops, self.taken = loops, taken
        self.excluded = {loop: [each for each in taken if loop.made(each)] for loop in loops}
        self.best: Found | None = None

    def offer(self, found: Found) -> None:
        loop, schedule = found
        known = [_order(loop, other) for other in self.excluded[loop]]
        if schedule.interval <= self.longest(loop) and _order(loop, schedule) not in known:
            self.best = found

    def longest(self, loop: Loop) -> int:
        """The longest interval with which a layout would be the best so far."""
        most = serial_interval(loop)
        if self.taken:
            most = min(most, _WORST_INTERVAL_RATIO * self.taken[0].interval)
        if self.best:
            tie = self.best.schedule.interval * self._weight(self.best.loop) / self._weight(loop)
            preferred = self.loops.index(loop) < self.loops.index(self.best.loop)
            most = min(most, floor(tie) if preferred else ceil(tie) - 1)
        return most // loop.step * loop.step

    def _weight(self, loop: Loop) -> Fraction:
        workers = loop.layout.workers - 1 if self.taken else 0
        return 1 + _REPEAT_PENALTY * len(self.excluded[loop]) + _WORKER_PENALTY * workers


def _polishing(found: Found, excluded: Sequence[Schedule]) -> Model:
    """Keeps the interval. Seeks a margin first, then early starts and little storage."""
    loop, interval = found.loop, found.schedule.interval
    model = Model(loop, interval, interval, _WANTED_MARGIN)
    needs = limit_live_data(model)
    _exclude(model, excluded)
    ticks, stages = model.most, loop.machine.max_stages
    starts = [start.stage * ticks + start.offset for start in model.starts]
    work = [starts[node] for node in loop.nodes if not loop.costs[node].variable] or starts
    first = model.integer(0, (stages + 1) * ticks)
    model.cp.add_min_equality(first, work)
    lateness = sum(start - first for start in work)
    earliness = sum(
        starts[edge.target] - starts[edge.source]
        for edge in loop.graph.edges
        if loop.costs[edge.source].variable
    )
    storage = ticks * sum(model.depths) + ceil_div(ticks, 32) * sum(needs)
    reward = ticks * stages * len(starts) * model.margin
    model.cp.minimize(lateness + earliness + storage - reward)

    model.hint(found.schedule)
    return model


def _ordered_pairs(loop: Loop) -> list[tuple[int, int]]:
    """Pairs whose order tells schedules apart: a node that the rest fit around, and a large one."""
    sizes = {node: cost.busy for node, cost in enumerate(loop.costs) if not cost.variable}
    largest = max(sizes.values(), default=0)
    large = [node for node, size in sizes.items() if size >= _LARGE_NODE_SHARE * largest]
    pivots = [node for node in large if loop.costs[node].background]
    pivots = pivots or [node for node in large if sizes[node] == largest]
    return [(a, b) for a in pivots for b in large if b > a or b not in pivots]


def _order(loop: Loop, schedule: Schedule) -> list[int]:
    """For each pair, by how many whole intervals the second node follows the first."""
    starts = schedule.starts
    # Of two nodes that start together the lesser is earlier, as in the model.
    return [(starts[b] - starts[a] - (b < a)) // schedule.interval for a, b in _ordered_pairs(loop)]


def _exclude(model: Model, excluded: Sequence[Schedule]) -> None:
    for other in excluded:
        moves = []
        for (a, b), place in zip(_ordered_pairs(model.loop), _order(model.loop, other)):
            stages = model.starts[b].stage - model.starts[a].stage
            moves.append(model.flag())
            model.cp.add(stages - model.earlier(b, a) != place).only_enforce_if(moves[-1])
        model.cp.add_bool_or(moves)
