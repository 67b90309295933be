"""Assign each bundle registers that are free at all of its points: priority-based colouring.

Those that constraints leave little choice go first. Next are the bundles that reach across blocks,
the hottest, widest and longest before the others, so that they lie packed together. Then come the
tuples within blocks, and last the lone values, by linear scan: for intervals, that order wastes no
register. Among the registers that fit, a bundle takes the lowest that is in its better bank and has
no write-after-read hazard with a slow instruction.

A bundle may stay unassigned although there are enough registers at every point. It then goes with
those that reach across blocks in a tighter round. What is left goes to `splitting`.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate
from operator import itemgetter
from typing import Final

from gass.ir.function import Block, Function
from gass.isa.operands import Reg
from gass.isa.timing import Timing
from gass.passes.regalloc.banks import BankConflicts, bank_pull, choose_banks
from gass.passes.regalloc.bundles import Bundle, Bundles
from gass.passes.regalloc.files import MEMORY, OutOfRegisters, aligned_starts, highest, lowest
from gass.passes.regalloc.interference import InterferenceMasks
from gass.passes.regalloc.ranges import Ranges

Assignment = dict[Reg, int]
LateAccesses = dict[int, list[Reg]]
"""By the point at which their ranges end: values that a slow instruction may yet read or write."""
_Extent = tuple[int, int, int, bool]
"""An unbroken interval of a bundle: start, end, slot, and whether a late access follows."""

_END: Final = itemgetter(1)
_HAZARD_POINTS: Final = 20
_FIT_WINDOWS: Final = (2, 8, 32)
_ROUNDS: Final = 4
_LONE_OPERAND_ALIGNMENT: Final = 4
"""Preferred in partial-warp code. No form asks for it, but ptxas has its lone addresses there."""
_NEGLIGIBLE_TIME_SHARE: Final = 0.002
"""The share of the running time that splitting may cost without being worth another round."""
_WIDEST_ORDINARY_TUPLE: Final = 4


def find_late_accesses(function: Function, ranges: Ranges, timing: Timing) -> LateAccesses:
    """Whoever takes the register of one of these values too soon has to wait for a scoreboard."""
    late_accesses: LateAccesses = {}
    for block in function.blocks:
        for point, instr in ranges.numbered(block):
            is_store = instr.op == "copy" and instr.defs[0].regs[0].kind == MEMORY
            if is_store or timing.unit(instr).variable:
                late_accesses.setdefault(point, []).extend(instr.read())
                late_accesses[point + 1] = instr.written()
    return late_accesses


class Assigner:
    def __init__(
        self, bundles: Bundles, ranges: Ranges, conflicts: BankConflicts, late: LateAccesses
    ) -> None:
        self.bundles = bundles
        requirements, of, slot = ranges.requirements, bundles.of, bundles.slot
        self.lowest = {of[value]: at for value, at in requirements.lowest_registers().items()}
        self.precoloured = {of[value]: at for value, at in requirements.precoloured.items()}
        self.hints = {of[value]: at - slot[value] for value, at in requirements.hints.items()}
        partial = requirements.partial_warp_values()
        copies = (copy for copy, value in bundles.placeholders.items() if value in partial)
        self.partial = {of[value] for value in (*partial, *copies)}
        """The uniform bundles that part of a warp may write."""
        self.ranges = ranges
        self.conflicts = conflicts
        self.banks = choose_banks(bundles, conflicts)
        self.points = ranges.points + max(_HAZARD_POINTS, *_FIT_WINDOWS)
        work = sum(ranges.frequencies[block] * len(block.instrs) for block in ranges.top)
        self.negligible = work * _NEGLIGIBLE_TIME_SHARE
        self.by_file: dict[str, list[Bundle]] = {}
        self.extents: dict[Bundle, list[_Extent]] = {}
        for bundle in bundles.all():
            self.by_file.setdefault(bundle.file, []).append(bundle)
            self.extents[bundle] = _extents(bundle, late)

    def assign(
        self, file: str, usable: int, barred: dict[Block, int], must_fit: bool
    ) -> tuple[Assignment, bool]:
        """An assignment to the registers in the mask `usable`, and whether it has every value.

        `barred` has a mask of those that some blocks may not use.
        """
        bundles = sorted(self.by_file[file], key=self.extents.__getitem__)
        spare = max(0, usable.bit_count() - self._peak(bundles))
        constrained = [b for b in bundles if b in self.precoloured or b in self.partial]
        if constrained:
            constrained.sort(key=lambda b: (b not in self.precoloured, -b.align))
            bundles = [b for b in bundles if b not in self.precoloured and b not in self.partial]
        early = {bundle: 0 for bundle in bundles if self._goes_early(bundle)}
        bans = self._bans(barred)
        room = {b: self._room(b, usable, bans) for b in bundles} if barred else {}
        results = []
        for attempt in range(_ROUNDS):
            trial = _Round(self, usable, tight=attempt > 0)
            trial.live = self._bans(barred)
            if not trial.place_constrained(constrained):
                raise OutOfRegisters(file)
            # Spread out for their banks' sake, these would leave no whole tuple to the others.
            zone = (1 << self._peak(early) + spare // (1 + 2 * attempt) + 1) - 1
            for bundle in sorted(early, key=lambda b: self._urgency(b, early[b], room.get(b, 0))):
                trial.place(bundle, zone)
            local = [bundle for bundle in bundles if bundle not in early]
            for bundle in sorted((b for b in local if len(b.slots) > 1), key=lambda b: -b.align):
                trial.place(bundle)
            trial.sweep([bundle for bundle in local if len(bundle.slots) == 1])
            cost = sum(bundle.frequency * len(bundle.slots) for bundle in trial.unassigned)
            results.append((cost, trial.assigned))
            if cost <= (0 if must_fit else self.negligible):
                break
            for bundle in trial.unassigned:
                early[bundle] = early.get(bundle, -1) + 1
        cost, assigned = min(results, key=lambda result: result[0])
        return assigned, cost == 0

    def _bans(self, barred: dict[Block, int]) -> InterferenceMasks:
        bans = InterferenceMasks(self.points)
        for block, mask in barred.items():
            points = self.ranges.points_of(block)
            bans.take(points.start, points.stop, mask)
        return bans

    def _room(self, bundle: Bundle, usable: int, bans: InterferenceMasks) -> int:
        """How many registers it can choose from."""
        extents = self.extents[bundle]
        return min((usable & ~bans.used(start, end)).bit_count() for start, end, _, _ in extents)

    def _peak(self, bundles: Iterable[Bundle]) -> int:
        steps = [0] * self.points
        for bundle in bundles:
            for start, end, _, _ in self.extents[bundle]:
                steps[start] += 1
                steps[end] -= 1
        return max(accumulate(steps))

    def _goes_early(self, bundle: Bundle) -> bool:
        extents = self.extents[bundle]
        if len(bundle.slots) == 1:
            return len(extents) > 1 or self.ranges.crosses_blocks(extents[0][0], extents[0][1])
        return self.ranges.crosses_blocks(extents[0][0], max(map(_END, extents)))

    def _urgency(self, bundle: Bundle, failures: int, room: int) -> tuple[float, ...]:
        width = len(bundle.slots)
        length = sum(end - start for start, end, _, _ in self.extents[bundle])
        is_easy = bundle not in self.banks
        return (
            width <= _WIDEST_ORDINARY_TUPLE,
            room,
            -bundle.frequency,
            -width,
            -failures,
            is_easy,
            -length,
        )


def _extents(bundle: Bundle, late_accesses: LateAccesses) -> list[_Extent]:
    if len(bundle.slots) == len(bundle.slots[0]) == 1:  # as most are
        start, end, value = bundle.slots[0][0]
        return [(start, end, 0, value in late_accesses.get(end, ()))]
    extents: list[_Extent] = []
    for slot, spans in enumerate(bundle.slots):
        previous_end = -1
        for start, end, value in spans:
            if start == previous_end:
                start = extents.pop()[0]
            extents.append((start, end, slot, value in late_accesses.get(end, ())))
            previous_end = end
    extents.sort()
    return extents


class _Round:
    """One try at placing every bundle. A `tight` one cares more for room than for scoreboards."""

    def __init__(self, assigner: Assigner, usable: int, tight: bool) -> None:
        self.assigner = assigner
        self.usable = usable
        self.even = aligned_starts(usable, 2)
        self.tight = tight
        self.live = InterferenceMasks(assigner.points)
        self.hazards = InterferenceMasks(assigner.points)
        self.assigned: Assignment = {}
        self.unassigned: list[Bundle] = []
        self.banks = dict(assigner.banks)
        """As planned, or as they have turned out."""

    def place_constrained(self, bundles: list[Bundle]) -> bool:
        """Place precoloured bundles, and those that part of a warp may write. False if one fails.

        The latter share as few registers as they can, from the top of the file down, out of the
        way of the others. Those registers are then barred wherever lanes may wait.
        """
        assigner, overwritten = self.assigner, 0
        for bundle in bundles:
            free = aligned_starts(self._free(bundle), bundle.align)
            if bundle in assigner.precoloured:
                free &= 1 << assigner.precoloured[bundle]
            elif len(bundle.slots) == 1:
                free = aligned_starts(free, _LONE_OPERAND_ALIGNMENT) or free
            if not free:
                return False
            base = self._settle(bundle, 1 << highest(free & overwritten or free), -1)
            self._occupy(bundle, base)
            if bundle in assigner.partial:
                overwritten |= (1 << len(bundle.slots)) - 1 << base
        for point in assigner.ranges.switch_points() if overwritten else ():
            self.live.take(point, point + 1, overwritten)
        return True

    def place(self, bundle: Bundle, zone: int = -1) -> None:
        """A lone value keeps within the mask `zone` if it can, whatever it would prefer."""
        free, busy = self._free(bundle), 0
        for start, end, slot, has_hazard in () if self.tight else self.assigner.extents[bundle]:
            busy |= self._disturbed(start, end, has_hazard) >> slot
        if len(bundle.slots) > 1:
            free = aligned_starts(free & -1 << self.assigner.lowest.get(bundle, 0), bundle.align)
        else:
            free = self._better_bank(bundle, free & zone or free)
        if (base := self._settle(bundle, free, ~busy)) >= 0:
            self._occupy(bundle, base)

    def _free(self, bundle: Bundle) -> int:
        """The registers at which the bundle could start, alignment aside."""
        free = -1
        for start, end, slot, _ in self.assigner.extents[bundle]:
            free &= (self.usable & ~self.live.used(start, end)) >> slot
        return free

    def _occupy(self, bundle: Bundle, base: int) -> None:
        for start, end, slot, has_hazard in self.assigner.extents[bundle]:
            self.live.take(start, end, 1 << base + slot)
            if has_hazard:
                self.hazards.take(end, end + _HAZARD_POINTS, 1 << base + slot)

    def sweep(self, bundles: list[Bundle]) -> None:
        """Place single intervals in the order of their starts, as linear scan does."""
        released, cleared = [0] * self.assigner.points, [0] * (self.assigner.points + 1)
        taken = hazards = now = 0
        for bundle in bundles:
            ((start, end, _, has_hazard),) = self.assigner.extents[bundle]
            while now < start:
                now += 1
                taken ^= released[now]
                hazards &= ~cleared[now]
            free = self.usable & ~(taken | self.live.used(start, end))
            quiet = ~(hazards | self._disturbed(start, end, has_hazard))
            free = self._better_bank(bundle, free)
            if self.tight:
                free = self._closest_fit(free, end)
            index = self._settle(bundle, free, quiet)
            if index >= 0:
                taken |= 1 << index
                released[end] |= 1 << index
                if has_hazard:
                    hazards |= 1 << index
                    cleared[end + _HAZARD_POINTS] |= 1 << index

    def _disturbed(self, start: int, end: int, has_hazard: bool) -> int:
        """The registers in which this span would wait for another, or make another wait."""
        waits = self.hazards.used_at(start)
        return waits | self.live.used(end, end + _HAZARD_POINTS) if has_hazard else waits

    def _closest_fit(self, free: int, end: int) -> int:
        """Prefer a gap that closes soon after `end`, and leave the long ones to others."""
        for window in _FIT_WINDOWS:
            if closing := free & self.live.used(end, end + window):
                return closing
        return free

    def _settle(self, bundle: Bundle, free: int, quiet: int) -> int:
        """Choose among the free registers. The result is -1 if there is none."""
        if not free:
            self.unassigned.append(bundle)
            return -1
        hint = -1 if self.tight else self.assigner.hints.get(bundle, -1)
        base = hint if hint >= 0 and free >> hint & 1 else lowest(free & quiet or free)
        if bundle in self.banks:
            self.banks[bundle] = base & 1
        for value in bundle.values:
            self.assigned[value] = base + self.assigner.bundles.slot[value]
        return base

    def _better_bank(self, bundle: Bundle, free: int) -> int:
        if bundle not in self.banks:
            return free
        pull = bank_pull(bundle, self.assigner.bundles, self.assigner.conflicts, self.banks)
        return free & (self.even if pull > 0 else ~self.even) or free if pull else free
