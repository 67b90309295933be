"""The order of the multiply-adds in a compute-bound region.

A matrix product, a convolution or the like is many accumulator chains. Number each multiply-add by
its depth along its chain, and run one depth after another: that keeps dependent instructions far
apart, and needs only one step's inputs in registers at a time. Within a depth, walk so that each
instruction shares a factor with the one before, which the reuse cache then supplies.
"""

from __future__ import annotations

from collections import deque
from itertools import pairwise
from typing import Final

from gass.isa.operands import Reg
from gass.passes.analysis.dependences import DependenceGraph

_MULTIPLY_ADDS: Final = frozenset({"FFMA", "DFMA", "HFMA2", "IMAD", "IDP", "HMMA", "IMMA", "DMMA"})
_COMMUTATIVE: Final = frozenset({"FFMA", "DFMA", "IMAD"})
_FEWEST_CHAINS: Final = 8
_LEAST_SHARE: Final = 0.3


def order_products(graph: DependenceGraph) -> list[int]:
    """The region's accumulating multiply-adds, in their best order. None, if it has too few."""
    depths: dict[int, int] = {}
    chains: dict[int, int] = {}
    for node, instr in enumerate(graph.instrs):
        if instr.op not in _MULTIPLY_ADDS or not all(source.regs for source in instr.srcs[:3]):
            continue
        a, b, addend = (graph.producer.get(source.regs[0]) for source in instr.srcs[:3])
        if all(factor is None or graph.units[factor].variable for factor in (a, b)):
            depths[node] = depths[addend] + 1 if addend in depths else 0
            chains[node] = node if addend is None else chains.get(addend, node)
    steps: list[list[int]] = [[] for _ in range(max(depths.values(), default=0) + 1)]
    for node, depth in depths.items():
        steps[depth].append(node)
    wide = len(depths) >= _FEWEST_CHAINS * len(steps)
    if not wide or len(depths) < _LEAST_SHARE * len(graph.instrs):
        return []
    order: list[int] = []
    ranks: dict[int, int] = {}
    for step in steps:
        _orient(graph, step)
        walk = _share_factors(graph, step)
        # If it is as good, repeat the last walk: each accumulator's bank can suit only one.
        repeat = sorted(walk, key=lambda node: ranks.get(chains[node], len(ranks)))
        walk = max(repeat, walk, key=lambda nodes: _shared(graph, nodes))
        ranks = {chains[node]: at for at, node in enumerate(walk)}
        order += walk
    return order


def _orient(graph: DependenceGraph, nodes: list[int]) -> None:
    """Commute products so that each factor keeps to one slot, since reuse is slot by slot."""
    slots: dict[Reg, int] = {}
    for node in nodes:
        instr = graph.instrs[node]
        a, b = (source.regs[0] for source in instr.srcs[:2])
        commutes = instr.op in _COMMUTATIVE and a.kind == b.kind
        if commutes and slots.get(a, 1 - slots.get(b, 1)) == 1:
            instr.srcs[:2], a, b = instr.srcs[1::-1], b, a
        slots.setdefault(a, 0)
        slots.setdefault(b, 1)


def _shared(graph: DependenceGraph, nodes: list[int]) -> int:
    sources = [graph.instrs[node].srcs for node in nodes]
    return sum(x[0] == y[0] or x[1] == y[1] for x, y in pairwise(sources))


def _share_factors(graph: DependenceGraph, nodes: list[int]) -> list[int]:
    """Stay with one factor while it lasts, then turn along the other: a zigzag over a tile."""
    factors = {node: [(at, graph.instrs[node].srcs[at].regs[0]) for at in (0, 1)] for node in nodes}
    sharing: dict[tuple[int, Reg], deque[int]] = {}
    for node in nodes:
        for factor in factors[node]:
            sharing.setdefault(factor, deque()).append(node)

    def next_with(factor: tuple[int, Reg]) -> int | None:
        waiting = sharing[factor]
        while waiting and waiting[0] in order:
            waiting.popleft()
        return waiting[0] if waiting else None

    order: dict[int, None] = {}
    for start in nodes:
        here: int | None = start
        along = int(len(sharing[factors[start][1]]) >= len(sharing[factors[start][0]]))
        while here is not None and here not in order:
            order[here] = None
            ahead = next_with(factors[here][along])
            here = ahead if ahead is not None else next_with(factors[here][1 - along])
    return list(order)
