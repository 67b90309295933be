"""Check that stalls keep dependent instructions as far apart as the timing tables ask.

Each block is swept with a record of who last touched each register. At its end, every path onward
is followed for as many cycles as the longest latency.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from gass.isa.operands import Reg
from gass.isa.timing import BARRIER_DELAY, SCOREBOARD_DELAY, barrier_distance
from gass.verify.hazard import Hazard
from gass.verify.program import DecodedKernel, keeps_apart


class Rule(NamedTuple):
    kind: str
    distances: Mapping[int, Sequence[int]]
    """By earlier port and later port."""
    longest: int


class Rules(NamedTuple):
    raw: Rule
    waw: Rule
    guarded_waw: Rule
    war: Rule


class Shortfall(NamedTuple):
    kind: str
    reg: Reg
    earlier: int
    later: int
    ports: tuple[int, int]
    found: int
    needed: int


_Touches = dict[Reg, list[tuple[int, int, int]]]
"""For each register, in order: (time, port, instruction)."""


def check_distances(program: DecodedKernel) -> Iterator[Hazard]:
    timing = program.timing
    rules = Rules(
        Rule("read after write", timing.raw, timing.raw.longest),
        Rule("write after write", timing.waw, timing.waw.longest),
        Rule("guarded write after write", timing.guarded_waw, timing.guarded_waw.longest),
        Rule("write after read", timing.war, timing.war.longest),
    )
    worst: dict[tuple[str, int, int], Shortfall] = {}
    for each in sorted(shortfalls(program, rules), key=lambda each: each.found - each.needed):
        worst.setdefault((each.kind, each.earlier, each.later), each)
    for kind, reg, earlier, later, _, found, needed in worst.values():
        yield program.hazard(kind, f"{reg} is touched too soon", earlier, later, found, needed)
    yield from _missed_waits(program)
    yield from _missed_barriers(program)


def shortfalls(program: DecodedKernel, rules: Rules) -> list[Shortfall]:
    """Every pair of accesses to one register that some path brings closer than the rules allow."""
    found: list[Shortfall] = []
    for block in program.blocks.values():
        _Sweep(program, rules, found).run(block)
    return found


class _Sweep:
    """Checks all that comes after the accesses of one block."""

    def __init__(self, program: DecodedKernel, rules: Rules, found: list[Shortfall]) -> None:
        self.program = program
        self.rules = rules
        self.found = found
        self.written: _Touches = {}
        self.read: _Touches = {}
        self.block = range(0)
        self.path: tuple[int, ...] = ()
        """The instructions passed since the end of the block."""

    def run(self, block: range) -> None:
        program, written, read = self.program, self.written, self.read
        self.block = block
        time = 0
        for index in block:
            self._check(index, time)
            for reg, port in program.reads[index]:
                read.setdefault(reg, []).append((time, port, index))
            for reg, port in program.writes[index]:
                if program.instrs[index].guard is None:
                    written[reg] = [(time, port, index)]
                else:
                    written.setdefault(reg, []).append((time, port, index))
            time += program.cycles[index]

        horizon = time + max(rule.longest for rule in self.rules) - 1
        paths = [(index, time, self.path) for index in program.successors(block[-1])]
        while paths:
            index, time, self.path = paths.pop()
            self._check(index, time)
            time += program.cycles[index]
            if time < horizon:
                paths += [(each, time, (*self.path, index)) for each in program.successors(index)]

    def _check(self, index: int, time: int) -> None:
        written, read = self.written, self.read
        raw, waw, guarded_waw, war = self.rules
        if self.program.instrs[index].guard is not None:
            waw = guarded_waw
        for reg, port in self.program.reads[index]:
            if reg in written and time - written[reg][-1][0] < raw.longest:
                self._compare(raw, written[reg], reg, port, index, time)
        for reg, port in self.program.writes[index]:
            if reg in written and time - written[reg][-1][0] < waw.longest:
                self._compare(waw, written[reg], reg, port, index, time)
            if reg in read and time - read[reg][-1][0] < war.longest:
                self._compare(war, read[reg], reg, port, index, time)

    def _compare(
        self,
        rule: Rule,
        touches: list[tuple[int, int, int]],
        reg: Reg,
        port: int,
        index: int,
        time: int,
    ) -> None:
        kind, distances, longest = rule
        for then, earlier_port, earlier in reversed(touches):
            found = time - then
            if found >= longest:
                return
            needed = distances[earlier_port][port]
            if found < needed and self._depends(earlier, index, reg):
                self.found.append(
                    Shortfall(kind, reg, earlier, index, (earlier_port, port), found, needed)
                )

    def _depends(self, earlier: int, later: int, reg: Reg) -> bool:
        """False if the register was replaced in between, or no lane runs both instructions."""
        program = self.program
        inside = (
            self.block.stop if self.path or later <= earlier or later not in self.block else later
        )
        between = [*range(earlier + 1, inside), *self.path]
        first, second = program.instrs[earlier].guard, program.instrs[later].guard
        opposed = (
            first is not None
            and second is not None
            and first.regs == second.regs != (reg,)
            and first.neg != second.neg
            and keeps_apart(first.regs[0], reg)
        )
        for index in (earlier, *between):
            for other, _ in program.writes[index]:
                guard = program.instrs[index].guard
                if other is reg and index != earlier and guard is None:
                    return False
                if first is not None and other in first.regs:
                    opposed = False
        return not opposed


def _missed_waits(program: DecodedKernel) -> Iterator[Hazard]:
    """A scoreboard takes time to rise, and a wait that comes before it has risen is lost."""
    for index in program.reachable():
        control, cycles = program.controls[index], program.cycles[index]
        if cycles >= SCOREBOARD_DELAY or not program.units[index].variable:
            continue
        raised = [board for board in (control.write, control.read) if board is not None]
        for board, waiter in product(raised, program.successors(index)):
            if program.controls[waiter].wait >> board & 1:
                detail = f"scoreboard {board} has not yet risen"
                yield program.hazard("missed wait", detail, index, waiter, cycles, SCOREBOARD_DELAY)


def _missed_barriers(program: DecodedKernel) -> Iterator[Hazard]:
    for barrier in program.reachable():
        paths = [(barrier, 0)] if program.opcodes[barrier].is_barrier else []
        while paths:
            index, time = paths.pop()
            if time < (needed := barrier_distance(program.instrs[barrier], program.instrs[index])):
                detail = "the barrier does not yet hold the warp"
                yield program.hazard("missed barrier", detail, barrier, index, time, needed)
            if (time := time + program.cycles[index]) < BARRIER_DELAY:
                paths += [(after, time) for after in program.successors(index)]
