"""The search over layouts for the least interval, and the choice among schedules that have it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from fractions import Fraction
from math import ceil, floor
from typing import Final, NamedTuple

from ortools.sat.python import cp_model

from gass.errors import InternalError
from gass.tile.schedule.bounds import least_interval
from gass.tile.schedule.greedy import greedy, serial_interval
from gass.tile.schedule.layout import Loop
from gass.tile.schedule.model import MARGIN_STEPS, Model
from gass.tile.schedule.pressure import limit_live_data
from gass.tile.schedule.problem import Schedule

_EFFORT: Final = 0.25
"""CP-SAT's deterministic time for each second allowed. It runs out well before the clock does."""
_POLISH_SHARE: Final = 0.2
_WANTED_MARGIN: Final = MARGIN_STEPS // 2
_REPEAT_PENALTY: Final = Fraction(1, 10)
"""How much longer a layout's intervals count as, for each schedule already taken from it."""
_WORST_ALTERNATIVE: Final = 2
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
        self.effort = seconds * _EFFORT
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
    """The best schedule that differs from all of those taken."""
    budget = _Budget(seconds)
    polish_effort = budget.effort * _POLISH_SHARE
    budget.effort -= polish_effort
    rivals = {loop: [schedule for schedule in taken if loop.made(schedule)] for loop in loops}
    weights = {loop: 1 + _REPEAT_PENALTY * len(rivals[loop]) for loop in loops}

    def merit(found: Found) -> tuple[Fraction, int]:
        return found.schedule.interval * weights[found.loop], loops.index(found.loop)

    def longest(loop: Loop) -> int:
        """The longest interval with which a layout would be the best so far."""
        most = serial_interval(loop)
        if taken:
            most = min(most, _WORST_ALTERNATIVE * taken[0].interval)
        if best:
            score, place = merit(best)
            tie = score / weights[loop]
            most = min(most, floor(tie) if loops.index(loop) < place else ceil(tie) - 1)
        return most // loop.step * loop.step

    simple = [loop for loop in loops if loop.layout.workers == 1 and not rivals[loop]]
    quick = [Found(loop, schedule) for loop in simple if (schedule := greedy(loop))]
    if taken:
        quick = [f for f in quick if f.schedule.interval <= _WORST_ALTERNATIVE * taken[0].interval]
    best = min(quick, key=merit, default=None)
    least = {loop: least_interval(loop) for loop in loops}
    waiting = sorted(loops, key=lambda loop: (loop.layout.workers, -loop.layout.replicas))
    proven = True
    while waiting := [loop for loop in waiting if least[loop] <= longest(loop)]:
        if budget.spent:
            proven = False
            break
        loop, *waiting = waiting
        model = Model(loop, least[loop], longest(loop))
        limit_live_data(model)
        _exclude(model, rivals[loop])
        model.cp.minimize(model.period)
        schedule, settled = budget.solve(model, budget.effort / (2 if waiting else 1))
        best = Found(loop, schedule) if schedule else best
        proven &= settled
    if best and time.monotonic() < budget.deadline:
        model = _polishing(best, rivals[best.loop])
        best = Found(best.loop, budget.solve(model, polish_effort)[0] or best.schedule)
    return Outcome(best, proven)


def _polishing(found: Found, rivals: Sequence[Schedule]) -> Model:
    """Keeps the interval. Seeks a margin first, then early starts and little storage."""
    loop, interval = found.loop, found.schedule.interval
    model = Model(loop, interval, interval, _WANTED_MARGIN)
    needs = limit_live_data(model)
    _exclude(model, rivals)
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
    storage = ticks * sum(model.depths) + -(-ticks // 32) * sum(needs)
    reward = ticks * stages * len(starts) * model.margin
    model.cp.minimize(lateness + earliness + storage - reward)

    model.hint(found.schedule)
    return model


def _exclude(model: Model, rivals: Sequence[Schedule]) -> None:
    """Asks that some large node moves past one of the largest, in the order of all iterations."""
    loop, cp = model.loop, model.cp
    sizes = {n: cost.busy for n, cost in enumerate(loop.costs) if not cost.variable}
    largest = max(sizes.values(), default=0)
    large = [node for node, size in sizes.items() if 10 * size >= largest]
    pivots = [node for node in large if loop.costs[node].background]
    pivots = pivots or [node for node in large if sizes[node] == largest]
    pairs = [(a, b) for a in pivots for b in large if b > a or b not in pivots]
    for rival in rivals:
        moves = []
        for a, b in pairs:
            # Where two nodes start together, the lesser counts as earlier.
            place = (rival.starts[b] - rival.starts[a] - (b < a)) // rival.interval
            stages = model.starts[b].stage - model.starts[a].stage
            moves.append(model.flag())
            cp.add(stages - model.earlier(b, a) != place).only_enforce_if(moves[-1])
        cp.add_bool_or(moves)
