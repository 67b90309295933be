"""The generic algorithms that three of gass's passes improve on, to measure what those gain.

No optimisation level runs these. Each can take the place of its counterpart by name.
"""

from __future__ import annotations

from heapq import heappop, heappush

from gass.ir.function import Function
from gass.isa.target import RESERVED_REGISTERS
from gass.isa.timing import timing_for
from gass.passes.analysis.budget import register_limit
from gass.passes.analysis.dependences import DependenceGraph
from gass.passes.analysis.liveness import Liveness
from gass.passes.context import Context
from gass.passes.hazards.assign import assign_control
from gass.passes.machine.if_convert import if_convert
from gass.passes.schedule.region import regions_of


def schedule_critical_path(function: Function, context: Context) -> None:
    """List scheduling by latency alone, blind to pipes, operand reuse and occupancy.

    Where that order would spill, a region stays as near to its given order as it can.
    """
    timing, liveness = timing_for(context.target), function.analysis(Liveness)
    limits = {
        **context.target.file_sizes,
        "R": register_limit(function, context) - RESERVED_REGISTERS,
    }
    for block in function.blocks:
        for region in regions_of(block, set(liveness.live_out[block]), timing):
            graph = region.graph
            given = _list_schedule(graph, [0] * len(graph.instrs), timed=False)
            heights = [0] * len(given)
            for node in reversed(given):
                chains = (cycles + heights[to] for to, cycles in graph.successors[node].items())
                heights[node] = max(chains, default=graph.units[node].latency)
            order = _list_schedule(graph, heights, timed=True)
            fits = all(max(live) <= limits[file] for file, live in region.pressures(order).items())
            region.apply(order if fits else given)


def _list_schedule(graph: DependenceGraph, heights: list[int], timed: bool) -> list[int]:
    """Issue the highest ready node, one a cycle. If `timed`, a node waits out its latencies."""
    blockers = [len(before) for before in graph.predecessors]
    earliest = [0] * len(blockers)
    waiting = [(0, node) for node, count in enumerate(blockers) if not count]
    ready: list[tuple[int, int]] = []
    order, now = [], 0
    while waiting or ready:
        now = now if ready else max(now, waiting[0][0])
        while waiting and waiting[0][0] <= now:
            _, node = heappop(waiting)
            heappush(ready, (-heights[node], node))
        _, node = heappop(ready)
        order.append(node)
        for successor, cycles in graph.successors[node].items():
            earliest[successor] = max(earliest[successor], now + cycles * timed)
            blockers[successor] -= 1
            if not blockers[successor]:
                heappush(waiting, (earliest[successor], successor))
        now += 1
    return order


def speculate(function: Function, context: Context) -> None:
    """If-conversion without guards: run both arms if they have no effects, and select."""
    if_convert(function, context, guards=False)


def drain_scoreboards(function: Function, context: Context) -> None:
    """Control codes without a dataflow across blocks: each block waits for all that it began."""
    assign_control(function, context, drain=True)
