"""A weak topological order of the blocks (Bourdoncle): each loop is one stretch, header first.

If the lanes that are earliest in this order always run first, and those that go round a loop wait
at its end, then lanes rejoin as soon as they can.
"""

from __future__ import annotations

from typing import NamedTuple

import networkx

from gass.ir.function import Block, Function


class Latch(NamedTuple):
    """The end of a loop."""

    header: Block
    blocks: frozenset[Block]


def ordered_blocks(function: Function, reverse: bool) -> list[Block | Latch]:
    """The blocks that can be reached. With `reverse`, the arms of branches change places."""
    graph: networkx.DiGraph[Block] = networkx.DiGraph()
    graph.add_nodes_from(function.blocks)
    graph.add_edges_from((a, b) for a in function.blocks for b in a.successors())
    reached = networkx.dfs_preorder_nodes(graph, function.blocks[0])
    rank = {block: at for at, block in enumerate(reached)}

    def components(blocks: frozenset[Block], header: Block | None) -> list[frozenset[Block]]:
        """In order, and without the edges to `header`."""
        inner: networkx.DiGraph[Block] = networkx.DiGraph()
        inner.add_nodes_from(blocks)
        inner.add_edges_from((a, b) for a, b in graph.edges(blocks) if b in blocks and b != header)
        dag = networkx.condensation(inner)
        members = networkx.get_node_attributes(dag, "members")
        first = {node: min(map(rank.__getitem__, found)) for node, found in members.items()}
        nodes = networkx.lexicographical_topological_sort(
            dag, key=lambda node: -first[node] if reverse else first[node]
        )
        return [frozenset(members[node]) for node in nodes]

    order: list[Block | Latch] = []
    pending: list[frozenset[Block] | Latch] = [*reversed(components(frozenset(rank), None))]
    while pending:
        part = pending.pop()
        if isinstance(part, Latch):
            order.append(part)
            continue
        header = min(part, key=rank.__getitem__)
        order.append(header)
        if len(part) > 1 or graph.has_edge(header, header):
            pending += [Latch(header, part), *reversed(components(part, header)[1:])]
    return order
