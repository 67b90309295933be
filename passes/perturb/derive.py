"""The control codes for one plan of a window.

The rules are those of `passes.hazards`, but the window already knows its distances and waits, so
this takes time in proportion to the window alone, and it never adds a NOP.
"""

from __future__ import annotations

from typing import Final

from gass.isa.instruction import MAX_STALL, Control
from gass.isa.timing import LONGEST_STALL_WITHOUT_YIELD, SCOREBOARD_DELAY
from gass.passes.hazards.reuse import PATIENCE, SHARING
from gass.passes.hazards.stalls import LONGEST_PIPE_STALL, QUEUE_ISSUE
from gass.passes.perturb.nodes import Node, Source, raised
from gass.passes.perturb.window import Plan, Window

_TENSOR_SLOTS: Final = {False: 0b011, True: 0b010}
"""Those that ptxas is seen to flag, by whether the unit is scoreboarded."""


def derive(window: Window, plan: Plan) -> list[Control] | None:
    """The codes in the plan's order, or None if the window's length leaves no room for them."""
    place = [0] * len(plan.order)
    for at, number in enumerate(plan.order):
        place[number] = at
    nodes = [window.nodes[number] for number in plan.order]
    controls = _scoreboards(window, plan, place)
    if controls[0].wait & window.just_raised or not _empties_cache(window, nodes):
        return None
    if not _set_stalls(window, plan, nodes, controls):
        return None
    _set_reuse(window, plan, nodes, controls)
    return controls


def _scoreboards(window: Window, plan: Plan, place: list[int]) -> list[Control]:
    old = window.controls
    controls = [Control(1, False, old[number].write, old[number].read) for number in plan.order]
    for number, wait in enumerate(window.waits):
        board = plan.boards.get(number, wait.board)
        controls[min(map(place.__getitem__, wait.users))].wait |= 1 << board
        for raiser in wait.raisers if board != wait.board else ():
            if old[raiser].write == wait.board:
                controls[place[raiser]].write = board
            if old[raiser].read == wait.board:
                controls[place[raiser]].read = board
    return controls


def _empties_cache(window: Window, nodes: list[Node]) -> bool:
    """Whether all that enters in the reuse cache is taken or displaced before it goes stale."""
    cached = dict(window.cached)
    for node in nodes:
        if not cached:
            break
        for source in node.sources:
            for entry in source.entries:
                cached.pop(entry, None)
        if any(node.writes & regs for regs in cached.values()):
            return False
    return not cached


def _set_stalls(window: Window, plan: Plan, nodes: list[Node], controls: list[Control]) -> bool:
    """Issue each instruction as soon as it may, and further back if a stall would be too long."""
    release = list(window.release)
    while isinstance(times := _issue_times(window, plan, nodes, controls, release), int):
        if times == 0:
            return False
    for at, (number, control) in enumerate(zip(plan.order, controls)):
        control.stall = times[at + 1] - times[at]
        control.yields ^= number in plan.flipped
        control.yields |= control.stall > LONGEST_STALL_WITHOUT_YIELD
    return True


def _issue_times(
    window: Window, plan: Plan, nodes: list[Node], controls: list[Control], release: list[int]
) -> list[int] | int:
    """By place, and then the end. Or the place of one that had to be given a later `release`."""
    order, edges = plan.order, window.edges
    issued = [0] * len(order)
    times: list[int] = []
    pipes: dict[str, int] = {}
    now = 0
    for at, number in enumerate(order):
        unit = nodes[at].unit
        free = pipes.get(unit.pipe, 0)
        ready = free = free if free > now else now
        for earlier, cycles in edges[number].items():
            if issued[earlier] + cycles > ready:
                ready = issued[earlier] + cycles
        if release[number] > ready:
            ready = release[number]
        if at:
            if controls[at].wait and controls[at].wait & raised(controls[at - 1]):
                ready = max(ready, times[-1] + SCOREBOARD_DELAY)
            if ready - times[-1] > MAX_STALL:
                release[order[at - 1]] = ready - MAX_STALL
                return at - 1
            controls[at - 1].yields = ready > free and nodes[at - 1].unit.reuses
        elif ready:
            return 0
        issued[number] = ready
        times.append(ready)
        longest = QUEUE_ISSUE if unit.variable else LONGEST_PIPE_STALL
        pipes[unit.pipe] = ready + (unit.issue if unit.issue < longest else longest)
        now = ready + nodes[at].min_stall
    end = max(
        window.least_length,
        *map(int.__add__, issued, window.tail),
        *(issued[earlier] + cycles - issued[later] for earlier, later, cycles in window.carried),
    )
    if end - times[-1] > MAX_STALL:
        release[order[-1]] = end - MAX_STALL
        return len(order) - 1
    controls[-1].yields = end > now + 1 and nodes[-1].unit.reuses
    return [*times, end]


def _set_reuse(window: Window, plan: Plan, nodes: list[Node], controls: list[Control]) -> None:
    cache: dict[int, tuple[Source, int, int]] = {}  # by entry: what was read, where and when
    now = 0
    for at, (node, control) in enumerate(zip(nodes, controls)):
        for source in node.sources:
            first, last = source.entries[0], source.entries[-1]
            held = cache.get(first)
            if (
                held
                and held[0] == source
                and cache[last] is held
                and now - held[2] <= PATIENCE
                and _can_hand_over(nodes, held[1], at, source)
            ):
                controls[held[1]].reuse |= source.slot
            cache[first] = cache[last] = source, at, now
        if control.yields:
            cache.clear()
        now += control.stall
    for entry, (source, at, _) in cache.items():
        if (
            (plan.order[at], source.slot) in window.handed_on
            and all(cache[other] is cache[entry] for other in source.entries)
            and not any(node.writes & source.regs for node in nodes[at:])
            and not any(node.instr.guard for node in nodes[at:])
        ):
            controls[at].reuse |= source.slot


def _can_hand_over(nodes: list[Node], giver: int, taker: int, source: Source) -> bool:
    earlier, later, regs = nodes[giver], nodes[taker], source.regs
    if earlier.unit is not later.unit and not {earlier.unit.kind, later.unit.kind} <= SHARING:
        return False
    if (
        later.unit.pipe in ("tensor", "dmma")
        and not source.slot & _TENSOR_SLOTS[later.unit.variable]
    ):
        return False
    if earlier.instr.guard is not None:
        if earlier.instr.guard != later.instr.guard:
            return False
        regs |= earlier.reads  # the guard among them
    while giver < taker and not nodes[giver].writes & regs:
        giver += 1
    return giver == taker
