"""Find what each instruction must wait for, as if there were no end of scoreboards.

A variable-latency instruction has two *events* ahead of it: its sources have been read, and its
results have been written. A forward dataflow tracks the events that may be pending, as a set of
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
from functools import reduce
from heapq import heappop, heappush
from itertools import islice
from operator import or_
from typing import Final

from gass.isa.attributes import STREAMED
from gass.isa.effects import PURE
from gass.isa.operands import Reg
from gass.isa.ordering import awaited_signals, raised_signals
from gass.passes.analysis.timing_model import SOURCE_READ_CYCLES
from gass.passes.hazards.blocks import BasicBlock, ControlNode

_STREAM_DEPTH: Final = 3
"""How many of a stream's results may be on their way at once."""


@dataclass(slots=True, eq=False)
class Event:
    node: ControlNode
    writes: bool
    """Whether this is the writing of the results, or else the reading of the sources."""
    latency: int
    """The cycles that it typically takes."""
    block_start: int
    """The number of the first event in its block. Events are numbered in the order of the code."""


@dataclass(slots=True)
class Wait:
    needed: list[int]
    """The events to wait for."""
    pending: int
    """The set of all that may be pending here."""


def members(bits: int) -> Iterator[int]:
    """The members of a set of bits, highest first."""
    while bits:
        top = bits.bit_length() - 1
        yield top
        bits ^= 1 << top


def flow_forward(blocks: list[BasicBlock], transfer: Callable[[BasicBlock, int], int]) -> None:
    """Push sets of bits along the edges until they stop growing.

    The last call of `transfer` on each block is with its final set.
    """
    entering = [0] * len(blocks)
    work = list(range(len(blocks)))
    queued = set(work)
    while work:
        block = blocks[heappop(work)]
        queued.remove(block.index)
        leaving = transfer(block, entering[block.index])
        for successor in block.successors:
            if leaving & ~entering[successor.index]:
                entering[successor.index] |= leaving
                if successor.index not in queued:
                    queued.add(successor.index)
                    heappush(work, successor.index)


class Waits:
    """The events of a function, and for each node that has one, its wait."""

    def __init__(self, blocks: list[BasicBlock], draining: Container[ControlNode] = ()) -> None:
        self._draining = draining
        """Nodes that wait for everything, as a call does."""
        self.events: list[Event] = []
        self.at: dict[ControlNode, Wait] = {}
        self.first_event: dict[ControlNode, int] = {}
        """For each variable-latency node, its reading event. Its writing event is the next."""
        self._block_starts: list[int] = []
        self._writing: dict[Reg, int] = defaultdict(int)
        self._using: dict[Reg, int] = defaultdict(int)
        self._result_queues: dict[str, int] = defaultdict(int)
        self._read_queues: dict[str, int] = defaultdict(int)
        self._signals: dict[str, int] = defaultdict(int)
        self._manual = 0
        self._uniform_writes = 0
        """Writes to what all lanes share, which must be over before the lanes can part."""
        self._uniform_reads = 0
        """Late reads of uniform registers, which lanes on another path might overwrite."""
        for block in blocks:
            self._block_starts.append(len(self.events))
            for node in block.nodes:
                if node.unit.variable:
                    self._add_events(node)
        flow_forward(blocks, self._transfer)

    def _add_events(self, node: ControlNode) -> None:
        number = self.first_event[node] = len(self.events)
        read, written, unit = 1 << number, 2 << number, node.unit
        self.events.append(Event(node, False, SOURCE_READ_CYCLES, self._block_starts[-1]))
        self.events.append(Event(node, True, unit.latency, self._block_starts[-1]))
        if node.manual:
            self._manual |= read | written
            if node.control.write is None:
                written = 0  # the author must rely on a queue, which is for the verifier to check
            if node.control.read is None:
                read = written
        for reg, _ in node.reads:
            if unit.reads_late(reg):
                self._using[reg] |= read
                if reg.kind == "UR":
                    self._uniform_reads |= read
        for reg, _ in node.writes:
            self._writing[reg] |= written
            self._using[reg] |= written
            if reg.kind in ("UR", "UP"):
                self._uniform_writes |= written
        if unit.read_queue:
            self._read_queues[unit.read_queue] |= 1 << number
        if unit.queue:
            self._result_queues[unit.queue] |= 2 << number
        for signal in raised_signals(node.instr):
            self._signals[signal] |= read if node.opcode.is_memory_barrier else written

    def _transfer(self, block: BasicBlock, pending: int) -> int:
        start = issued = self._block_starts[block.index]
        guarded: dict[tuple[Reg, bool], int] = {}  # events, by their guard, while it is unchanged
        for node in block.nodes:
            guard = node.instr.guard
            if pending:
                conflicts = self._register_conflicts(node)
                if guard is not None and guarded and node.unit.lanewise:
                    conflicts &= ~guarded.get((guard.regs[0], not guard.neg), 0)
                if node.opcode.effects is not PURE or self._draining:
                    conflicts |= self._other_conflicts(node)
                if node.manual:
                    conflicts &= ~self._manual
                if conflicts & pending:
                    pending = self._wait(node, conflicts, pending, start, issued)
                elif node in self.at:
                    del self.at[node]
            if node.unit.variable:
                if guard is not None and node.unit.lanewise:
                    key = guard.regs[0], guard.neg
                    # One still pending from the last turn of a loop had another guard value.
                    guarded[key] = guarded.get(key, 0) | (3 << issued) & ~pending
                pending |= 3 << issued
                issued += 2
            if guarded:
                for reg, _ in node.writes:
                    guarded.pop((reg, False), None)
                    guarded.pop((reg, True), None)
        return pending

    def _register_conflicts(self, node: ControlNode) -> int:
        writing, using, unit = self._writing, self._using, node.unit
        conflicts = 0
        for reg, _ in node.writes:
            if reg in using:
                conflicts |= using[reg]
        if conflicts and unit.variable:  # its queues put these before the writing of its results
            conflicts &= ~self._read_queues.get(unit.read_queue, 0)
            conflicts &= ~self._result_queues.get(unit.queue, 0)
        for reg, _ in node.reads:
            if reg in writing:
                conflicts |= writing[reg]
        return conflicts

    def _other_conflicts(self, node: ControlNode) -> int:
        """The events that must come first, though they share no register with `node`."""
        opcode, conflicts = node.opcode, 0
        if opcode.drains_scoreboards or node in self._draining:
            conflicts = reduce(or_, self._using.values(), 0)
        if opcode.ordered_after:
            for signal in awaited_signals(node.instr):
                conflicts |= self._signals[signal]
        if opcode.is_branch or opcode.is_exit:
            conflicts |= self._uniform_writes | self._uniform_reads
        elif opcode.yields:
            conflicts |= self._uniform_reads
        return conflicts

    def _wait(
        self, node: ControlNode, conflicts: int, pending: int, start: int, issued: int
    ) -> int:
        """Record the wait that retires `conflicts`, and return what is then still pending.

        The events from `start` to `issued` are those of this block so far: the youngest of all.
        """
        wait = self.at[node] = Wait([], pending)
        recent = (1 << issued) - (1 << start)
        while left := conflicts & pending:
            number = (left & recent or left).bit_length() - 1
            if start <= number < issued and self._is_streamed(number):
                number = self._latest_arrived(number, issued)
            wait.needed.append(number)
            event = self.events[number]
            if start <= number < issued:
                older = ~((1 << issued) - (1 << number))
            else:
                older = (1 << number) - (1 << event.block_start) & ~recent
            pending &= ~(
                (3 << number - 1 if event.writes else 1 << number) | self._queued(event) & older
            )
        return pending

    def _is_streamed(self, number: int) -> bool:
        return self.events[number].writes and self.events[number].node.instr.has(STREAMED)

    def _latest_arrived(self, number: int, issued: int) -> int:
        """A later result of the stream that is surely there too. One wait then serves for many."""
        later = filter(self._is_streamed, range(issued - 1, number, -1))
        return next(islice(later, _STREAM_DEPTH, None), number)

    def _queued(self, event: Event) -> int:
        """The events that are done once `event` is, if they were issued before it."""
        unit = event.node.unit
        reads = self._read_queues.get(unit.read_queue, 0)
        return reads | self._result_queues.get(unit.queue, 0) if event.writes else reads
