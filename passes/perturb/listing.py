"""A finished kernel as a flat list of instructions, cut into windows for the search.

Branches, barriers, fences, wgmma and words that gass cannot decode are
*anchors*: they keep their addresses and their control codes. A *window* is a short straight line
between anchors. The search changes a window's contents but never its length, so no address that
anything refers to can change. Nor does it leave more pending or more live at a window's end than
was there before, so the dataflow here is done once.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from heapq import heappop, heappush
from itertools import groupby, pairwise
from typing import Final

from gass.integers import ceil_div
from gass.isa import wgmma
from gass.isa.codec import codec_for
from gass.isa.instruction import SCOREBOARDS, Control, Instr
from gass.isa.operands import STACK_POINTER
from gass.isa.queries import counted_scoreboards, emptied_scoreboards
from gass.isa.target import Target
from gass.isa.timing import timing_for
from gass.passes.analysis.flat_code import as_function
from gass.passes.analysis.liveness import Liveness
from gass.passes.analysis.loops import Loops
from gass.passes.perturb.nodes import EVERYTHING, SearchNode, mask_of
from gass.passes.perturb.pending import Pending

_MAX_WINDOW_INSTRUCTIONS: Final = 64


class Listing:
    """`jumps` gives the successors, by index, of each instruction that does not simply go on."""

    def __init__(
        self,
        instrs: Sequence[Instr],
        jumps: Mapping[int, Sequence[int]],
        target: Target,
        warps: float,
        anchored: Container[int] = (),
    ) -> None:
        self.target, self.timing, self.codec = target, timing_for(target), codec_for(target)
        self.warps = warps
        """How many share a scheduler."""
        self.nodes = [SearchNode(instr, target) for instr in instrs]
        self.controls = [instr.control or Control() for instr in instrs]
        self.successors = [
            [to for to in jumps.get(at, [at + 1]) if to < len(instrs)] for at in range(len(instrs))
        ]
        ends = {0, len(instrs), *(at + 1 for at in jumps), *(t for j in jumps.values() for t in j)}
        pieces = dict(
            p for a, b in pairwise(sorted(ends)) for p in self._cut(range(a, b), anchored)
        )
        function, spans = as_function(instrs, pieces, self.successors.__getitem__)
        frequencies = function.analysis(Loops).frequencies()
        spans = {block: span for block, span in spans.items() if block in frequencies}
        self.frequency = {at: frequencies[block] for block, span in spans.items() for at in span}
        """How often each reachable instruction is expected to run."""
        self.predecessors: list[list[int]] = [[] for _ in instrs]
        for at in self.frequency:
            for successor in self.successors[at]:
                self.predecessors[successor].append(at)

        self.windows = [span for span in spans.values() if pieces[span]]
        self.entering = self._find_pending({span.start: span for span in spans.values()})
        """By a window's start."""
        live_out = function.analysis(Liveness).live_out
        self.live_after = {span.start: mask_of(live_out[b]) for b, span in spans.items()}
        """By a window's start."""

        mmas = (instr for instr in instrs if instr.opcode.is_wgmma)
        self.wgmma_registers = mask_of(reg for mma in mmas for reg in wgmma.owned(mma))
        hidden_uses = any(node.opcode.is_raw or node.opcode.is_call for node in self.nodes)
        self.reserved = (
            EVERYTHING if hidden_uses else self.wgmma_registers | mask_of([STACK_POINTER])
        )
        """The registers that renaming leaves alone."""
        counted = {board for instr in instrs for board in _counted_boards(instr)}
        self.free_boards = [board for board in range(SCOREBOARDS) if board not in counted]

    def replace(
        self, span: range, nodes: Sequence[SearchNode], controls: Sequence[Control]
    ) -> None:
        self.nodes[span.start : span.stop] = nodes
        self.controls[span.start : span.stop] = controls

    def instr(self, at: int) -> Instr:
        """The instruction that now stands at this index, with its control code."""
        instr = self.nodes[at].instr.copy()
        instr.control = replace(self.controls[at])
        return instr

    def before(self, span: range) -> dict[int, int]:
        """The least cycles to a window's start, from each instruction near enough to matter.

        The walk stops on coming round a loop to the window's own last instruction.
        """
        first = [(self.controls[at].stall, at) for at in self.predecessors[span.start]]
        return self._walk(first, span, self.predecessors, lambda _, to: self.controls[to].stall)

    def after(self, span: range) -> dict[int, int]:
        """Likewise, from its end."""
        first = [(0, at) for at in self.successors[span[-1]]]
        return self._walk(first, span, self.successors, lambda at, _: self.controls[at].stall)

    def usual_path(self, start: int, edges: Sequence[Sequence[int]]) -> Iterator[int]:
        """The likeliest instructions along `successors` or `predecessors`. It may have no end."""
        at = start
        while edges[at]:
            at = edges[at][0] if len(edges[at]) == 1 else max(edges[at], key=self._likelihood(at))
            yield at

    def _likelihood(self, source: int) -> Callable[[int], tuple[float, int]]:
        return lambda at: (self.frequency[at], abs(at - source))

    def _walk(
        self,
        work: list[tuple[int, int]],
        span: range,
        edges: Sequence[Sequence[int]],
        cycles: Callable[[int, int], int],
    ) -> dict[int, int]:
        horizon, found = self.timing.horizon, {}
        work.sort()
        while work:
            elapsed, at = heappop(work)
            if elapsed < horizon and at not in found:
                found[at] = elapsed
                for to in () if at in span else edges[at]:
                    heappush(work, (elapsed + cycles(at, to), to))
        return found

    def _cut(self, block: range, anchored: Container[int]) -> Iterator[tuple[range, bool]]:
        def is_movable(at: int) -> bool:
            return self.nodes[at].movable and self.controls[at].stall > 0 and at not in anchored

        for movable, group in groupby(block, is_movable):
            line = list(group)
            count = ceil_div(len(line), _MAX_WINDOW_INSTRUCTIONS)
            for a, b in pairwise(line[0] + len(line) * k // count for k in range(count + 1)):
                yield range(a, b), movable

    def _find_pending(self, spans: dict[int, range]) -> dict[int, Pending]:
        entering = {start: Pending() for start in spans}
        work, queued = list(spans), set(spans)
        while work:
            span = spans[heappop(work)]
            queued.remove(span.start)
            pending = entering[span.start].copy()
            for at in span:
                if self.controls[at].wait:
                    pending.wait(self.controls[at].wait)
                pending.issue(self.nodes[at], self.controls[at], self.codec)
            for successor in self.successors[span[-1]]:
                if entering[successor].merge(pending) and successor not in queued:
                    queued.add(successor)
                    heappush(work, successor)
        return entering


def _counted_boards(instr: Instr) -> Iterator[int]:
    """The scoreboards whose count may matter to an instruction, or which its operands name."""
    named = -1 if instr.opcode.is_raw else emptied_scoreboards(instr)
    yield from counted_scoreboards(instr)
    yield from (board for board in range(SCOREBOARDS if named else 0) if named >> board & 1)
