"""The natural loops of a function, and how often each block may be expected to run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar, Final

from gass.ir.function import Block, Function
from gass.passes.analysis.dominators import Dominators

_ASSUMED_TRIPS: Final = 8
_DEEPEST: Final = 8
_RARELY: Final = 1 / 256


@dataclass(eq=False, slots=True)
class Loop:
    header: Block
    latches: list[Block]
    """The blocks that branch back to the header."""
    entries: list[Block]
    """The header's other predecessors."""
    parent: Loop | None = None
    children: list[Loop] = field(default_factory=list)
    depth: int = 1
    blocks: dict[Block, None] = field(default_factory=dict)
    """In reverse postorder, inner loops' blocks included."""

    def __contains__(self, block: Block) -> bool:
        return block in self.blocks

    @property
    def preheader(self) -> Block:
        """In canonical form, the one block that enters the loop."""
        (block,) = self.entries
        return block

    @property
    def latch(self) -> Block:
        """In canonical form, the one block that repeats it."""
        (block,) = self.latches
        return block

    def exits(self) -> list[tuple[Block, Block]]:
        """The edges that leave the loop."""
        return [(b, to) for b in self.blocks for to in b.successors() if to not in self.blocks]

    def latch_exit(self) -> Block | None:
        """In canonical form, the block after a loop that only its latch can leave."""
        exits = self.exits()
        return exits[0][1] if len(exits) == 1 and exits[0][0] is self.latch else None


class Loops:
    """A cycle with several entries has no header, and is no `Loop`: see `irreducible`."""

    depends_only_on_cfg: ClassVar[bool] = True

    def __init__(self, function: Function, dominators: Dominators | None = None) -> None:
        self.dominators = tree = dominators or function.analysis(Dominators)
        self.innermost: dict[Block, Loop] = {}
        self.loops: list[Loop] = []
        """Inner loops come before the loops around them."""
        self.irreducible = False
        for header in reversed(tree.order):
            sources = tree.predecessors[header]  # in reverse postorder: back edges come last
            if not sources or tree.rank[sources[-1]] < tree.rank[header]:
                continue
            backward = [p for p in sources if tree.rank[p] >= tree.rank[header]]
            latches = [block for block in backward if tree.dominates(header, block)]
            self.irreducible |= len(latches) < len(backward)
            if latches:
                entries = [p for p in sources if not tree.dominates(header, p)]
                self._gather(Loop(header, latches, entries))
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
        """A rough count of each block's runs: loops multiply it, and branches share it out."""
        tree = self.dominators
        found = dict.fromkeys(tree.order, 0.0)
        found[tree.order[0]] = 1.0
        entered: dict[Loop, float] = {}
        for block in tree.order:
            loop = self.innermost.get(block)
            if loop and loop.header is block:
                entered[loop] = found[block] / len(loop.exits() or [block])
                found[block] *= _ASSUMED_TRIPS if loop.depth <= _DEEPEST else 1
            found[block] = max(found[block], _RARELY**2)
            successors, rare = block.successors(), rare_successor(block)
            # Lanes that only leave are no reason to think less of the code that the rest run.
            staying = [
                s for s in successors if (not loop or s in loop) and s.instrs[0].op != "exit"
            ]
            usual = [successor for successor in staying if successor is not rare]
            for successor in successors:
                if tree.rank[successor] <= tree.rank[block]:
                    continue
                if loop and successor not in loop:
                    left = loop
                    while left.parent and successor not in left.parent:
                        left = left.parent
                    found[successor] += entered[left]
                else:
                    found[successor] += found[block] * (
                        1 / len(usual) if successor in usual else _RARELY
                    )
        return found


def loop_weight(depth: int) -> int:
    """How often code this deep in loops may be expected to run."""
    return int(_ASSUMED_TRIPS ** min(depth, _DEEPEST))


def rare_successor(block: Block) -> Block | None:
    """The side of the block's branch that is marked as hardly ever taken."""
    last = block.terminator
    if last.op != "branch" or not ("likely" in last.mods or "unlikely" in last.mods):
        return None
    rare = last.srcs[2 if "likely" in last.mods else 1]
    assert isinstance(rare, Block)
    return rare
