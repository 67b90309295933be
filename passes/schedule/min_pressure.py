"""The minimum-pressure order: one that needs few registers, from which the list scheduler starts.

The order that the front end gave is a fair guide to what belongs together. This keeps it, except
that whatever would only hold a register until it is needed, such as a load, sinks to its first use.
But some front ends emit each operation for a whole tile before the next. For those it takes fewer
registers to finish one result at a time, so that depth-first order competes too.
"""

from __future__ import annotations

from typing import Final

from gass.isa.operands import Reg
from gass.passes.schedule.region import Region, places

_DEPTH_FIRST_PRESSURE_FACTOR: Final = 1.1
"""An order that ignores the source's loses its locality too, and must save this much."""


def min_pressure_order(region: Region, multiply_adds: list[int], predicates: int) -> list[int]:
    """`multiply_adds`, if any, take one another's places so as to come in the order given.

    It matters most not to need more `predicates` than there are.
    """
    graph = region.graph
    nodes = list(range(len(graph.instrs)))
    for place, node in zip(sorted(multiply_adds), multiply_adds):
        nodes[place] = node
    sinking = _worth_sinking(region, nodes, set(multiply_adds))
    sunk = _on_demand(region, [n for n in nodes if n not in sinking] + sorted(sinking))
    if multiply_adds:
        return sunk
    ends = [node for node in nodes if not graph.writes[node] or not graph.successors[node]]
    options = [(sunk, 1.0)]
    for goals, factor in (nodes, 1.0), (ends, _DEPTH_FIRST_PRESSURE_FACTOR):
        if (order := _on_demand(region, goals)) != sunk:
            options.append((order, factor))
    spare_predicates = region.most_live("P") <= predicates

    def cost(option: tuple[list[int], float]) -> tuple[int, float]:
        order, factor = option
        excess = 0 if spare_predicates else max(0, max(region.pressure("P", order)) - predicates)
        return excess, max(region.pressure("R", order)) * factor

    return min(options, key=cost)[0] if len(options) > 1 else sunk


def _worth_sinking(region: Region, nodes: list[int], fixed: set[int]) -> set[int]:
    """The nodes that free at least as many registers by sinking as their sources then hold."""
    graph, end = region.graph, len(nodes)
    place = places(nodes)
    needed_until: dict[Reg, int] = {}
    sinking = set()
    for node in reversed(nodes):
        reads, writes = graph.reads[node], graph.writes[node]
        if writes and node not in fixed and not graph.nodes[node].opcode.is_wgmma:
            due, results, held = end, 0, 0
            for successor in graph.successors[node]:
                if place[successor] < due:
                    due = place[successor]
            for reg in writes:
                results += reg.kind == "R"
            for reg in reads:
                if reg.kind == "R" and reg not in region.live_out:
                    held += needed_until.get(reg, 0) < due
            if held <= results or not results or graph.units[node].pipe == "lsu":
                sinking.add(node)
                place[node] = due
        for reg in reads:
            if needed_until.get(reg, 0) < place[node]:
                needed_until[reg] = place[node]
    return sinking


def _on_demand(region: Region, goals: list[int]) -> list[int]:
    """Each goal in turn, after whatever it depends on that hasn't come yet."""
    predecessors = region.graph.predecessors
    done: dict[int, None] = {}
    stack = goals[::-1]
    while stack:
        node = stack.pop()
        if node in done:
            continue
        for before in predecessors[node]:
            if before not in done:
                stack.append(node)
                stack += sorted(predecessors[node], reverse=True)
                break
        else:
            done[node] = None
    return list(done)
