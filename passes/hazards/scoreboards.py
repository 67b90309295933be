"""Share the six scoreboards among the events that somebody waits for.

A scoreboard is a counter, and a wait lasts until it is zero. Sharing one is therefore always
correct, and costs only time: a wait for one event also lasts until the others in flight are done.
That cost is estimated on a rough timeline, weighted by loop depth, and each event in turn takes the
scoreboard where it is least. Loads from global memory choose first, but leave some scoreboards
alone if quick events are waited for while they fly, so that a prefetch holds nobody up.

Sharing also retires events early. A last dataflow drops the waits that this has made needless,
which would otherwise catch whatever had raised the scoreboard since.
"""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, field
from math import exp
from typing import Final

from gass.isa.instruction import SCOREBOARDS
from gass.isa.operands import Name
from gass.isa.timing import Timing
from gass.isa.units import GROUP_COUNTERS
from gass.isa.wgmma import groups_left
from gass.passes.analysis.loops import loop_weight
from gass.passes.hazards.blocks import Run, Step, nop
from gass.passes.hazards.dependences import Event, Waits, flow_forward, members

_SLOW: Final = 100  # the latency from which an event counts as slow
_READ_LATENCY: Final = 16
_KEPT_FOR_QUICK: Final = 3
_TOLERANCE: Final = 1 / 32  # a delay of less than this part of a latency is not worth a scoreboard


@dataclass(slots=True, eq=False)
class _Site:
    """A wait, as the cost model sees it. Times are the cycles that it is expected to last."""

    weight: int
    quick: bool
    lasts: float
    remaining: dict[int, float]
    """For each event in flight, the time that a wait for it would take."""
    waited: set[int] = field(default_factory=set)
    busy: list[float] = field(default_factory=lambda: [0.0] * SCOREBOARDS)
    """For each scoreboard, the time that a wait for it would take, as assigned so far."""


def assign_scoreboards(runs: list[Run], timing: Timing, drain: bool = False) -> None:
    free = _reserve_group_counters(runs)
    waits = Waits(runs, _last_steps(runs, timing) if drain else ())
    boards = _share(runs, waits, free)
    for number, board in boards.items():
        event = waits.events[number]
        if event.writes:
            event.step.control.write = board
        else:
            event.step.control.read = board
    masks = _wait_masks(runs, waits, boards)
    for run in runs:
        steps = []
        for step in run.steps:
            if _is_untracked_load(step):
                step.control.write = free[-1]
            mask = masks.get(step, 0) & ~step.control.wait
            if mask and (step.pinned or groups_left(step.instr) is not None):  # no room for it
                steps.append(nop(timing))
                steps[-1].control.wait = mask
            elif mask:
                step.control.wait = mask
            steps.append(step)
        run.steps = steps


def _last_steps(runs: list[Run], timing: Timing) -> set[Step]:
    """For each run that leads on, a step that comes after all of its events."""
    leading = [run for run in runs if run.steps and run.successors]
    for run in leading:
        if run.steps[-1].unit.variable:
            run.steps.append(nop(timing))
    return {run.steps[-1] for run in leading}


def _is_untracked_load(step: Step) -> bool:
    """Nobody waits for its result, but ptxas never leaves such a load without a scoreboard."""
    unordered = step.unit.pipe == "lsu" and not step.unit.queue
    results = step.writes if step.instr.op == "SYNCS" else step.instr.defs
    return unordered and bool(results) and step.control.write is None and not step.pinned


def _reserve_group_counters(runs: list[Run]) -> list[int]:
    """The scoreboards left to share. DEPBAR counts on its own being raised by nothing else."""
    reserved = set()
    for run in runs:
        for step in run.steps:
            if step.instr.op in GROUP_COUNTERS and not step.pinned:
                which, board = GROUP_COUNTERS[step.instr.op]
                setattr(step.control, which, board)
                reserved.add(board)
            elif step.instr.op == "DEPBAR":
                names = (src.name for src in step.instr.srcs if isinstance(src, Name))
                reserved.update(int(name[2:]) for name in names if name.startswith("SB"))
    return [board for board in range(SCOREBOARDS) if board not in reserved]


def _latency(event: Event) -> int:
    return event.step.unit.latency if event.writes else _READ_LATENCY


def _share(runs: list[Run], waits: Waits, free: list[int]) -> dict[int, int]:
    """A scoreboard for each event that is waited for."""
    needed_at: dict[int, list[_Site]] = {n: [] for wait in waits.at.values() for n in wait.needed}
    flying_at: dict[int, list[_Site]] = {number: [] for number in needed_at}
    for step, site in _sites(runs, waits, sum(1 << number for number in needed_at)):
        for number in waits.at[step].needed:
            needed_at[number].append(site)
        for number in site.remaining:
            flying_at[number].append(site)

    def urgency(number: int) -> tuple[bool, bool, int, int]:
        event = waits.events[number]
        weight = max(site.weight for site in needed_at[number])
        return _given(event) is None, _latency(event) < _SLOW, -weight, number

    boards = {}
    for number in sorted(needed_at, key=urgency):
        event = waits.events[number]
        board = _given(event)
        if board is None:
            choices = free
            if _latency(event) >= _SLOW:
                crowded = any(site.quick for site in flying_at[number])
                choices = (free[_KEPT_FOR_QUICK * crowded :] or free)[::-1]
            costs = _costs(number, needed_at[number], flying_at[number], _latency(event))
            board = min(choices, key=costs.__getitem__)
        boards[number] = board
        for site in needed_at[number]:
            site.waited.add(board)
        for site in flying_at[number]:
            site.busy[board] = max(site.busy[board], site.remaining[number])
            if board in site.waited:
                site.lasts = max(site.lasts, site.busy[board])
    return boards


def _given(event: Event) -> int | None:
    return event.step.control.write if event.writes else event.step.control.read


def _costs(
    number: int, needed_at: list[_Site], flying_at: list[_Site], latency: int
) -> list[float]:
    """For each scoreboard, how much longer all the waits would last if this event took it."""
    costs = [0.0] * SCOREBOARDS
    slack = latency * _TOLERANCE
    for site in needed_at:
        for board, busy in enumerate(site.busy):
            if busy > site.lasts + slack:
                costs[board] += (busy - site.lasts) * site.weight
    for site in flying_at:
        delay = site.remaining[number] - site.lasts
        if delay > min(slack, site.lasts * _TOLERANCE + 0.5):
            for board in site.waited:
                costs[board] += delay * site.weight
    return costs


def _sites(runs: list[Run], waits: Waits, wanted: int) -> list[tuple[Step, _Site]]:
    """Each wait, with how long it would take to wait there for each of the `wanted` events."""
    times, starts = _timeline(runs, waits)
    back_edges = [
        (run.index, s.index) for run in runs for s in run.successors if s.index <= run.index
    ]
    latches = [starts[latch + 1] for latch, _ in back_edges]

    def age(issued: int, now: int) -> int:
        if issued < now:
            return now - issued
        # It came around a loop: take the first that closes after it.
        latch, header = back_edges[min(bisect_left(latches, issued + 1), len(latches) - 1)]
        return max(starts[latch + 1] - issued, 0) + max(now - starts[header], 0)

    sites = []
    for run in runs:
        weight = loop_weight(run.depth)
        for step in run.steps:
            if wait := waits.at.get(step):
                remaining = {}
                for number in members(wait.in_flight & wanted):
                    event = waits.events[number]
                    latency = _latency(event)
                    # Latencies vary, so an event is never certain to be over, only ever likelier.
                    elapsed = age(times[event.step][1], times[step][0])
                    remaining[number] = latency * exp(-elapsed / latency)
                quick = all(_latency(waits.events[number]) < _SLOW for number in wait.needed)
                lasts = max(remaining[number] for number in wait.needed)
                sites.append((step, _Site(weight, quick, lasts, remaining)))
    return sites


def _timeline(runs: list[Run], waits: Waits) -> tuple[dict[Step, tuple[int, int]], list[int]]:
    """When each step would be reached and would issue, and when each run would start."""
    times: dict[Step, tuple[int, int]] = {}
    starts = []
    now = 0
    for run in runs:
        starts.append(now)
        for step in run.steps:
            if step in waits.at or step.unit.variable:
                reached = now
                for number in waits.at[step].needed if step in waits.at else ():
                    event = waits.events[number]
                    if event.step in times:
                        now = max(now, times[event.step][1] + _latency(event))
                times[step] = reached, now
            now += step.unit.issue
    return times, [*starts, now]


def _wait_masks(runs: list[Run], waits: Waits, boards: dict[int, int]) -> dict[Step, int]:
    """The scoreboards that each step waits for, less those that cannot hold what it needs."""
    raised_by = [0] * SCOREBOARDS
    for number, board in boards.items():
        raised_by[board] |= 1 << number
    masks: dict[Step, int] = {}
    first_event, at = waits.first_event, waits.at
    busy = [[s for s in run.steps if s in at or s in first_event or s.pinned] for run in runs]

    def transfer(run: Run, raised: int) -> int:
        for step in busy[run.index]:
            mask = step.control.wait
            if step in at:
                for number in at[step].needed:
                    if raised >> number & 1:
                        mask |= 1 << boards[number]
                masks[step] = mask
            for board in members(mask):
                raised &= ~raised_by[board]
            if step in first_event:
                raised |= 3 << first_event[step]
        return raised

    flow_forward(runs, transfer)
    return masks
