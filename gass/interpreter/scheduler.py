"""The simulator's scheduler, on flattened IR in place of a cubin's bytes."""

from __future__ import annotations

from functools import partial
from typing import Final, NoReturn

import numpy as np

from gass.errors import LaunchError
from gass.interpreter import memory, pseudo, values
from gass.interpreter.choices import Choices
from gass.interpreter.code import Code
from gass.ir.generic import OPERATIONS as GENERIC
from gass.ir.text.printer import print_instr
from gass.isa.attributes import UNORDERED, WATERFALL
from gass.isa.instruction import INSTRUCTION_BYTES, Instr
from gass.isa.opcodes import OPCODES
from gass.isa.operands import Name, Reg
from gass.sim.binding import Action, Binding, Writer, nothing
from gass.sim.faults import Fault, unmodelled
from gass.sim.floats import Array
from gass.sim.lanes import Lanes
from gass.sim.machine import Machine
from gass.sim.ops import OPERATIONS, TRANSFERS
from gass.sim.ops.control import Cohort, Transfer
from gass.sim.scheduler import Scheduler, Step
from gass.sim.warp import Path, Warp

_OPERATIONS: Final = OPERATIONS | pseudo.OPERATIONS
_TRANSFERS: Final = TRANSFERS | pseudo.TRANSFERS
_CLOCKS: Final = ("SR_CLOCK", "SR_GLOBALTIMER")
_LONGEST_QUOTE: Final = 120
_GROUPS: Final = 3
"""With a seed, warps go in so many groups, one after another, and so do an atomic's lanes."""


class _PtxBinding(Binding):
    """Until `reconverge`, a uniform register is shared only by the lanes that run together."""

    def register_writer(self, reg: Reg) -> Writer:
        if reg.kind[0] != "U" or reg.fixed:
            return super().register_writer(reg)
        row = self.row(reg)

        def write(lanes: Lanes, values: Array) -> None:
            row[lanes.index] = values[lanes.firsts][lanes.row]

        return write


class IrScheduler(Scheduler):
    def __init__(
        self, machine: Machine, code: Code, choices: Choices, timeout: float | None
    ) -> None:
        super().__init__(machine, timeout, lockstep=True)
        self._code, self._choices, self._random = code, choices, choices.random()
        count = len(machine.committed)
        order = np.arange(count)[::-1] if choices.seed == 1 else self._random.permutation(count)
        span = len(code.instrs) * INSTRUCTION_BYTES if choices.seed else 0
        self._delays: list[int] = (order * _GROUPS // count * span).tolist()

    def _enqueue(self, warp: Warp, queue: dict[int, list[Warp]]) -> None:
        queue.setdefault(warp.pc + self._delays[warp.number], []).append(warp)

    def _decode(self, pc: int) -> Instr:
        if pc >= len(self._code.instrs) * INSTRUCTION_BYTES:
            raise Fault("execution left the kernel's code")
        return self._code.instrs[pc // INSTRUCTION_BYTES]

    def _bind(self, pc: int) -> Step:
        instr = self._decode(pc)
        b = (_PtxBinding if self._code.follows_ptx else Binding)(self._machine, instr, pc)
        guard = b.predicate(instr.guard) if instr.guard else None
        waits = instr.control.wait if instr.control else 0
        if instr.op in _TRANSFERS:
            transfer = _TRANSFERS[instr.op](b)
            if self._choices.seed and instr.op == "BRA" and guard:
                transfer = partial(self._either_arm_first, transfer)
            step = Step(guard, nothing, transfer, waits)
        else:
            step = Step(guard, self._in_order(instr, self._action(b, instr)), None, waits)
        if instr.op in OPCODES and instr.opcode.is_machine:
            b.finish()
        self._steps[pc] = step
        return step

    def _action(self, b: Binding, instr: Instr) -> Action:
        if instr.op in _OPERATIONS:
            return _OPERATIONS[instr.op](b)
        if instr.op in memory.OPERATIONS:
            return memory.OPERATIONS[instr.op](b, instr)
        if instr.op == "vary_nans":
            return values.vary_nans(b, instr, self._choices)
        if instr.op in GENERIC and GENERIC[instr.op].effect == "pure":
            return values.pure(b, instr, self._choices)
        raise unmodelled(instr.op)

    def _in_order(self, instr: Instr, action: Action) -> Action:
        """`action`, for the lanes in whichever order and at whichever time this run chooses."""
        choices, random, machine = self._choices, self._random, self._machine

        def one_by_one(lanes: Lanes) -> None:
            for at in range(lanes.size):
                action(Lanes(lanes.ids[at : at + 1]))

        def in_groups(lanes: Lanes) -> None:
            groups = random.integers(1 if choices.seed == 1 else _GROUPS, size=lanes.size)
            step = -1 if choices.reverses and instr.op != "VOTE" else 1
            for group in np.unique(groups):
                action(Lanes(lanes.ids[groups == group][::step]))

        def later(lanes: Lanes) -> None:
            machine.clock += int(random.integers(1 << random.integers(1, 40)))
            action(lanes)

        if instr.has(WATERFALL):
            return one_by_one
        if choices.seed and instr.has(UNORDERED):
            return in_groups
        reads_clock = any(type(x) is Name and x.name.startswith(_CLOCKS) for x in instr.srcs)
        return later if choices.seed and reads_clock else action

    def _either_arm_first(self, branch: Transfer, cohort: Cohort) -> int | None:
        masks, target = [warp.mask for warp in cohort.warps], branch(cohort)
        for warp, mask in zip(cohort.warps, masks):
            if warp.mask != mask and self._random.integers(2):
                (warp.pc, warp.mask), warp.ready[-1] = warp.ready[-1], Path(warp.pc, warp.mask)
        return target

    def _report_deadlock(self, warp: Warp, reason: str) -> NoReturn:
        own = self._stuck_paths(warp)[0]
        self._fail(f"deadlock: {reason}", own.pc, warp.first_thread(own.mask))

    def _fail(self, message: str, pc: int, lane: int) -> NoReturn:
        block, instr = self._code.origins[min(pc // INSTRUCTION_BYTES, len(self._code.origins) - 1)]
        text = print_instr(instr)
        text = text if len(text) <= _LONGEST_QUOTE else instr.name
        where = f"`{text}` in {block.name}, {self._machine.describe(lane)}"
        raise LaunchError(f"{where}: {message}") from None
