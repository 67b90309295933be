"""Divergence within one warp, and barriers between the warps of a block.

A warp's lanes are split into paths. One path runs until it exits, blocks or yields; the others
stand still meanwhile, which is what lets a divergent arm use the warp's uniform registers. Paths
that happen to reach the same address stay apart, unless they yield there: otherwise only BSYNC and
WARPSYNC merge them. A path that spins without YIELD starves the rest of its warp.

BSYNC is weaker than WARPSYNC: it gives up on lanes that have yielded, and, when nothing else can
run, on lanes that wait at a WARPSYNC. ptxas's code relies on both.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from gass.isa.instruction import INSTRUCTION_BYTES
from gass.isa.target import WARP_SIZE
from gass.sim.faults import Fault

WARPSYNC_KINDS: Final = ("plain", "EXCLUSIVE", "COLLECTIVE")


class Path(NamedTuple):
    pc: int
    mask: int


class Wait(NamedTuple):
    """Lanes that stand at a synchronising instruction."""

    pc: int
    mask: int
    kind: str
    """BSYNC, BAR, or one of `WARPSYNC_KINDS`."""
    key: int
    """The convergence barrier's number, or the lanes that a WARPSYNC names."""
    after: int = 0
    """Where the lanes go when a collective section ends."""


def lowest_lane(mask: int) -> int:
    return (mask & -mask).bit_length() - 1


class Warp:
    def __init__(self, number: int, block: Block, lanes: int) -> None:
        self.number = number
        self.block = block
        self.live = lanes
        self.pc = 0
        self.mask = lanes
        """The running path's lanes, or 0 if every path is blocked."""
        self.ready: list[Path] = []
        self.yielded: list[Path] = []
        self.waits: list[Wait] = []
        self.after_collective: list[Path] = []
        self.joins: defaultdict[int, dict[int, int]] = defaultdict(dict)
        """For each convergence barrier: the lanes that are to meet, and which of them hold that
        value in the barrier register now. A caller's value outlives its callee's use of it."""
        self.reduction = (0, False)
        """What the last BAR.RED gave: a count and a predicate."""

    def first_thread(self, mask: int) -> int:
        return self.number * WARP_SIZE + lowest_lane(mask)

    def split(self, paths: Iterable[Path]) -> None:
        """Send the running lanes different ways. The lowest address goes first."""
        first, *rest = sorted(path for path in paths if path.mask)
        self.pc, self.mask = first
        self.ready += rest

    def exit(self, lanes: int, pc: int) -> None:
        self.live &= ~lanes
        self._leave(lanes, pc)
        if not self.live:
            self.block.retire()

    def give_way(self, pc: int) -> None:
        self.yielded.append(Path(pc + INSTRUCTION_BYTES, self.mask))
        self._leave(self.mask, pc)

    def wait(self, waits: list[Wait]) -> None:
        self.waits += waits
        self._leave(sum(wait.mask for wait in waits), waits[0].pc)

    def _leave(self, lanes: int, pc: int) -> None:
        """Take `lanes` out of the running path, whose other lanes go on after `pc`."""
        self.pc, self.mask = pc + INSTRUCTION_BYTES, self.mask & ~lanes
        self.settle()

    def join_of(self, barrier: int, lanes: int) -> int:
        """The value of a barrier register, as `lanes` see it."""
        for members, holders in self.joins[barrier].items():
            if holders & lanes:
                return members
        return 0

    def set_join(self, barrier: int, lanes: int, members: int) -> None:
        joins = {key: kept for key, held in self.joins[barrier].items() if (kept := held & ~lanes)}
        if members:
            joins[members] = joins.get(members, 0) | lanes
        self.joins[barrier] = joins

    def leave_join(self, barrier: int, lanes: int) -> None:
        """`lanes` have passed the join, or broken out: nobody waits for them any more."""
        joins: dict[int, int] = {}
        for members, holders in self.joins[barrier].items():
            if holders & ~lanes:
                rest = members & ~(holders & lanes)
                joins[rest] = joins.get(rest, 0) | holders & ~lanes
        self.joins[barrier] = joins

    def resign(self, barrier: int, lanes: int) -> None:
        """BREAK. The hardware opens a barrier whose lanes are all blocked, even at other ones."""
        others = self.join_of(barrier, lanes) & self.live & ~lanes
        waits = [wait for wait in self.waits if wait.kind == "BSYNC" and wait.mask & others]
        inner = [w for w in waits if w.key != barrier and self.join_of(w.key, w.mask) & lanes]
        if inner and len(inner) < len(waits) and not others & ~sum(w.mask for w in waits):
            problem = f"BREAK B{barrier} comes before that of the inner barrier B{inner[0].key}"
            raise Fault(problem, self.first_thread(lanes))
        self.leave_join(barrier, lanes)
        self.settle()

    def settle(self) -> None:
        """Release the lanes whose partners have all come, and find a path to run if none is."""
        if self.waits:
            self._release(excused=sum(path.mask for path in self.yielded))
        if self.mask:
            return
        stuck = sum(wait.mask for wait in self.waits if wait.kind in WARPSYNC_KINDS)
        if stuck and not self.ready and not self.yielded:
            self._release(excused=stuck)  # they may be waiting for lanes at a BSYNC to exit
        if self.ready:
            self.ready.sort()
            self.pc, self.mask = self.ready.pop(0)
        elif self.yielded:
            self.pc = self.yielded[0].pc
            self.mask = sum(path.mask for path in self.yielded if path.pc == self.pc)
            self.yielded = [path for path in self.yielded if path.pc != self.pc]

    def _release(self, excused: int) -> None:
        """Open every meeting that is complete. A BSYNC does not wait for `excused` lanes."""
        meetings: defaultdict[tuple[str, int, int], list[Wait]] = defaultdict(list)
        for wait in self.waits:
            if wait.kind == "BSYNC":
                meetings[wait.kind, wait.key, self.join_of(wait.key, wait.mask)].append(wait)
            else:
                place = 0 if wait.kind in ("BAR", "COLLECTIVE") else wait.pc
                meetings[wait.kind, place, wait.key].append(wait)

        released: defaultdict[tuple[int, int], int] = defaultdict(int)
        for (kind, place, members), waits in meetings.items():
            arrived = sum(wait.mask for wait in waits)
            missing = members & self.live & ~arrived
            if kind == "BAR":
                self._meet_at_barrier(waits, missing)
                continue
            if missing & ~(excused if kind == "BSYNC" else 0):
                continue
            self.waits = [wait for wait in self.waits if not wait.mask & arrived]
            if kind == "BSYNC":
                self.leave_join(place, arrived)
            if kind == "COLLECTIVE":  # all run one path's copy of the section
                self.after_collective += [Path(wait.after, wait.mask) for wait in waits]
                released[waits[-1].pc, members] = arrived
                continue
            for wait in waits:
                released[wait.pc, 0 if kind == "plain" else members] |= wait.mask
        self.ready += [Path(pc + INSTRUCTION_BYTES, mask) for (pc, _), mask in released.items()]

    def end_collective(self) -> None:
        paths: defaultdict[int, int] = defaultdict(int)
        for pc, mask in self.after_collective:
            paths[pc] |= mask & self.mask
        if sum(paths.values()) != self.mask:
            raise Fault("no collective section is open", self.first_thread(self.mask))
        self.after_collective = [p for p in self.after_collective if not p.mask & self.mask]
        self.split(Path(*path) for path in paths.items())

    def _meet_at_barrier(self, waits: list[Wait], missing: int) -> None:
        """A warp arrives at a block's barrier as one, once any lanes that lag have exited."""
        if len(waits) > 1:
            lane = self.first_thread(waits[-1].mask)
            raise Fault("a warp reached a barrier in parts, without reconverging", lane)
        if not missing:
            self.block.arrive(self)

    def pass_barrier(self) -> None:
        (wait,) = self.waits
        self.waits = []
        self.ready.append(Path(wait.pc + INSTRUCTION_BYTES, wait.mask))


class Arrival(NamedTuple):
    """What a warp's BAR instruction asks for."""

    barrier: int
    threads: int
    """How many to wait for; 0 means the whole block."""
    blocks: bool
    reduction: str
    votes: int


@dataclass
class Block:
    woken: list[Warp]
    """Where to put the warps that a barrier releases, for the scheduler to find."""
    live_warps: int
    requests: dict[Warp, Arrival] = field(default_factory=dict)
    arrivals: dict[int, list[tuple[Warp, Arrival]]] = field(default_factory=dict)

    def arrive(self, warp: Warp) -> None:
        arrival = self.requests.pop(warp)
        self.arrivals.setdefault(arrival.barrier, []).append((warp, arrival))
        if not arrival.blocks:
            warp.pass_barrier()
        self._open(arrival.barrier, warp)

    def retire(self) -> None:
        self.live_warps -= 1
        for barrier in list(self.arrivals):
            self._open(barrier, None)

    def _open(self, barrier: int, running: Warp | None) -> None:
        arrived = self.arrivals[barrier]
        threads = arrived[-1][1].threads or self.live_warps * WARP_SIZE
        if len(arrived) * WARP_SIZE < threads:
            return
        del self.arrivals[barrier]
        votes = sum(arrival.votes.bit_count() for _, arrival in arrived)
        everyone = all(arrival.votes == warp.live for warp, arrival in arrived)
        for warp, arrival in arrived:
            if arrival.reduction:
                warp.reduction = (votes, everyone if arrival.reduction == "AND" else votes > 0)
            if arrival.blocks:
                warp.pass_barrier()
                if warp is not running:
                    warp.settle()
                    self.woken.append(warp)
