"""A function's control-flow graph."""

from __future__ import annotations

from typing import ClassVar

from gass.ir.cfg import reverse_postorder
from gass.ir.function import Block, Function


class FlowGraph:
    """The edges among the blocks that the entry reaches."""

    depends_only_on_cfg: ClassVar[bool] = True

    def __init__(self, function: Function) -> None:
        edges = {block: block.successors() for block in function.blocks}
        self.order = reverse_postorder(function.blocks[0], edges.__getitem__)
        """The blocks in reverse postorder."""
        self.successors = {block: edges[block] for block in self.order}
        self.predecessors: dict[Block, list[Block]] = {block: [] for block in self.order}
        """In the order of the code."""
        for block in function.blocks:
            for successor in self.successors.get(block, ()):
                self.predecessors[successor].append(block)
