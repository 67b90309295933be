"""Give each instruction the least stall that keeps every fixed latency, and its yield flag.

Each run is first timed alone: an instruction issues as soon as its registers and its pipe allow,
and the one before it stalls until then. What is still unsettled at the end of the run is then
followed into its successors, and any shortfall is made up on the way. Stalls only ever grow, so no
distance that was enough becomes too short, and one sweep does it.
"""

from __future__ import annotations

from typing import Final

from gass.isa.instruction import MAX_STALL
from gass.isa.operands import Reg
from gass.isa.timing import LONGEST_STALL_WITHOUT_YIELD, SCOREBOARD_DELAY, Timing
from gass.isa.units import DRAINING
from gass.passes.hazards.blocks import Run, Step, nop

LONGEST_PIPE_STALL: Final = 8
QUEUE_ISSUE: Final = 2  # a variable-latency instruction only has to enter its unit's queue

_Past = dict[Reg, list[tuple[int, int, Step]]]
"""For each register, recent accesses in order: (time, port, step)."""


class _History:
    """The accesses to registers that later instructions may have to keep their distance from."""

    def __init__(self, timing: Timing) -> None:
        self.timing = timing
        self.written: _Past = {}
        self.read: _Past = {}

    def earliest(self, step: Step, time: int) -> int:
        """The first cycle, from `time` on, at which `step` may issue."""
        timing, written, pinned = self.timing, self.written, step.pinned
        raw, war = timing.raw, timing.war
        for reg, port in step.reads:
            for then, earlier, other in written.get(reg, ()):
                if then + raw[earlier][port] > time and not (pinned and other.pinned):
                    time = then + raw[earlier][port]
        for reg, port in step.writes:
            for then, earlier, other in written.get(reg, ()):
                waw = timing.overwrites(other.instr, step.instr)
                if then + waw[earlier][port] > time and not (pinned and other.pinned):
                    time = then + waw[earlier][port]
            for then, earlier, other in reversed(self.read.get(reg, ())):
                if then + war.longest <= time:
                    break
                if then + war[earlier][port] > time and not (pinned and other.pinned):
                    time = then + war[earlier][port]
        return time

    def settled(self) -> int:
        """The first cycle at which anything at all may issue."""
        timing = self.timing
        return max(
            (
                then + max(matrix[port])
                for past, matrices in (
                    (self.written, (timing.raw, timing.guarded_waw)),
                    (self.read, (timing.war,)),
                )
                for accesses in past.values()
                for then, port, _ in accesses[-timing.horizon :]
                for matrix in matrices
            ),
            default=0,
        )

    def record(self, step: Step, time: int) -> None:
        written, read = self.written, self.read
        for reg, port in step.reads:
            read.setdefault(reg, []).append((time, port, step))
        for reg, port in step.writes:
            if step.instr.guard is None:
                written[reg] = [(time, port, step)]
            else:  # the register may yet end up with an earlier result
                settled = time - self.timing.horizon
                written[reg] = [access for access in written.get(reg, ()) if access[0] > settled]
                written[reg].append((time, port, step))


def assign_stalls(runs: list[Run], timing: Timing) -> None:
    timed = [_time_run(run, timing) for run in runs]
    for run, (history, end) in zip(runs, timed):
        if run.steps:
            _settle_edges(run, history, end, timing)
    for run in runs:
        if any(
            s.control.stall > LONGEST_STALL_WITHOUT_YIELD or s.instr.op in DRAINING
            for s in run.steps
        ):
            run.steps = [part for step in run.steps for part in _encodable(step, timing)]


def _time_run(run: Run, timing: Timing) -> tuple[_History, int]:
    """Set the stalls that the run needs by itself. Returns its accesses and the time at its end."""
    history = _History(timing)
    pipes: dict[str, int] = {}
    steps: list[Step] = []
    now = 0
    for step in run.steps:
        unit = step.unit
        if steps:
            free = now if step.pinned else max(now, pipes.get(unit.pipe, 0))
            ready = history.earliest(step, free)
            if step.instr.op in ("CALL", "RET") and not step.pinned:
                ready = max(ready, history.settled() - timing.min_stall(step.instr))
            ready = max(ready, now + _scoreboard_shortfall(steps[-1], step))
            if ready > now:
                _stall_longer(steps, len(steps), ready - now, timing)
                # A warp that waits for a result has nothing to gain by keeping its turn.
                steps[-1].control.yields = ready > free and steps[-1].unit.reuses
                now = ready
        history.record(step, now)
        pipes[unit.pipe] = now + min(
            unit.issue, QUEUE_ISSUE if unit.variable else LONGEST_PIPE_STALL
        )
        if not step.pinned:
            step.control.stall = timing.min_stall(step.instr)
        now += step.control.stall
        steps.append(step)
    run.steps = steps
    return history, now


def _scoreboard_shortfall(setter: Step, waiter: Step) -> int:
    """The cycles by which `waiter`, coming next, would miss a scoreboard that `setter` raises."""
    control = setter.control
    if control.stall >= SCOREBOARD_DELAY or (setter.pinned and waiter.pinned):
        return 0
    waited = -1 if waiter.instr.op == "DEPBAR" else waiter.control.wait
    missed = any(
        board is not None and waited >> board & 1 for board in (control.write, control.read)
    )
    return SCOREBOARD_DELAY - control.stall if missed else 0


def _stall_longer(steps: list[Step], position: int, cycles: int, timing: Timing) -> None:
    """Delay whatever stands at `position`."""
    if position and not steps[position - 1].pinned:
        steps[position - 1].control.stall += cycles
    else:
        steps.insert(position, nop(timing))
        steps[position].control.stall = cycles


def _settle_edges(source: Run, history: _History, end: int, timing: Timing) -> None:
    """Follow every path from the end of `source` for as long as its accesses can matter."""
    last = source.steps[-1]
    late = 0  # the cycles to add at the end of the source
    soonest: dict[Run, int] = {}
    work = [(successor, 0) for successor in source.successors]
    while work:
        run, elapsed = work.pop()
        if soonest.get(run, timing.horizon) <= elapsed:
            continue
        soonest[run] = elapsed
        for step in run.steps[: timing.horizon]:
            now = end + late + elapsed
            short = history.earliest(step, now) - now
            if elapsed == late == 0:
                short = max(short, _scoreboard_shortfall(last, step))
            if short and run.depth < source.depth:  # pay once after the loop, not on every turn
                _stall_longer(run.steps, run.steps.index(step), short, timing)
                elapsed += short
            else:
                late += short
            elapsed += step.control.stall
            if elapsed >= timing.horizon:
                break
        else:
            work += [(successor, elapsed) for successor in run.successors]
    if late:
        before_branch = last.pinned and last.unit.kind == "branch"
        _stall_longer(source.steps, len(source.steps) - before_branch, late, timing)


def _encodable(step: Step, timing: Timing) -> list[Step]:
    """`step`, with NOPs to carry as much of its stall as it cannot."""
    control = step.control
    if step.pinned:
        return [step]
    if step.instr.op in DRAINING:
        control.stall, control.yields = 0, True
        return [step]
    parts = [step]
    while parts[-1].control.stall > MAX_STALL:
        parts.append(nop(timing))
        parts[-1].control.stall = parts[-2].control.stall - MAX_STALL
        parts[-2].control.stall = MAX_STALL
    for part in parts:
        part.control.yields |= part.control.stall > LONGEST_STALL_WITHOUT_YIELD
    # A NOP after a branch would be missed when the branch is taken.
    return parts[::-1] if step.unit.kind == "branch" else parts
