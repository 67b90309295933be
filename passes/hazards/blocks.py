"""The view of a function that the control-code passes share.

Blocks are cut after each branch into *runs*, so that every edge leaves from the end of one. Each
instruction becomes a *step*, which holds what the passes keep asking about it.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import accumulate

from gass.errors import InternalError
from gass.ir.function import Block, Function
from gass.isa.instruction import Control, Instr
from gass.isa.timing import Timing

_JUMPS = ("BRA", "BRX")


class Step:
    __slots__ = ("control", "instr", "pinned", "reads", "unit", "writes")

    def __init__(self, instr: Instr, timing: Timing) -> None:
        self.instr = instr
        self.unit = timing.unit(instr)
        self.reads = timing.reads(instr)
        self.writes = timing.writes(instr)
        self.pinned = instr.control is not None
        """The author gave the control code. What else it needs goes on a NOP beside it."""
        self.control = instr.control = instr.control or Control()


@dataclass(slots=True, eq=False)
class Run:
    block: Block
    index: int
    steps: list[Step] = field(default_factory=list)
    successors: list[Run] = field(default_factory=list)
    depth: int = 0
    """How many backward edges span it: its loop depth, where loops are laid out whole."""


def nop(timing: Timing) -> Step:
    return Step(Instr("NOP"), timing)


def split_into_runs(function: Function, timing: Timing) -> list[Run]:
    """The runs in the order of the code. Every instruction is left with a control code."""
    runs: list[Run] = []
    first: dict[Block, Run] = {}
    edges: list[tuple[Run, Instr]] = []
    for block in function.blocks:
        run = first[block] = Run(block, len(runs))
        runs.append(run)
        for instr in block.instrs:
            if instr.op == "fallthrough":
                edges.append((run, instr))
                continue
            if instr.op.islower():
                raise InternalError(f"'{instr.op}' must be lowered before control codes are set")
            if edges and edges[-1][0] is run:
                runs.append(Run(block, len(runs)))
                run.successors.append(runs[-1])
                run = runs[-1]
            run.steps.append(Step(instr, timing))
            if instr.op in _JUMPS:
                edges.append((run, instr))
    for run, instr in edges:
        run.successors += [first[target] for target in instr.srcs if type(target) is Block]
    _measure_depths(runs)
    return runs


def write_back(runs: list[Run]) -> None:
    """Put the steps, with any that were added, back into their blocks."""
    code: dict[Block, list[Instr]] = {}
    for run in runs:
        code.setdefault(run.block, []).extend(step.instr for step in run.steps)
    for block, instrs in code.items():
        block.instrs = instrs + [last for last in block.instrs[-1:] if last.op == "fallthrough"]


def _measure_depths(runs: list[Run]) -> None:
    last_latch = {
        s.index: run.index for run in runs for s in run.successors if s.index <= run.index
    }
    change = [0] * (len(runs) + 1)
    for header, latch in last_latch.items():
        change[header] += 1
        change[latch + 1] -= 1
    for run, depth in zip(runs, accumulate(change)):
        run.depth = depth
