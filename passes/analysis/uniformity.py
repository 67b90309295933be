"""Which values are the same in all lanes of a warp, and which blocks the whole warp runs together.

Values start out uniform, and divergence spreads from its sources (lane numbers, atomics, shuffles):

- to the users of a divergent value, through sources, guards and kept values;
- from a branch on one, to the phis where its sides meet;
- to a value that is used after a loop which lanes leave at different times (temporal divergence);
- to the phis of a loop in which a collective, or yielding, may join lanes from different trips;
- to what lanes read while they are apart, since one may store before another reads.

A block is converged if all lanes pass through it, and none has *drifted*: come apart from the
others although every convergence barrier is in place. The `reconverge` pass rejoins the warp after
every divergent branch, but to make progress the hardware may release a barrier early if lanes
waited or yielded on the way. From there on the lanes may be apart, until they all reach one full
warp sync that is not cross-site (see `meetings`). So too after a call to the driver.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from heapq import heappop, heappush
from typing import Final

from gass.ir.function import Block, Function, incoming
from gass.isa.effects import PURE, effects
from gass.isa.instruction import Instr
from gass.isa.opcodes import OPCODES
from gass.isa.operands import Imm, Name, Reg
from gass.isa.queries import polls_mbarrier, source
from gass.isa.target import WARP_SIZE
from gass.passes.analysis.blocking import WarpSync, polling_blocks, warp_syncs
from gass.passes.analysis.divergence import Divergence, live_successors
from gass.passes.analysis.driver_calls import is_returning_call
from gass.passes.analysis.loop_nest import Cycle, LoopNest, Step
from gass.passes.analysis.meetings import Meetings
from gass.passes.analysis.uses import DefUse

_UNIFORM_SPECIALS: Final = frozenset(
    {"SRZ", "SR_CTAID.X", "SR_CTAID.Y", "SR_CTAID.Z", "SR_CgaCtaId", "SR_SWINHI", "SR_LWINHI"}
)
_SHARED_BY_LANES: Final = ("global", "shared")  # in these spaces, one address means one value
_ARITHMETIC: Final = frozenset(
    row.name
    for row in OPCODES.values()
    if row.effects is PURE and not (row.reads_special or row.moves_predicates or row.space)
)
"""These see nothing but their sources. They are most of the code, and need no closer look."""
_UNCHANGING: Final = frozenset({"read-only"})
_SEGMENT_MASK: Final = 0x1F00  # in a shuffle's last operand


class Uniformity:
    """For a function in machine SSA."""

    def __init__(self, function: Function) -> None:
        self._chains = chains = function.analysis(DefUse)
        self.cycles = function.analysis(LoopNest)
        self.divergence = Divergence(function, self.cycles)
        notable = [
            (block, instr)
            for block in self.cycles.blocks
            for instr in block.instrs
            if instr.op not in _ARITHMETIC
        ]
        syncing = dict.fromkeys(block for block, instr in notable if instr.opcode.is_warp_sync)
        sleeping = [block for block, instr in notable if instr.opcode.is_sleep]
        self.syncs = {block: warp_syncs(block) for block in syncing}
        self.polling = polling_blocks(self.cycles, chains)
        self._yielding = [*self.polling, *sleeping]
        self.waiting = dict.fromkeys([*self.syncs, *self._yielding])
        """The blocks in which lanes may stand aside for others."""
        self._divergent: set[Reg] = set()
        self._splitting: set[Block] = set()
        self._users = chains.users
        self._branches = {
            b.terminator: b for b in self.cycles.blocks if b.terminator.op == "branch"
        }
        self._settled: set[Instr] = set()
        """Those that a divergent source does not change: collectives, and those already marked."""
        self._steered: dict[Reg, list[Instr]] = defaultdict(list)
        """For each value that gives a mask or a lane, the collectives that depend on it."""
        self._new_values: list[Reg] = []
        self._new_splits = [-self.cycles.rank[c] for c in self.cycles.cycles[::-1] if c.irreducible]
        """A heap of negated ranks: the walks of later branches shorten those of earlier ones."""
        self._find_sources(function, [instr for _, instr in notable])
        self._propagate()
        self.cross_site: dict[WarpSync, None] = {}
        """The syncs whose lanes may have to meet those at another instruction."""
        self._drifted = self._find_drift()
        if self._drifted or not self.divergence.partial.isdisjoint(self.syncs):
            self._follow_drift()

    def is_uniform(self, reg: Reg) -> bool:
        """Whether all active lanes hold the same value, wherever it is used."""
        return reg not in self._divergent

    def is_uniform_in(self, reg: Reg, block: Block) -> bool:
        """Whether `reg` is uniform in `block`, even if lanes of different trips run it together.

        The hardware may merge paths that stand at one address. So in a loop that the warp does not
        start each trip of together, this holds only of what is the same in every trip.
        """
        if not self.is_uniform(reg):
            return False
        outermost, cycle = None, self.cycles.innermost.get(block)
        while cycle:
            outermost = outermost if self.enters_together(cycle.header) else cycle
            cycle = cycle.parent
        if outermost is None:
            return True
        pending, seen = [reg], {reg}
        while pending:
            source = self._chains.definitions.get(pending.pop())
            if source and self.cycles.contains(outermost, self._chains.blocks[source]):
                does = effects(source)
                if source.op == "phi" or not (does.removable and does.reads <= _UNCHANGING):
                    return False
                pending += (new := [r for r in source.read() if r not in seen])
                seen.update(new)
        return True

    def diverges(self, block: Block) -> bool:
        """Whether the block's branch may send lanes on in two directions."""
        return block in self._splitting

    def converged(self, block: Block) -> bool:
        """Whether all lanes that have not exited run the whole of this block together."""
        return self.enters_together(block) and not any(
            map(self.is_exclusive, self.syncs.get(block, ()))
        )

    def enters_together(self, block: Block) -> bool:
        return block not in self.divergence.partial and block not in self._drifted

    def gathers_warp(self, sync: WarpSync) -> bool:
        """Whether all lanes that have not exited go on from the sync together."""
        return sync.full and sync not in self.cross_site

    def is_exclusive(self, sync: WarpSync) -> bool:
        """Whether groups of lanes with different masks must run its collective one by one."""
        return sync.collective.opcode.is_warp_reduction and not all(
            map(self.is_uniform, sync.masks)
        )

    def _find_sources(self, function: Function, notable: list[Instr]) -> None:
        specials = _UNIFORM_SPECIALS | _uniform_thread_indices(function)
        masks = {sync.collective: sync.instr for found in self.syncs.values() for sync in found}
        for cycle in (cycle for cycle in self.cycles.cycles if cycle.irreducible):
            self._mark(reg for b in cycle.blocks for instr in b.instrs for reg in instr.written())
        for instr in notable:
            if _follows_sources(instr, specials):
                continue
            if (inputs := _steering_values(instr, masks.get(instr))) is None:
                self._mark(instr.written())
            else:
                self._settled.add(instr)
                for reg in inputs:
                    self._steered[reg].append(instr)

    def _mark(self, regs: Iterable[Reg]) -> None:
        for reg in regs:
            if reg.virtual and reg not in self._divergent:
                self._divergent.add(reg)
                self._new_values.append(reg)

    def _propagate(self) -> None:
        while self._new_values or self._new_splits:
            if self._new_values:
                self._reach_users(self._new_values.pop())
                continue
            joins, cycles = self.divergence.spread(self.cycles.steps[-heappop(self._new_splits)])
            for join in joins:
                self._mark_phis(join)
            for cycle in cycles:
                self._mark_temporal_divergence(cycle)

    def _reach_users(self, reg: Reg) -> None:
        for user in self._users.get(reg, ()):
            if user not in self._settled:
                self._settled.add(user)
                if user in self._branches:
                    self._split(self._branches[user])
                else:
                    self._mark(user.written())
        for user in self._steered.get(reg, ()):
            self._mark(user.written())

    def _split(self, block: Block) -> None:
        if len(live_successors(block)) > 1 and not self._chooses_role(block):
            self._splitting.add(block)
            cycle = self.cycles.innermost.get(block)
            if not (cycle and cycle.irreducible):
                heappush(self._new_splits, -self.cycles.rank[block])

    def _chooses_role(self, block: Block) -> bool:
        """Whether one side alone leads straight to a USETMAXREG, which only whole warps may run."""
        for side in () if block in self.cycles.innermost else block.successors():
            before = block
            while self._is_only_entrance(before, side):
                if any(instr.opcode.is_setmaxnreg for instr in side.instrs):
                    return True
                if side.terminator.op != "jump":
                    break
                before, (side,) = side, side.successors()
        return False

    def _is_only_entrance(self, before: Block, block: Block) -> bool:
        """Stops at the first other one: each case of a large switch asks about the same join."""
        entrances = (other for other in self.cycles.predecessors[block] if other is not block)
        return next(entrances, None) is before and all(other is before for other in entrances)

    def _mark_phis(self, join: Step) -> None:
        sources = self.cycles.arrivals(join)
        for phi in (join.header if isinstance(join, Cycle) else join).phis():
            values = incoming(phi)
            if len({values[source] for source in sources}) > 1:
                self._mark(phi.written())

    def _mark_temporal_divergence(self, cycle: Cycle) -> None:
        """Each lane takes along the values of the iteration in which it left.

        In loop-closed form only an exit's phi sees that. Any other use makes the value divergent.
        """
        for reg, user in self._uses_after(cycle):
            self._mark(user.written() if user.op == "phi" else (reg,))

    def _uses_after(self, cycle: Cycle) -> Iterator[tuple[Reg, Instr]]:
        inside = {instr: None for block in cycle.blocks for instr in block.instrs}
        for instr in inside:
            for reg in instr.written():
                yield from ((reg, user) for user in self._users.get(reg, ()) if user not in inside)

    def _follow_drift(self) -> None:
        """What drifted lanes see may differ, which may split them further."""
        meetings = Meetings(self.divergence, self.syncs)
        self.cross_site = meetings.cross_site
        while True:
            meetings.follow(self._splitting | self._divergent_exits())
            self._drifted = self._find_drift()
            for cycle in (*meetings.mixed_trips, *self._cycles_after_yields()):
                self._mark(reg for phi in cycle.header.phis() for reg in phi.written())
            for block in self.cycles.blocks:
                if block in self._drifted:
                    self._mark_reads_apart(block)
            if not self._new_values:
                return
            self._propagate()

    def _cycles_after_yields(self) -> list[Cycle]:
        """Lanes that stand aside at one address go on together, whichever trip each is in."""
        found: dict[Cycle, None] = {}
        for block in self._yielding:
            cycle = None if self.enters_together(block) else self.cycles.innermost.get(block)
            while cycle and cycle not in found:
                found[cycle] = None
                cycle = cycle.parent
        return [cycle for cycle in found if not self.enters_together(cycle.header)]

    def _divergent_exits(self) -> set[Block]:
        """Lanes that agree on such a branch may still take it at different times."""
        return {
            block
            for cycle in self.divergence.divergent_cycles
            for block in cycle.blocks
            if not all(self.cycles.contains(cycle, target) for target in block.successors())
        }

    def _mark_reads_apart(self, block: Block) -> None:
        syncs = {sync.instr: sync for sync in self.syncs.get(block, ())}
        apart = True
        for instr in block.instrs:
            if instr in syncs:
                apart = syncs[instr] in self.cross_site or (apart and not syncs[instr].full)
            elif apart and not effects(instr).reads <= _UNCHANGING:
                self._mark(instr.written())
        self._mark(
            r for s in syncs.values() if s in self.cross_site for r in s.collective.written()
        )

    def _find_drift(self) -> set[Block]:
        """The blocks that lanes may enter apart although every barrier is in place."""
        partial = self.divergence.partial
        waiting = [block for block in self.waiting if block in partial]
        pending = waiting + [block for block in self.syncs if self._leaves_apart(block, False)]
        pending += filter(_calls_driver, self.cycles.blocks)
        drifted = {sync.block for sync in self.cross_site}
        while pending:
            for block in pending.pop().successors():
                if block not in drifted:
                    drifted.add(block)
                    if block in partial or self._leaves_apart(block, True):
                        pending.append(block)
        return drifted

    def _leaves_apart(self, block: Block, apart: bool) -> bool:
        for sync in self.syncs.get(block, ()):
            waited = apart or sync in self.cross_site or self.is_exclusive(sync)
            apart = waited and not self.gathers_warp(sync)
        return apart


def _calls_driver(block: Block) -> bool:
    """By the time that this matters, such a call is the last thing in its block."""
    return len(block.instrs) > 1 and is_returning_call(block.instrs[-2])


def _follows_sources(instr: Instr, specials: frozenset[str]) -> bool:
    """Whether lanes that agree on all that it reads get the same results."""
    does = effects(instr)
    if does is PURE:
        for operand in instr.srcs:
            if type(operand) is Name and operand.name not in specials:
                return False
        return True
    opcode = instr.opcode
    if opcode.access == "load":
        return opcode.space in _SHARED_BY_LANES and not does.writes
    return not instr.defs or polls_mbarrier(instr)


def _steering_values(instr: Instr, sync: Instr | None) -> list[Reg] | None:
    """The values whose uniformity makes a collective's results uniform. None if nothing does."""
    opcode = instr.opcode
    if opcode.has_uniform_result:
        return []
    if sync is None:
        return None
    if opcode.is_vote or opcode.is_warp_reduction:
        return sync.read()
    if opcode.is_shuffle and "IDX" in instr.mods:
        clamp = source(instr, "clamp")
        if type(clamp) is Imm and clamp.value & (_SEGMENT_MASK | 0x1F) == WARP_SIZE - 1:
            return [*sync.read(), *source(instr, "lane").regs]
    return None


def _uniform_thread_indices(function: Function) -> set[str]:
    """A warp stays within one row or plane of the block if that is a whole number of warps."""
    if function.required_threads is None:
        return set()
    x, y, z = function.required_threads
    rules = {
        "SR_TID.Y": y == 1 or x % WARP_SIZE == 0,
        "SR_TID.Z": z == 1 or x * y % WARP_SIZE == 0,
    }
    return {name for name, uniform in rules.items() if uniform}
