"""Convergence regions: for each join, the code whose lanes are waited for there.

A region runs from its head, the last block that all its lanes share, to its join, and holds the
blocks that lie on a path between the two. A lane that takes an edge out of it can no longer reach
the join, and must say so. This needs no post-dominators, so a join keeps its region even if an arm
may break, continue or return. Nor can regions deadlock: a lane waits only for lanes that are on
their way to the same place.
"""

from __future__ import annotations

from dataclasses import dataclass

from gass.ir.function import Block
from gass.passes.analysis.divergence import live_successors
from gass.passes.analysis.dominators import Dominators
from gass.passes.analysis.loop_nest import Cycle, LoopNest, Step


@dataclass(frozen=True, slots=True, eq=False)
class Region:
    head: Block
    join: Step
    blocks: dict[Block, None]
    """Without the head and the join."""
    escapes: list[tuple[Block, Block]]
    """The edges by which lanes leave without passing the join, the head's own included."""


def region_head(join: Step, cycles: LoopNest, dominators: Dominators) -> Block:
    """The nearest common dominator of the arriving edges that is in no inner cycle."""
    head = dominators.common(sorted(cycles.arrivals(join), key=lambda b: -cycles.rank[b]))
    while (cycle := cycles.innermost.get(head)) and not cycles.contains(cycle, join):
        head = dominators.parent[head]
    return head


def region_between(head: Block, join: Step, cycles: LoopNest) -> Region:
    blocks: dict[Block, None] = {}
    pending = cycles.arrivals(join)
    while pending:
        block = pending.pop()
        if block is not head and block not in blocks and block in cycles.rank:
            blocks[block] = None
            pending += cycles.predecessors[block]
    escapes = [
        (block, target)
        for block in (head, *blocks)
        for target in live_successors(block)
        if target not in blocks and cycles.follow(block, target) is not join
    ]
    return Region(head, join, blocks, escapes)


def join_block(join: Step) -> Block:
    """The block that lanes run after they have met."""
    return join.header if isinstance(join, Cycle) else join
