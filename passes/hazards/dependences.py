"""Find what each instruction must wait for, as if there were no end of scoreboards.

A variable-latency instruction has two *events* ahead of it: its sources have been read, and its
results have been written. A forward dataflow tracks the events that may be in flight, as a set of
bits, across branches and around loops. An instruction waits for those that it conflicts with, and
the wait retires more than it names:

- results come after the sources are read;
- an in-order queue has finished with everything that entered it earlier.

So of several conflicts in one queue only the youngest is waited for, and an event that is always
retired in passing needs no scoreboard at all.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import islice
from typing import Final

from gass.isa.operands import Reg
from gass.isa.timing import matches
from gass.isa.units import ORDERED, STREAMED, order_key
from gass.passes.hazards.blocks import Run, Step

_LEAVING: Final = ("CALL", "RET", "USETMAXREG")
"""The code on the other side knows nothing of our scoreboards, or the registers change hands."""
_PARTING: Final = ("BRA", "BRX", "EXIT")
_GIVING_WAY: Final = frozenset({*_PARTING, "BSYNC", "WARPSYNC", "YIELD", "NANOSLEEP"})
_STREAM_DEPTH: Final = 3
"""How many of a stream's results may be on their way at once."""
_SIGNALS: Final = {pattern.partition(".")[0] for each in ORDERED.values() for pattern in each}


@dataclass(slots=True, eq=False)
class Event:
    step: Step
    writes: bool
    """Whether this is the writing of the results, or else the reading of the sources."""
    run_start: int
    """The number of the first event in its run. Events are numbered in the order of the code."""


@dataclass(slots=True)
class Wait:
    needed: list[int]
    """The events to wait for."""
    in_flight: int
    """The set of all that may be in flight here."""


def members(bits: int) -> Iterator[int]:
    """The members of a set of bits, highest first."""
    while bits:
        top = bits.bit_length() - 1
        yield top
        bits ^= 1 << top


def flow_forward(runs: list[Run], transfer: Callable[[Run, int], int]) -> None:
    """Push sets of bits along the edges until they stop growing.

    The last call of `transfer` on each run is with its final set.
    """
    entering = [0] * len(runs)
    work = list(range(len(runs)))
    queued = set(work)
    while work:
        run = runs[heappop(work)]
        queued.remove(run.index)
        leaving = transfer(run, entering[run.index])
        for successor in run.successors:
            if leaving & ~entering[successor.index]:
                entering[successor.index] |= leaving
                if successor.index not in queued:
                    queued.add(successor.index)
                    heappush(work, successor.index)


class Waits:
    """The events of a function, and for each step that has one, its wait."""

    def __init__(self, runs: list[Run], draining: Container[Step] = ()) -> None:
        self._draining = draining
        """Steps that wait for everything, as a call does."""
        self.events: list[Event] = []
        self.at: dict[Step, Wait] = {}
        self.first_event: dict[Step, int] = {}
        """For each variable-latency step, its reading event. Its writing event is the next."""
        self._run_starts: list[int] = []
        self._writing: dict[Reg, int] = defaultdict(int)
        self._using: dict[Reg, int] = defaultdict(int)
        self._result_queues: dict[str, int] = defaultdict(int)
        self._read_queues: dict[str, int] = defaultdict(int)
        self._signals: dict[str, int] = defaultdict(int)
        self._pinned = 0
        self._uniform = 0
        """Writes to what all lanes share, which must be over before the lanes can part."""
        self._commands = 0
        """Late reads of uniform registers, which lanes on another path might overwrite."""
        for run in runs:
            self._run_starts.append(len(self.events))
            for step in run.steps:
                if step.unit.variable:
                    self._add_events(step)
        flow_forward(runs, self._transfer)

    def _add_events(self, step: Step) -> None:
        number = self.first_event[step] = len(self.events)
        self.events += [Event(step, writes, self._run_starts[-1]) for writes in (False, True)]
        read, written, unit = 1 << number, 2 << number, step.unit
        if step.pinned:
            self._pinned |= read | written
            if step.control.write is None:
                written = 0  # the author must rely on a queue, which is for the verifier to check
            if step.control.read is None:
                read = written
        for reg, _ in step.reads:
            if unit.reads_late(reg):
                self._using[reg] |= read
                if reg.kind == "UR":
                    self._commands |= read
        for reg, _ in step.writes:
            self._writing[reg] |= written
            self._using[reg] |= written
            if reg.kind in ("UR", "UP"):
                self._uniform |= written
        if unit.read_queue:
            self._read_queues[unit.read_queue] |= 1 << number
        if unit.queue:
            self._result_queues[unit.queue] |= 2 << number
        if step.instr.op in _SIGNALS:
            for op, patterns in ORDERED.items():
                if any(matches(step.instr, pattern) for pattern in patterns):
                    self._signals[op] |= read if step.instr.op == "MEMBAR" else written

    def _transfer(self, run: Run, in_flight: int) -> int:
        writing, using = self._writing, self._using
        start = issued = self._run_starts[run.index]
        guarded: dict[tuple[Reg, bool], int] = {}  # events, by their guard, while it is unchanged
        for step in run.steps:
            guard = step.instr.guard
            if in_flight:
                conflicts = 0
                for reg, _ in step.writes:
                    if reg in using:
                        conflicts |= using[reg]
                if conflicts and step.unit.variable:
                    conflicts &= ~self._ahead_of_results(step)
                for reg, _ in step.reads:
                    if reg in writing:
                        conflicts |= writing[reg]
                if guard is not None and guarded and step.unit.lanewise:
                    conflicts &= ~guarded.get((guard.regs[0], not guard.neg), 0)
                if step.instr.op in ORDERED:
                    conflicts |= self._signals[order_key(step.instr)]
                if step.instr.op in _LEAVING or step in self._draining:
                    conflicts |= self._everything()
                elif step.instr.op in _PARTING:
                    conflicts |= self._uniform
                if step.instr.op in _GIVING_WAY:
                    conflicts |= self._commands
                if step.pinned:
                    conflicts &= ~self._pinned
                if conflicts & in_flight:
                    in_flight = self._wait(step, conflicts, in_flight, start, issued)
                elif step in self.at:
                    del self.at[step]
            if step.unit.variable:
                if guard is not None and step.unit.lanewise:
                    key = guard.regs[0], guard.neg
                    # One still in flight from the last turn of a loop had another guard value.
                    guarded[key] = guarded.get(key, 0) | (3 << issued) & ~in_flight
                in_flight |= 3 << issued
                issued += 2
            if guarded:
                for reg, _ in step.writes:
                    guarded.pop((reg, False), None)
                    guarded.pop((reg, True), None)
        return in_flight

    def _ahead_of_results(self, step: Step) -> int:
        """The events that the queues put before the writing of this step's results."""
        unit = step.unit
        return self._read_queues.get(unit.read_queue, 0) | self._result_queues.get(unit.queue, 0)

    def _everything(self) -> int:
        everything = 0
        for events in self._using.values():
            everything |= events
        return everything

    def _wait(self, step: Step, conflicts: int, in_flight: int, start: int, issued: int) -> int:
        """Record the wait that retires `conflicts`, and return what is then still in flight.

        The events from `start` to `issued` are those of this run so far: the youngest of all.
        """
        wait = self.at[step] = Wait([], in_flight)
        recent = (1 << issued) - (1 << start)
        while left := conflicts & in_flight:
            number = (left & recent or left).bit_length() - 1
            if start <= number < issued and self._is_streamed(number):
                number = self._latest_arrived(number, issued)
            wait.needed.append(number)
            event = self.events[number]
            if start <= number < issued:
                older = ~((1 << issued) - (1 << number))
            else:
                older = (1 << number) - (1 << event.run_start) & ~recent
            in_flight &= ~(
                (3 << number - 1 if event.writes else 1 << number) | self._queued(event) & older
            )
        return in_flight

    def _is_streamed(self, number: int) -> bool:
        return self.events[number].writes and STREAMED in self.events[number].step.instr.notes

    def _latest_arrived(self, number: int, issued: int) -> int:
        """A later result of the stream that is surely there too. One wait then serves for many."""
        later = filter(self._is_streamed, range(issued - 1, number, -1))
        return next(islice(later, _STREAM_DEPTH, None), number)

    def _queued(self, event: Event) -> int:
        """The events that are done once `event` is, if they were issued before it."""
        unit = event.step.unit
        reads = self._read_queues.get(unit.read_queue, 0)
        return reads | self._result_queues.get(unit.queue, 0) if event.writes else reads
