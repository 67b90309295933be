"""Where the lanes of a warp go once a branch has split them, and where they meet again.

Each side of the branch gets a label, and the labels are pushed forwards through the order of
`LoopNest`. A step that two labels reach is a *join*. The walk ends when one step is left, since all
lanes pass through it; the blocks on the way are *partial*: only some lanes run them. If a label
reaches the end of an iteration while another has left the loop, lanes leave at different times. The
whole loop is then partial, and each of its exits is a join.

Lanes that go straight to an exit or a trap are gone at once, so those edges don't count.

To keep long chains of branches linear, a walk steps over a branch whose own walk it already knows,
and crosses a line of blocks without branches, such as a switch's cases that fall through, at once.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from heapq import heappop, heappush

from gass.ir.function import Block, Function
from gass.passes.analysis.dominators import Dominators
from gass.passes.analysis.driver_calls import is_returning_call
from gass.passes.analysis.loop_nest import Cycle, LoopNest, Step


def is_bare_exit(block: Block) -> bool:
    return block.instrs[0].op == "exit"


def ends_at_once(block: Block) -> bool:
    """Whether the lanes that enter do nothing but exit, trap or fail an assertion."""
    first = block.instrs[0]
    opcode = first.opcode
    return first.op == "exit" or opcode.is_trap or (opcode.is_call and not is_returning_call(first))


def live_successors(block: Block) -> list[Block]:
    return [target for target in block.successors() if not ends_at_once(target)]


class _Frontier:
    """The steps that lanes have reached, each with the label of the side that they came from."""

    def __init__(self, cycles: LoopNest) -> None:
        self._cycles = cycles
        self._ranks: list[int] = []
        self.labels: dict[Step, object] = {}
        self.joins: list[Step] = []

    def add(self, step: Step, label: object) -> None:
        if step not in self.labels:
            self.labels[step] = label
            heappush(self._ranks, self._cycles.rank[step])
        elif self.labels[step] is not label:
            self.labels[step] = object()
            self.joins.append(step)

    def pop(self) -> tuple[Step, object]:
        step = self._cycles.steps[heappop(self._ranks)]
        return step, self.labels.pop(step)

    def first_rank(self) -> int:
        return self._ranks[0]

    def is_alone_in(self, cycle: Cycle) -> bool:
        """Whether at most one step is left that belongs to the cycle."""
        return min(self._ranks[1:3]) > self._cycles.rank[cycle]


class _Line:
    """Blocks of which each leads only to the next."""

    def __init__(self, first: Block) -> None:
        self.blocks = [first]
        self.crossed = bytearray(1)


class Divergence:
    """Grows as the caller finds branches that split the warp, and calls `spread` on each."""

    def __init__(self, function: Function, cycles: LoopNest) -> None:
        self.cycles = cycles
        self.dominators = function.analysis(Dominators)
        self.joins: set[Step] = set()
        self.partial: set[Block] = set()
        self.divergent_cycles: set[Cycle] = set()
        """The cycles with a divergent exit: lanes may leave them at different times."""
        self._flooded: set[Block] = set()
        self._exits: dict[Cycle, list[Step]] = {}
        self._shortcuts: dict[Step, tuple[list[Step], bool]] = {}
        """For walks that no other path enters: where they ended, and whether some lanes escaped."""
        self._edges = {
            block: [cycles.follow(block, target) for target in live_successors(block)]
            for block in cycles.blocks
        }
        self._lines = self._find_lines()

    def _find_lines(self) -> dict[Block, tuple[_Line, int]]:
        """Each block's line, and its place there."""
        places: dict[Block, tuple[_Line, int]] = {}
        for block in self.cycles.blocks:
            if block not in places:
                places[block] = _Line(block), 0
            line, at = places[block]
            match self._edges[block]:
                case [Block() as onward] if onward not in places and not self._headed_by(block):
                    places[onward] = line, at + 1
                    line.blocks.append(onward)
                    line.crossed.append(False)
        return places

    def spread(self, origin: Step) -> tuple[list[Step], list[Cycle]]:
        """Follow a divergent branch, or an irreducible cycle. Gives what is new: joins,
        and cycles with a divergent exit."""
        frontier = _Frontier(self.cycles)
        left_apart: list[Cycle] = []
        if isinstance(origin, Cycle):
            self._leave_apart(origin, frontier, left_apart)
            escaped = self._walk(origin.header, origin.parent, frontier, left_apart)
        else:
            for step in self._edges[origin]:
                frontier.add(step, object())
            escaped = self._walk(origin, self.cycles.innermost.get(origin), frontier, left_apart)
        if escaped:
            self._flood(frontier.labels)
        joins = [step for step in dict.fromkeys(frontier.joins) if step not in self.joins]
        self.joins.update(joins)
        return joins, left_apart

    def _walk(
        self, origin: Block, around: Cycle | None, frontier: _Frontier, left_apart: list[Cycle]
    ) -> bool:
        """Advance until the lanes are together. True if some go their own way to the end."""
        escaped, sealed = False, self._headed_by(origin) is None
        while len(frontier.labels) > 1:
            if around in self.divergent_cycles and frontier.is_alone_in(around):
                return False  # the rest are among its exits, which have been followed
            step, label = frontier.pop()
            if isinstance(step, Cycle):
                self._leave_apart(step, frontier, left_apart)
                around, sealed = step.parent, False
                continue
            step = self._cross_line(step, frontier.first_rank())
            sealed = sealed and self.dominators.dominates(origin, step)
            onward, lost = self._pass_through(step)
            escaped |= lost
            for target in onward:
                frontier.add(target, label)
        if sealed:
            self._shortcuts[origin] = list(frontier.labels), escaped
        return escaped

    def _cross_line(self, block: Block, limit: int) -> Block:
        """Go to the last block of this one's line that ranks before any other lanes."""
        line, at = self._lines[block]
        end = bisect_left(line.blocks, limit, at, key=self.cycles.rank.__getitem__) - 1
        while (at := line.crossed.find(False, at, end)) >= 0:
            line.crossed[at] = True
            self.partial.add(line.blocks[at])
        return line.blocks[end]

    def exits_of(self, cycle: Cycle) -> list[Step]:
        if cycle not in self._exits:
            steps = dict.fromkeys(step for block in cycle.blocks for step in self._edges[block])
            self._exits[cycle] = [s for s in steps if not self.cycles.contains(cycle, s)]
        return self._exits[cycle]

    def _headed_by(self, block: Block) -> Cycle | None:
        cycle = self.cycles.innermost.get(block)
        return cycle if cycle and cycle.header is block else None

    def _pass_through(self, block: Block) -> tuple[list[Step], bool]:
        """Some lanes run this block, or the cycle that it heads. Where to? Do any never come?"""
        cycle = self._headed_by(block)
        self.partial.update(cycle.blocks if cycle else (block,))
        onward = self.exits_of(cycle) if cycle else self._edges[block]
        return self._shortcuts.get(block) or (onward, not onward)

    def _leave_apart(self, cycle: Cycle, frontier: _Frontier, left_apart: list[Cycle]) -> None:
        left_apart.append(cycle)
        self.divergent_cycles.add(cycle)
        self.partial.update(cycle.blocks)
        for step in self.exits_of(cycle):
            frontier.add(step, object())
            frontier.joins.append(step)

    def _flood(self, steps: Iterable[Step]) -> None:
        """Some lanes have taken a path of their own to the end: all that follows is partial."""
        pending = [step.header if isinstance(step, Cycle) else step for step in steps]
        while pending:
            block = pending.pop()
            if block not in self._flooded:
                self._flooded.add(block)
                self.partial.add(block)
                pending += block.successors()
