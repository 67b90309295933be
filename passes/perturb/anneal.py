"""Refine finished code by simulated annealing, one window at a time.

A random move is kept if the model likes it, and otherwise with a chance that falls as the window
cools. The best arrangement that was seen replaces the window's code only if it clearly beats it.
Work is counted in instructions examined, never in time, so a seed always gives the same code.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import exp
from random import Random
from typing import Final

from gass.ir.function import Block, Function
from gass.isa.instruction import INSTRUCTION_BYTES, Instr
from gass.isa.operands import PT
from gass.isa.queries import source
from gass.isa.target import RESERVED_REGISTERS
from gass.passes.analysis.loops import loop_weight
from gass.passes.analysis.occupancy import resident_warps, warps_per_scheduler
from gass.passes.analysis.timeline import time_loops
from gass.passes.context import Context
from gass.passes.perturb.cost import WindowCost
from gass.passes.perturb.listing import Listing
from gass.passes.perturb.moves import MOVE_SETS, State
from gass.passes.perturb.window import Window, open_window

SWEEP_WORK: Final = 600_000
"""For one sweep of a kernel: the moves that are tried, each times its window's length."""
MAX_KERNEL_INSTRUCTIONS: Final = 50_000
"""Longer code is bound by fetching, which no order helps."""

_MOVES_PER_INSTRUCTION: Final = 24
_OPENING_MOVES: Final = 30  # what it costs to open a window
_MIN_RELATIVE_FREQUENCY: Final = 1 / 64
"""A window that runs less often than this, beside the most frequent, is left alone."""
_START_TEMPERATURE_CYCLES: Final = 0.25
_MIN_GAIN_FRACTION: Final = 0.01
_FLIP_COST_CYCLES: Final = 0.01  # keeps flags that the model cannot judge from drifting


class Annealer:
    def __init__(self, listing: Listing, random: Random, moves: str = "all") -> None:
        self.listing, self.random = listing, random
        self._moves, self._chances = zip(*MOVE_SETS[moves].items())
        self.screened = 0
        """The candidates that the model has costed."""
        frequency = listing.frequency
        windows = [span for span in listing.windows if len(span) > 1]
        hottest = max((frequency[span.start] for span in windows), default=0)
        windows = [
            span for span in windows if frequency[span.start] >= _MIN_RELATIVE_FREQUENCY * hottest
        ]
        self.windows = sorted(windows, key=lambda span: -frequency[span.start])
        self.weights = [frequency[span.start] * len(span) for span in self.windows]

    def sweep(self, work: int = SWEEP_WORK) -> Iterator[float]:
        """Refine the windows, sharing `work` by their weights. Yields the part that is done."""
        weight, left = sum(self.weights), work
        for span, own in zip(self.windows, self.weights):
            share = int(left * own / max(weight, own)) // len(span)
            count = min(max(share, 2 * len(span)), _MOVES_PER_INSTRUCTION * len(span))
            self.refine(span, count)
            weight, left = weight - own, left - (count + _OPENING_MOVES) * len(span)
            yield min(1 - left / work, 1)
            if left <= 0:
                return

    def refine(self, span: range, count: int) -> None:
        model, state = WindowCost(self.listing, span), _unchanged(open_window(self.listing, span))
        best, least = None, model.of(state.nodes, state.controls) * (1 - _MIN_GAIN_FRACTION)
        for found, cost in self._walk(model, state, count, _START_TEMPERATURE_CYCLES):
            if cost < least:
                best, least = found, cost
        if best:
            self.listing.replace(span, best.nodes, best.controls)

    def wander(self, count: int, temperature: float) -> None:
        """Leave a hot window wherever a short walk ends: a candidate for a measurement to judge."""
        (span,) = self.random.choices(self.windows, self.weights)
        model, state = WindowCost(self.listing, span), _unchanged(open_window(self.listing, span))
        for found, _ in self._walk(model, state, count, temperature):
            state = found
        self.listing.replace(span, state.nodes, state.controls)

    def _walk(
        self, model: WindowCost, state: State, count: int, temperature: float
    ) -> Iterator[tuple[State, float]]:
        """The states that are accepted, with their costs, as the temperature falls to nothing."""
        random, cost = self.random, model.of(state.nodes, state.controls)
        for step, move in enumerate(random.choices(self._moves, self._chances, k=count)):
            if (found := move(state, random)) is None:
                continue
            self.screened += 1
            new = model.of(found.nodes, found.controls) + _FLIP_COST_CYCLES * len(
                found.plan.flipped
            )
            cooled = temperature * (1 - step / count) ** 2
            if new <= cost or random.random() < exp((cost - new) / cooled):
                state, cost = found, new
                yield state, cost


def _unchanged(window: Window) -> State:
    return State(window, window.as_it_stands(), list(window.nodes), list(window.controls))


def refine_function(function: Function, context: Context, work: int = SWEEP_WORK) -> None:
    """A window's model sees only so far, so the timing of whole loops has the last word."""
    instrs, target = _lay_out(function), context.target
    if len(instrs) > MAX_KERNEL_INSTRUCTIONS:
        return
    highest = max((r.index for i in instrs for r in i.written() if r.kind == "R"), default=0)
    resident = resident_warps(function, target, highest + 1 + RESERVED_REGISTERS)
    warps = warps_per_scheduler(resident, target)
    listing = Listing(instrs, _jumps(function, instrs), target, warps)
    for _ in Annealer(listing, Random(0)).sweep(work):
        pass

    def loop_cycles() -> float:
        loops = time_loops(function, target)
        return sum(loop_weight(t.loop.depth) * max(t.bounds(warps).values()) for t in loops)

    before = loop_cycles()
    _put_back(function, [listing.instr(at) for at in range(len(instrs))])
    if loop_cycles() > before:
        _put_back(function, instrs)


def _lay_out(function: Function) -> list[Instr]:
    instrs: list[Instr] = []
    for block in function.blocks:
        block.address = len(instrs) * INSTRUCTION_BYTES
        instrs += [instr for instr in block.instrs if instr.op != "fallthrough"]
    return instrs


def _jumps(function: Function, instrs: list[Instr]) -> dict[int, list[int]]:
    starts = [block.address // INSTRUCTION_BYTES for block in function.blocks]
    jumps = {start - 1: [start] for start in starts if start}
    for at, instr in enumerate(instrs):
        if instr.opcode.is_branch or instr.opcode.is_exit:
            targets = [s.address // INSTRUCTION_BYTES for s in instr.srcs if type(s) is Block]
            certain = instr.guard is None and source(instr, "predicate") is PT and not instr.mods
            jumps[at] = targets if certain else [*targets, at + 1]
    return jumps


def _put_back(function: Function, instrs: list[Instr]) -> None:
    for block in function.blocks:
        at = block.address // INSTRUCTION_BYTES
        count = sum(instr.op != "fallthrough" for instr in block.instrs)
        block.instrs[:count] = instrs[at : at + count]
