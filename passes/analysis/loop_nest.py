"""An order of the blocks in which every cycle is contiguous and all other edges lead forwards.

The strongly connected components of the graph are sorted topologically. A component with one entry
is a loop: without its header it falls apart, and is sorted in the same way. One with several
entries is irreducible, and stays a lump. Unlike natural loops, this accounts for every cycle.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from gass.ir.function import Block, Function
from gass.passes.analysis.loops import rare_successor


@dataclass(eq=False, slots=True)
class Cycle:
    header: Block
    """Its first block: the only entry, unless it is irreducible."""
    irreducible: bool
    parent: Cycle | None
    blocks: list[Block] = field(default_factory=list)
    """In order, inner cycles' blocks included."""


Step = Block | Cycle
"""A place in the order. A cycle follows its blocks, and stands for the end of an iteration."""


class LoopNest:
    depends_only_on_cfg: ClassVar[bool] = True

    def __init__(self, function: Function) -> None:
        self.steps: list[Step] = []
        self.innermost: dict[Block, Cycle] = {}
        self.predecessors = function.predecessors()
        self._sort(function)
        self.rank: dict[Step, int] = {step: at for at, step in enumerate(self.steps)}
        self.blocks = [step for step in self.steps if isinstance(step, Block)]
        self.cycles = [step for step in self.steps if isinstance(step, Cycle)]
        """Inner cycles come before the cycles around them."""
        for block in self.blocks:
            cycle = self.innermost.get(block)
            while cycle:
                cycle.blocks.append(block)
                cycle = cycle.parent

    def contains(self, cycle: Cycle, step: Step) -> bool:
        return self.rank[cycle.header] <= self.rank[step] <= self.rank[cycle]

    def follow(self, source: Block, target: Block) -> Step:
        """Where an edge leads: a back edge to its cycle, any entry to a cycle to its header."""
        cycle = self.innermost.get(target)
        if cycle is None or not (cycle.irreducible or target is cycle.header):
            return target
        return cycle if self.contains(cycle, source) else cycle.header

    def arrivals(self, step: Step) -> list[Block]:
        """The blocks whose edges lead to `step`, which is not in an irreducible cycle."""
        target = step.header if isinstance(step, Cycle) else step
        sources = self.predecessors[target]
        return [b for b in sources if b in self.rank and self.follow(b, target) is step]

    def _sort(self, function: Function) -> None:
        position = {block: at for at, block in enumerate(function.blocks)}
        edges = {block: _worst_first(block, position) for block in function.blocks}
        pending: list[tuple[list[Block] | Cycle, Cycle | None]]
        pending = [(part, None) for part in _components(function.blocks[:1], edges, position)]
        while pending:
            part, around = pending.pop()
            if isinstance(part, Cycle):
                self.steps.append(part)
                continue
            if len(part) > 1 or part[0] in edges[part[0]]:
                inside = set(part[1:])
                sources = {source for block in inside for source in self.predecessors[block]}
                around = Cycle(part[0], not sources <= {part[0], *inside}, around)
                pending.append((around, None))
                if not around.irreducible:
                    pending += [(p, around) for p in _components(edges[part[0]], edges, inside)]
                    part = part[:1]
            self.steps += part
            if around:
                self.innermost.update(dict.fromkeys(part, around))


def _worst_first(block: Block, position: Mapping[Block, int]) -> list[Block]:
    """What the search visits last is sorted first: the likely side, or else the earlier one."""
    successors = block.successors()
    if len(successors) > 1:
        rare = rare_successor(block)
        successors.sort(key=lambda target: (target is not rare, -position[target]))
    return successors


def _components(
    roots: Sequence[Block], edges: Mapping[Block, Sequence[Block]], inside: Container[Block]
) -> list[list[Block]]:
    """Tarjan's strongly connected components, last first. Each starts with an entry."""
    found: list[list[Block]] = []
    unplaced: list[Block] = []
    low: dict[Block, int] = {}  # the earliest index in `unplaced` that a block is known to reach
    placed = len(edges)
    path: list[tuple[Block, int, Iterator[Block]]] = []

    def enter(block: Block) -> None:
        low[block] = len(unplaced)
        path.append((block, len(unplaced), iter(edges[block])))
        unplaced.append(block)

    for root in roots:
        if root in inside and root not in low:
            enter(root)
        while path:
            block, index, targets = path[-1]
            new = next((t for t in targets if t in inside and t not in low), None)
            if new is not None:
                enter(new)
                continue
            path.pop()
            low[block] = min(index, *(low.get(t, placed) for t in edges[block]), placed)
            if low[block] == index:
                found.append(unplaced[index:])
                low.update(dict.fromkeys(unplaced[index:], placed))
                del unplaced[index:]
    return found
