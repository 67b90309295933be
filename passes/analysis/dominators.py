"""The dominator tree of a function's blocks."""

from __future__ import annotations

from typing import ClassVar

from gass.ir.cfg import DominatorTree
from gass.ir.flow_graph import FlowGraph
from gass.ir.function import Block, Function


class Dominators(DominatorTree[Block]):
    """`order` is the reachable blocks in reverse postorder; `parent` the immediate dominators."""

    depends_only_on_cfg: ClassVar[bool] = True

    def __init__(self, function: Function) -> None:
        graph = function.analysis(FlowGraph)
        super().__init__(function.blocks[0], graph.successors.__getitem__, graph.order)
