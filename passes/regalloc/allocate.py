"""Register allocation: from machine SSA to physical registers.

    prepare     name every operand that needs a register, and drop plain copies
    constrain   turn clobbers and fixed operands into precoloured values (requirements)
    spill       bring the number of live values in each file down to its budget
    coalesce    bundle the values that tuples, ties and phis want together
    assign      give each bundle its registers, minding banks and scoreboards
    split       move the few values that found none from gap to gap
    lower       turn phis and copies into moves, loads and stores
    check       prove that every instruction gets its values, within its constraints

Uniform values spill to ordinary registers, predicates to general registers, and those to memory.
Their budget is a step of occupancy: the scheduler's goal, or the first above it that holds the
values which cannot be rematerialised. Only at the hard limit does anything go to memory. Counting
values ignores alignment and copies, so an attempt can fail; the next one then leaves more room.
Where no room is enough, the function itself has to give way (concessions). Where warps change their
register count as they run, each block keeps within its own.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Final

from gass.integers import round_up
from gass.ir.edit import remove_unreachable
from gass.ir.function import Block, Function
from gass.isa import setmaxnreg
from gass.isa.codec import codec_for
from gass.isa.constraints import Constraints, constraints_of
from gass.isa.instruction import Instr
from gass.isa.moves import load_stack_pointer
from gass.isa.operands import PT, RZ, STACK_POINTER, Imm, Reg, physical
from gass.isa.target import RESERVED_REGISTERS, Target
from gass.isa.timing import timing_for
from gass.limits import require_within
from gass.passes.analysis.budget import block_limits, register_limit
from gass.passes.analysis.loops import Loops
from gass.passes.analysis.occupancy import occupancy_steps
from gass.passes.context import Context
from gass.passes.regalloc.assign import Assigner, find_late_accesses
from gass.passes.regalloc.banks import bank_conflicts
from gass.passes.regalloc.check import check_allocation, check_block_limits
from gass.passes.regalloc.coalesce import coalesce
from gass.passes.regalloc.concessions import concede, concede_at_once
from gass.passes.regalloc.files import MEMORY, UNIFORM_FILES, WORD_BYTES, OutOfRegisters, Renaming
from gass.passes.regalloc.lower import balance_moves, lower_copies, lower_phis
from gass.passes.regalloc.moves import Mover
from gass.passes.regalloc.prepare import lower_computing_copies, prepare
from gass.passes.regalloc.ranges import Ranges
from gass.passes.regalloc.requirements import Requirements
from gass.passes.regalloc.snapshot import Snapshot
from gass.passes.regalloc.spill_code import SpillCode
from gass.passes.regalloc.spill_placement import slide_spill_code
from gass.passes.regalloc.spill_plan import RematSources, SpillPlan, find_remat_sources
from gass.passes.regalloc.spill_uniform import spill_uniform, uniform_excess
from gass.passes.regalloc.splitting import Places, Splitter

_FRAME_ALIGNMENT: Final = 16
_SLACK_REGISTERS: Final = 2
"""Registers to allow for copies and alignment, where the allocator picks the budget itself."""


@dataclass(frozen=True, slots=True)
class _Room:
    """What one attempt leaves unused, in the light of those that failed."""

    spare: Mapping[str, int]
    """By file."""
    stack_pointer: bool = False
    all_clobbers: bool = False
    """Whether to respect even those of an instruction that ends the kernel."""


def allocate_registers(function: Function, context: Context) -> None:
    remove_unreachable(function)
    lower_computing_copies(function, context.target)
    constraints = constraints_of(function.instrs(), context.target)
    concede_at_once(function, context, constraints)
    while True:
        try:
            _allocate(function, context, constraints)
            return
        except OutOfRegisters as failure:
            concede(function, context, failure.file)


def _allocate(function: Function, context: Context, constraints: dict[Instr, Constraints]) -> None:
    """If no attempt fits, the function is left as it was."""
    target = context.target
    limit, limits = register_limit(function, context), block_limits(function, context)
    sizes = {**target.file_sizes, "R": limit}
    snapshot, loops = Snapshot(function), function.analysis(Loops)
    may_end = any(each.ends_kernel for each in constraints.values())
    room = _Room(dict.fromkeys(sizes, 0), all_clobbers=may_end)
    while True:
        try:
            requirements = Requirements(function, constraints)
            _Attempt(function, target, loops, snapshot, requirements, limits, room).run()
            break
        except OutOfRegisters as failure:
            snapshot.restore(function)
            room = _more_room(room, failure.file, sizes)
    check_allocation(function, snapshot, target, limit, constraints)
    if setmaxnreg.any_setmaxnreg(function.instrs()):
        check_block_limits(function, block_limits(function, context))


def _more_room(room: _Room, file: str, sizes: Mapping[str, int]) -> _Room:
    if file == MEMORY:
        return replace(room, stack_pointer=True)
    if file == "UR" and room.all_clobbers:
        return replace(room, all_clobbers=False)
    if (spare := room.spare[file]) >= sizes[file]:
        raise OutOfRegisters(file)
    step = 1 if file == "P" else max(1, spare // 2)
    return replace(room, spare={**room.spare, file: spare + step})


class _Attempt:
    def __init__(
        self,
        function: Function,
        target: Target,
        loops: Loops,
        snapshot: Snapshot,
        requirements: Requirements,
        limits: dict[Block, int],
        room: _Room,
    ) -> None:
        self.function = function
        self.target = target
        self.timing = timing_for(target)
        self.codec = codec_for(target)
        self.loops = loops
        self.frequencies = loops.frequencies()
        self.original = set(snapshot.operands)
        self.requirements = requirements
        self.limits, self.limit = limits, max(limits.values())
        self.room = room
        self.usable = {file: (1 << size) - 1 for file, size in target.file_sizes.items()}
        """For each file, a mask of the registers that values may have."""
        if function.frame_bytes or room.stack_pointer:
            self._reserve(STACK_POINTER)
        self.names: dict[Reg, Reg] = {}
        self.entry_places: dict[str, dict[Block, Places]] = {}
        """For the files that needed splitting, where each value is at the top of each block."""
        prepare(function, requirements)
        requirements.add_clobbers(self._is_within_limit, room.all_clobbers)
        self.ranges = self._measure()

    def run(self) -> None:
        for file in UNIFORM_FILES:
            self._fit_uniform(file)
        self._fit_predicates()
        self._fit_registers()
        if self.requirements.isolate_fixed_operands():
            self.ranges = self._measure()
        self._assign()
        self.requirements.remove_clobbers()
        self._lower()

    def _is_within_limit(self, block: Block, reg: Reg) -> bool:
        return reg.kind != "R" or reg.index + RESERVED_REGISTERS < self.limits[block]

    def _measure(self) -> Ranges:
        return Ranges(self.function, self.frequencies, self.codec, self.requirements)

    def _reserve(self, reg: Reg) -> None:
        self.usable[reg.kind] &= ~(1 << reg.index)

    def _capacity(self, count: int) -> int:
        """How many values a kernel with this register count can hold."""
        return (self.usable["R"] & (1 << count - RESERVED_REGISTERS) - 1).bit_count()

    def _step_for(self, values: int) -> int:
        """The greatest register count with the best occupancy at which so many values fit."""
        steps = occupancy_steps(self.function, self.target, self.limit)
        return next((count for count in steps if self._capacity(count) >= values), self.limit)

    def _uniform_excess(self, file: str) -> list[int]:
        capacity = self.target.file_sizes[file] - self.room.spare[file]
        return uniform_excess(self.ranges, file, capacity)

    def _fit_uniform(self, file: str) -> None:
        if max(excess := self._uniform_excess(file)) > 0:
            if file == "UR" and self.room.all_clobbers:
                raise OutOfRegisters(file)
            spill_uniform(self.function, self.ranges, file, excess)
            self.ranges = self._measure()

    def _remat_sources(self) -> RematSources:
        unplanned = self.target.uniform_budget - max(self.ranges.pressure("UR"))
        room = min(unplanned, -max(self._uniform_excess("UR")))
        return find_remat_sources(self.function, self.ranges, room)

    def _fit_predicates(self) -> None:
        capacity = self.target.file_sizes["P"] - self.room.spare["P"]
        if max(self.ranges.pressure("P")) > capacity:
            capacities = dict.fromkeys(self.limits, capacity)
            self._spill("P", capacities, capacities, "R")

    def _fit_registers(self) -> None:
        spare = self.room.spare["R"]
        peak = max(self.ranges.pressure("R")) + spare
        goal = self.function.register_goal
        count = min(goal, self.limit) if goal else self._step_for(peak + _SLACK_REGISTERS)
        if named := self.requirements.registers_named():
            count = max(count, self._step_for(named))
        for instr, constraints in self.requirements.of.items():
            if values := constraints.in_flight_values(instr):
                top = constraints.preferred_lowest + len(values)
                count = max(count, self._step_for(top + _SLACK_REGISTERS))
        if min(self.limits.values()) < self.limit:
            count = self.limit
        if self._excess(self.ranges.pressure("R"), count) + spare > 0:
            pressure = self.ranges.pressure("R", without=self._remat_sources())
            # After a first failure, see what rematerialising does before giving up occupancy.
            margin = spare if spare > 1 else 0
            if max(pressure) + margin > self._capacity(count):
                count = self._step_for(max(pressure) + margin)
            if self._excess(pressure, count) + margin > 0:
                self._reserve(STACK_POINTER)
                slide = self._room_to_slide(pressure, self._capacity(count) - spare)
                targets = self._capacities(count, spare + slide)
                self._spill("R", targets, self._capacities(count, spare + 1), MEMORY)
            elif self._excess(self.ranges.pressure("R"), count) + spare > 0:
                targets = self._capacities(count, spare + 1)
                self._spill("R", targets, targets, None)
        self.usable["R"] &= (1 << count - RESERVED_REGISTERS) - 1

    def _capacities(self, count: int, less: int = 0) -> dict[Block, int]:
        return {b: self._capacity(min(count, limit)) - less for b, limit in self.limits.items()}

    def _excess(self, pressure: list[int], count: int) -> int:
        """By how many values the most crowded block overflows."""
        capacities = self._capacities(count).items()
        return max(max(pressure[self.ranges.points_of(b)]) - room for b, room in capacities)

    def _room_to_slide(self, pressure: list[int], capacity: int) -> int:
        """Where the hottest code has many reloads, a few more are a fair price for early ones."""
        hottest = max(self.frequencies.values())
        blocks = (block for block, runs in self.frequencies.items() if runs == hottest)
        excess = max(max(pressure[self.ranges.points_of(block)]) for block in blocks) - capacity
        return max(0, min(capacity // 32, excess // 4))

    def _spill(
        self, file: str, target: dict[Block, int], ceiling: dict[Block, int], backing: str | None
    ) -> None:
        """Evict down to `target` values, then slide the new code up to `ceiling`."""
        remat = self._remat_sources()
        plan = SpillPlan(self.loops, self.ranges, file, target, remat, backing is not None)
        SpillCode(self.function, plan, backing or MEMORY).insert()
        slide_spill_code(self.function, self.original, file, ceiling)
        self.ranges = self._measure()

    def _assign(self) -> None:
        function, ranges = self.function, self.ranges
        conflicts = bank_conflicts(function, self.frequencies, self.timing)
        late_accesses = find_late_accesses(function, ranges, self.timing)
        bundles = coalesce(function, ranges, conflicts)
        assigner = Assigner(bundles, ranges, conflicts, late_accesses)
        slots = sum(len(bundle.slots) for bundle in assigner.by_file.get(MEMORY, ()))
        self.usable[MEMORY] = (1 << 4 * slots) - 1
        barred = {
            block: self.usable["R"] & -1 << limit - RESERVED_REGISTERS
            for block, limit in self.limits.items()
            if limit < self.limit
        }
        for file in assigner.by_file:
            bans = barred if file == "R" else {}
            assigned, complete = assigner.assign(
                file, self.usable[file], bans, file in UNIFORM_FILES
            )
            if complete:
                self.names |= zip(assigned, map(partial(physical, file), assigned.values()))
            elif file in UNIFORM_FILES:
                raise OutOfRegisters(file)
            else:
                splitter = Splitter(self._measure(), bundles, file, self.usable[file], assigned)
                splitter.run(function, self.loops.dominators, bans)
                self.entry_places[file] = splitter.at_entry
        renaming = Renaming(self.names.items())
        for instr in function.instrs():
            if instr.keep:
                instr.keep = []
            renaming.apply(instr)

    def _live_into(self, block: Block) -> Iterator[Reg]:
        for value in self.ranges.liveness.live_in[block]:
            places = self.entry_places.get(value.kind)
            yield physical(value.kind, places[block][value]) if places else self.names[value]

    def _lower(self) -> None:
        function = self.function
        has_stack = not self.usable["R"] >> STACK_POINTER.index & 1
        spills_at = round_up(function.frame_bytes, _FRAME_ALIGNMENT)
        slots = max((r.index + 1 for r in {*self.names.values()} if r.kind == MEMORY), default=0)
        mover = Mover(self.target, spills_at if has_stack else None, slots)
        for block in function.blocks:
            lower_copies(block, mover)
        may_write_uniform = self.requirements.may_write_uniform
        lower_phis(function, mover, self.frequencies, self._live_into, may_write_uniform)
        function.spill_bytes = WORD_BYTES * mover.slots
        align = max([_FRAME_ALIGNMENT, *(variable.align for variable in function.stack)])
        function.frame_bytes = round_up(spills_at + function.spill_bytes, align)
        if function.frame_bytes:
            function.blocks[0].instrs[:0] = _prologue(function.frame_bytes, self.target)
        for block in function.blocks:
            balance_moves(block, self.original, self.timing)
        function.state = "physical"


def _prologue(frame_bytes: int, target: Target) -> list[Instr]:
    require_within(frame_bytes, target.max_local_bytes, "bytes of local memory, with spills,")
    size = Imm(-frame_bytes & 0xFFFFFFFF)
    return [
        load_stack_pointer(target),
        Instr("IADD3", (), [STACK_POINTER, PT, PT], [STACK_POINTER, size, RZ]),
    ]
