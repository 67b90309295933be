import networkx as nx
import pytest

from gass.passes.analysis.loop_nest import LoopNest
from tests.support.flow_text import random_graph


@pytest.mark.parametrize("seed", range(40))
def test_cycles_are_contiguous_components_and_other_edges_lead_forwards(seed):
    function = random_graph(seed).function
    cycles = LoopNest(function)
    graph = nx.DiGraph((b, to) for b in function.blocks for to in b.successors())
    components = {
        frozenset(part)
        for part in nx.strongly_connected_components(graph)
        if graph.subgraph(part).number_of_edges()
    }
    assert {frozenset(c.blocks) for c in cycles.cycles if not c.parent} == components
    for cycle in cycles.cycles:
        assert cycle.blocks == [b for b in cycles.blocks if cycles.contains(cycle, b)]
        entries = {to for b, to in graph.edges if to in cycle.blocks and b not in cycle.blocks}
        assert cycle.irreducible == (entries != {cycle.header})
    for block, to in graph.edges:
        assert cycles.rank[cycles.follow(block, to)] > cycles.rank[block]
