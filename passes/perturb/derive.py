"""The control codes for one plan of a window.

The stalls and the reuse flags are set by the code of `passes.hazards`. The window supplies the
distances and the waits, so this takes time in proportion to the window alone. It never adds a NOP.
"""

from __future__ import annotations

from gass.isa.instruction import MAX_STALL, Control
from gass.passes.hazards.reuse import flag_reuse
from gass.passes.hazards.stalls import StallSetter, must_yield
from gass.passes.perturb.nodes import SearchNode, mask_of
from gass.passes.perturb.window import Plan, Window
from gass.passes.schedule.region import places


def derive(window: Window, plan: Plan) -> list[Control] | None:
    """The codes in the plan's order, or None if the window's length leaves no room for them."""
    nodes = [window.nodes[number] for number in plan.order]
    controls = _scoreboards(window, plan)
    if controls[0].wait & window.just_raised or not _empties_cache(window, nodes):
        return None
    if not _set_stalls(window, plan, nodes, controls):
        return None
    _set_reuse(window, plan, nodes, controls)
    return controls


def _scoreboards(window: Window, plan: Plan) -> list[Control]:
    old, place = window.controls, places(plan.order)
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


def _empties_cache(window: Window, nodes: list[SearchNode]) -> bool:
    """Whether all that enters in the reuse cache is taken or displaced before it goes stale."""
    cached = dict(window.cached)
    for node in nodes:
        if not cached:
            break
        for _, _, entries in node.operands:
            for entry in entries:
                cached.pop(entry, None)
        if any(node.write_mask & regs for regs in cached.values()):
            return False
    return not cached


def _set_stalls(
    window: Window, plan: Plan, nodes: list[SearchNode], controls: list[Control]
) -> bool:
    """Issue each instruction as soon as it may, and further back if a stall would be too long."""
    release = list(window.release)
    while (delayed := _try_stalls(window, plan, nodes, controls, release)) is not None:
        if delayed == 0:
            return False
    for number, control in zip(plan.order, controls):
        control.yields = control.yields ^ (number in plan.flipped) or must_yield(control)
    return True


def _try_stalls(
    window: Window, plan: Plan, nodes: list[SearchNode], controls: list[Control], release: list[int]
) -> int | None:
    """None if all went well. Otherwise the place of one that has been given a later `release`."""
    order, setter = plan.order, StallSetter(window.listing.timing)
    issued = [0] * len(order)
    for at, number in enumerate(order):
        ready = release[number]
        for earlier, cycles in window.edges[number].items():
            if issued[earlier] + cycles > ready:
                ready = issued[earlier] + cycles
        if ready and not at:
            return 0
        controls[at].yields = False
        issued[number] = setter.issue(nodes[at], controls[at], ready)
        if at and controls[at - 1].stall > MAX_STALL:
            release[order[at - 1]] = issued[number] - MAX_STALL
            return at - 1
    end = max(
        window.least_length,
        *map(int.__add__, issued, window.tail),
        *(issued[earlier] + cycles - issued[later] for earlier, later, cycles in window.carried),
    )
    controls[-1].stall = end - issued[order[-1]]
    controls[-1].yields = end > setter.now + 1 and nodes[-1].unit.reuses
    if controls[-1].stall > MAX_STALL:
        release[order[-1]] = end - MAX_STALL
        return len(order) - 1
    return None


def _set_reuse(
    window: Window, plan: Plan, nodes: list[SearchNode], controls: list[Control]
) -> None:
    """Besides the usual flags, keep those that the code after the window takes, if they hold."""
    last_reads = flag_reuse(nodes, controls, window.listing.codec)
    for read in last_reads.values() if window.handed_on else ():
        (slot, regs, entries), at, _ = read
        if (
            (plan.order[at], slot) in window.handed_on
            and all(last_reads[entry] is read for entry in entries)
            and not any(node.write_mask & mask_of(regs) for node in nodes[at:])
            and not any(node.instr.guard for node in nodes[at:])
        ):
            controls[at].reuse |= slot
