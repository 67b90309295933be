"""Share the six scoreboards among the events that somebody waits for.

A scoreboard is a counter, and a wait lasts until it is zero. Sharing one is therefore always
correct, and costs only time: a wait for one event also lasts until the others pending are done.
That cost is estimated on a rough timeline, weighted by loop depth, and each event in turn takes the
scoreboard where it is least. Loads from global memory choose first, but leave some scoreboards
alone if quick events are waited for meanwhile, so that a prefetch holds nobody up.

Sharing also retires events early. A last dataflow drops the waits that this has made needless,
which would otherwise catch whatever had raised the scoreboard since.
"""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Final

from gass.isa.instruction import SCOREBOARDS
from gass.isa.queries import counted_scoreboards
from gass.isa.timing import Timing
from gass.isa.wgmma import is_fence
from gass.passes.analysis.loops import loop_weight
from gass.passes.analysis.timing_model import expected_wait
from gass.passes.hazards.blocks import BasicBlock, ControlNode, nop
from gass.passes.hazards.dependences import Event, Waits, flow_forward, members

_SLOW_CYCLES: Final = 100
"""The latency from which an event counts as slow."""
_BOARDS_KEPT_FOR_QUICK: Final = 3
_NEGLIGIBLE_FRACTION: Final = 1 / 32
"""A delay of less than this part of a latency is not worth a scoreboard."""


@dataclass(slots=True, eq=False)
class _Site:
    """A wait, as the cost model sees it. Times are the cycles that it is expected to last."""

    weight: int
    quick: bool
    lasts: float
    remaining: dict[int, float]
    """For each event pending, the time that a wait for it would take."""
    waited: set[int] = field(default_factory=set)
    busy: list[float] = field(default_factory=lambda: [0.0] * SCOREBOARDS)
    """For each scoreboard, the time that a wait for it would take, as assigned so far."""


def assign_scoreboards(blocks: list[BasicBlock], timing: Timing, drain: bool = False) -> None:
    free = _reserve_group_counters(blocks)
    waits = Waits(blocks, _last_nodes(blocks, timing) if drain else ())
    boards = _share(blocks, waits, free)
    for number, board in boards.items():
        event = waits.events[number]
        if event.writes:
            event.node.control.write = board
        else:
            event.node.control.read = board
    masks = _wait_masks(blocks, waits, boards)
    for node in waits.first_event:
        if _is_untracked_load(node):
            node.control.write = free[-1]
    spacers = {}
    for node, mask in masks.items():
        if mask := mask & ~node.control.wait:
            if node.manual or (node.opcode.is_wgmma_sync and not is_fence(node.instr)):
                spacers[node] = nop(timing)  # its own code has no room for the wait
            spacers.get(node, node).control.wait = mask
    for block in blocks if spacers else ():
        block.nodes = [each for node in block.nodes for each in (spacers.get(node), node) if each]


def _last_nodes(blocks: list[BasicBlock], timing: Timing) -> set[ControlNode]:
    """For each block that leads on, a node that comes after all of its events."""
    leading = [block for block in blocks if block.nodes and block.successors]
    for block in leading:
        if block.nodes[-1].unit.variable:
            block.nodes.append(nop(timing))
    return {block.nodes[-1] for block in leading}


def _is_untracked_load(node: ControlNode) -> bool:
    """Nobody waits for its result, but ptxas never leaves such a load without a scoreboard."""
    unordered = node.unit.pipe == "lsu" and not node.unit.queue
    results = node.writes if node.opcode.is_mbarrier else node.instr.defs
    return unordered and bool(results) and node.control.write is None and not node.manual


def _reserve_group_counters(blocks: list[BasicBlock]) -> list[int]:
    """The scoreboards left to share. DEPBAR counts on its own being raised by nothing else."""
    reserved: set[int] = set()
    for block in blocks:
        for node in block.nodes:
            if node.opcode.group_counter and not node.manual:
                setattr(node.control, *node.opcode.group_counter)
                reserved.update(counted_scoreboards(node.instr))
            elif node.opcode.awaits_count:
                reserved.update(counted_scoreboards(node.instr))
    return [board for board in range(SCOREBOARDS) if board not in reserved]


def _share(blocks: list[BasicBlock], waits: Waits, free: list[int]) -> dict[int, int]:
    """A scoreboard for each event that is waited for."""
    needed_at: dict[int, list[_Site]] = {n: [] for wait in waits.at.values() for n in wait.needed}
    pending_at: dict[int, list[_Site]] = {number: [] for number in needed_at}
    for node, site in _sites(blocks, waits, sum(1 << number for number in needed_at)):
        for number in waits.at[node].needed:
            needed_at[number].append(site)
        for number in site.remaining:
            pending_at[number].append(site)

    def urgency(number: int) -> tuple[bool, bool, int, int]:
        event = waits.events[number]
        weight = max(site.weight for site in needed_at[number])
        return _given(event) is None, event.latency < _SLOW_CYCLES, -weight, number

    boards = {}
    for number in sorted(needed_at, key=urgency):
        event = waits.events[number]
        board = _given(event)
        if board is None:
            choices = free
            if event.latency >= _SLOW_CYCLES:
                crowded = any(site.quick for site in pending_at[number])
                choices = (free[_BOARDS_KEPT_FOR_QUICK * crowded :] or free)[::-1]
            costs = _costs(number, needed_at[number], pending_at[number], event.latency)
            board = min(choices, key=costs.__getitem__)
        boards[number] = board
        for site in needed_at[number]:
            site.waited.add(board)
        for site in pending_at[number]:
            site.busy[board] = max(site.busy[board], site.remaining[number])
            if board in site.waited:
                site.lasts = max(site.lasts, site.busy[board])
    return boards


def _given(event: Event) -> int | None:
    return event.node.control.write if event.writes else event.node.control.read


def _costs(
    number: int, needed_at: list[_Site], pending_at: list[_Site], latency: int
) -> list[float]:
    """For each scoreboard, how much longer all the waits would last if this event took it."""
    costs = [0.0] * SCOREBOARDS
    slack = latency * _NEGLIGIBLE_FRACTION
    for site in needed_at:
        for board, busy in enumerate(site.busy):
            if busy > site.lasts + slack:
                costs[board] += (busy - site.lasts) * site.weight
    for site in pending_at:
        delay = site.remaining[number] - site.lasts
        if delay > min(slack, site.lasts * _NEGLIGIBLE_FRACTION + 0.5):
            for board in site.waited:
                costs[board] += delay * site.weight
    return costs


def _sites(blocks: list[BasicBlock], waits: Waits, wanted: int) -> list[tuple[ControlNode, _Site]]:
    """Each wait, with how long it would take to wait there for each of the `wanted` events."""
    times, starts = _timeline(blocks, waits)
    back_edges = [
        (block.index, s.index)
        for block in blocks
        for s in block.successors
        if s.index <= block.index
    ]
    latches = [starts[latch + 1] for latch, _ in back_edges]

    def age(issued: int, now: int) -> int:
        if issued < now:
            return now - issued
        # It came around a loop: take the first that closes after it.
        latch, header = back_edges[min(bisect_left(latches, issued + 1), len(latches) - 1)]
        return max(starts[latch + 1] - issued, 0) + max(now - starts[header], 0)

    sites = []
    for block in blocks:
        weight = loop_weight(block.depth)
        for node in block.nodes:
            if wait := waits.at.get(node):
                remaining = {}
                for number in members(wait.pending & wanted):
                    event = waits.events[number]
                    elapsed = age(times[event.node][1], times[node][0])
                    remaining[number] = expected_wait(event.latency, elapsed)
                quick = all(waits.events[number].latency < _SLOW_CYCLES for number in wait.needed)
                lasts = max(remaining[number] for number in wait.needed)
                sites.append((node, _Site(weight, quick, lasts, remaining)))
    return sites


def _timeline(
    blocks: list[BasicBlock], waits: Waits
) -> tuple[dict[ControlNode, tuple[int, int]], list[int]]:
    """When each node would be reached and would issue, and when each block would start."""
    times: dict[ControlNode, tuple[int, int]] = {}
    starts = []
    now = 0
    for block in blocks:
        starts.append(now)
        for node in block.nodes:
            if node in waits.at or node.unit.variable:
                reached = now
                for number in waits.at[node].needed if node in waits.at else ():
                    event = waits.events[number]
                    if event.node in times:
                        now = max(now, times[event.node][1] + event.latency)
                times[node] = reached, now
            now += node.unit.issue
    return times, [*starts, now]


def _wait_masks(
    blocks: list[BasicBlock], waits: Waits, boards: dict[int, int]
) -> dict[ControlNode, int]:
    """The scoreboards that each node waits for, less those that cannot hold what it needs."""
    raised_by = [0] * SCOREBOARDS
    for number, board in boards.items():
        raised_by[board] |= 1 << number
    masks: dict[ControlNode, int] = {}
    first_event, at = waits.first_event, waits.at
    busy = [[s for s in block.nodes if s in at or s in first_event or s.manual] for block in blocks]

    def transfer(block: BasicBlock, raised: int) -> int:
        for node in busy[block.index]:
            mask = node.control.wait
            if node in at:
                for number in at[node].needed:
                    if raised >> number & 1:
                        mask |= 1 << boards[number]
                masks[node] = mask
            for board in members(mask):
                raised &= ~raised_by[board]
            if node in first_event:
                raised |= 3 << first_event[node]
        return raised

    flow_forward(blocks, transfer)
    return masks
