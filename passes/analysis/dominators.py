"""Dominators and post-dominators of a function's blocks."""

from __future__ import annotations

from collections.abc import Sequence

from gass.ir.cfg import DominatorTree
from gass.ir.function import Block, Function


class Dominators(DominatorTree[Block]):
    """`order` is the reachable blocks in reverse postorder; `parent` the immediate dominators."""

    def __init__(self, function: Function) -> None:
        super().__init__(function.blocks[0], Block.successors)


class PostDominators(DominatorTree[Block]):
    """The root, `end`, is a made-up block after every exit. Endless loops are not in the tree."""

    def __init__(self, function: Function) -> None:
        self.end = Block("end")
        before: dict[Block, Sequence[Block]] = dict(function.predecessors())
        before[self.end] = [block for block in function.blocks if not block.successors()]
        super().__init__(self.end, before.__getitem__)
