"""Check that waits cover every instruction of variable latency.

Such an instruction owes two things: to read its sources, and to write its results. A forward
dataflow keeps, as sets of bits, the debts that may be outstanding, and for each *barrier* those
that passing it would settle. A barrier is a wait on a scoreboard, or a DEPBAR that lets a few of
the latest groups stay in flight.

An instruction that raises a scoreboard puts behind it its own debts, and those of all that stand
before it in its in-order queues. That is how an instruction with no scoreboard can be safe.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Final

from gass.isa import wgmma
from gass.isa.instruction import SCOREBOARDS, Instr
from gass.isa.operands import Imm, Name, Reg
from gass.isa.timing import matches
from gass.isa.units import ACQUIRING, EARLY_PREDICATES, ORDERED, order_key
from gass.verify.hazard import Hazard
from gass.verify.program import Program, keeps_apart

_WGMMA_GROUPS: Final = "gsb0"
_SIGNALS: Final = {pattern.partition(".")[0] for each in ORDERED.values() for pattern in each}
_ACQUIRING: Final = {pattern.partition(".")[0] for pattern in ACQUIRING}

_State = tuple[int, ...]
"""The outstanding debts; those whose guard has changed since; those that a flush or a fence could
still overtake to its harm; and those that survive each barrier."""


def check_scoreboards(program: Program) -> Iterator[Hazard]:
    debts = _Debts(program)
    program.flow((0,) * (3 + len(debts.barriers)), debts.transfer, _join)
    for faults in debts.faults.values():
        for index, owed in faults:
            yield from debts.explain(index, owed)


def _join(one: _State, other: _State) -> _State:
    return tuple(a | b for a, b in zip(one, other))


def _counted_wait(instr: Instr) -> tuple[str, int] | None:
    """The counter that a DEPBAR names, and how many of its groups may stay in flight."""
    if matches(instr, "DEPBAR.LE") or matches(instr, "WARPGROUP.DEPBAR"):
        counter, count = instr.srcs[:2]
        assert isinstance(counter, Name) and isinstance(count, Imm)
        return counter.name, count.value
    return None


class _Debts:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.owners: list[int] = []
        """Owner n owes its reading as bit 2n, and its writing as bit 2n + 1."""
        self.number: dict[int, int] = {}
        self.reading: dict[Reg, int] = defaultdict(int)
        self.writing: dict[Reg, int] = defaultdict(int)
        self.products = 0
        self.read_queues: dict[str, int] = defaultdict(int)
        self.result_queues: dict[str, int] = defaultdict(int)
        self.awaited_by: dict[str, int] = defaultdict(int)
        self.guarded_by: dict[Reg, list[int]] = defaultdict(lambda: [0, 0])
        """For each predicate, the debts of instructions that it guards, plain and negated."""
        self.barriers = {(f"SB{board}", 0): board for board in range(SCOREBOARDS)}
        self.counted_waits: dict[int, int] = {}
        self.faults: dict[int, list[tuple[int, int]]] = {}
        for index in program.reachable():
            unit = program.units[index]
            if unit.variable or unit.kind == "wgmma":
                self._add_owner(index)
            elif wait := _counted_wait(program.instrs[index]):
                for count in range(wait[1] + 1):
                    self.barriers.setdefault((wait[0], count), len(self.barriers))
                self.counted_waits[index] = self.barriers[wait]
        self.ladders: dict[str, list[int]] = defaultdict(list)
        """For each counter, its barriers by the count that they allow."""
        for (counter, _), barrier in self.barriers.items():
            self.ladders[counter].append(barrier)

    def _add_owner(self, index: int) -> None:
        instr, unit = self.program.instrs[index], self.program.units[index]
        self.number[index] = 2 * len(self.owners)
        self.owners.append(index)
        read, write = 1 << self.number[index], 2 << self.number[index]
        if unit.kind == "wgmma":
            self.products |= read | write
        for reg, _ in self.program.reads[index]:
            if unit.reads_late(reg):
                self.reading[reg] |= read
        for reg, _ in self.program.writes[index]:
            early = reg.kind == "P" and instr.op in EARLY_PREDICATES
            self.writing[reg] |= read if early else write
        if unit.read_queue:
            self.read_queues[unit.read_queue] |= read
        if unit.queue:
            self.result_queues[unit.queue] |= write
        if instr.guard is not None:
            self.guarded_by[instr.guard.regs[0]][instr.guard.neg] |= read | write
        if instr.op in _SIGNALS and not self._is_reduction(index):
            for op, patterns in ORDERED.items():
                if any(matches(instr, pattern) for pattern in patterns):
                    self.awaited_by[op] |= read if instr.op == "MEMBAR" else write

    def _is_reduction(self, index: int) -> bool:
        """Whether it is an atomic whose value nothing takes or awaits: that acquires nothing."""
        instr = self.program.instrs[index]
        silent = self.program.controls[index].write is None
        return instr.op.startswith("ATOM") and instr.defs[-1].regs[0].fixed and silent

    def transfer(self, block: range, state: _State) -> _State:
        program, guarded_by = self.program, self.guarded_by
        owed, reguarded, unordered, *survivors = state
        behind = [owed & ~each for each in survivors]
        faults = self.faults[block.start] = []
        for index in block:
            if wait := program.waits[index]:
                for board in range(SCOREBOARDS):
                    if wait >> board & 1:
                        owed &= ~behind[board]
            if index in self.counted_waits and program.instrs[index].guard is None:
                owed &= ~behind[self.counted_waits[index]]
            if owed and (fault := self._conflicts(index, reguarded, unordered) & owed):
                faults.append((index, fault))
            if unordered:
                unordered &= ~self._superseded(program.instrs[index])
            if index in self.number:
                own = 3 << self.number[index]
                unordered |= own
                reguarded &= ~own | owed
                owed |= own
                behind = [each & ~own for each in behind]
                self._raise_counters(index, owed, behind)
                owed &= ~self._settled_in_passing(index)
            if guarded_by:
                for reg, _ in program.writes[index]:
                    if reg in guarded_by:
                        reguarded |= guarded_by[reg][0] | guarded_by[reg][1]
        return owed, reguarded & owed, unordered & owed, *(owed & ~each for each in behind)

    def _superseded(self, instr: Instr) -> int:
        """The debts that, from here on, matter only for their registers."""
        if instr.op == "MEMBAR":  # it orders them before whatever follows it
            return -1
        acquires = instr.op in _ACQUIRING and any(matches(instr, each) for each in ACQUIRING)
        return self.awaited_by["CCTL"] if acquires else 0

    def _settled_in_passing(self, index: int) -> int:
        """The debts that are settled, with no scoreboard, before the warp goes on."""
        unit = self.program.units[index]
        reads = self.read_queues.get(unit.read_queue, 0)
        if unit.variable and self.program.controls[index].stall == 0:
            return 3 << self.number[index] | reads | self.result_queues.get(unit.queue, 0)
        return reads if unit.drains and self.program.instrs[index].guard is None else 0

    def _conflicts(self, index: int, reguarded: int, unordered: int) -> int:
        """The debts that must be settled before an instruction issues."""
        program, reading, writing = self.program, self.reading, self.writing
        instr, unit = program.instrs[index], program.units[index]
        opposed = 0
        if (guard := instr.guard) is not None and guard.regs[0] in self.guarded_by:
            opposed = self.guarded_by[guard.regs[0]][not guard.neg] & ~reguarded

        def meeting(reg: Reg, debts: int) -> int:
            apart = opposed and guard is not None and keeps_apart(guard.regs[0], reg)
            return debts & ~opposed if apart else debts

        conflicts = 0
        for reg, _ in program.writes[index]:
            if debts := reading.get(reg, 0) | writing.get(reg, 0):
                conflicts |= meeting(reg, debts)
        queued = self.result_queues.get(unit.queue, 0)
        if conflicts and index in self.number:  # its results come after all before it in its queues
            conflicts &= ~(self.read_queues.get(unit.read_queue, 0) | queued)
        for reg, _ in program.reads[index]:
            if reg in writing:
                chained = unit.kind == "wgmma" and reg in instr.defs[0].regs
                conflicts |= meeting(reg, writing[reg] & ~queued if chained else writing[reg])
        if wgmma.is_fence(instr):
            conflicts |= self._handed_over(index)
        return conflicts | self.awaited_by.get(order_key(instr), 0) & unordered

    def _handed_over(self, fence: int) -> int:
        """A warp gives up its registers at the fence: other warps may then start the products."""
        conflicts = 0
        for index in range(fence + 1, len(self.program.instrs)):
            instr = self.program.instrs[index]
            if instr.op in ("WARPGROUP", "BRA", "EXIT"):
                break
            if instr.op in wgmma.PRODUCTS:
                for reg in instr.written():
                    conflicts |= self.reading.get(reg, 0) | self.writing.get(reg, 0)
        return conflicts & ~self.products

    def _raise_counters(self, index: int, owed: int, behind: list[int]) -> None:
        instr, unit = self.program.instrs[index], self.program.units[index]
        control = self.program.controls[index]
        reads = owed & self.read_queues.get(unit.read_queue, 0)
        results = owed & self.result_queues.get(unit.queue, 0)
        read = 1 << self.number[index]
        raised = [
            (f"SB{control.read}", reads, read),
            (f"SB{control.write}", reads | results, 3 * read),
        ]
        if unit.kind == "wgmma" and Name(_WGMMA_GROUPS) in instr.srcs:
            raised.append((_WGMMA_GROUPS, reads | results, 3 * read))
        for counter, queued, own in raised:
            if ladder := self.ladders.get(counter):
                for count in range(len(ladder) - 1, 0, -1):
                    behind[ladder[count]] |= behind[ladder[count - 1]] & queued
                behind[ladder[0]] |= queued | own

    def explain(self, index: int, owed: int) -> Iterator[Hazard]:
        program = self.program
        reads, writes = (
            [reg for reg, _ in each[index]] for each in (program.reads, program.writes)
        )
        if wgmma.is_fence(program.instrs[index]):
            writes = list(self.reading | self.writing)
        while owed:
            bit = owed.bit_length() - 1
            owed &= ~(3 << (bit & ~1))  # one report for both of an owner's debts
            owner = self.owners[bit // 2]
            clashes = [
                (kind, f"{reg} may not yet have been {done}")
                for kind, regs, debts, done in (
                    ("read after write", reads, self.writing, "written"),
                    ("write after write", writes, self.writing, "written"),
                    ("write after read", writes, self.reading, "read"),
                )
                for reg in regs
                if debts.get(reg, 0) >> bit & 1
            ]
            kind, detail = (
                clashes[0] if clashes else ("order", "the producer may not have finished")
            )
            yield program.hazard(kind, detail, owner, index, program.distance(owner, index))
