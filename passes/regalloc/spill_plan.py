"""Decide which values are in registers where, so that never more than a limit are.

This is Belady's rule, carried across blocks in the way of Braun and Hack: when registers run out,
evict the value whose next use is farthest away. A loop starts with the values that it uses, and
with only as many others as it can carry right through.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field
from heapq import nlargest
from typing import Final

from gass.ir.function import UNDEF, Block, Function, incoming
from gass.isa.instruction import Instr
from gass.isa.operands import Const, Imm, Operand, Reg
from gass.passes.analysis.loops import Loop, Loops
from gass.passes.analysis.remat import copy_sources
from gass.passes.regalloc.files import UNIFORM_FILES
from gass.passes.regalloc.next_use import Distances, NextUses
from gass.passes.regalloc.ranges import Ranges

RematSources = dict[Reg, Operand]
"""Values that need no storing, each with the operand from which a copy makes it again."""

# A value that is cheaper to evict is treated as if its next use were this many times as far.
_REMAT_DISTANCE_FACTOR: Final = 8
_STORED_DISTANCE_FACTOR: Final = 2
_LOOP_SLACK_REGISTERS: Final = 3
"""A few more values spilled around a loop cost less than the moves of a tight fit within it."""
# A value stays in a register across a join unless it is missing more often than this.
_RARE_SHARE, _FREQUENT_SHARE = 0.1, 0.5


def find_remat_sources(function: Function, ranges: Ranges, room: int) -> RematSources:
    """Constants, and copies of up to `room` of the entry's uniform values, which live longer."""
    available = {reg for i in function.blocks[0].instrs for reg in i.written() if reg.kind == "UR"}
    available -= ranges.requirements.partial_warp_values()
    extended: set[Operand] = set()
    remat: RematSources = {}
    for instr in function.instrs():
        for value, source in copy_sources(instr).items():
            if value.kind in UNIFORM_FILES:
                continue
            if source in available and len(extended) < room:
                extended.add(source)
            is_constant = isinstance(source, Imm | Const) or source is UNDEF
            if is_constant or source in extended or (type(source) is Reg and source.fixed):
                remat[value] = source
    return remat


@dataclass(slots=True)
class BlockPlan:
    """Instructions are counted from the first that is not a phi."""

    held_in: list[Reg]
    """The values that are in registers at the top, phis' results included."""
    stored_in: dict[Reg, None]
    """The values that are in their slots there. A value may be both held and stored."""
    held_out: Container[Reg] = ()
    stored_out: Container[Reg] = ()
    stores: dict[int, list[Reg]] = field(default_factory=dict)
    """What to store before each instruction."""
    reloads: dict[int, list[Reg]] = field(default_factory=dict)


class SpillPlan:
    """Unless it `may_store`, it evicts only what can be rematerialised, and may miss the limits."""

    def __init__(
        self,
        loops: Loops,
        ranges: Ranges,
        file: str,
        limits: dict[Block, int],
        remat: RematSources,
        may_store: bool,
    ) -> None:
        self.loops = loops
        self.ranges = ranges
        self.file = file
        self.remat = remat
        self.may_store = may_store
        self.next_uses = NextUses(loops, file)
        self.pressure = ranges.pressure(file)
        self.blocks: dict[Block, BlockPlan] = {}
        for block in loops.dominators.order:
            self.limit = limits[block]
            plan = self._enter(block)
            self._walk(block, plan)
            self.blocks[block] = plan

    def _enter(self, block: Block) -> BlockPlan:
        distances = self.next_uses.at_entry[block]
        phis = {phi.defs[0].regs[0]: incoming(phi) for phi in block.phis()}
        earlier = [p for p in self.loops.dominators.predecessors[block] if p in self.blocks]

        weights = {p: self.ranges.edge_frequency(p, block) for p in earlier}
        total = sum(weights.values())

        def missing(value: Reg) -> float:
            """On what share of the arrivals the value would have to be reloaded."""
            share = 0.0
            for p, weight in weights.items():
                source = phis[value][p] if value in phis else value
                if source is not value and source in self.remat:
                    continue  # A phi of a constant needs its move in any case.
                if source in self.next_uses.at_exit[p] and source not in self.blocks[p].held_out:
                    share += weight / total
            return share

        shares = {value: missing(value) for value in distances}
        held = [
            v
            for v, s in shares.items()
            if s <= (_RARE_SHARE if v in self.remat else _FREQUENT_SHARE)
        ]
        loop = self.loops.innermost.get(block)
        if loop and loop.header is block:
            held = self._enter_loop(loop, held)
        else:
            held.sort(key=lambda v: (self._evictable(v), shares[v] > _RARE_SHARE, distances[v]))
        held = [v for at, v in enumerate(held) if at < self.limit or not self._evictable(v)]
        in_registers = set(held)
        stored = [
            value
            for value in distances
            if value not in in_registers
            or (value not in phis and all(value in self.blocks[p].stored_out for p in earlier))
        ]
        return BlockPlan(held, dict.fromkeys(v for v in stored if v not in self.remat))

    def _evictable(self, value: Reg) -> bool:
        return self.may_store or value in self.remat

    def _enter_loop(self, loop: Loop, arriving: list[Reg]) -> list[Reg]:
        distances = self.next_uses.at_entry[loop.header]

        def order(value: Reg) -> tuple[bool, int]:
            bias = _REMAT_DISTANCE_FACTOR if value in self.remat else 1
            return self._evictable(value), (distances[value] + 1) * bias

        inside = [instr for block in loop.blocks for instr in block.instrs]
        touched = {v for i in inside for v in (i.written() if i.op == "phi" else i.read())}
        used = sorted((value for value in distances if value in touched), key=order)
        passing = sorted((value for value in arriving if value not in touched), key=order)
        peak = max(max(self.pressure[self.ranges.points_of(block)]) for block in loop.blocks)
        room = self.limit - (peak - (len(distances) - len(used)))
        if room < len(passing) and self.file == "R":
            room -= _LOOP_SLACK_REGISTERS
        passing = [v for at, v in enumerate(passing) if at < room or not self._evictable(v)]
        return sorted(used + passing, key=self._evictable)

    def _walk(self, block: Block, plan: BlockPlan) -> None:
        instrs = block.instrs[len(block.phis()) :]
        entry = self.next_uses.at_entry[block]
        held = {value: entry[value] for value in plan.held_in}
        stored = set(plan.stored_in)
        idle_from: dict[Reg, int] = {}

        def make_room(at: int, room: int, protected: Container[Reg]) -> None:
            def remoteness(value: Reg) -> int:
                if value in self.remat:
                    return (held[value] - at) * _REMAT_DISTANCE_FACTOR
                return (held[value] - at) * (_STORED_DISTANCE_FACTOR if value in stored else 1)

            pool = held if self.may_store else filter(self.remat.__contains__, held)
            candidates = [value for value in pool if value not in protected]
            for value in nlargest(len(held) + room - self.limit, candidates, remoteness):
                del held[value]
                if value not in stored and value not in self.remat:
                    stored.add(value)
                    plan.stores.setdefault(idle_from.get(value, 0), []).append(value)

        for at, (uses, results) in enumerate(self._futures(block, instrs)):
            if missing := [value for value in uses if value not in held]:
                plan.reloads[at] = missing
                if len(held) + len(missing) > self.limit:
                    make_room(at, len(missing), uses)
            for value, following in uses.items():
                idle_from[value] = at
                held[value] = following
                if following < 0:
                    del held[value]
            if len(held) + len(results) > self.limit:
                make_room(at, len(results), ())
            for value, following in results.items():
                idle_from[value] = at + 1
                if following >= 0:
                    held[value] = following
        plan.held_out, plan.stored_out = held, stored

    def _futures(self, block: Block, instrs: list[Instr]) -> list[tuple[Distances, Distances]]:
        """For each instruction's sources and results, where each is next used after it, or -1."""
        ahead = {value: len(instrs) + far for value, far in self.next_uses.at_exit[block].items()}
        futures = []
        for at in reversed(range(len(instrs))):
            written, read = instrs[at].written(), instrs[at].read()
            results = {r: ahead.pop(r, -1) for r in written if r.virtual and r.kind == self.file}
            uses = {r: ahead.get(r, -1) for r in read if r.virtual and r.kind == self.file}
            ahead |= dict.fromkeys(uses, at)
            futures.append((uses, results))
        return futures[::-1]
