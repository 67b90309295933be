"""A static timing model of physical code: when each instruction issues, and what bounds a loop.

One warp runs a given path, alone. An instruction issues once the stall before it is over, its
scoreboards have fallen, its pipe is free and the register banks have caught up. Latencies are the
typical ones of `isa.units`: the model knows nothing of caches or of memory bandwidth. So it ranks
code and explains it, but it does not predict a time.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Final

from gass.ir.function import Block, Function
from gass.isa.codec import codec_for
from gass.isa.instruction import SCOREBOARDS, Control, Instr
from gass.isa.operands import Imm, Name, Reg
from gass.isa.target import Target
from gass.isa.timing import Unit, timing_for
from gass.passes.analysis.loops import Loop, Loops

SCHEDULERS: Final = 4
"""On a multiprocessor. Each has its own warps, pipes and register banks."""

_DRAIN_CYCLES: Final = 33  # what a stall count of 0 takes
YIELD_CYCLES: Final = 2
_TAKEN_BRANCH_CYCLES: Final = 10
READ_CYCLES: Final = 16  # until a scoreboarded instruction has read its sources
BANK_SLACK: Final = 1  # a bank may be this many reads behind without holding up the warp

BankReads = tuple[tuple[Reg, ...], tuple[Reg, ...]]
"""The even registers and the odd ones that an instruction takes from the register file."""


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
        bounds: dict[str, float] = defaultdict(float)
        for issue in self.issues:
            if issue.unit.pipe != "none":
                bounds[issue.unit.pipe] += issue.unit.issue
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
    loops, place = Loops(function), {block: at for at, block in enumerate(function.blocks)}
    timings = []
    for loop in sorted(loops.loops, key=lambda loop: place[loop.header]):
        path = _usual_path(loop, loops.dominators.rank, place)
        instrs: list[Instr] = []
        taken = set()
        for block, following in pairwise([*path, loop.header]):
            instrs += [instr for instr in block.instrs if not instr.op.islower()]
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
                    calls + any(instr.op == "CALL" for instr in successor.instrs[-2:]),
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
    timing = timing_for(target)
    counters: dict[str, list[int]] = defaultdict(list)  # when each raised count will fall
    pipes: dict[str, int] = defaultdict(int)
    banks = [0, 0]
    issues: list[Issue] = []
    now, gap, why = -1, 1, "stall"
    for instr, reads in zip(instrs, _bank_reads(instrs, target)):
        unit, control = timing.unit(instr), instr.control or Control()
        ready = {
            why: now + gap,
            "scoreboard": _await_counters(instr, counters),
            "pipe": pipes[unit.pipe],
            "banks": max((free - BANK_SLACK for free, r in zip(banks, reads) if r), default=0),
        }
        cause, runner_up, *_ = sorted(ready, key=lambda name: -ready[name])
        cycle = ready[cause]
        issues.append(
            Issue(instr, unit, cycle, cycle - now - 1, cause, cycle - ready[runner_up], reads)
        )
        now = cycle
        pipes[unit.pipe] = now + unit.issue
        banks = [max(free, now) + len(regs) for free, regs in zip(banks, reads)]
        if control.read is not None:
            counters[f"SB{control.read}"].append(now + min(unit.latency, READ_CYCLES))
        if control.write is not None:
            counters[f"SB{control.write}"].append(now + unit.latency)
        if unit.kind == "wgmma":
            for name in (source.name for source in instr.srcs if isinstance(source, Name)):
                counters[name].append(now + unit.latency)
        gap, why = max(control.stall or _DRAIN_CYCLES, YIELD_CYCLES * control.yields), "stall"
        if instr in taken:
            gap, why = max(gap, _TAKEN_BRANCH_CYCLES), "branch"
    return issues


def awaited_counters(instr: Instr) -> dict[str, int]:
    """The scoreboards that an instruction waits for, each with the count that may stay raised."""
    mask = instr.control.wait if instr.control else 0
    waits = {}
    if instr.op == "DEPBAR" or "DEPBAR" in instr.mods:
        match instr.srcs:
            case [Name(counter), Imm(count), *_]:
                waits[counter] = count
        if len(instr.srcs) % 2 and isinstance(instr.srcs[-1], Imm):
            mask |= instr.srcs[-1].value
    if mask:
        waits |= {f"SB{board}": 0 for board in range(SCOREBOARDS) if mask >> board & 1}
    return waits


def _await_counters(instr: Instr, counters: dict[str, list[int]]) -> int:
    ready = 0
    for name, allowed in awaited_counters(instr).items():
        pending = counters[name]
        settled = max(0, len(pending) - allowed)
        ready = max([ready, *pending[:settled]])
        del pending[:settled]
    return ready


def _bank_reads(instrs: Sequence[Instr], target: Target) -> list[BankReads]:
    """For each of a run of instructions, the reads that the reuse cache does not supply.

    Each bank gives one operand a cycle. Memory and tensor instructions read at their own pace, and
    don't count.
    """
    timing, codec = timing_for(target), codec_for(target)
    cache: dict[tuple[int, int], Reg] = {}  # by operand slot and bank
    found: list[BankReads] = []
    for instr in instrs:
        unit, control = timing.unit(instr), instr.control or Control()
        reads: tuple[dict[Reg, None], dict[Reg, None]] = {}, {}
        if unit.reuses and unit.collector != "tensor":
            for slot, source in zip(codec.slots(instr), instr.srcs):
                for reg in (reg for reg in source.regs if reg.kind == "R" and not reg.fixed):
                    bank = reg.index & 1
                    if cache.pop((slot, bank), None) is not reg:
                        reads[bank][reg] = None
                    if control.reuse & slot:
                        cache[slot, bank] = reg
        if control.yields or unit.pipe == "branch":
            cache.clear()
        found.append((tuple(reads[0]), tuple(reads[1])))
    return found


def bank_conflicts(issues: Sequence[Issue]) -> list[int]:
    """For each instruction, the cycles that later ones lose because it leans on one bank.

    Two reads from one bank cost nothing if the next instruction leans on the other.
    """
    lost, culprit = [0] * len(issues), 0
    for at, issue in enumerate(issues):
        if issue.cause == "banks":
            lost[culprit] += issue.excess
        if max(map(len, issue.banks)) > BANK_SLACK:
            culprit = at
    return lost
