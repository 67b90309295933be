"""The model's limits on live data: each group's registers, and tensor memory.

A value is live from its birth to its death, anew in every iteration. At an offset, the number of
its instances is the difference of their stages, plus one if the birth's offset has been reached,
less one if the death's has. That only rises where a node starts, so only those are looked at.
"""

from __future__ import annotations

from typing import NamedTuple

from ortools.sat.python.cp_model import IntVar, LiteralT

from gass.tile.schedule.costs import Storage
from gass.tile.schedule.model import Expr, Model, Time


class _Life(NamedTuple):
    node: int
    birth: Time
    death: Time
    size: int


def limit_live_data(model: Model) -> list[IntVar]:
    """Returns the registers that each thread of each group needs."""
    loop, cp = model.loop, model.cp
    tiles = [node for node in loop.nodes if loop.in_tensor_memory(node)]
    lives = [_life(model, node, None) for node in tiles]
    for node in tiles:
        cp.add(_live(model, lives, node) <= loop.machine.tensor_bytes)

    values = [node for node in loop.nodes if loop.costs[node].storage is Storage.REGISTERS]
    needs, granted = [], []
    for group, warps in enumerate(loop.warps):
        need = model.integer(0, loop.register_limit)
        cp.add(need >= loop.fixed_registers(group))
        lives = [_life(model, node, group) for node in values if _may_hold(model, node, group)]
        for node in loop.nodes:
            if lives and (member := model.member[node].get(group)) is not None:
                live = loop.fixed_registers(group) + _live(model, lives, node)
                cp.add(live <= need).only_enforce_if(member)
        granules = model.integer(0, loop.register_limit)
        cp.add(granules * loop.machine.register_granule >= need)
        needs.append(need)
        granted.append(granules * loop.machine.register_granule * warps)
    if loop.layout.groups > 1:
        cp.add(sum(granted) <= loop.register_pool)
    return needs


def _may_hold(model: Model, node: int, group: int) -> bool:
    users = [node, *(edge.target for edge in model.loop.uses[node])]
    return any(group in model.member[user] for user in users)


def _life(model: Model, node: int, group: int | None) -> _Life:
    """In a group's registers, or with None in tensor memory. It is empty if nothing asks for it."""
    loop, start = model.loop, model.starts[node]
    cost = loop.costs[node]

    def inside(user: int) -> list[list[LiteralT]]:
        """The condition for a node to count here, or none if it never does."""
        if group is None:
            return [[]]
        return [[model.member[user][group]]] if group in model.member[user] else []

    settled = group is None or list(model.member[node]) == [group]
    birth = start if settled else model.time(model.last_stage)
    least = 1 if loop.uses[node] else model.ticks(cost.latency)
    frees = {edge: model.ticks(loop.frees_after(edge)) for edge in loop.uses[node]}
    death = model.time(model.last_stage + model.span(max([least, *frees.values()])) + 1)
    for when in inside(node):
        model.follow(start, death, least, model.span(least), when)
    if not settled:
        model.follow(birth, death, 0, 0)
        for when in inside(node):
            model.follow(birth, start, 0, 0, when)
    for edge, after in frees.items():
        for when in inside(edge.target):
            read = model.read_at(edge)
            # A value from another group arrives before its reader can reuse any registers.
            gap = after or (0 if settled else model.apart[node, edge.target])
            model.follow(read, death, gap, model.span(after or not settled), when)
            if not settled:
                model.follow(birth, read, 0, 0, when)
    size = cost.size if group is None else loop.registers_of(cost.size, group)
    return _Life(node, birth, death, size)


def _live(model: Model, lives: list[_Life], node: int) -> Expr:
    """How much is live just after a node starts."""
    now = model.starts[node].offset
    total: Expr = 0
    for life in lives:
        born, dead = _reached(model, life.birth, now), _reached(model, life.death, now)
        count = model.integer(0, 2 * model.last_stage)
        model.cp.add(count == life.death.stage - life.birth.stage + born - dead)
        total += life.size * count
    return total


def _reached(model: Model, time: Time, now: IntVar) -> IntVar:
    flag = model.flag()
    model.cp.add(time.offset <= now).only_enforce_if(flag)
    model.cp.add(time.offset > now).only_enforce_if(~flag)
    return flag
