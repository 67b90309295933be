"""Run a long stream of transcendentals, such as a softmax, at the full rate of their pipe.

Where warps take turns, one alone must keep that pipe full. So the stream becomes a chain, whose
length brings its deadlines forward: it starts as early as it can, and other work fills the gaps.
Users follow far enough behind that one wait can cover several results.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Final

from gass.isa.attributes import STREAMED
from gass.passes.analysis.dependences import DependenceGraph

_MIN_STREAM_LENGTH: Final = 16
_MAX_USE_DISTANCE_CYCLES: Final = 56


def chain_transcendentals(graph: DependenceGraph, order: list[int]) -> None:
    """The chain keeps to `order`, which so stays valid."""
    stream = [node for node in order if graph.instrs[node].opcode.is_transcendental]
    if len(stream) < _MIN_STREAM_LENGTH:
        return
    for before, after in pairwise(stream):
        graph.add_edge(before, after, graph.units[before].issue)
    for later, node in enumerate(reversed(stream)):
        instr, unit = graph.instrs[node], graph.units[node]
        instr.mark(STREAMED)
        cycles = min(_MAX_USE_DISTANCE_CYCLES, unit.latency + later * unit.issue)
        for user in (user for reg in graph.writes[node] for user in graph.users.get(reg, ())):
            graph.add_edge(node, user, cycles)
