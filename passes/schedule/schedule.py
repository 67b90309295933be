"""Schedule a function: choose its register count, and order each region for it.

More registers let one warp hide more latency; fewer let more warps hide it for one another. So try
the first few occupancy steps that the code fits in, and keep the one that the model finds quickest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Final

from gass.errors import InternalError
from gass.ir.function import Function
from gass.isa import setmaxnreg, tma
from gass.isa.target import RESERVED_REGISTERS, Target
from gass.isa.timing import timing_for
from gass.passes.analysis.budget import block_limits, register_limit
from gass.passes.analysis.liveness import Liveness
from gass.passes.analysis.loops import Loops
from gass.passes.analysis.occupancy import occupancy_steps
from gass.passes.analysis.timing_model import busy_cycles, cycles_per_warp
from gass.passes.context import Context
from gass.passes.schedule.fma_order import order_multiply_adds
from gass.passes.schedule.list_scheduler import Schedule, list_schedule
from gass.passes.schedule.min_pressure import min_pressure_order
from gass.passes.schedule.region import Region, places, regions_of
from gass.passes.schedule.streams import chain_transcendentals

Strategy = Callable[[Region], Iterable[int]]
"""Gives the nodes of `region.graph` in the order in which to issue them."""

_PREDICATE_LIMITS: Final = {"P": 7, "UP": 5}
_OCCUPANCY_STEPS_TRIED: Final = 3
_REGISTERS_PER_SPARE: Final = 40
"""One register in this many is left for the allocator to align tuples with."""


def schedule(function: Function, context: Context, strategy: Strategy | None = None) -> None:
    timing, liveness = timing_for(context.target), function.analysis(Liveness)
    frequencies, limits = function.analysis(Loops).frequencies(), block_limits(function, context)
    alone = tma.is_pipelined(function.instrs())
    plans = [
        _Plan(region, frequencies[block], _usable(function, limits[block]), alone)
        for block in function.blocks
        for region in regions_of(block, liveness.live_out[block], timing)
    ]
    needed = max((plan.needed for plan in plans), default=0)
    steps = occupancy_steps(function, context.target, register_limit(function, context))
    fitting = [count for count in steps if _usable(function, count) >= needed] or [max(steps)]
    if setmaxnreg.any_setmaxnreg(function.instrs()):  # the occupancy is settled
        fitting = [max(steps)]

    best: tuple[float, int, list[Schedule]] | None = None
    for registers in fitting[: _OCCUPANCY_STEPS_TRIED if context.opt >= 2 else 1]:
        schedules = [plan.schedule(_usable(function, registers), context.target) for plan in plans]
        warps = steps[registers] / context.target.schedulers
        time = sum(
            plan.frequency * cycles_per_warp(plan.busy, found.cycles, warps)
            for plan, found in zip(plans, schedules)
        )
        if best is None or time < best[0]:
            best = time, registers, schedules
        if not any(found.register_limited for found in schedules):
            break
    assert best is not None
    _, function.register_goal, schedules = best

    if strategy is None:
        for plan, found in zip(plans, schedules):
            plan.region.apply(found.order)
        return
    # Another strategy gets fresh graphs, without the edges that only steer the list scheduler.
    for block in function.blocks:
        for region in regions_of(block, liveness.live_out[block], timing):
            count = min(function.register_goal, limits[block])
            region.limits = _limits(_usable(function, count), context.target)
            region.apply(_checked(region, list(strategy(region))))


def _limits(registers: int, target: Target) -> dict[str, int]:
    return {"R": registers, "UR": target.uniform_budget, **_PREDICATE_LIMITS}


def _usable(function: Function, registers: int) -> int:
    """How many values may be live, leaving the allocator some room to align tuples."""
    spare = 1 + registers // _REGISTERS_PER_SPARE
    return registers - RESERVED_REGISTERS - bool(function.frame_bytes) - spare


def _checked(region: Region, order: Sequence[int]) -> Sequence[int]:
    graph = region.graph
    if len(order) != len(graph.instrs) or set(order) != set(range(len(order))):
        raise InternalError("the strategy must give each node of the region's graph exactly once")
    place = places(order)
    for node, successors in enumerate(graph.successors):
        for successor in successors:
            if place[successor] < place[node]:
                late, early = graph.instrs[node].name, graph.instrs[successor].name
                raise InternalError(
                    f"the strategy put {early} before the {late} that it depends on"
                )
    return order


class _Plan:
    """What is known of a region before the register count is chosen."""

    def __init__(self, region: Region, frequency: float, most: int, alone: bool) -> None:
        """`alone`: the kernel's warps take turns, and so hide no latency for one another."""
        self.most = most
        self.region = region
        self.frequency = frequency
        graph = region.graph
        multiply_adds = order_multiply_adds(graph)
        self.base = min_pressure_order(region, multiply_adds, _PREDICATE_LIMITS["P"])
        if alone:
            chain_transcendentals(graph, self.base)
        # Wide results that come and go leave gaps between them that no wide result fits.
        self.gaps = min(max(map(len, graph.writes)), 4) // 4 * 2
        self.needed = max(region.pressure("R", self.base))
        # Hold the multiply-adds to their order, or each late load would scramble it.
        if chosen := set(multiply_adds):
            for before, after in pairwise(node for node in self.base if node in chosen):
                graph.add_edge(before, after)
        self.busy = busy_cycles(graph.units)
        self.latest: Schedule | None = None

    def schedule(self, registers: int, target: Target) -> Schedule:
        """Called with rising counts."""
        if self.latest is None or self.latest.register_limited:
            self.region.limits = _limits(min(registers, self.most) - self.gaps, target)
            self.latest = list_schedule(self.region, self.base)
        return self.latest
