"""Coalescing: gather values into bundles, so that tuples, ties and phis need few copies.

Wide results start as bundles. Every other *affinity*, a reason for two values to share a register,
is then tried in turn, the most frequently executed first, so that the copies that remain fall in
cold code:

- a guarded result and the value that it keeps, or a result and a source that it may only replace;
- a phi and each of its sources;
- a wide source and its elements;
- the steps of an accumulator, from its phi round the loop. No copy hangs on this, but it makes the
  accumulator one long range, where other values would have nested in its gaps.

A merge is also refused when it would fix a value in a bank that costs more than the copy does.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Final

from gass.ir.function import UNDEF, Block, Function, incoming
from gass.isa.instruction import Instr
from gass.isa.operands import Ref, Reg, with_regs
from gass.passes.regalloc.banks import BankConflicts, bank_pull, choose_banks
from gass.passes.regalloc.bundles import Bundle, Bundles
from gass.passes.regalloc.files import MEMORY, UNIFORM_FILES
from gass.passes.regalloc.ranges import Ranges

_COPY_CYCLES: Final = 2
_SHARING_INSTRUCTIONS: Final = 48
"""Uses of one tuple that are at most this many instructions apart share their copies."""
_TIE, _PHI, _TUPLE, _ACCUMULATOR = range(4)


@dataclass(slots=True)
class _TupleUse:
    """Nearby uses of the same tuple within a block."""

    regs: tuple[Reg, ...]
    start: int
    end: int
    align: int = 1
    users: list[Instr] = field(default_factory=list)


def coalesce(function: Function, ranges: Ranges, conflicts: BankConflicts) -> Bundles:
    """The bundles, once the function has the copies that they need."""
    coalescer = _Coalescer(function, ranges, conflicts)
    for block in function.blocks:
        coalescer.collect(block)
    affinities = sorted(coalescer.affinities, key=lambda affinity: affinity[:2])
    coalescer.affinities.clear()  # they refer to it, and the cycle would outlast the kernel
    hottest = max(ranges.frequencies.values())
    for _, _, merge in (affinity for affinity in affinities if -affinity[0] >= hottest):
        merge()
    if hottest > 1:  # Colder code must now respect the banks that the hottest would like.
        coalescer.banks = choose_banks(coalescer.bundles, conflicts, hottest)
    for _, _, merge in (affinity for affinity in affinities if -affinity[0] < hottest):
        merge()
    coalescer.insert_copies()
    return coalescer.bundles


class _Coalescer:
    def __init__(self, function: Function, ranges: Ranges, conflicts: BankConflicts) -> None:
        self.function = function
        self.ranges = ranges
        self.conflicts = conflicts
        self.codec, self.requirements = ranges.codec, ranges.requirements
        self.bundles = Bundles(ranges)
        self.banks: dict[Bundle, int] = {}
        self.affinities: list[tuple[float, int, Callable[[], object]]] = []
        self.instr_before: dict[int, Instr] = {}
        """By point."""
        self.ties: list[tuple[Instr, int, Reg]] = []
        self.tuples: list[tuple[_TupleUse, tuple[Reg, ...]]] = []

    def collect(self, block: Block) -> None:
        frequency = self.ranges.frequencies[block]
        for phi in block.phis():
            self._collect_phi(block, phi)
        recent: dict[tuple[Reg, ...], _TupleUse] = {}
        uses: list[_TupleUse] = []
        constrained = self.requirements.of
        for point, instr in self.ranges.numbered(block):
            self.instr_before[point] = instr
            for result in instr.defs:
                if type(result) is Ref and len(result.regs) > 1 and result.regs[0].virtual:
                    self.bundles.join_as_tuple(
                        result.regs, self.codec.alignment(instr, result.regs)
                    )
            if instr.keep:
                self._collect_ties(instr, point, frequency)
            outlasting = self._collect_overlaps(instr) if instr in constrained else ()
            for source in instr.srcs:
                if type(source) is Ref and len(regs := source.regs) > 1 and regs[0].virtual:
                    use = recent.get(regs)
                    if use is None or point - use.end > _SHARING_INSTRUCTIONS:
                        uses.append(use := _TupleUse(regs, point - 1, point))
                        recent[regs] = use
                    use.end = point + (regs in outlasting)
                    use.align = max(use.align, self.codec.alignment(instr, regs))
                    use.users.append(instr)
        has_uniform = any(use.regs[0].kind in UNIFORM_FILES for use in uses)
        may_copy_uniform = has_uniform and self.requirements.may_write_uniform(block)
        for use in uses:
            file = use.regs[0].kind
            vital = file == MEMORY or (file in UNIFORM_FILES and not may_copy_uniform)
            merge = partial(self._form_tuple, use, frequency)
            self.affinities.append((-inf if vital else -frequency, _TUPLE, merge))

    def _collect_phi(self, block: Block, phi: Instr) -> None:
        result = phi.defs[0].regs[0]
        for predecessor, source in incoming(phi).items():
            if type(source) is Reg and source.virtual and source.kind == result.kind:
                weight = self.ranges.edge_frequency(predecessor, block)
                self.affinities.append(
                    (-weight, _PHI, partial(self._merge, result, source, weight))
                )
        if (frequency := self.ranges.frequencies[block]) > 1:
            self.affinities.append((-frequency, _ACCUMULATOR, partial(self._close_cycle, result)))

    def _collect_ties(self, instr: Instr, point: int, frequency: float) -> None:
        for at, (result, kept) in enumerate(zip(instr.written(), instr.keep)):
            if kept is not UNDEF:
                placeholder = self._placeholder(kept.regs[0], point - 1, point, frequency)
                self.bundles.merge(result, placeholder)
                self.ties.append((instr, at, placeholder))
                merge = partial(self._merge, result, kept.regs[0], frequency)
                self.affinities.append((-frequency, _TIE, merge))

    def _collect_overlaps(self, instr: Instr) -> list[tuple[Reg, ...]]:
        """Gives the sources that must outlast the instruction."""
        constraints = self.requirements.of[instr]
        for at in constraints.in_place:
            for result, source in zip(instr.written(), instr.srcs[at].regs):
                self.affinities.append((-inf, _TIE, partial(self.bundles.merge, result, source)))
        return [instr.srcs[at].regs for at in constraints.early_clobber]

    def _successor(self, value: Reg) -> Reg | None:
        """The result that corresponds to a value, in an instruction at which the value dies."""
        for _, end in self.ranges.spans[value]:
            if (instr := self.instr_before.get(end)) is None:
                continue
            for old in (source.regs for source in (*instr.srcs, *instr.keep)):
                for new in (result.regs for result in instr.defs if value in old):
                    if len(new) == len(old) and new[0].virtual and new[0].kind == value.kind:
                        return new[old.index(value)]
        return None

    def _placeholder(self, value: Reg, start: int, end: int, frequency: float) -> Reg:
        placeholder = self.function.new_reg(value.kind)
        self.bundles.add_placeholder(placeholder, value, start, end, frequency)
        return placeholder

    def _form_tuple(self, use: _TupleUse, frequency: float) -> None:
        bundles = self.bundles
        if bundles.is_tuple(use.regs, use.align):
            return
        placeholders = tuple(
            self._placeholder(reg, use.start, use.end, frequency) for reg in use.regs
        )
        bundles.join_as_tuple(placeholders, use.align)
        self.tuples.append((use, placeholders))
        # Elements that already lie right relative to each other come in together: start with those.
        places = [(bundles.of[reg], bundles.slot[reg] - at) for at, reg in enumerate(use.regs)]
        votes = Counter(places)
        for at in sorted(range(len(places)), key=lambda at: -votes[places[at]]):
            self._merge(placeholders[at], use.regs[at], frequency)

    def _close_cycle(self, start: Reg) -> None:
        """If the successors of a phi lead back into its own bundle, take in all of them."""
        origin = self.bundles.of[start], self.bundles.slot[start]
        steps: list[Reg] = []
        value = start
        while (successor := self._successor(value)) is not None:
            if successor in self.requirements.precoloured:
                return
            steps.append(value := successor)
            if (self.bundles.of[successor], self.bundles.slot[successor]) == origin:
                while steps:
                    self._merge(start, steps.pop(), 0)

    def _merge(self, one: Reg, other: Reg, weight: float) -> None:
        if self._bank_cost(one, other) + self._bank_cost(other, one) <= _COPY_CYCLES * weight:
            self.bundles.merge(one, other)

    def _bank_cost(self, free: Reg, bound: Reg) -> float:
        """The cycles lost if `free`, which might have had either bank, joins a tuple's slot."""
        of, slot = self.bundles.of, self.bundles.slot
        if len(of[free].slots) > 1 or len(of[bound].slots) == 1:
            return 0
        pull = bank_pull(of[free], self.bundles, self.conflicts, self.banks)
        return max(0, pull if slot[bound] & 1 else -pull)

    def insert_copies(self) -> None:
        """Turn the placeholders that are left into real values."""
        needed = self.bundles.placeholders
        copies: dict[Instr, list[Reg]] = {}
        for instr, at, placeholder in self.ties:
            if placeholder in needed:
                instr.keep = [*instr.keep[:at], placeholder, *instr.keep[at + 1 :]]
                copies.setdefault(instr, []).append(placeholder)
        for use, placeholders in self.tuples:
            if left := [reg for reg in placeholders if reg in needed]:
                copies.setdefault(use.users[0], []).extend(left)
                regs = [new if new in needed else old for new, old in zip(placeholders, use.regs)]
                for user in use.users:
                    user.srcs = [with_regs(s, regs) if s.regs == use.regs else s for s in user.srcs]
        for block in self.function.blocks if copies else ():
            instrs = []
            for instr in block.instrs:
                for reg in copies.get(instr, ()):
                    instrs.append(Instr("copy", defs=[reg], srcs=[needed[reg]]))
                instrs.append(instr)
            block.instrs = instrs
