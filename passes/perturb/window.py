"""A window's dependence graph, and the constraints from the code around it.

Everything that the window's control codes achieve is restated in a form that holds for any order:
least distances between instructions, waits with the instructions that rely on them, and least
distances to the window's two ends. Any `Plan` that keeps to the graph is then correct code.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

from gass.isa.instruction import SCOREBOARDS, Control
from gass.isa.timing import SCOREBOARD_DELAY, barrier_distance
from gass.passes.analysis.dependences import DependenceGraph
from gass.passes.analysis.nodes import raised_scoreboards
from gass.passes.analysis.register_history import least_distance
from gass.passes.perturb.listing import Listing
from gass.passes.perturb.nodes import SearchNode, mask_of
from gass.passes.perturb.pending import conflicting_accesses


@dataclass(slots=True)
class Wait:
    """A wait on one scoreboard. It goes on whichever of its `users` comes first."""

    board: int
    raisers: list[int]
    users: list[int]
    local: bool
    """Whether only `raisers` have raised the scoreboard, so that another would do."""


@dataclass(frozen=True, slots=True)
class Plan:
    """One arrangement of a window. Instructions go by their first place in it."""

    order: list[int]
    boards: dict[int, int] = field(default_factory=dict)
    """For some of the local waits, by number, another scoreboard."""
    flipped: frozenset[int] = frozenset()
    """The instructions whose yield flag is the opposite of the usual."""


class Window:
    """`nodes` and `controls` must be right as to waits and scoreboards. Stalls may be stale."""

    def __init__(
        self,
        listing: Listing,
        span: range,
        nodes: Sequence[SearchNode],
        controls: Sequence[Control],
    ) -> None:
        self.listing, self.span, self.nodes, self.controls = listing, span, nodes, controls
        self.waits: list[Wait] = []
        self.pending: list[int] = []
        """The writes and reads that may be pending as each instruction issues."""
        self.release = [0] * len(nodes)
        """The least cycles from the window's start to each instruction."""
        self.tail = [listing.timing.min_stall(node.instr) for node in nodes]
        """The least cycles from each instruction to the window's end."""
        self.least_length = 0
        self.carried: list[tuple[int, int, int]] = []
        """Round a loop: (earlier, later, the cycles between them that the window must supply)."""
        self.just_raised = 0
        """The scoreboards that the first instruction is too early to wait for."""
        cached = listing.entering[span.start].cached
        self.cached = {entry: mask_of(regs) for entry, regs in cached.items()}
        """What may be in the reuse cache at the start."""
        self.handed_on = self._flags_left_over()
        """(instruction, slot) for each operand that is kept for the code after the window."""
        graph = DependenceGraph([node.instr for node in nodes], listing.timing, stalls_only=True)
        self._link_queues(graph)
        self._link_waits(graph)
        self.edges = [
            {earlier: graph.successors[earlier][later] for earlier in before}
            for later, before in enumerate(graph.predecessors)
        ]
        """For each instruction, those that it must follow, and by how many cycles."""
        self._link_outside()

    def as_it_stands(self) -> Plan:
        return Plan(list(range(len(self.nodes))))

    def _link_queues(self, graph: DependenceGraph) -> None:
        """Each in-order queue keeps its order, so that every scoreboard covers what it did."""
        latest: dict[str, int] = {}
        for at, unit in enumerate(graph.units):
            for queue in filter(None, dict.fromkeys((unit.read_queue, unit.queue))):
                if queue in latest:
                    graph.add_edge(latest[queue], at)
                latest[queue] = at

    def _link_waits(self, graph: DependenceGraph) -> None:
        pending = self.listing.entering[self.span.start].copy()
        outside = reduce(or_, (boards for _, boards in pending.accesses), 0)
        raisers: list[list[int]] = [[] for _ in range(SCOREBOARDS)]
        needs = list(map(conflicting_accesses, self.nodes))
        for at, (node, control) in enumerate(zip(self.nodes, self.controls)):
            for board in range(SCOREBOARDS if control.wait else 0):
                if control.wait >> board & 1:
                    over = pending.wait(1 << board)
                    users = [at, *(n for n in range(at + 1, len(needs)) if needs[n] & over)]
                    local = not outside >> board & 1 and board in self.listing.free_boards
                    self.waits.append(Wait(board, raisers[board], users, local))
                    for user in users:
                        for raiser in raisers[board]:
                            graph.add_edge(raiser, user)
                    raisers[board] = []
                    outside &= ~(1 << board)
            self.pending.append(reduce(or_, pending.accesses.values(), 0))
            pending.issue(node, control, self.listing.codec)
            for raises in {control.read, control.write}:
                if raises is not None:
                    raisers[raises].append(at)

    def _flags_left_over(self) -> set[tuple[int, int]]:
        last = {
            entry: (at, slot)
            for at, node in enumerate(self.nodes)
            for slot, _, entries in node.operands
            for entry in entries
        }
        return {(at, slot) for at, slot in last.values() if self.controls[at].reuse & slot}

    def _link_outside(self) -> None:
        listing, span = self.listing, self.span
        before, after = listing.before(span), listing.after(span)
        before.pop(span[-1], None)
        round_trip = after.pop(span.start, None)
        length = sum(control.stall for control in self.controls)
        time = 0
        for at, (node, control) in enumerate(zip(self.nodes, self.controls)):
            for other, gap in before.items():
                need = self._apart(listing.nodes[other], node, gap + time)
                self.release[at] = max(self.release[at], need - gap)
            for other, gap in after.items():
                need = self._apart(node, listing.nodes[other], length - time + gap)
                self.tail[at] = max(self.tail[at], need - gap)
            if raised_scoreboards(control):  # whatever comes next may wait for it
                self.tail[at] = max(self.tail[at], SCOREBOARD_DELAY * self._next_waits())
            if round_trip is not None:
                needs = (self._distance(node, later) - round_trip for later in self.nodes)
                self.carried += [(at, later, n) for later, n in enumerate(needs) if n > 0]
            time += control.stall
        horizon = listing.timing.horizon
        for first, gap in before.items():
            if gap < SCOREBOARD_DELAY:
                self.just_raised |= raised_scoreboards(listing.controls[first])
            for second, further in after.items():
                if (outside := gap + further) + len(span) < horizon:
                    need = self._apart(
                        listing.nodes[first], listing.nodes[second], outside + length
                    )
                    self.least_length = max(self.least_length, need - outside)

    def _next_waits(self) -> bool:
        listing = self.listing
        return any(
            listing.controls[at].wait or not listing.nodes[at].movable
            for at in listing.successors[self.span[-1]]
        )

    def _apart(self, earlier: SearchNode, later: SearchNode, now: int) -> int:
        """The least distance between two instructions that are `now` cycles apart."""
        need = max(self._distance(earlier, later), barrier_distance(earlier.instr, later.instr))
        touched = earlier.read_mask | earlier.write_mask | later.read_mask | later.write_mask
        for opcode in earlier.opcode, later.opcode:
            # These may touch registers that they do not name, so nothing comes nearer than it was.
            fences = opcode.is_wgmma_sync and touched & self.listing.wgmma_registers
            if fences or opcode.is_raw or opcode.is_call or opcode.is_return:
                return max(need, min(now, self.listing.timing.horizon))
        return need

    def _distance(self, earlier: SearchNode, later: SearchNode) -> int:
        timing = self.listing.timing
        return least_distance(earlier, later, timing) if earlier.conflicts_with(later) else 0


def open_window(listing: Listing, span: range) -> Window:
    part = slice(span.start, span.stop)
    return Window(listing, span, listing.nodes[part], listing.controls[part])
