"""Register allocation: from machine SSA to physical registers.

    prepare     name every operand that needs a register, and drop plain copies
    spill       bring the number of live values down to the budget (spill_plan, spill_code)
    coalesce    bundle the values that tuples, ties and phis want together
    assign      give each bundle its registers, minding banks and scoreboards
    split       move the few values that found none from gap to gap
    lower       turn phis and copies into moves, loads and stores
    check       prove that every instruction still gets its values

The budget is a step of occupancy: the scheduler's goal, or the first above it that holds the values
which cannot be rematerialised. Only at the hard limit does anything go to memory. Counting values
ignores alignment and copies, so an attempt can fail; the next one then leaves more room. Where
no room is enough, the function itself has to give way (concessions).
Where warps change their register count as they run, each block keeps within its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Final

from gass.integers import round_up
from gass.ir.edit import remove_unreachable
from gass.ir.function import Block, Function
from gass.isa import setmaxnreg, tma, wgmma
from gass.isa.codec import codec_for
from gass.isa.instruction import Instr
from gass.isa.moves import machine_move
from gass.isa.operands import FILE_SIZES, PT, RZ, STACK_POINTER, Const, Imm, Reg, physical
from gass.isa.target import DRIVER_BANK, RESERVED_REGISTERS, Target
from gass.isa.timing import timing_for
from gass.limits import require_within
from gass.passes.analysis.budget import block_limits, register_limit, uniform_limit
from gass.passes.analysis.driver_calls import has_returning_calls, is_returning_call
from gass.passes.analysis.loops import Loops
from gass.passes.analysis.occupancy import occupancy_steps
from gass.passes.context import Context
from gass.passes.regalloc.assign import Assigner, find_late_accesses
from gass.passes.regalloc.banks import bank_conflicts
from gass.passes.regalloc.check import check_allocation, check_block_limits
from gass.passes.regalloc.coalesce import coalesce
from gass.passes.regalloc.concessions import Concessions
from gass.passes.regalloc.files import MEMORY, UNIFORM_FILES, WORD_BYTES, OutOfRegisters, rename
from gass.passes.regalloc.lower import balance_moves, lower_copies, lower_phis
from gass.passes.regalloc.moves import Mover
from gass.passes.regalloc.prepare import lower_computing_copies, prepare
from gass.passes.regalloc.ranges import Ranges
from gass.passes.regalloc.snapshot import Snapshot
from gass.passes.regalloc.spill_code import SpillCode
from gass.passes.regalloc.spill_placement import slide_spill_code
from gass.passes.regalloc.spill_plan import SpillPlan, find_remat_sources
from gass.passes.regalloc.splitting import Places, Splitter

_FRAME_ALIGNMENT: Final = 16
_SLACK_REGISTERS: Final = 2
"""Registers to allow for copies and alignment, where the allocator picks the budget itself."""


@dataclass(frozen=True, slots=True)
class _Room:
    """What one attempt leaves unused, in the light of those that failed."""

    registers: int = 0
    predicates: int = 0
    stack_pointer: bool = False


def allocate_registers(function: Function, context: Context) -> None:
    remove_unreachable(function)
    lower_computing_copies(function, context.target)
    concessions = Concessions(function, context)
    while True:
        try:
            _allocate(function, context)
            return
        except OutOfRegisters as failure:
            concessions.make(failure.file)


def _allocate(function: Function, context: Context) -> None:
    """If no attempt fits, the function is left as it was."""
    limit, limits = register_limit(function, context), block_limits(function, context)
    snapshot, loops, room = Snapshot(function), function.analysis(Loops), _Room()
    while True:
        try:
            _Attempt(function, context.target, loops, snapshot, limits, room).run()
            break
        except OutOfRegisters as failure:
            snapshot.restore(function)
            room = _more_room(room, failure.file, limit)
    check_allocation(function, snapshot, context.target, limit)
    if setmaxnreg.any_setmaxnreg(function.instrs()):
        check_block_limits(function, block_limits(function, context))


def _more_room(room: _Room, file: str, limit: int) -> _Room:
    if file == MEMORY:
        return replace(room, stack_pointer=True)
    if file == "P" and room.predicates < FILE_SIZES["P"]:
        return replace(room, predicates=room.predicates + 1)
    if file == "R" and room.registers < limit:
        return replace(room, registers=room.registers + max(1, room.registers // 2))
    raise OutOfRegisters(file)


class _Attempt:
    def __init__(
        self,
        function: Function,
        target: Target,
        loops: Loops,
        snapshot: Snapshot,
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
        self.limits, self.limit = limits, max(limits.values())
        self.room = room
        self.usable = {file: (1 << size) - 1 for file, size in FILE_SIZES.items()}
        """For each file, a mask of the registers that values may have."""
        if function.frame_bytes or room.stack_pointer:
            self._reserve(STACK_POINTER)
        if tma.any_tma(function.instrs()):
            self._reserve(tma.GUARD)
        self.usable["UR"] = (1 << uniform_limit(function, target)) - 1
        self.names: dict[Reg, Reg] = {}
        self.entry_places: dict[str, dict[Block, Places]] = {}
        """For the files that needed splitting, where each value is at the top of each block."""
        self.wgmmas = [instr for instr in function.instrs() if instr.opcode.is_wgmma]
        prepare(function)
        self.ranges = self._measure()

    def run(self) -> None:
        self._check_calls()
        self._fit_predicates()
        self._fit_registers()
        self._assign()
        self._lower()

    def _measure(self) -> Ranges:
        return Ranges(self.function, self.frequencies, self.codec)

    def _reserve(self, reg: Reg) -> None:
        self.usable[reg.kind] &= ~(1 << reg.index)

    def _capacity(self, count: int) -> int:
        """How many values a kernel with this register count can hold."""
        return (self.usable["R"] & (1 << count - RESERVED_REGISTERS) - 1).bit_count()

    def _step_for(self, values: int) -> int:
        """The greatest register count with the best occupancy at which so many values fit."""
        steps = occupancy_steps(self.function, self.target, self.limit)
        return next((count for count in steps if self._capacity(count) >= values), self.limit)

    def _check_calls(self) -> None:
        """A call to the driver keeps no uniform predicate."""
        if has_returning_calls(self.function):
            pressure = self.ranges.pressure("UP")
            steps = (step for block in self.function.blocks for step in self.ranges.numbered(block))
            if any(pressure[point] for point, instr in steps if is_returning_call(instr)):
                raise OutOfRegisters("UP")

    def _fit_predicates(self) -> None:
        capacity = FILE_SIZES["P"] - self.room.predicates
        if max(self.ranges.pressure("P")) > capacity:
            capacities = dict.fromkeys(self.limits, capacity)
            self._spill("P", capacities, capacities, "R")

    def _fit_registers(self) -> None:
        spare = self.room.registers
        peak = max(self.ranges.pressure("R")) + spare
        goal = self.function.register_goal
        count = min(goal, self.limit) if goal else self._step_for(peak + _SLACK_REGISTERS)
        for mma in self.wgmmas:
            top = wgmma.LOWEST_REGISTER + len(wgmma.owned(mma))
            count = max(count, self._step_for(top + _SLACK_REGISTERS))
        if min(self.limits.values()) < self.limit:
            count = self.limit
        if self._excess(self.ranges.pressure("R"), count) + spare > 0:
            pressure = self.ranges.pressure(
                "R", without=find_remat_sources(self.function, self.ranges)
            )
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
        remat = find_remat_sources(self.function, self.ranges)
        plan = SpillPlan(self.loops, self.ranges, file, target, remat, backing is not None)
        SpillCode(self.function, plan, backing or MEMORY).insert()
        slide_spill_code(self.function, self.original, file, ceiling)
        self.ranges = self._measure()

    def _assign(self) -> None:
        function, ranges = self.function, self.ranges
        conflicts = bank_conflicts(function, self.frequencies, self.timing)
        late_accesses = find_late_accesses(function, ranges, self.timing)
        bundles = coalesce(function, ranges, conflicts)
        owned = (reg for mma in self.wgmmas for reg in wgmma.owned(mma))
        lowest_registers = dict.fromkeys(owned, wgmma.LOWEST_REGISTER)
        assigner = Assigner(bundles, ranges, conflicts, late_accesses, lowest_registers)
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
                self.names |= {value: physical(file, index) for value, index in assigned.items()}
            elif file in UNIFORM_FILES:
                raise OutOfRegisters(file)
            else:
                splitter = Splitter(self._measure(), bundles, file, self.usable[file], assigned)
                splitter.run(function, self.loops.dominators, bans)
                self.entry_places[file] = splitter.at_entry
        for instr in function.instrs():
            instr.keep = []
            rename(instr, self.names)

    def _live_into(self, block: Block) -> Iterator[Reg]:
        for value in self.ranges.liveness.live_in[block]:
            places = self.entry_places.get(value.kind)
            yield physical(value.kind, places[block][value]) if places else self.names[value]

    def _lower(self) -> None:
        function = self.function
        has_stack = not self.usable["R"] >> STACK_POINTER.index & 1
        spills_at = round_up(function.frame_bytes, _FRAME_ALIGNMENT)
        slots = max((r.index + 1 for r in self.names.values() if r.kind == MEMORY), default=0)
        mover = Mover(self.target, spills_at if has_stack else None, slots)
        for block in function.blocks:
            lower_copies(block, mover)
        lower_phis(function, mover, self.frequencies, self._live_into)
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
    load = machine_move(STACK_POINTER, Const(DRIVER_BANK, target.stack_pointer_at), target)
    assert load is not None
    size = Imm(-frame_bytes & 0xFFFFFFFF)
    return [load, Instr("IADD3", (), [STACK_POINTER, PT, PT], [STACK_POINTER, size, RZ])]
