"""Live-range splitting: find room for the unassigned values, at the price of a few moves.

This walks the code and tracks where every live value is. An unassigned value borrows a register
that will stay free long enough. If the value that was assigned that register arrives after all, and
is a lone value within one block, it borrows one in its turn; for any other, the borrower moves on.
When an instruction needs a tuple, a tie or a fixed register, whatever is in the way moves aside.
All the moves for one instruction form a parallel copy before it. At a join every value returns
to its assigned register, and a phi carries each that arrives from somewhere else.

So the walk needs no more registers than there are live values, unless alignment keeps an
instruction's results from overlapping its dying sources.
"""

from __future__ import annotations

from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from math import inf

from gass.ir.function import UNDEF, Block, Function, incoming, phi_sources
from gass.isa.instruction import Instr
from gass.isa.operands import Operand, Reg, physical
from gass.passes.analysis.dominators import Dominators
from gass.passes.regalloc.assign import Assignment
from gass.passes.regalloc.bundles import Bundle, Bundles
from gass.passes.regalloc.files import OutOfRegisters, Renaming, aligned_starts, lowest, members
from gass.passes.regalloc.ranges import Ranges

Places = dict[Reg, int]


class _Aim(Enum):
    """Ways to place an instruction's tuples. Each is tried when the one before finds no room."""

    FEW_MOVES = auto()
    FEW_REGISTERS = auto()
    PACKED = auto()


@dataclass(slots=True)
class _Group:
    """Operands of one instruction whose registers are fixed relative to each other."""

    start: int
    """Its first slot in their bundle."""
    end: int
    align: int
    values: list[Reg]


@dataclass(slots=True)
class _Step:
    """The choices made so far for one instruction."""

    point: int
    results: list[Reg]
    dying: list[Reg]
    places: Places = field(default_factory=dict)
    before: int = 0
    """The registers promised for the moment before the instruction."""
    after: int = 0

    def promise(self, value: Reg, index: int) -> None:
        self.places[value] = index
        if value not in self.results:
            self.before |= 1 << index
        if value not in self.dying:
            self.after |= 1 << index


class Splitter:
    """Rewrites one register file to physical registers, leaving parallel copies and phis."""

    def __init__(
        self, ranges: Ranges, bundles: Bundles, file: str, usable: int, assigned: Assignment
    ) -> None:
        self.ranges = ranges
        self.bundles = bundles
        self.file = file
        self.usable = usable
        self.assigned = assigned
        self.precoloured = ranges.requirements.precoloured
        self.ending: dict[int, list[Reg]] = {}
        self.arrivals: dict[int, list[int]] = {index: [] for index in members(usable)}
        """The points at which a pinned value arrives in each register."""
        self.pinned: set[Reg] = set()
        """The values that evict a borrower from their assigned register."""
        self.crossing: set[Reg] = set()
        """The values that are live in more than one block."""
        for value, spans in ranges.spans.items():
            if value.kind != file:
                continue
            for _, end in spans:
                self.ending.setdefault(end, []).append(value)
            bundle = bundles.of[value]
            if ranges.crosses_blocks(spans[0][0], spans[-1][1]):
                self.crossing.add(value)
            is_awaited = value in self.crossing or value in self.precoloured
            if value in assigned and (is_awaited or len(bundle.values) > 1):
                self.pinned.add(value)
                self.arrivals[assigned[value]] += [start for start, _ in spans]
        for points in self.arrivals.values():
            points.sort()
        self.last_base: dict[Bundle, int] = {}
        self.at_entry: dict[Block, Places] = {}
        self.at_exit: dict[Block, Places] = {}
        self.where: Places = {}
        self.holder: dict[int, Reg] = {}
        self.taken = 0

    def run(self, function: Function, tree: Dominators, barred: dict[Block, int]) -> None:
        """`barred` has a mask of the registers that some blocks may not use."""
        usable = self.usable
        for block in tree.order:
            self.usable = usable & ~barred.get(block, 0)
            self._enter(block, tree.predecessors[block])
            self.at_entry[block] = dict(self.where)
            instrs = block.phis()
            for point, instr in self.ranges.numbered(block):
                instrs += self._rewrite(instr, point)
            block.instrs = instrs
            self.at_exit[block] = self.where
        for block in function.blocks:
            self._connect(block, tree.predecessors[block])

    def _put(self, value: Reg, index: int) -> None:
        self.where[value] = index
        self.holder[index] = value
        self.taken |= 1 << index
        self._remember(value, index)

    def _remember(self, value: Reg, index: int) -> None:
        self.last_base[self.bundles.of[value]] = index - self.bundles.slot[value]

    def _release(self, value: Reg) -> None:
        index = self.where.pop(value)
        del self.holder[index]
        self.taken ^= 1 << index

    def _preference(self, value: Reg) -> int:
        """As a mask, the value's assigned register, or else one that suits its bundle."""
        if value in self.assigned:
            return 1 << self.assigned[value]
        base = self.last_base.get(self.bundles.of[value], -1)
        return 1 << base + self.bundles.slot[value] if base >= 0 else 0

    def _choose(self, value: Reg, free: int, point: int) -> int:
        if not free:
            raise OutOfRegisters(self.file)
        if preferred := free & self._preference(value):
            return lowest(preferred)
        if len(self.bundles.of[value].slots) > 1:
            free = self._as_half_of_pair(value, free) or free
        end = next(end for _, end in self.ranges.spans[value] if end >= point)
        arrivals = {index: self._next_arrival(index, point) for index in members(free)}
        if lasting := [index for index, arrival in arrivals.items() if arrival >= end]:
            return min(lasting, key=arrivals.__getitem__)
        return max(arrivals, key=arrivals.__getitem__)

    def _as_half_of_pair(self, value: Reg, free: int) -> int:
        """The registers beside the value's neighbour in its tuple, or beside another free one."""
        slot = self.bundles.slot[value]
        base = self.last_base.get(self.bundles.of[value], -1)
        beside = free & 1 << base + slot if base >= 0 and base % 2 == 0 else 0
        return beside or aligned_starts(free & free >> 1, 2) << (slot & 1)

    def _next_arrival(self, index: int, point: int) -> float:
        arrivals = self.arrivals[index]
        at = bisect_right(arrivals, point)
        return arrivals[at] if at < len(arrivals) else inf

    def _enter(self, block: Block, predecessors: list[Block]) -> None:
        sources = {v: v for v in self.ranges.liveness.live_in[block] if v.kind == self.file}
        earlier = next((p for p in predecessors if p in self.at_exit), block)
        for phi in block.phis():
            result = phi.defs[0].regs[0]
            if result.kind == self.file and result.virtual:
                sources[result] = (*incoming(phi)[earlier].regs, result)[0]
        previous = self.at_exit.get(earlier, {})
        as_before = {value: previous[old] for value, old in sources.items() if old in previous}
        self.where, self.holder, self.taken = {}, {}, 0
        is_join = len(predecessors) > 1
        for preferences in (self.assigned, as_before) if is_join else (as_before, self.assigned):
            for value in sources:
                free = self.usable & ~self.taken
                if (
                    value in preferences
                    and value not in self.where
                    and free >> preferences[value] & 1
                ):
                    self._put(value, preferences[value])
        for value in sources:
            if value not in self.where:
                free = self.usable & ~self.taken
                self._put(value, self._choose(value, free, self.ranges.top[block]))

    def _rewrite(self, instr: Instr, point: int) -> list[Instr]:
        sources = [reg for reg in instr.read() if reg.virtual and reg.kind == self.file]
        results = [reg for reg in instr.written() if reg.virtual and reg.kind == self.file]
        dying = []
        for value in self.ending.get(point, ()):
            if value in sources:
                dying.append(value)
            else:
                self._release(value)
        if not (sources or results):
            return [instr]
        if self._as_planned(sources, results, dying):
            places, copies = self.assigned, []
        else:
            places = self._solve(self._groups(instr), point, results, dying).places
            copies = self._move({v: to for v, to in places.items() if self.where.get(v, to) != to})
        names = {value: physical(self.file, self.where[value]) for value in sources}
        for value in dying:
            self._release(value)
        for value in results:
            self._put(value, places[value])
            names[value] = physical(self.file, places[value])
        Renaming(names.items()).apply(instr)
        return [*copies, instr]

    def _as_planned(self, sources: list[Reg], results: list[Reg], dying: list[Reg]) -> bool:
        """Whether the sources are where they were assigned, and the results' places are free."""
        for value in sources:
            if self.where[value] != self.assigned.get(value):
                return False
        for value in results:
            if value not in self.assigned:
                return False
            if (holder := self.holder.get(self.assigned[value])) and holder not in dying:
                return False
        return True

    def _move(self, moves: Places) -> list[Instr]:
        """The parallel copy that takes these values to new places."""
        sources = [physical(self.file, self.where[value]) for value in moves]
        targets = [physical(self.file, index) for index in moves.values()]
        for value in moves:
            self._release(value)
        for value, index in moves.items():
            self._put(value, index)
        return [Instr("copy", (), targets, sources)] if moves else []

    def _groups(self, instr: Instr) -> list[_Group]:
        """Tuples and ties, united where they share a value. The widest come first."""
        parts = [(o.regs, len(o.regs)) for o in (*instr.srcs, *instr.defs) if len(o.regs) > 1]
        if instr.keep:
            ties = zip(instr.written(), instr.keep)
            parts += [((result, *kept.regs), 1) for result, kept in ties if kept is not UNDEF]
        groups: list[_Group] = []
        for regs, width in parts:
            if not regs[0].virtual or regs[0].kind != self.file:
                continue
            start = self.bundles.slot[regs[0]]
            align = self.ranges.codec.alignment(instr, regs) if width > 1 else 1
            new = _Group(start, start + width, align, list(regs))
            for old in [group for group in groups if any(reg in group.values for reg in regs)]:
                groups.remove(old)
                values = list(dict.fromkeys(old.values + new.values))
                start, end = min(old.start, new.start), max(old.end, new.end)
                new = _Group(start, end, max(old.align, new.align), values)
            groups.append(new)
        return sorted(groups, key=lambda group: group.start - group.end)

    def _solve(
        self, groups: list[_Group], point: int, results: list[Reg], dying: list[Reg]
    ) -> _Step:
        for aim in _Aim:
            with suppress(OutOfRegisters):
                return self._try(_Step(point, results, dying), groups, aim)
        raise OutOfRegisters(self.file)

    def _try(self, step: _Step, groups: list[_Group], aim: _Aim) -> _Step:
        for value in (*step.dying, *step.results):  # a precoloured source is used only here
            if value in self.precoloured:
                step.promise(value, self.precoloured[value])
        for group in groups:
            self._place_group(step, group, aim)
        loose = [value for value in step.results if value not in step.places]
        for value in loose:
            if self._may_take_assigned(step, value):
                step.promise(value, self.assigned[value])
        self._clear_the_way(step)
        leaving = sum(1 << self.where[v] for v in {*step.dying, *step.places} if v in self.where)
        for value in loose:
            if value not in step.places:
                free = self.usable & ~step.after & ~(self.taken ^ leaving)
                step.promise(value, self._choose(value, free, step.point))
        return step

    def _may_take_assigned(self, step: _Step, value: Reg) -> bool:
        """Whether a result can have its assigned register, and the occupant can move."""
        if value not in self.pinned or step.after >> self.assigned[value] & 1:
            return False
        staying = sum(v in self.where and v not in step.dying for v in step.places)
        bystanders = len(self.where) - len(step.dying) - staying
        promised = step.before | step.after | 1 << self.assigned[value]
        return (self.usable & ~promised).bit_count() >= bystanders

    def _place_group(self, step: _Step, group: _Group, aim: _Aim) -> None:
        origin = group.start - group.start % group.align
        offsets = {value: self.bundles.slot[value] - origin for value in group.values}
        shape = _Step(step.point, step.results, step.dying)
        fits = -1
        for value, offset in offsets.items():
            shape.promise(value, offset)
            blocked = step.before if value not in step.results else 0
            blocked |= step.after if value not in step.dying else 0
            fits &= (self.usable & ~blocked) >> offset
        fits = aligned_starts(fits, group.align)
        if not fits:
            raise OutOfRegisters(self.file)
        dying = sum(1 << self.where[value] for value in step.dying)
        others = self.taken & ~sum(1 << self.where[v] for v in offsets if v in self.where)

        # Straying costs moves later, if these have to meet others that are not here.
        bundle = self.bundles.of[group.values[0]]
        is_shared = len(bundle.slots) < len(bundle.values) or group.values[0] in self.crossing
        straying = 1.1 if is_shared else 0.1

        def cost(base: int) -> tuple[int, float, float]:
            promised = step.before | step.after | (shape.before | shape.after) << base
            registers = 0 if aim is _Aim.FEW_MOVES else promised.bit_count()
            if aim is _Aim.PACKED:
                return registers, base, 0
            moved = sum(self.where.get(v, base + at) != base + at for v, at in offsets.items())
            evicted = others & (shape.before << base | shape.after << base & ~dying)
            astray = sum(not self._preference(v) >> base + at & 1 for v, at in offsets.items())
            arrival = min(self._next_arrival(base + at, step.point) for at in offsets.values())
            return registers, moved + evicted.bit_count() + astray * straying, -arrival

        first, offset = next(iter(offsets.items()))
        base = lowest(self._preference(first) >> offset & fits)
        if base < 0 or any(cost(base)[:2]):
            base = min(members(fits), key=cost)
        for value, offset in offsets.items():
            step.promise(value, base + offset)

    def _clear_the_way(self, step: _Step) -> None:
        """Find new places for the values that sit in promised registers."""
        in_the_way = [self.holder[at] for at in members(self.taken & (step.before | step.after))]
        settled = self.taken & ~sum(1 << self.where[v] for v in step.places if v in self.where)
        dying = sum(1 << self.where[value] for value in step.dying if value not in step.places)
        for value in in_the_way:
            if value not in step.places and value not in step.dying:
                settled ^= 1 << self.where[value]
                free = self.usable & ~(step.before | step.after)
                free = free & ~settled or free & dying
                step.promise(value, self._choose(value, free, step.point))
                self._remember(value, step.places[value])
        for value in step.dying:
            if value not in step.places and step.before >> self.where[value] & 1:
                free = self.usable & ~step.before & ~settled
                step.promise(value, self._choose(value, free, step.point))

    def _connect(self, block: Block, predecessors: list[Block]) -> None:
        """Rewrite the block's phis, and add one for each value that moves on the way in."""
        entry = self.at_entry[block]
        for phi in block.phis():
            phi.srcs = phi_sources({p: self._at_end(p, v) for p, v in incoming(phi).items()})
            if (result := phi.defs[0].regs[0]) in entry:
                phi.defs = [physical(self.file, entry[result])]
        for value in self.ranges.liveness.live_in[block]:
            if value in entry and any(self.at_exit[p][value] != entry[value] for p in predecessors):
                sources = phi_sources({p: self._at_end(p, value) for p in predecessors})
                place = physical(self.file, entry[value])
                block.instrs.insert(0, Instr("phi", (), [place], sources))

    def _at_end(self, block: Block, operand: Operand) -> Operand:
        places = self.at_exit[block]
        if type(operand) is Reg and operand in places:
            return physical(self.file, places[operand])
        return operand
