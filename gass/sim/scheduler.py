"""Running a batch: all the warps that stand at one address advance as a single cohort.

The cohort at the lowest address goes first, so that stragglers catch up and cohorts stay large.
A cohort that has had a long turn rests until the others have had theirs, which lets one warp spin
while it waits for another. Instructions are decoded and bound when they are first reached.

Warps in lockstep hide a missing barrier. Without it, each runs alone for as long as it can.
"""

from __future__ import annotations

import math
import time
from operator import attrgetter
from typing import Final, NamedTuple, NoReturn

from gass.errors import GassError, LaunchError
from gass.isa.codec import codec_for
from gass.isa.instruction import INSTRUCTION_BYTES, Instr
from gass.sim.binding import Action, Binding, Reader, nothing
from gass.sim.faults import Fault, unmodelled
from gass.sim.lanes import Lanes
from gass.sim.machine import Machine
from gass.sim.ops import OPERATIONS
from gass.sim.ops.control import TRANSFERS, Cohort, Transfer
from gass.sim.warp import Warp

_TURN: Final = 2000
"""Instructions that may run before the warps further on get a chance."""


class Step(NamedTuple):
    guard: Reader | None
    action: Action
    transfer: Transfer | None
    waits: int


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
        self._threads_left = 0
        self._turn_ends = self._machine.clock + _TURN
        self._queue = {0: list(warps)} if self._lockstep else {w.number: [w] for w in warps}
        while self._queue or self._resting:
            if not self._queue:
                self._queue, self._resting = self._resting, {}
            cohort = sorted(self._queue.pop(min(self._queue)), key=attrgetter("number"))
            self._advance(cohort[0].pc, cohort)
        for warp in warps:
            if warp.live:
                self._report_deadlock(warp)

    def _advance(self, pc: int, warps: list[Warp]) -> None:
        """Run a cohort until its warps part, or it meets or overtakes another."""
        machine, steps = self._machine, self._steps
        lanes = Lanes.running_in(warps)
        stop = min(self._queue) if self._queue and self._lockstep else math.inf
        together = True
        try:
            while together and pc < stop and machine.clock < self._turn_ends:
                guard, action, transfer, waits = steps.get(pc) or self._bind(pc)
                machine.clock += 1
                if waits & machine.copy_scoreboards:
                    machine.land_copies(lanes.warps, 0)
                if transfer is None:
                    if active := lanes.where(guard(lanes)) if guard else lanes:
                        action(active)
                    pc += INSTRUCTION_BYTES
                elif (target := transfer(Cohort(warps, lanes, guard and guard(lanes)))) is None:
                    together = False
                else:
                    pc = target
            queue = self._queue if machine.clock < self._turn_ends else self._end_turn()
        except Fault as fault:
            self._fail(str(fault), pc, int(lanes.ids[0]) if fault.lane is None else fault.lane)

        for warp in dict.fromkeys(warps + machine.woken):
            if together:
                warp.pc = pc
            if warp.mask:
                queue.setdefault(warp.pc if self._lockstep else warp.number, []).append(warp)
        machine.woken.clear()

    def _end_turn(self) -> dict[int, list[Warp]]:
        """Check that the kernel is getting somewhere, and say where the cohort is to rest."""
        self._turn_ends = self._machine.clock + _TURN
        threads_left = sum(warp.live.bit_count() for warp in self._warps)
        if threads_left != self._threads_left:
            self._threads_left, self._last_exit = threads_left, time.monotonic()
        elif self._timeout is not None and time.monotonic() - self._last_exit > self._timeout:
            raise Fault(f"runaway loop: no thread has finished in {self._timeout:g} s")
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
        else:
            raise Fault("unknown instruction") if instr.op == "raw" else unmodelled(instr.op)
        binding.finish()
        self._steps[pc] = step
        return step

    def _report_deadlock(self, warp: Warp) -> NoReturn:
        wait = warp.waits[0]
        stuck = {w.pc for other in self._warps if other.block is warp.block for w in other.waits}
        others = ", ".join(f"{pc:#06x}" for pc in sorted(stuck - {wait.pc}))
        message = "deadlock: the threads that this one waits for never come"
        if others:
            message += f" (others in its block wait at {others})"
        self._fail(message, wait.pc, warp.first_thread(wait.mask))

    def _fail(self, message: str, pc: int, lane: int) -> NoReturn:
        try:
            text = f" `{self._codec.format(self._decode(pc))}`"
        except Fault:
            text = ""
        where = f"{self._kernel.name} at {pc:#06x}{text}, {self._machine.describe(lane)}"
        raise LaunchError(f"{where}: {message}") from None
