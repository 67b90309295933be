"""An order that needs few registers, from which the list scheduler starts.

The order that the front end gave is a fair guide to what belongs together. This keeps it, except
that whatever would only hold a register until it is needed, such as a load, waits until then.
But some front ends emit each operation for a whole tile before the next. For those it is leaner to
finish one result at a time, so that order competes too.
"""

from __future__ import annotations

from typing import Final

from gass.isa import wgmma
from gass.passes.schedule.region import Region

_STRANGER: Final = 1.1
"""An order that ignores the source's loses its locality too, and must be this much leaner."""


def lean_order(region: Region, products: list[int]) -> list[int]:
    """`products`, if any, take one another's places so as to come in the order given."""
    graph = region.graph
    nodes = list(range(len(graph.instrs)))
    for place, product in zip(sorted(products), products):
        nodes[place] = product
    waiting = _can_wait(region, nodes, set(products))
    lean = _on_demand(region, [n for n in nodes if n not in waiting] + sorted(waiting))
    if products:
        return lean
    given = _on_demand(region, nodes)
    ends = [node for node in nodes if not graph.writes[node] or not graph.successors[node]]
    options = ((lean, 1.0), (given, 1.0), (_on_demand(region, ends), _STRANGER))
    return min(options, key=lambda option: _cost(region, *option))[0]


def _cost(region: Region, order: list[int], handicap: float) -> tuple[int, float]:
    pressures = region.pressures(order)
    return max(0, max(pressures["P"]) - 7), max(pressures["R"]) * handicap


def _can_wait(region: Region, nodes: list[int], products: set[int]) -> set[int]:
    """The nodes that free at least as many registers by waiting as their sources then hold."""
    graph, end = region.graph, len(nodes)
    place = {node: at for at, node in enumerate(nodes)}
    needed_until = dict.fromkeys(region.live_out, end)
    waiting = set()
    for node in reversed(nodes):
        due = min((place[successor] for successor in graph.successors[node]), default=end)
        results = sum(reg.kind == "R" for reg in graph.writes[node])
        held = sum(reg.kind == "R" and needed_until.get(reg, 0) < due for reg in graph.reads[node])
        is_load = graph.units[node].pipe == "lsu"
        if (
            graph.writes[node]
            and node not in products
            and graph.instrs[node].op not in wgmma.PRODUCTS
            and (held <= results or is_load or not results)
        ):
            waiting.add(node)
            place[node] = due
        for reg in graph.reads[node]:
            needed_until[reg] = max(needed_until.get(reg, 0), place[node])
    return waiting


def _on_demand(region: Region, goals: list[int]) -> list[int]:
    """Each goal in turn, after whatever it depends on that hasn't come yet."""
    predecessors = region.graph.predecessors
    order: dict[int, None] = {}
    for goal in goals:
        stack = [goal]
        while stack:
            node = stack[-1]
            if missing := [before for before in predecessors[node] if before not in order]:
                stack += sorted(missing, reverse=True)
            else:
                order[stack.pop()] = None
    return list(order)
