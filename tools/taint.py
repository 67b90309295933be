"""Prove that a mutant can spoil only data: never an address, a branch or a loop counter.

A backward dataflow finds the *vital* registers at each point: those whose value may reach anything
but the data of a store, through registers or through memory. A mutant is contained if no access
that its edits could disturb is vital. What could be disturbed is judged by bounds well beyond any
latency, so as not to rest on the tables that the mutants are there to test.
"""

from gass.isa.effects import effects
from gass.isa.queries import address_registers
from tools.mutants import slotted

_TENSOR_REACH_CYCLES = 32


def _reach(unit, reg):
    """More cycles than a fixed-latency access can take."""
    if unit.pipe == "tensor":
        return _TENSOR_REACH_CYCLES
    return 16 if reg.kind != "R" or unit.kind == "fp64" else 8


class Taint:
    def __init__(self, program):
        self.program = program
        self.indices = list(program.reachable())
        self.predecessors = {index: [] for index in self.indices}
        for index in self.indices:
            for successor in program.successors(index):
                self.predecessors[successor].append(index)
        self.reads = [{reg for reg, _ in each} for each in program.reads]
        self.writes = [{reg for reg, _ in each} for each in program.writes]
        self.vital_spaces = set()
        self.before = {index: set() for index in self.indices}
        self.after = {index: set() for index in self.indices}
        self.vital_reads = {index: set() for index in self.indices}
        while self._sweep():
            pass

    def _size(self):
        return len(self.vital_spaces) + sum(map(len, self.before.values()))

    def _sweep(self):
        size = self._size()
        for index in reversed(self.indices):
            instr, after = self.program.instrs[index], self.after[index]
            after.update(*(self.before[each] for each in self.program.successors(index)))
            touches = effects(instr)
            matters = after & self.writes[index] or (
                not touches.pinned and touches.writes & self.vital_spaces
            )
            if matters and self.program.units[index].pipe == "lsu":
                self.vital_spaces |= touches.reads
            self.vital_reads[index] = self.reads[index] if matters else self._steering(index)
            surviving = after if instr.guard is not None else after - self.writes[index]
            self.before[index] |= surviving | self.vital_reads[index]
        return self._size() > size

    def _steering(self, index):
        """The sources that decide where an instruction goes, or whether the warp meets at it."""
        instr, unit = self.program.instrs[index], self.program.units[index]
        guard = set(instr.guard.regs if instr.guard else ())
        if instr.opcode.access in ("store", "atomic", "reduction"):
            address = {reg for src in address_registers(instr) for reg in src.regs}
            return {r for r in self.reads[index] if r in address or r.kind != "R"}
        if unit.pipe in ("lsu", "constant", "branch", "async") and not instr.opcode.is_shuffle:
            return self.reads[index]
        return guard & self.reads[index] if effects(instr).convergent else set()

    def contains(self, mutant):
        """Whether the mutant is sure to leave addresses and control flow alone."""
        if len(mutant.edits) > 1:  # each could widen the others' damage
            return False
        ((index, new),) = mutant.edits.items()
        old = self.program.controls[index]
        dropped, flagged = old.wait & ~new.wait, new.reuse & ~old.reuse
        faster = new.stall < old.stall or old.yields != new.yields
        return (
            (not faster or self._stall_contained(index, new.stall))
            and (not dropped or self._wait_contained(index, dropped))
            and (not flagged or self._reuse_contained(index, flagged))
        )

    def _within(self, start, neighbours, cost):
        """The least cycles to each instruction within reach of `start`."""
        nearest, work = {}, list(start)
        while work:
            index, cycles = work.pop()
            if cycles < nearest.get(index, _TENSOR_REACH_CYCLES):
                nearest[index] = cycles
                work += [(each, cycles + cost(index, each)) for each in neighbours(index)]
        return nearest

    def _stall_contained(self, index, stall):
        program, cycles = self.program, self.program.cycles
        if program.units[index].variable or not program.units[index].reuses:
            return False
        earlier = self._within([(index, 0)], self.predecessors.get, lambda _, to: cycles[to])
        starts = [(each, stall) for each in program.successors(index)]
        later = self._within(starts, program.successors, lambda at, _: cycles[at])
        for first, behind in earlier.items():
            unit = program.units[first]
            for second, ahead in later.items():
                gap = behind + ahead
                close = {reg for reg in self.writes[first] if gap < _reach(unit, reg)}
                if close & (self.vital_reads[second] | self.writes[second] & self.after[second]):
                    return False
                if gap < 8 and self.vital_reads[first] & self.writes[second]:
                    return False
        return True

    def _wait_contained(self, index, dropped):
        """The late accesses may fall anywhere up to the next wait on the same scoreboards."""
        program = self.program
        exposed, work = set(), [(index, dropped)]
        seen = set(work)
        while work:
            at, boards = work.pop()
            exposed.add(at)
            for each in program.successors(at):
                left = boards & ~(0 if each == index else program.controls[each].wait)
                exposed.add(each)
                if left and (each, left) not in seen:
                    seen.add((each, left))
                    work.append((each, left))
        vital = set().union(*(self.before[each] for each in exposed))
        overwritten = set().union(*(self.writes[each] for each in exposed))
        return not any(
            (writing and self.writes[late] & vital)
            or (reading and self.vital_reads[late] & overwritten)
            for late, reading, writing in self._pending(index, dropped)
        )

    def _pending(self, index, dropped):
        """The instructions that may have relied on the wait, and for which of their accesses.

        They are those that raise the scoreboards, and any before those in the same pipe whose own
        scoreboards have not been waited for.
        """
        program = self.program
        start = program.controls[index].wait & ~dropped, frozenset()
        work = [(each, *start) for each in self.predecessors[index]]
        seen = set(work)
        while work:
            at, waited, pipes = work.pop()
            control, unit = program.controls[at], program.units[at]
            read, write = (
                0 if board is None else 1 << board for board in (control.read, control.write)
            )
            if (read | write) & dropped & ~waited:
                pipes |= {unit.pipe}
            if unit.variable and unit.pipe in pipes and not write & waited:
                yield at, not read & waited, True
            waited |= control.wait & ~dropped if at == index else control.wait
            if pipes or dropped & ~waited:
                fresh = {(each, waited, pipes) for each in self.predecessors[at]} - seen
                seen |= fresh
                work += fresh

    def _reuse_contained(self, index, slot):
        """No vital read of the register may come before its entry is displaced, in this block."""
        program = self.program
        reg = slotted(program, program.instrs[index])[slot]
        while program.successors(index) == [index + 1]:
            index += 1
            if reg in self.vital_reads[index]:
                return False
            instr = program.instrs[index]
            other = slotted(program, instr).get(slot)
            displaces = other and other.index % 2 == reg.index % 2 and instr.guard is None
            unit = program.units[index]
            kept = program.controls[index].reuse & slot
            if displaces and unit.reuses and unit.collector == "core" and not kept:
                return True
        return False
