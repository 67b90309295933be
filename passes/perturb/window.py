"""A window's dependence graph, and what it owes to the code around it.

Everything that the window's control codes achieve is restated in a form that holds for any order:
least distances between instructions, waits with the instructions that rely on them, and least
distances to the window's two ends. Any `Plan` that keeps to the graph is then correct code.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final

from gass.isa.codec import RAW
from gass.isa.instruction import SCOREBOARDS, Control
from gass.isa.timing import SCOREBOARD_DELAY, barrier_distance, timing_for
from gass.passes.perturb.flight import CACHE, conflicts, issue, settle
from gass.passes.perturb.listing import Listing
from gass.passes.perturb.nodes import Node, distance, raised

_SECRETIVE: Final = (RAW, "CALL", "RET")
"""These may touch any register, so nothing comes nearer to them than it was."""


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
        self, listing: Listing, span: range, nodes: Sequence[Node], controls: Sequence[Control]
    ) -> None:
        self.listing, self.span, self.nodes, self.controls = listing, span, nodes, controls
        self.edges: list[dict[int, int]] = [{} for _ in nodes]
        """For each instruction, those that it must follow, and by how many cycles."""
        self.waits: list[Wait] = []
        self.owed: list[int] = []
        """The debts that are unsettled as each instruction issues."""
        self.release = [0] * len(nodes)
        """The least cycles from the window's start to each instruction."""
        self.tail = [node.min_stall for node in nodes]
        """The least cycles from each instruction to the window's end."""
        self.least_length = 0
        self.carried: list[tuple[int, int, int]] = []
        """Round a loop: (earlier, later, the cycles between them that the window must supply)."""
        self.just_raised = 0
        """The scoreboards that the first instruction is too early to wait for."""
        entering = listing.entering[span.start]
        self.cached = {key[1]: regs for key, regs in entering.items() if key[0] == CACHE}
        """What may be in the reuse cache at the start."""
        self.handed_on = self._flags_left_over()
        """(instruction, slot) for each operand that is kept for the code after the window."""
        self._link_registers()
        self._link_waits()
        self._link_outside()

    def as_it_stands(self) -> Plan:
        return Plan(list(range(len(self.nodes))))

    def _link_registers(self) -> None:
        target = self.listing.target
        for later, node in enumerate(self.nodes):
            replaced, queues, touched = 0, set(node.queues), node.reads | node.writes
            for earlier in range(later - 1, -1, -1):
                other = self.nodes[earlier]
                if other.writes & touched or other.reads & node.writes:
                    cycles = distance(other, node, target, replaced)
                    implied = not (other.writes & touched | other.reads & node.writes) & ~replaced
                    if cycles > 2 * implied:  # a path through the write between takes two cycles
                        self.edges[later][earlier] = cycles
                    replaced |= other.kills
                if queues and queues & other.queues:
                    self.edges[later].setdefault(earlier, 1)
                    queues -= other.queues

    def _link_waits(self) -> None:
        flight = dict(self.listing.entering[self.span.start])
        outside = {
            b for q, mask in flight for b in range(SCOREBOARDS) if q != CACHE and mask >> b & 1
        }
        raisers: list[list[int]] = [[] for _ in range(SCOREBOARDS)]
        needs = list(map(conflicts, self.nodes))
        for at, (node, control) in enumerate(zip(self.nodes, self.controls)):
            for board in range(SCOREBOARDS if control.wait else 0):
                if control.wait >> board & 1:
                    settled = settle(flight, 1 << board)
                    users = [at, *(n for n in range(at + 1, len(needs)) if needs[n] & settled)]
                    local = board not in outside and board in self.listing.free_boards
                    self.waits.append(Wait(board, raisers[board], users, local))
                    for user in users:
                        for raiser in raisers[board]:
                            self.edges[user].setdefault(raiser, 1)
                    raisers[board] = []
                    outside.discard(board)
            self.owed.append(0)
            for (queue, _), debts in flight.items():
                self.owed[at] |= debts if queue != CACHE else 0
            issue(flight, node, control)
            for raises in {control.read, control.write}:
                if raises is not None:
                    raisers[raises].append(at)

    def _flags_left_over(self) -> set[tuple[int, int]]:
        last = {
            entry: (at, source.slot)
            for at, node in enumerate(self.nodes)
            for source in node.sources
            for entry in source.entries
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
            if raised(control):  # whatever comes next may wait for it
                self.tail[at] = max(self.tail[at], SCOREBOARD_DELAY * self._next_waits())
            if round_trip is not None:
                needs = (distance(node, later, listing.target) - round_trip for later in self.nodes)
                self.carried += [(at, later, n) for later, n in enumerate(needs) if n > 0]
            time += control.stall
        horizon = timing_for(listing.target).horizon
        for first, gap in before.items():
            if gap < SCOREBOARD_DELAY:
                self.just_raised |= raised(listing.controls[first])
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

    def _apart(self, earlier: Node, later: Node, now: int) -> int:
        """The least distance between two instructions that are `now` cycles apart."""
        ops, target = (earlier.instr.op, later.instr.op), self.listing.target
        need = max(distance(earlier, later, target), barrier_distance(earlier.instr, later.instr))
        touched = earlier.reads | earlier.writes | later.reads | later.writes
        fenced = "WARPGROUP" in ops and touched & self.listing.product_registers
        if fenced or ops[0] in _SECRETIVE or ops[1] in _SECRETIVE:
            return max(need, min(now, timing_for(target).horizon))
        return need


def open_window(listing: Listing, span: range) -> Window:
    part = slice(span.start, span.stop)
    return Window(listing, span, listing.nodes[part], listing.controls[part])
