"""Block placement: order the blocks so that the common paths take few branches.

`LoopNest` gives an order with contiguous loops, and each branch followed by its likely side. Rare
blocks then move to the end, and a loop that tests its exit at the top is rotated, so that one
branch at the bottom both tests and repeats it.
"""

from __future__ import annotations

from gass.ir.edit import remove_unreachable
from gass.ir.function import Block, Function
from gass.passes.analysis.blocking import awaits_mbarrier
from gass.passes.analysis.divergence import ends_at_once, is_bare_exit
from gass.passes.analysis.loop_nest import LoopNest
from gass.passes.analysis.loops import rare_successor
from gass.passes.context import Context


def lay_out_blocks(function: Function, context: Context) -> None:
    remove_unreachable(function)
    cycles = function.analysis(LoopNest)
    rare = _rare_blocks(cycles)
    order = [block for block in cycles.blocks if block not in rare]
    position = {block: at for at, block in enumerate(order)}
    loops = [cycle for cycle in cycles.cycles if not awaits_mbarrier(cycle.header)]
    outer = {cycle.parent for cycle in loops}
    for cycle in loops:
        if cycle not in outer and not cycle.irreducible and cycle.header not in rare:
            body = [block for block in cycle.blocks if block not in rare]
            start = position[cycle.header]
            end = start + len(body)
            order[start:end] = _rotated(body, order[end : end + 1])
    function.blocks = order + [block for block in cycles.blocks if block in rare]


def _rare_blocks(cycles: LoopNest) -> set[Block]:
    """Traps, and the blocks that only unlikely edges lead to. Every loop is left in the end."""
    rare: set[Block] = set()
    for block in cycles.blocks[1:]:
        sources = [b for b in cycles.predecessors[block] if cycles.rank[b] < cycles.rank[block]]
        traps = ends_at_once(block) and not is_bare_exit(block)
        if traps or all(b in rare or _is_detour(b, block, cycles) for b in sources):
            rare.add(block)
    return rare


def _is_detour(source: Block, target: Block, cycles: LoopNest) -> bool:
    cycle = cycles.innermost.get(source)
    return rare_successor(source) is target and (not cycle or cycles.contains(cycle, target))


def _rotated(body: list[Block], following: list[Block]) -> list[Block]:
    """A loop's blocks, ending in one that can fall out of the loop into the block that follows."""
    if body[-1].successors() != body[:1]:
        return body
    for at in reversed(range(1, len(body))):
        if set(body[at - 1].successors()) == {body[at], *following}:
            return body[at:] + body[:at]
    return body
