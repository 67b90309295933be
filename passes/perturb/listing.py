"""A finished kernel as a flat list of instructions, cut into windows for the search.

Branches, barriers, fences, warpgroup multiplications and words that gass cannot decode are
*anchors*: they keep their addresses and their control codes. A *window* is a short straight run
between anchors. The search changes a window's contents but never its length, so no address that
anything refers to can change. Nor does it leave more in flight or more live at a window's end than
was there before, so the dataflow here is done once.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from heapq import heappop, heappush
from itertools import groupby, pairwise
from typing import Final

from gass.ir.function import Block, Function
from gass.isa import wgmma
from gass.isa.codec import RAW
from gass.isa.instruction import SCOREBOARDS, Control, Instr
from gass.isa.operands import STACK_POINTER, Imm, Name
from gass.isa.target import Target
from gass.isa.timing import timing_for
from gass.isa.units import GROUP_COUNTERS
from gass.passes.analysis.loops import Loops
from gass.passes.perturb.flight import Flight, issue, merge, settle
from gass.passes.perturb.nodes import EVERYTHING, Node, bits

_LONGEST_WINDOW: Final = 64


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
        self.target = target
        self.warps = warps
        """How many share a scheduler."""
        self.nodes = [Node(instr, target) for instr in instrs]
        self.controls = [instr.control or Control() for instr in instrs]
        self.successors = [
            [to for to in jumps.get(at, [at + 1]) if to < len(instrs)] for at in range(len(instrs))
        ]
        ends = {0, len(instrs), *(at + 1 for at in jumps), *(t for j in jumps.values() for t in j)}
        blocks = {a: range(a, b) for a, b in pairwise(sorted(ends))}
        self.frequency = self._frequencies(blocks)
        """How often each reachable instruction is expected to run."""
        self.predecessors: list[list[int]] = [[] for _ in instrs]
        for at in self.frequency:
            for successor in self.successors[at]:
                self.predecessors[successor].append(at)

        pieces = [
            p for b in blocks.values() if b.start in self.frequency for p in self._cut(b, anchored)
        ]
        self.windows = [span for span, movable in pieces if movable]
        spans = {span.start: span for span, _ in pieces}
        self.entering = self._flights(spans)
        """By a window's start."""
        self.live_after = self._liveness(spans)
        """By a window's start."""

        products = (instr for instr in instrs if instr.op in wgmma.PRODUCTS)
        self.product_registers = bits(reg for p in products for reg in wgmma.owned(p))
        hidden_uses = any(instr.op in (RAW, "CALL") for instr in instrs)
        self.reserved = (
            EVERYTHING if hidden_uses else self.product_registers | bits([STACK_POINTER])
        )
        """The registers that renaming leaves alone."""
        counted = {board for instr in instrs for board in _counted_boards(instr)}
        self.free_boards = [board for board in range(SCOREBOARDS) if board not in counted]

    def replace(self, span: range, nodes: Sequence[Node], controls: Sequence[Control]) -> None:
        self.nodes[span.start : span.stop] = nodes
        self.controls[span.start : span.stop] = controls

    def instr(self, at: int) -> Instr:
        """The instruction that now stands at this index, with its control code."""
        instr, control = self.nodes[at].instr.copy(), self.controls[at]
        instr.control = Control(
            control.stall, control.yields, control.write, control.read, control.wait, control.reuse
        )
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
            at = edges[at][0] if len(edges[at]) == 1 else max(edges[at], key=self._appeal(at))
            yield at

    def _appeal(self, source: int) -> Callable[[int], tuple[float, int]]:
        return lambda at: (self.frequency[at], abs(at - source))

    def _walk(
        self,
        work: list[tuple[int, int]],
        span: range,
        edges: Sequence[Sequence[int]],
        cycles: Callable[[int, int], int],
    ) -> dict[int, int]:
        horizon, found = timing_for(self.target).horizon, {}
        work.sort()
        while work:
            elapsed, at = heappop(work)
            if elapsed < horizon and at not in found:
                found[at] = elapsed
                for to in () if at in span else edges[at]:
                    heappush(work, (elapsed + cycles(at, to), to))
        return found

    def _frequencies(self, spans: dict[int, range]) -> dict[int, float]:
        blocks = {start: Block(f"L{start}") for start in spans}
        for start, block in blocks.items():
            following = self.successors[spans[start][-1]]
            block.instrs = [Instr("switch", srcs=[blocks[to] for to in following])]
        found = Loops(Function("", "physical", list(blocks.values()))).frequencies()
        return {at: found[b] for start, b in blocks.items() if b in found for at in spans[start]}

    def _cut(self, block: range, anchored: Container[int]) -> Iterator[tuple[range, bool]]:
        def is_movable(at: int) -> bool:
            return self.nodes[at].movable and self.controls[at].stall > 0 and at not in anchored

        for movable, group in groupby(block, is_movable):
            run = list(group)
            count = -(-len(run) // _LONGEST_WINDOW)
            for a, b in pairwise(run[0] + len(run) * k // count for k in range(count + 1)):
                yield range(a, b), movable

    def _flights(self, spans: dict[int, range]) -> dict[int, Flight]:
        entering: dict[int, Flight] = {start: {} for start in spans}
        work, queued = list(spans), set(spans)
        while work:
            span = spans[heappop(work)]
            queued.remove(span.start)
            flight = dict(entering[span.start])
            for at in span:
                if self.controls[at].wait:
                    settle(flight, self.controls[at].wait)
                issue(flight, self.nodes[at], self.controls[at])
            for successor in self.successors[span[-1]]:
                if merge(entering[successor], flight) and successor not in queued:
                    queued.add(successor)
                    heappush(work, successor)
        return entering

    def _liveness(self, spans: dict[int, range]) -> dict[int, int]:
        live_in, live_out = dict.fromkeys(spans, 0), dict.fromkeys(spans, 0)
        changed = True
        while changed:
            changed = False
            for start, span in reversed(spans.items()):
                for successor in self.successors[span[-1]]:
                    live_out[start] |= live_in[successor]
                live = live_out[start]
                for at in reversed(span):
                    live = live & ~self.nodes[at].kills | self.nodes[at].reads
                changed |= live != live_in[start]
                live_in[start] = live
        return live_out


def _counted_boards(instr: Instr) -> Iterator[int]:
    """The scoreboards whose count matters to an instruction, or which it names as operands."""
    if instr.op == RAW:
        yield from range(SCOREBOARDS)
    elif instr.op in GROUP_COUNTERS:
        yield GROUP_COUNTERS[instr.op][1]
    elif instr.op == "DEPBAR":
        yield from (int(s.name[2:]) for s in instr.srcs if isinstance(s, Name))
        if len(instr.srcs) % 2 and isinstance(mask := instr.srcs[-1], Imm):
            yield from (board for board in range(SCOREBOARDS) if mask.value >> board & 1)
