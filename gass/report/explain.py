"""Why each control code is as it is: who waits for whom, and what each stall covers."""

from __future__ import annotations

from dataclasses import dataclass

from gass.isa.operands import Name, Reg
from gass.isa.queries import awaited_counters
from gass.isa.timing import SCOREBOARD_DELAY
from gass.passes.analysis.nodes import Node
from gass.passes.analysis.register_history import RegisterHistory
from gass.report.code import Code


@dataclass(frozen=True, slots=True, order=True)
class Signal:
    """An instruction raises a scoreboard until it has read its sources, or written its results."""

    counter: str
    raiser: int
    until_read: bool


@dataclass(frozen=True, slots=True)
class Dependence:
    """A fixed-latency result, and a reader that could come no sooner."""

    producer: int
    reg: Reg
    consumer: int
    cycles: int


def find_waits(code: Code) -> dict[int, list[Signal]]:
    """For each instruction that waits, the signals that may be raised on some path to it."""
    waits: dict[int, list[Signal]] = {}

    def transfer(span: range, entering: frozenset[Signal]) -> frozenset[Signal]:
        raised = set(entering)
        for at in span:
            if awaited := awaited_counters(code.instrs[at]):
                waits[at] = sorted(signal for signal in raised if signal.counter in awaited)
                raised -= {signal for signal in waits[at] if not awaited[signal.counter]}
            raised.update(signals_of(code, at))
        return frozenset(raised)

    code.program.flow(frozenset[Signal](), transfer, frozenset.union)
    return waits


def signals_of(code: Code, at: int) -> list[Signal]:
    control = code.program.controls[at]
    boards = (control.write, False), (control.read, True)
    signals = [Signal(f"SB{board}", at, reads) for board, reads in boards if board is not None]
    if code.instrs[at].opcode.is_wgmma:
        names = (source for source in code.instrs[at].srcs if isinstance(source, Name))
        signals += [Signal(name.name, at, False) for name in names]
    return signals


def explain_stalls(code: Code) -> dict[int, Dependence | str]:
    """A reason for each stall of more than one cycle, where straight-line code shows one."""
    program, tight = code.program, _tight_dependences(code)
    reasons: dict[int, Dependence | str] = {}
    for at in program.reachable():
        stall, unit = program.controls[at].stall, program.units[at]
        following = min(at + 1, len(code.instrs) - 1)
        awaited = awaited_counters(code.instrs[following])
        if stall == 1:
            continue
        if stall == 0:
            reasons[at] = "drains the pipeline"
        elif stall <= program.timing.min_stall(code.instrs[at]):
            reasons[at] = f"the least that {code.instrs[at].op} takes"
        elif stall <= SCOREBOARD_DELAY and any(s.counter in awaited for s in signals_of(code, at)):
            reasons[at] = "lets its scoreboard rise before the wait"
        elif stall <= unit.issue and program.units[following].pipe == unit.pipe:
            reasons[at] = f"the {unit.pipe} pipe is busy"
        elif at in tight:
            reasons[at] = tight[at]
    return reasons


def _tight_dependences(code: Code) -> dict[int, Dependence]:
    """For each instruction, the nearest dependence that a shorter stall there would break."""
    program = code.program
    tight: dict[int, Dependence] = {}
    history, now = RegisterHistory(program.timing), 0
    for at in program.reachable():
        node = Node(code.instrs[at], program.timing)
        for earlier, _, cycles, reg in history.dependences(node, now - 1):
            if reg and not earlier.unit.variable:
                producer = code.index[earlier.instr]
                for between in range(producer, at):
                    tight.setdefault(between, Dependence(producer, reg, at, cycles))
        history.record(node, now)
        now += program.cycles[at]
        if at + 1 not in program.successors(at):
            history = RegisterHistory(program.timing)
    return tight
