"""Where lanes that a branch has split may meet again, when they do so at a collective.

PTX lets a collective pair up with any other of its kind and mask, at whatever address and in
whichever trip of a loop. The hardware gathers only the lanes that come to one instruction. So this
finds, for each divergent branch, the collectives at which each side may be the next to wait:

- Two different ones of one kind are *cross-site*, and have to share an instruction. The lanes then
  go on from different places, and whatever they come to next may be cross-site too.
- One and the same, in a loop, may join lanes that are in different trips.

Collectives of different kinds cannot meet, so a valid program never waits at both. A branch whose
sides rejoin before any collective or loop that has one decides nothing. Sets are bit masks.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from functools import reduce
from itertools import pairwise
from operator import or_

from gass.ir.cfg import DominatorTree
from gass.ir.function import Block
from gass.isa.attributes import ALIGNED
from gass.isa.instruction import Instr
from gass.isa.operands import PT, Imm, Operand
from gass.isa.queries import result
from gass.passes.analysis.blocking import WarpSync
from gass.passes.analysis.divergence import Divergence, live_successors
from gass.passes.analysis.loop_nest import Cycle, LoopNest


def kind_of(collective: Instr) -> Hashable:
    """Collectives of one kind can share an instruction. A barrier's numbers stay part of it."""
    if not collective.opcode.is_barrier:
        return collective.name
    return collective.name, *(s if type(s) is Imm else None for s in collective.srcs)


class Meetings:
    """Grows as the caller finds divergent branches, and calls `follow` on them."""

    def __init__(self, divergence: Divergence, syncs: dict[Block, list[WarpSync]]) -> None:
        self.cross_site: dict[WarpSync, None] = {}
        self.mixed_trips: dict[Cycle, None] = {}
        """The cycles in which lanes that run together may be in different trips."""
        self._divergence, self._cycles = divergence, divergence.cycles
        self._syncs = [sync for found in syncs.values() for sync in _that_may_wait(found)]
        self._classes: dict[tuple[Hashable, int | None], int] = defaultdict(int)
        """The syncs of each kind and constant mask; None stands for a mask in a register."""
        for number, sync in enumerate(self._syncs):
            if sync.collective.opcode.meets_across_sites:
                self._classes[kind_of(sync.collective), sync.constant_mask] |= 1 << number
        self._groups: list[tuple[int, int]] = []
        """Disjoint sets of cross-site syncs, each with those that its lanes may come to next."""
        self._first, self._after = _next_syncs(self._cycles, self._syncs)
        self._rejoins = _rejoining_tree(self._cycles, self._syncs)

    def follow(self, branches: Collection[Block]) -> None:
        """Account for the blocks whose branches may send lanes different ways."""
        if not (sides := [found for block in branches if (found := self._sides(block))]):
            return
        partial = self._divergence.partial
        in_part = self._select(sync.block in partial for sync in self._syncs)
        aligned = self._select(sync.collective.has(ALIGNED) for sync in self._syncs)
        eligible = ~aligned | in_part
        shared = 0
        while sides:
            one, other = sides.pop()
            shared |= one & other & in_part & ~aligned
            for group in self._pair_up(one & eligible, other & eligible):
                if (group & ~aligned or not self._are_nested(group)) and self._merge(group):
                    onward = self._groups[-1][1]
                    sides.append((onward, onward))
        cross_site = reduce(or_, (group for group, _ in self._groups), 0)
        self.cross_site |= dict.fromkeys(self._syncs[number] for number in _members(cross_site))
        for number in _members(cross_site | shared & reduce(or_, self._classes.values(), 0)):
            cycle = self._cycles.innermost.get(self._syncs[number].block)
            while cycle and cycle not in self.mixed_trips:
                self.mixed_trips[cycle] = None
                cycle = cycle.parent

    def _sides(self, block: Block) -> tuple[int, int] | None:
        """The syncs that each side of a branch may come to next, if the branch decides that."""
        tree = self._rejoins
        match [target for target in live_successors(block) if target in tree.rank]:
            case [one, other] if tree.common((one, other)) is None:
                return self._first[one], self._first[other]
        return None

    def _pair_up(self, one: int, other: int) -> Iterator[int]:
        """Sets of several syncs, some from each side, that may meet."""
        for (kind, mask), members in self._classes.items():
            if one & members:
                alike = (
                    bits
                    for (other_kind, other_mask), bits in self._classes.items()
                    if other_kind == kind and (mask == other_mask or None in (mask, other_mask))
                )
                partners = other & reduce(or_, alike)
                if partners and (group := one & members | partners).bit_count() > 1:
                    yield group

    def _merge(self, group: int) -> bool:
        """Put the union of `group` and those that it touches last. False if nothing is new."""
        touched = [known for known in self._groups if known[0] & group]
        if touched and not group & ~touched[0][0]:
            return False
        old = reduce(or_, (members for members, _ in touched), 0)
        onward = [
            *(after for _, after in touched),
            *(self._after[n] for n in _members(group & ~old)),
        ]
        self._groups = [known for known in self._groups if not known[0] & group]
        self._groups.append((group | old, reduce(or_, onward)))
        return True

    def _are_nested(self, group: int) -> bool:
        """Aligned barriers should never be cross-site, but those in a branch's two arms meet."""
        blocks = (self._syncs[number].block for number in _members(group))
        return all(self._divergence.dominators.dominates(a, b) for a, b in pairwise(blocks))

    @staticmethod
    def _select(flags: Iterable[bool]) -> int:
        return sum(flag << number for number, flag in enumerate(flags))


def _members(bits: int) -> Iterator[int]:
    while bits:
        yield (bits & -bits).bit_length() - 1
        bits &= bits - 1


def _that_may_wait(syncs: list[WarpSync]) -> list[WarpSync]:
    """Leave out those of one block whose mask is the lanes that were active in that block."""
    gathered = {sync.collective for sync in syncs}
    active = {
        result(instr)
        for instr in syncs[0].block.instrs
        if _gives_active_mask(instr) and instr not in gathered
    }
    return [sync for sync in syncs if active.isdisjoint(sync.masks)]


def _gives_active_mask(instr: Instr) -> bool:
    return instr.opcode.is_vote and instr.mods == ("ANY",) and instr.srcs == [PT]


def _next_syncs(cycles: LoopNest, syncs: list[WarpSync]) -> tuple[dict[Block, int], dict[int, int]]:
    """Where a lane may next wait for a given other, from each block's start and after each sync.

    A sync hides the later ones with its own mask, and one of the whole warp hides all.
    """
    varying = {r for block in cycles.innermost for i in block.instrs for r in i.written()}
    keys: list[tuple[Operand | int | None, Block | None]] = [
        (sync.mask, None if varying.isdisjoint(sync.masks) else sync.block)
        if sync.masks
        else (sync.constant_mask, None)
        for sync in syncs
    ]
    same_mask: dict[Hashable, int] = defaultdict(int)
    within: dict[Block, list[int]] = defaultdict(list)
    for number, sync in enumerate(syncs):
        same_mask[keys[number]] |= 1 << number
        within[sync.block].append(number)

    first, after = dict.fromkeys(cycles.blocks, 0), {}
    pending = dict.fromkeys(cycles.blocks)
    while pending:
        block, _ = pending.popitem()
        ahead = reduce(or_, (first[target] for target in block.successors()), 0)
        for number in reversed(within.get(block, ())):
            after[number] = ahead
            ahead = 1 << number | (0 if syncs[number].full else ahead & ~same_mask[keys[number]])
        if ahead != first[block]:
            first[block] = ahead
            pending |= dict.fromkeys(b for b in cycles.predecessors[block] if b in first)
    return first, after


def _rejoining_tree(cycles: LoopNest, syncs: list[WarpSync]) -> DominatorTree[Block | None]:
    """Post-dominators, where a path ends at a sync or at the header of a cycle that holds one."""
    ends = dict.fromkeys(sync.block for sync in syncs)
    ends |= {c.header: None for c in cycles.cycles if any(block in ends for block in c.blocks)}

    def sources(block: Block | None) -> list[Block | None]:
        if block is None:
            return list(ends)
        return [b for b in cycles.predecessors[block] if b not in ends and b in cycles.rank]

    return DominatorTree(None, sources)
