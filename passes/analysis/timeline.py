"""Finished code under the timing model: when each instruction issues, and what bounds a loop."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from gass.ir.function import Block, Function
from gass.isa.codec import codec_for
from gass.isa.instruction import Control, Instr
from gass.isa.target import Target
from gass.isa.timing import Unit, timing_for
from gass.passes.analysis.loops import Loop, Loops
from gass.passes.analysis.nodes import Node
from gass.passes.analysis.timing_model import (
    BANK_SLACK_READS,
    BankReads,
    ReuseCache,
    Warp,
    pipe_cycles,
    read_operands,
)


@dataclass(frozen=True, slots=True)
class Issue:
    instr: Instr
    unit: Unit
    cycle: int
    delay: int
    """The cycles since the issue before, less one: those in which the warp did nothing."""
    cause: str
    """What it waited for last: "stall", "branch", "scoreboard", "pipe" or "banks"."""
    excess: int
    """How much sooner it would issue but for that cause."""
    banks: BankReads


@dataclass(frozen=True, slots=True)
class LoopTiming:
    """One trip round a loop, once earlier trips have filled the pipes."""

    loop: Loop
    path: list[Block]
    issues: list[Issue]
    cycles: int
    """For one warp alone."""

    def bounds(self, warps: float) -> dict[str, float]:
        """Lower bounds on a scheduler's cycles for each trip, when it has this many warps.

        They come greatest first, so the first is the bottleneck. The keys are the pipes' names,
        "issue" (one instruction a cycle), "banks", and "latency" (too few warps to fill the gaps).
        """
        pipes = pipe_cycles(issue.unit for issue in self.issues)
        bounds: dict[str, float] = {pipe: cycles for pipe, cycles in pipes.items() if cycles}
        bounds["issue"] = len(self.issues)
        bounds["banks"] = max(sum(len(i.banks[bank]) for i in self.issues) for bank in (0, 1))
        bounds["latency"] = self.cycles / warps
        return dict(sorted(bounds.items(), key=lambda bound: -bound[1]))

    def delays(self) -> Counter[str]:
        """The idle cycles of a lone warp, by cause."""
        delays: Counter[str] = Counter()
        for issue in self.issues:
            delays[issue.cause] += issue.delay
        return +delays


def time_loops(function: Function, target: Target) -> list[LoopTiming]:
    """Each loop of a function that has its control codes, in the order of the code."""
    loops = function.analysis(Loops)
    place = {block: at for at, block in enumerate(function.blocks)}
    timings = []
    for loop in sorted(loops.loops, key=lambda loop: place[loop.header]):
        path = _usual_path(loop, loops.dominators.rank, place)
        instrs: list[Instr] = []
        taken = set()
        for block, following in pairwise([*path, loop.header]):
            instrs += [instr for instr in block.instrs if instr.opcode.is_machine]
            if place[following] != place[block] + 1:
                taken.add(instrs[-1])
        issues, count = time_path(instrs * 3, target, taken), len(instrs)
        start = issues[2 * count - 1].cycle + 1
        trip = [replace(issue, cycle=issue.cycle - start) for issue in issues[2 * count :]]
        timings.append(LoopTiming(loop, path, trip, trip[-1].cycle + 1))
    return timings


def _usual_path(loop: Loop, rank: dict[Block, int], place: dict[Block, int]) -> list[Block]:
    """The way round with the fewest calls, then the fewest jumps, since rare code lies out of line.

    Of those, the longest. It passes through an inner loop once.
    """
    best: dict[Block, tuple[tuple[int, int, int], Block]] = {loop.header: ((0, 0, 0), loop.header)}
    for block in loop.blocks:
        (calls, jumps, size), _ = best[block]
        for successor in block.successors():
            if successor in loop and rank[successor] > rank[block]:
                cost = (
                    calls + any(instr.opcode.is_call for instr in successor.instrs[-2:]),
                    jumps + (place[successor] != place[block] + 1),
                    size - len(successor.instrs),
                )
                if successor not in best or cost < best[successor][0]:
                    best[successor] = cost, block
    path = [max(loop.latches, key=lambda latch: -best[latch][0][2])]
    while path[-1] is not loop.header:
        path.append(best[path[-1]][1])
    return path[::-1]


def time_path(instrs: Sequence[Instr], target: Target, taken: Container[Instr] = ()) -> list[Issue]:
    """Issue `instrs` one after another. `taken` holds the branches among them that jump."""
    timing, codec, warp = timing_for(target), codec_for(target), Warp()
    cache: ReuseCache = {}
    issues: list[Issue] = []
    after_jump = False
    for instr in instrs:
        node, control, before = Node(instr, timing), instr.control or Control(), warp.cycle
        reads = read_operands(cache, node, control, codec)
        causes = "branch" if after_jump else "stall", "scoreboard", "pipe", "banks"
        ready = dict(zip(causes, warp.issue(node, control, reads)))
        cause, runner_up, *_ = sorted(ready, key=lambda name: -ready[name])
        delay, excess = warp.cycle - before - 1, warp.cycle - ready[runner_up]
        issues.append(Issue(instr, node.unit, warp.cycle, delay, cause, excess, reads))
        if after_jump := instr in taken:
            warp.take_branch()
    return issues


def bank_conflicts(issues: Sequence[Issue]) -> list[int]:
    """For each instruction, the cycles that later ones lose to its reads from one bank.

    Two reads from one bank cost nothing if the next instruction reads from the other.
    """
    lost, culprit = [0] * len(issues), 0
    for at, issue in enumerate(issues):
        if issue.cause == "banks":
            lost[culprit] += issue.excess
        if max(map(len, issue.banks)) > BANK_SLACK_READS:
            culprit = at
    return lost
