"""Check that waits cover every instruction of variable latency.

Such an instruction has two *accesses* that happen some time after it issues: the reading of its
sources, and the writing of its results. A forward dataflow keeps, as sets of bits, the accesses
that may be pending, and for each *wait* those that it covers. A wait is for a scoreboard to fall to
zero, or is a DEPBAR that lets a few of the latest groups stay pending.

A scoreboard covers the accesses of the instruction that raises it, and of all that stand before
that one in its in-order queues. That is how an instruction with no scoreboard can be safe.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from gass.isa import wgmma
from gass.isa.instruction import SCOREBOARDS, Instr
from gass.isa.opcodes import STRONG_READS
from gass.isa.operands import PT, Imm, Name, Reg
from gass.isa.ordering import awaited_signals, is_acquiring, raised_signals
from gass.isa.queries import result
from gass.verify.hazard import Hazard
from gass.verify.program import DecodedKernel, keeps_apart

_State = tuple[int, ...]
"""The pending accesses; those whose guard has changed since; those that a flush or a fence could
still overtake to its harm; and those that each wait leaves pending."""


def check_scoreboards(program: DecodedKernel) -> Iterator[Hazard]:
    accesses = _PendingAccesses(program)
    program.flow((0,) * (3 + len(accesses.waits)), accesses.transfer, _join)
    for faults in accesses.faults.values():
        for index, pending in faults:
            yield from accesses.explain(index, pending)


def _join(one: _State, other: _State) -> _State:
    return tuple(a | b for a, b in zip(one, other))


def _counted_wait(instr: Instr) -> tuple[str, int] | None:
    """The counter that a DEPBAR names, and how many of its groups may stay pending."""
    if "LE" not in instr.mods or not (instr.opcode.awaits_count or instr.opcode.is_wgmma_sync):
        return None
    counter, count = instr.srcs[:2]
    assert isinstance(counter, Name) and isinstance(count, Imm)
    return counter.name, count.value


class _PendingAccesses:
    def __init__(self, program: DecodedKernel) -> None:
        self.program = program
        self.producers: list[int] = []
        """The instructions of variable latency. The nth reads as bit 2n, and writes as 2n + 1."""
        self.first_bit: dict[int, int] = {}
        self.reading: dict[Reg, int] = defaultdict(int)
        self.writing: dict[Reg, int] = defaultdict(int)
        self.wgmmas = 0
        self.read_queues: dict[str, int] = defaultdict(int)
        self.result_queues: dict[str, int] = defaultdict(int)
        self.signals: dict[str, int] = defaultdict(int)
        self.guarded_by: dict[Reg, list[int]] = defaultdict(lambda: [0, 0])
        """For each predicate, the accesses of instructions that it guards, plain and negated."""
        self.waits = {(f"SB{board}", 0): board for board in range(SCOREBOARDS)}
        """A number for each counter and count that is waited for."""
        self.counted_waits: dict[int, int] = {}
        self.faults: dict[int, list[tuple[int, int]]] = {}
        for index in program.reachable():
            unit = program.units[index]
            if unit.variable or unit.kind == "wgmma":
                self._add_producer(index)
            elif wait := _counted_wait(program.instrs[index]):
                for count in range(wait[1] + 1):
                    self.waits.setdefault((wait[0], count), len(self.waits))
                self.counted_waits[index] = self.waits[wait]
        self.waits_by_counter: dict[str, list[int]] = defaultdict(list)
        """In the order of the count that they allow."""
        for (counter, _), number in self.waits.items():
            self.waits_by_counter[counter].append(number)
        self.strong_reads = self._signalled(STRONG_READS)

    def _add_producer(self, index: int) -> None:
        program = self.program
        instr, unit, opcode = program.instrs[index], program.units[index], program.opcodes[index]
        bit = self.first_bit[index] = 2 * len(self.producers)
        self.producers.append(index)
        read, write = 1 << bit, 2 << bit
        if opcode.is_wgmma:
            self.wgmmas |= read | write
        for reg, _ in program.reads[index]:
            if unit.reads_late(reg):
                self.reading[reg] |= read
        for reg, _ in program.writes[index]:
            self.writing[reg] |= read if opcode.has_early_predicate and reg.kind == "P" else write
        if unit.read_queue:
            self.read_queues[unit.read_queue] |= read
        if unit.queue:
            self.result_queues[unit.queue] |= write
        if instr.guard is not None:
            self.guarded_by[instr.guard.regs[0]][instr.guard.neg] |= read | write
        for signal in raised_signals(instr):
            if not self._is_reduction(index):
                self.signals[signal] |= read if opcode.is_memory_barrier else write

    def _is_reduction(self, index: int) -> bool:
        """Whether it is an atomic whose value nothing takes or awaits: that acquires nothing."""
        instr = self.program.instrs[index]
        silent = self.program.controls[index].write is None
        return instr.opcode.access == "atomic" and result(instr).regs[0].fixed and silent

    def _signalled(self, signals: tuple[str, ...]) -> int:
        accesses = 0
        for signal in signals:
            accesses |= self.signals[signal]
        return accesses

    def transfer(self, block: range, state: _State) -> _State:
        program, guarded_by, first_bit = self.program, self.guarded_by, self.first_bit
        pending, reguarded, unordered, *survivors = state
        covered = [pending & ~each for each in survivors]
        faults = self.faults[block.start] = []
        for index in block:
            if pending:
                if wait := program.waits[index]:
                    for board in range(SCOREBOARDS):
                        if wait >> board & 1:
                            pending &= ~covered[board]
                if index in self.counted_waits and program.instrs[index].guard is None:
                    pending &= ~covered[self.counted_waits[index]]
            if pending and (fault := self._conflicts(index, reguarded, unordered) & pending):
                faults.append((index, fault))
            # After these, some earlier accesses matter only for their registers.
            if program.opcodes[index].is_memory_barrier:
                unordered = 0
            elif unordered & self.strong_reads and is_acquiring(program.instrs[index]):
                unordered &= ~self.strong_reads
            if index in first_bit:
                own = 3 << first_bit[index]
                unordered |= own
                reguarded &= ~own | pending
                pending |= own
                covered = [each & ~own if each & own else each for each in covered]
                self._raise_counters(index, pending, covered)
                pending &= ~self._done_in_passing(index)
            if guarded_by:
                for reg, _ in program.writes[index]:
                    if reg in guarded_by:
                        reguarded |= guarded_by[reg][0] | guarded_by[reg][1]
        survivors = [pending & ~each for each in covered]
        return pending, reguarded & pending, unordered & pending, *survivors

    def _done_in_passing(self, index: int) -> int:
        """The accesses that are over, with no scoreboard, before the warp goes on."""
        unit = self.program.units[index]
        reads = self.read_queues.get(unit.read_queue, 0)
        if unit.variable and self.program.controls[index].stall == 0:
            return 3 << self.first_bit[index] | reads | self.result_queues.get(unit.queue, 0)
        return reads if unit.drains and self.program.instrs[index].guard is None else 0

    def _conflicts(self, index: int, reguarded: int, unordered: int) -> int:
        """The accesses that must be over before an instruction issues."""
        program, reading, writing = self.program, self.reading, self.writing
        instr, unit, opcode = program.instrs[index], program.units[index], program.opcodes[index]
        guard, opposed = PT, 0
        if instr.guard is not None and (guard := instr.guard.regs[0]) in self.guarded_by:
            opposed = self.guarded_by[guard][not instr.guard.neg] & ~reguarded

        conflicts = 0
        for reg, _ in program.writes[index]:
            if found := reading.get(reg, 0) | writing.get(reg, 0):
                apart = opposed and keeps_apart(guard, reg)
                conflicts |= found & ~opposed if apart else found
        queued = self.result_queues.get(unit.queue, 0)
        if conflicts and index in self.first_bit:  # its results follow all before it in its queues
            conflicts &= ~(self.read_queues.get(unit.read_queue, 0) | queued)
        for reg, _ in program.reads[index]:
            if reg in writing:
                chained = opcode.is_wgmma and reg in result(instr).regs
                found = writing[reg] & ~queued if chained else writing[reg]
                apart = opposed and keeps_apart(guard, reg)
                conflicts |= found & ~opposed if apart else found
        if opcode.is_wgmma_sync and wgmma.is_fence(instr):
            conflicts |= self._handed_over(index)
        if opcode.ordered_after:
            conflicts |= self._signalled(awaited_signals(instr)) & unordered
        return conflicts

    def _handed_over(self, fence: int) -> int:
        """A warp gives up its registers at the fence: other warps may then start the wgmmas."""
        conflicts = 0
        for index in range(fence + 1, len(self.program.instrs)):
            opcode = self.program.opcodes[index]
            if opcode.is_wgmma_sync or opcode.is_branch or opcode.is_exit:
                break
            if opcode.is_wgmma:
                for reg in self.program.instrs[index].written():
                    conflicts |= self.reading.get(reg, 0) | self.writing.get(reg, 0)
        return conflicts & ~self.wgmmas

    def _raise_counters(self, index: int, pending: int, covered: list[int]) -> None:
        instr, unit = self.program.instrs[index], self.program.units[index]
        control = self.program.controls[index]
        reads = pending & self.read_queues.get(unit.read_queue, 0)
        both = reads | pending & self.result_queues.get(unit.queue, 0)
        read = 1 << self.first_bit[index]
        raised = []
        if control.read is not None:
            raised.append((f"SB{control.read}", reads, read))
        if control.write is not None:
            raised.append((f"SB{control.write}", both, 3 * read))
        if unit.kind == "wgmma" and wgmma.closes_group(instr):
            raised.append((wgmma.COUNTER.name, both, 3 * read))
        for counter, queued, own in raised:
            if waits := self.waits_by_counter.get(counter):
                for count in range(len(waits) - 1, 0, -1):
                    covered[waits[count]] |= covered[waits[count - 1]] & queued
                covered[waits[0]] |= queued | own

    def explain(self, index: int, pending: int) -> Iterator[Hazard]:
        program = self.program
        reads, writes = (
            [reg for reg, _ in each[index]] for each in (program.reads, program.writes)
        )
        if wgmma.is_fence(program.instrs[index]):
            writes = list(self.reading | self.writing)
        while pending:
            bit = pending.bit_length() - 1
            pending &= ~(3 << (bit & ~1))  # one report for both of a producer's accesses
            producer = self.producers[bit // 2]
            clashes = [
                (kind, f"{reg} may not yet have been {done}")
                for kind, regs, accesses, done in (
                    ("read after write", reads, self.writing, "written"),
                    ("write after write", writes, self.writing, "written"),
                    ("write after read", writes, self.reading, "read"),
                )
                for reg in regs
                if accesses.get(reg, 0) >> bit & 1
            ]
            kind, detail = (
                clashes[0] if clashes else ("order", "the producer may not have finished")
            )
            yield program.hazard(kind, detail, producer, index, program.distance(producer, index))
