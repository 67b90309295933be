"""The random changes to a window. Each gives a new state, or None if it has nothing to offer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from random import Random
from typing import Final

from gass.isa.instruction import Control
from gass.isa.operands import Reg
from gass.passes.analysis.nodes import bank_of
from gass.passes.perturb.derive import derive
from gass.passes.perturb.nodes import MASK_BITS, SearchNode, mask_of
from gass.passes.perturb.window import Plan, Window

_MEAN_SHIFT_INSTRUCTIONS: Final = 5
_MAX_GROUP_INSTRUCTIONS: Final = 4


@dataclass(frozen=True, slots=True)
class State:
    """A plan, and the code that it stands for."""

    window: Window
    plan: Plan
    nodes: list[SearchNode]
    controls: list[Control]


Move = Callable[[State, Random], State | None]


def realise(window: Window, plan: Plan) -> State | None:
    controls = derive(window, plan)
    if controls is None or any(c.read is not None and c.read == c.write for c in controls):
        return None
    return State(window, plan, [window.nodes[number] for number in plan.order], controls)


def _moved(state: State, group: range, to: int) -> State | None:
    """Carry the instructions at some places as far as another, with all that must go with them."""
    order, edges = state.plan.order, state.window.edges
    to = min(max(to, 0), len(order) - 1)
    going = set(order[group.start : group.stop])
    if to >= group.stop:
        span = range(group.start, to + 1)
        for number in order[group.stop : span.stop]:
            if not going.isdisjoint(edges[number]):
                going.add(number)
    else:
        span = range(min(to, group.start), group.stop)
        needed = {earlier for number in going for earlier in edges[number]}
        for number in reversed(order[span.start : group.start]):
            if number in needed:
                going.add(number)
                needed.update(edges[number])
    part = order[span.start : span.stop]
    arranged = sorted(part, key=lambda number: (number in going) == (to >= group.stop))
    if arranged == part:
        return None
    new_order = [*order[: span.start], *arranged, *order[span.stop :]]
    return realise(state.window, Plan(new_order, state.plan.boards, state.plan.flipped))


def _shift(state: State, random: Random, size: int) -> State | None:
    start = random.randrange(len(state.nodes))
    distance = 1 + int(random.expovariate(1 / _MEAN_SHIFT_INSTRUCTIONS))
    to = start - distance if random.random() < 0.5 else start + size - 1 + distance
    return _moved(state, range(start, start + size), to)


def shift_one(state: State, random: Random) -> State | None:
    return _shift(state, random, 1)


def shift_group(state: State, random: Random) -> State | None:
    return _shift(state, random, random.randint(2, _MAX_GROUP_INSTRUCTIONS))


def pair_for_reuse(state: State, random: Random) -> State | None:
    """Bring an instruction next to one that reads the same register in the same slot."""
    at = random.randrange(len(state.nodes))
    operands = set(state.nodes[at].operands)
    partners = [
        other
        for other, node in enumerate(state.nodes)
        if abs(other - at) > 1 and not operands.isdisjoint(node.operands)
    ]
    if not partners:
        return None
    partner = random.choice(partners)
    return _moved(state, range(at, at + 1), partner + (1 if partner < at else -1))


def reassign_scoreboard(state: State, random: Random) -> State | None:
    window = state.window
    local = [number for number, wait in enumerate(window.waits) if wait.local and wait.raisers]
    if not local:
        return None
    change = {random.choice(local): random.choice(window.listing.free_boards)}
    return realise(window, replace(state.plan, boards=state.plan.boards | change))


def flip_yield(state: State, random: Random) -> State | None:
    at = random.randrange(len(state.nodes))
    if not state.nodes[at].unit.reuses:
        return None
    flipped = state.plan.flipped ^ {state.plan.order[at]}
    return realise(state.window, replace(state.plan, flipped=flipped))


def rename_across_banks(state: State, random: Random) -> State | None:
    """Give a value that lives and dies in the window a spare register of the other bank."""
    listing, span, nodes = state.window.listing, state.window.span, list(state.nodes)
    start = random.randrange(len(nodes))
    results = [reg for reg in nodes[start].instr.defs if isinstance(reg, Reg) and reg.kind == "R"]
    if len(results) != 1 or not mask_of(results) & nodes[start].kill_mask & ~listing.reserved:
        return None
    (old,) = results
    live = [listing.live_after[span.start]]
    for node in reversed(nodes[start + 1 :]):
        live.append(live[-1] & ~node.kill_mask | node.read_mask)
    live.reverse()  # after each instruction from `start` on
    users = _users(nodes, start, old, live)
    if not users or nodes[start].unit.variable:
        return None

    taken = listing.reserved
    for at in range(start, users[-1]):
        taken |= live[at - start] | nodes[at].write_mask
    named = (reg for node in nodes for reg, _ in node.writes if reg.kind == "R")
    spare = [
        r for r in dict.fromkeys(named) if bank_of(r) != bank_of(old) and not mask_of([r]) & taken
    ]
    if not spare:
        return None
    new = random.choice(spare)
    pending = Window(listing, span, nodes, state.controls).pending[start]
    if pending & mask_of([new]) * (1 | 1 << MASK_BITS):
        return None

    controls = list(state.controls)
    for at in (start, *users):
        instr = nodes[at].instr.copy()
        (instr.rename_defs if at == start else instr.rename_uses)({old: new})
        nodes[at], controls[at] = SearchNode(instr, listing.target), replace(controls[at], reuse=0)
    window = Window(listing, span, nodes, controls)
    return realise(window, window.as_it_stands())


def _users(nodes: list[SearchNode], start: int, reg: Reg, live: list[int]) -> list[int]:
    """All that read a value, if they could as well read it from any register."""
    bit = mask_of([reg])
    users: list[int] = []
    for at in range(start + 1, len(nodes)):
        node = nodes[at]
        if not live[at - start - 1] & bit:
            return users
        if node.read_mask & bit:
            in_tuple = any(len(s.regs) > 1 and reg in s.regs for s in node.instr.srcs)
            if in_tuple or node.unit.variable or not node.unit.lanewise:
                return []
            users.append(at)
        if node.write_mask & bit:
            return users if node.kill_mask else []
    return [] if live[-1] & bit else users


def step_global_access(state: State, random: Random) -> State | None:
    """SIP's one move: a global load or store changes places with a neighbour."""
    places = [at for at, node in enumerate(state.nodes) if node.opcode.space == "global"]
    if not places:
        return None
    at = random.choice(places)
    return _moved(state, range(at, at + 1), at + random.choice((-1, 1)))


MOVE_SETS: Final[Mapping[str, Mapping[Move, int]]] = {
    "all": {
        shift_one: 10,
        shift_group: 3,
        pair_for_reuse: 4,
        rename_across_banks: 1,
        reassign_scoreboard: 1,
        flip_yield: 1,
    },
    "sip": {step_global_access: 1},
}
"""Each move, and how often it is tried."""
