"""The natural loops of a function, and how often each block may be expected to run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Final

from gass.ir.function import Block, Function
from gass.passes.analysis.dominators import Dominators

_ASSUMED_TRIPS: Final = 8
_RARELY: Final = 1 / 256


@dataclass(eq=False, slots=True)
class Loop:
    header: Block
    latches: list[Block]
    """The blocks that branch back to the header."""
    parent: Loop | None = None
    children: list[Loop] = field(default_factory=list)
    depth: int = 1
    blocks: dict[Block, None] = field(default_factory=dict)
    """In reverse postorder, inner loops' blocks included."""

    def __contains__(self, block: Block) -> bool:
        return block in self.blocks

    def exits(self) -> list[tuple[Block, Block]]:
        """The edges that leave the loop."""
        return [(b, to) for b in self.blocks for to in b.successors() if to not in self.blocks]


class Loops:
    """A cycle with several entries has no header, and is no `Loop`: see `irreducible`."""

    def __init__(self, function: Function, dominators: Dominators | None = None) -> None:
        self.dominators = tree = dominators or Dominators(function)
        self.innermost: dict[Block, Loop] = {}
        self.loops: list[Loop] = []
        """Inner loops come before the loops around them."""
        self.irreducible = False
        for header in reversed(tree.order):
            backward = [p for p in tree.predecessors[header] if tree.rank[p] >= tree.rank[header]]
            latches = [block for block in backward if tree.dominates(header, block)]
            self.irreducible |= len(latches) < len(backward)
            if latches:
                self._gather(Loop(header, latches))
        for outer in reversed(self.loops):
            for inner in outer.children:
                inner.depth = outer.depth + 1
        for block in tree.order:
            loop = self.innermost.get(block)
            while loop:
                loop.blocks[block] = None
                loop = loop.parent

    def _gather(self, loop: Loop) -> None:
        """Walk back from the latches to the header, stepping over the inner loops found before."""
        self.loops.append(loop)
        self.innermost[loop.header] = loop
        pending = list(loop.latches)
        while pending:
            block = pending.pop()
            if (inner := self.innermost.get(block)) is None:
                self.innermost[block] = loop
                pending += self.dominators.predecessors[block]
                continue
            while inner.parent:
                inner = inner.parent
            if inner is not loop:
                inner.parent = loop
                loop.children.append(inner)
                pending += self.dominators.predecessors[inner.header]

    def depth(self, block: Block) -> int:
        loop = self.innermost.get(block)
        return loop.depth if loop else 0

    def frequencies(self) -> dict[Block, float]:
        """A rough count of each block's runs: loops multiply it, and rare paths shrink it."""
        tree = self.dominators
        rare: set[Block] = set()
        for block in tree.order[1:]:
            forward = (p for p in tree.predecessors[block] if tree.rank[p] < tree.rank[block])
            if all(p in rare or rare_successor(p) is block for p in forward):
                loop_exit = self.depth(block) < self.depth(tree.parent[block])
                if not loop_exit or tree.parent[block] in rare:
                    rare.add(block)
        return {
            block: _ASSUMED_TRIPS ** min(self.depth(block), 8) * (_RARELY if block in rare else 1)
            for block in tree.order
        }


def rare_successor(block: Block) -> Block | None:
    """The side of the block's branch that is marked as hardly ever taken."""
    last = block.terminator
    if last.op != "branch" or not ("likely" in last.mods or "unlikely" in last.mods):
        return None
    rare = last.srcs[2 if "likely" in last.mods else 1]
    assert isinstance(rare, Block)
    return rare
