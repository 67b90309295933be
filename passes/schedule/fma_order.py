"""The order of the multiply-adds in a compute-bound region.

A matrix product, a convolution or the like is many accumulator chains. Number each multiply-add by
its depth along its chain, and run one depth after another: that keeps dependent instructions far
apart, and needs only one depth's inputs in registers at a time. Within a depth, walk so that each
instruction shares a factor with the one before, which the reuse cache then supplies.
"""

from __future__ import annotations

from collections import deque
from itertools import pairwise
from typing import Final

from gass.isa.instruction import Instr
from gass.isa.operands import Operand, Reg
from gass.isa.queries import set_source, source
from gass.passes.analysis.dependences import DependenceGraph

_MIN_CHAINS: Final = 8
_MIN_REGION_FRACTION: Final = 0.3
"""With fewer multiply-adds than this, a region is not compute-bound."""


def order_multiply_adds(graph: DependenceGraph) -> list[int]:
    """The region's accumulating multiply-adds, in their best order. Empty, if it has too few."""
    depths: dict[int, int] = {}
    chains: dict[int, int] = {}
    for node, instr in enumerate(graph.instrs):
        if not instr.opcode.is_multiply_add:
            continue
        sources = [source(instr, role).regs for role in "abc"]
        if not all(sources):
            continue
        a, b, addend = (graph.producer.get(regs[0]) for regs in sources)
        if all(factor is None or graph.units[factor].variable for factor in (a, b)):
            depths[node] = depths[addend] + 1 if addend in depths else 0
            chains[node] = node if addend is None else chains.get(addend, node)
    levels: list[list[int]] = [[] for _ in range(max(depths.values(), default=0) + 1)]
    for node, depth in depths.items():
        levels[depth].append(node)
    wide = len(depths) >= _MIN_CHAINS * len(levels)
    if not wide or len(depths) < _MIN_REGION_FRACTION * len(graph.instrs):
        return []
    order: list[int] = []
    ranks: dict[int, int] = {}
    for level in levels:
        _orient(graph, level)
        walk = _share_factors(graph, level)
        # If it is as good, repeat the last walk: each accumulator's bank can suit only one.
        repeat = sorted(walk, key=lambda node: ranks.get(chains[node], len(ranks)))
        walk = max(repeat, walk, key=lambda nodes: _shared(graph, nodes))
        ranks = {chains[node]: at for at, node in enumerate(walk)}
        order += walk
    return order


def _factors(instr: Instr) -> tuple[Operand, Operand]:
    return source(instr, "a"), source(instr, "b")


def _orient(graph: DependenceGraph, nodes: list[int]) -> None:
    """Commute the factors so that each keeps to one slot, since reuse is slot by slot."""
    slots: dict[Reg, int] = {}
    for node in nodes:
        instr = graph.instrs[node]
        first, second = _factors(instr)
        a, b = first.regs[0], second.regs[0]
        # Half precision is left alone, since each position has its own choice of halves.
        commutes = instr.opcode.commutes and instr.opcode.unit != "half" and a.kind == b.kind
        if commutes and slots.get(a, 1 - slots.get(b, 1)) == 1:
            set_source(instr, "a", second)
            set_source(instr, "b", first)
            a, b = b, a
        slots.setdefault(a, 0)
        slots.setdefault(b, 1)


def _shared(graph: DependenceGraph, nodes: list[int]) -> int:
    factors = [_factors(graph.instrs[node]) for node in nodes]
    return sum(x[0] == y[0] or x[1] == y[1] for x, y in pairwise(factors))


def _share_factors(graph: DependenceGraph, nodes: list[int]) -> list[int]:
    """Stay with one factor while it lasts, then turn along the other: a zigzag over a tile."""
    factors = {
        node: [(slot, factor.regs[0]) for slot, factor in enumerate(_factors(graph.instrs[node]))]
        for node in nodes
    }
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
