"""Bring a warp's lanes together again after divergent branches.

Lanes don't rejoin by themselves. `BSSY Bn` at the head of a region enrols the active lanes in a
convergence barrier, and `BSYNC Bn` at its join holds them until all have arrived, exited, or
resigned with `BREAK Bn` on their way out of the region.

A region goes without a barrier if the registers are used up, if its join lies in an irreducible
cycle, or if lanes in it might be waiting for the very lanes that the barrier would hold. That costs
only speed. Where `Uniformity` has promised a converged block and no barrier keeps the promise, a
full warp sync does.

BSYNC gets a block of its own, so that nothing meant for the whole warp is scheduled ahead of it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from math import inf
from typing import Final

from gass.ir.edit import merge_edges, remove_unreachable, split_edge
from gass.ir.function import Block, Function
from gass.isa.effects import effects
from gass.isa.instruction import Instr
from gass.isa.operands import PT, Operand, Reg, negated, physical
from gass.passes.analysis.claims import note_claims
from gass.passes.analysis.driver_calls import is_returning_call
from gass.passes.analysis.loop_nest import Cycle, LoopNest, Step
from gass.passes.analysis.regions import Region, join_block, region_between, region_head
from gass.passes.analysis.uniformity import Uniformity
from gass.passes.context import Context
from gass.passes.convergence.lane_groups import group_barrier, mask_results
from gass.passes.convergence.warp_syncs import full_sync, settle_warp_syncs

_BARRIER_COST_INSTRS: Final = 8
"""Running this many instructions twice costs no more than a barrier of their own."""


def reconverge(function: Function, context: Context) -> None:
    remove_unreachable(function)
    calls = _end_blocks_at_calls(function)
    _separate_cycles(function)
    function.invalidate()
    uniformity = Uniformity(function)  # not the shared one: `mask_results` edits it
    note_claims(function, uniformity)
    _mark_uniform_branches(function, uniformity)
    mask_results(function, uniformity)
    first, last = (
        context.target.abi.scratch_barriers if calls else 0,
        group_barrier(context.target).index,
    )
    barriers = _choose_barriers(uniformity, range(first, last))
    guaranteed = {region.join for region in barriers if _is_certain(region, uniformity)}
    promised = [
        step
        for step in uniformity.cycles.steps
        if step in uniformity.divergence.joins
        and step not in guaranteed
        and uniformity.enters_together(join_block(step))
    ]
    for block in uniformity.polling:
        if not uniformity.enters_together(block):
            block.instrs.insert(len(block.phis()), Instr("YIELD"))
    _Placer(function, uniformity).place(barriers, promised, context)
    settle_warp_syncs(function, context, uniformity)
    function.invalidate()


def _end_blocks_at_calls(function: Function) -> bool:
    """Cut each block after a call to the driver that returns. Tells whether there is any call."""
    if not any(instr.opcode.is_call for instr in function.instrs()):
        return False
    for block in function.blocks:  # cutting makes this list grow
        if call := next(filter(is_returning_call, block.instrs), None):
            rest, end = function.new_block(), block.instrs.index(call) + 1
            rest.instrs, block.instrs[end:] = block.instrs[end:], [Instr("jump", srcs=[rest])]
            for successor in rest.successors():
                successor.rename_predecessor(block, rest)
            function.blocks.append(rest)
    return True


def _separate_cycles(function: Function) -> None:
    """Where one cycle leads straight into the next, make a place for the second one's BSSY."""
    cycles = function.analysis(LoopNest)
    for cycle in cycles.cycles:
        for source in [] if cycle.irreducible else cycles.arrivals(cycle.header):
            if cycles.innermost.get(source) is not cycle.parent:
                function.blocks.append(split_edge(function, source, cycle.header))


def _mark_uniform_branches(function: Function, uniformity: Uniformity) -> None:
    for block in function.blocks:
        last = block.terminator
        if last.op == "branch":
            last.mods = tuple(mod for mod in last.mods if mod != "uniform")
            if all(map(uniformity.is_uniform, last.read())):
                last.mods += ("uniform",)


def _choose_barriers(uniformity: Uniformity, available: range) -> dict[Region, Reg]:
    """Hand out the available barriers in one scan of the order, outer regions first."""
    cycles = uniformity.cycles
    joins = [step for step in reversed(cycles.steps) if _deserves_barrier(step, uniformity)]
    heads = {join: region_head(join, cycles, uniformity.divergence.dominators) for join in joins}
    blocking = _blocking_points(uniformity)
    busy_until: list[float] = [-1] * len(available)
    barriers: dict[Region, Reg] = {}
    for join in sorted(joins, key=lambda join: cycles.rank[heads[join]]):
        index = busy_until.index(min(busy_until))
        if busy_until[index] > cycles.rank[heads[join]]:
            continue
        region = region_between(heads[join], join, cycles)
        repeats = join_block(join) in cycles.innermost
        if any(b in blocking and (blocking[b] or not repeats) for b in region.blocks):
            continue
        end: float = cycles.rank[join]
        if region.escapes:
            # Lanes that escape run on while the barrier is in use, until an outer one stops them.
            reach = max(end, *(cycles.rank[cycles.follow(*edge)] for edge in region.escapes))
            end = min((until for until in busy_until if until >= reach), default=inf)
        busy_until[index] = end
        barriers[region] = physical("B", available[index])
    return barriers


def _deserves_barrier(step: Step, uniformity: Uniformity) -> bool:
    divergence = uniformity.divergence
    if step not in divergence.joins:
        return False
    block = join_block(step)
    cycle = uniformity.cycles.innermost.get(block)
    if cycle and cycle.irreducible:
        return False
    if isinstance(step, Cycle) or block not in divergence.partial:
        return True
    # A barrier at one exit of a loop needs a BREAK at each of the others.
    left = uniformity.cycles.innermost.get(uniformity.cycles.arrivals(block)[0])
    exits = len(divergence.exits_of(left)) if left and left is not cycle else 1
    body = block.instrs[len(block.phis()) : -1]
    if len(body) > _BARRIER_COST_INSTRS * exits or any(effects(instr).convergent for instr in body):
        return True
    onward = [uniformity.cycles.follow(block, target) for target in block.successors()]
    return len(onward) > 1 or not divergence.joins.issuperset(onward)


def _blocking_points(uniformity: Uniformity) -> dict[Block, bool]:
    """Where lanes may be stuck until others have moved on, and whether it could be any others.

    A sync with a partial mask needs lanes outside a region only if they are on their way to exit.
    """
    blocks = {block: any(sync.full for sync in syncs) for block, syncs in uniformity.syncs.items()}
    blocks |= {sync.block: True for sync in uniformity.cross_site}
    blocks |= {block: True for block, spins in uniformity.polling.items() if spins}
    return {block: all_ for block, all_ in blocks.items() if not uniformity.converged(block)}


def _is_certain(region: Region, uniformity: Uniformity) -> bool:
    """Whether the barrier enrols the whole warp, and nothing can release it early."""
    waits = (b for b in region.blocks if b in uniformity.waiting)
    return uniformity.converged(region.head) and all(map(uniformity.converged, waits))


class _Placer:
    """Inserts the instructions, and the blocks that they need."""

    def __init__(self, function: Function, uniformity: Uniformity) -> None:
        self.function = function
        self.cycles = uniformity.cycles
        self.successors = {block: block.successors() for block in function.blocks}
        """As they were before any edge was split."""
        self.before: dict[Block, list[Block]] = defaultdict(list)
        self.after: dict[Block, list[Block]] = defaultdict(list)
        self.entrances: dict[tuple[Block, Block], Block] = {}
        """Where a head also leads elsewhere, the new block on its edge into the region."""

    def place(self, barriers: dict[Region, Reg], promised: list[Step], context: Context) -> None:
        for region in self._inner_first(barriers):
            barrier = barriers[region]
            for source, target in region.escapes:
                if source is not region.head:
                    resign = Instr("BREAK", srcs=[PT, barrier], guard=_taken(source, target))
                    source.instrs.insert(-1, resign)
        arrivals = {j: self.cycles.arrivals(j) for j in (*(r.join for r in barriers), *promised)}
        starts = {region: self._start_of(region) for region in barriers}
        meetings = {join: self._gather(join, sources) for join, sources in arrivals.items()}
        for region, barrier in barriers.items():
            meeting = meetings[region.join]
            starts[region].instrs.insert(-1, Instr("BSSY", defs=[barrier], srcs=[meeting]))
            meeting.instrs.insert(-1, Instr("BSYNC", srcs=[barrier]))
        for join in promised:
            meetings[join].instrs.insert(-1, full_sync(context))
        self.function.blocks = [
            new
            for block in self.function.blocks
            for new in (*self.before.get(block, ()), block, *self.after.get(block, ()))
        ]

    def _inner_first(self, regions: Iterable[Region]) -> list[Region]:
        """A barrier opens once all its lanes are blocked, even if some are at an inner one.

        So lanes that leave several regions must first release those of the innermost.
        """
        return sorted(regions, key=lambda region: self.cycles.rank[region.join])

    def _start_of(self, region: Region) -> Block:
        """Where BSSY goes. Lanes that the head sends elsewhere are better never enrolled."""
        head = region.head
        if not region.escapes or region.escapes[0][0] is not head:
            return head
        inside = next(block for block in self.successors[head] if block in region.blocks)
        if (head, inside) not in self.entrances:
            self.entrances[head, inside] = split_edge(self.function, head, inside)
            self.before[inside].append(self.entrances[head, inside])
        return self.entrances[head, inside]

    def _gather(self, join: Step, sources: list[Block]) -> Block:
        """A new block through which the edges from `sources` reach the join."""
        target = join_block(join)
        sources = [self.entrances.get((source, target), source) for source in sources]
        meeting = merge_edges(self.function, sources, target)
        if isinstance(join, Cycle):
            self.after[join.blocks[-1]].append(meeting)
        else:
            self.before[target].append(meeting)
        return meeting


def _taken(source: Block, target: Block) -> Operand:
    """The predicate under which a branch goes to `target`."""
    predicate, if_true, _ = source.terminator.srcs
    return predicate if target is if_true else negated(predicate)
