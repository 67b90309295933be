"""Running a batch: all the warps that stand at one address advance as a single cohort.

The cohort at the lowest address goes first, so that stragglers catch up and cohorts stay large.
A cohort that has had a long turn rests until the others have had theirs, which lets one warp spin
while it waits for another. Instructions are decoded and bound when they are first reached.

A warp that polls an mbarrier in vain is parked until the barrier changes. When only parked warps
are left they all try again, and if that leads back to the same state, it is a deadlock.

Warps in lockstep hide a missing barrier. Without it, each runs alone for as long as it can.
"""

from __future__ import annotations

import math
import time
import zlib
from operator import attrgetter
from typing import Final, NamedTuple, NoReturn

from gass.errors import GassError, LaunchError
from gass.isa.codec import RAW, codec_for
from gass.isa.instruction import INSTRUCTION_BYTES, Instr
from gass.isa.target import RESERVED_REGISTERS
from gass.sim.binding import Action, Binding, Reader, nothing
from gass.sim.faults import Fault, unmodelled
from gass.sim.lanes import Lanes
from gass.sim.machine import REGISTER_POOL, WARPGROUP, Machine
from gass.sim.ops import OPERATIONS, TRANSFERS
from gass.sim.ops.control import Cohort, Transfer
from gass.sim.warp import Path, Warp

_STEPS_PER_TURN: Final = 2000
"""Instructions that may run before the warps further on get a chance."""
_AWAITED: Final = {
    REGISTER_POOL: "the block's other warps never release enough registers",
    WARPGROUP: "the other warps of the warpgroup never issue this group",
}


class Step(NamedTuple):
    guard: Reader | None
    action: Action
    transfer: Transfer | None
    waits: int
    registers: int = 0
    """The count that it needs, where warps may change theirs."""


class Scheduler:
    def __init__(self, machine: Machine, timeout: float | None, lockstep: bool) -> None:
        self._machine = machine
        self._kernel = machine.launch.kernel
        self._codec = codec_for(machine.launch.target)
        self._timeout = timeout
        self._lockstep = lockstep
        self._steps: dict[int, Step] = {}
        self._queue: dict[int, list[Warp]] = {}
        """The warps that can run, by their address, or without lockstep by their number."""
        self._resting: dict[int, list[Warp]] = {}

    def run(self, warps: list[Warp]) -> None:
        self._warps = warps
        self._threads_left = -1  # unlike any count, so that the first turn starts the clock
        self._turn_ends = self._machine.clock + _STEPS_PER_TURN
        self._queue = {0: list(warps)} if self._lockstep else {w.number: [w] for w in warps}
        self._standstills: set[object] = set()
        while self._queue or self._resting or self._machine.parked:
            if not (self._queue or self._resting):
                self._check_standstill()
                self._machine.wake()
                self._enqueue_unparked(self._queue)
            elif not self._queue:
                self._queue, self._resting = self._resting, {}
            cohort = sorted(self._queue.pop(min(self._queue)), key=attrgetter("number"))
            self._advance(cohort[0].pc, cohort)
        for warp in warps:
            if warp.live:
                self._report_deadlock(warp, "the threads that this one waits for never come")

    def _advance(self, pc: int, warps: list[Warp]) -> None:
        """Run a cohort until its warps part, or it meets or overtakes another."""
        machine, steps = self._machine, self._steps
        lanes = Lanes.running_in(warps)
        stop = min(self._queue) if self._queue and self._lockstep else math.inf
        together, machine.interrupted, machine.has_signalled = True, False, False
        try:
            while together and pc < stop and machine.clock < self._turn_ends:
                guard, action, transfer, waits, registers = steps.get(pc) or self._bind(pc)
                machine.clock += 1
                if registers and machine.register_counts[lanes.warps].min() < registers:
                    counts = machine.register_counts[lanes.warp]
                    message = f"this needs {registers} registers, but the warp has {{}}"
                    lanes.forbid(counts < registers, message, counts)
                if waits & machine.copy_scoreboards:
                    machine.complete_copies(lanes.warps, 0)
                if transfer is None:
                    if active := lanes.where(guard(lanes)) if guard else lanes:
                        action(active)
                    pc += INSTRUCTION_BYTES
                    if machine.interrupted:
                        break
                elif (target := transfer(Cohort(warps, lanes, guard and guard(lanes)))) is None:
                    together = False
                else:
                    pc = target
            queue = self._queue if machine.clock < self._turn_ends else self._end_turn()
        except Fault as fault:
            self._fail(str(fault), pc, int(lanes.ids[0]) if fault.lane is None else fault.lane)

        running = dict.fromkeys(warps + machine.woken)
        for warp in running:
            if together:
                warp.pc = pc
            if warp.mask and warp.number not in machine.parked:
                self._enqueue(warp, self._resting if machine.has_signalled else queue)
        machine.woken.clear()
        machine.unparked = [n for n in machine.unparked if self._warps[n] not in running]
        self._enqueue_unparked(self._queue)

    def _enqueue(self, warp: Warp, queue: dict[int, list[Warp]]) -> None:
        queue.setdefault(warp.pc if self._lockstep else warp.number, []).append(warp)

    def _enqueue_unparked(self, queue: dict[int, list[Warp]]) -> None:
        while self._machine.unparked:
            self._enqueue(self._warps[self._machine.unparked.pop()], queue)

    def _check_standstill(self) -> None:
        machine = self._machine
        contents = [
            zlib.crc32(rows.data) for rows in (*machine.files.values(), machine.memory.bytes)
        ]
        state = (*contents, *((warp.pc, warp.mask) for warp in self._warps))
        if state not in self._standstills:
            self._standstills.add(state)
            return
        number, cause = min(machine.parked.items(), key=lambda item: (item[1], item[0]))
        reason = _AWAITED.get(cause, "the phase of the mbarrier that this waits for never ends")
        self._report_deadlock(self._warps[number], reason)

    def _end_turn(self) -> dict[int, list[Warp]]:
        """Check that the kernel is getting somewhere, and say where the cohort is to rest."""
        self._turn_ends = self._machine.clock + _STEPS_PER_TURN
        threads_left = sum(warp.live.bit_count() for warp in self._warps)
        if threads_left != self._threads_left:
            self._threads_left, self._last_exit = threads_left, time.monotonic()
        elif self._timeout is not None and time.monotonic() - self._last_exit > self._timeout:
            raise Fault(f"runaway loop: no thread has finished in {self._timeout:g} s")
        self._machine.wake()  # a warp may poll in passing, and have other work that these wait for
        return self._resting

    def _decode(self, pc: int) -> Instr:
        word = self._kernel.code[pc : pc + INSTRUCTION_BYTES]
        if pc < 0 or pc % INSTRUCTION_BYTES or len(word) < INSTRUCTION_BYTES:
            raise Fault("execution left the kernel's code")
        try:
            return self._codec.decode(int.from_bytes(word, "little"), pc)
        except GassError:
            raise Fault(f"unknown instruction 0x{word[::-1].hex()}") from None

    def _bind(self, pc: int) -> Step:
        instr = self._decode(pc)
        binding = Binding(self._machine, instr, pc)
        guard = binding.predicate(instr.guard) if instr.guard else None
        waits = instr.control.wait if instr.control else 0
        if instr.op in TRANSFERS:
            step = Step(guard, nothing, TRANSFERS[instr.op](binding), waits)
        elif instr.op in OPERATIONS:
            step = Step(guard, OPERATIONS[instr.op](binding), None, waits)
        elif instr.op == RAW:
            violation = self._codec.violation(instr)
            raise Fault(f"illegal operand: {violation}" if violation else "unknown instruction")
        else:
            raise unmodelled(instr.op)
        binding.finish()
        if self._kernel.uses_setmaxnreg:
            named = (reg for operand in (*instr.defs, *instr.srcs) for reg in operand.regs)
            indices = [reg.index for reg in named if reg.kind == "R" and not reg.fixed]
            step = step._replace(registers=max(indices) + 1 + RESERVED_REGISTERS if indices else 0)
        self._steps[pc] = step
        return step

    def _stuck_paths(self, warp: Warp) -> list[Path]:
        if (cause := self._machine.parked.get(warp.number)) is None:
            return [Path(wait.pc, wait.mask) for wait in warp.waits]
        return [Path(warp.pc - (0 if cause == WARPGROUP else INSTRUCTION_BYTES), warp.mask)]

    def _report_deadlock(self, warp: Warp, reason: str) -> NoReturn:
        own = self._stuck_paths(warp)[0]
        block = (other for other in self._warps if other.block is warp.block)
        stuck = {path.pc for other in block for path in self._stuck_paths(other)}
        others = ", ".join(f"{pc:#06x}" for pc in sorted(stuck - {own.pc}))
        message = f"deadlock: {reason}"
        if others:
            message += f" (others in its block wait at {others})"
        self._fail(message, own.pc, warp.first_thread(own.mask))

    def _fail(self, message: str, pc: int, lane: int) -> NoReturn:
        try:
            text = f" `{self._codec.format(self._decode(pc))}`"
        except Fault:
            text = ""
        where = f"{self._kernel.name} at {pc:#06x}{text}, {self._machine.describe(lane)}"
        raise LaunchError(f"{where}: {message}") from None
