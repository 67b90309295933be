"""pipeline: schedule the main loop, and give each group of warps its own program.

A role starts as a copy of the whole program, with its own share of the loop. What it does not need
is then removed. The main role keeps all the work before and after the loop, except copies,
which go to the role that only copies, if there is one.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Final

from gass.integers import round_up
from gass.isa.target import WARP_SIZE
from gass.tile.ir import Block, Op, Program, Value
from gass.tile.lower.context import Context, Plan
from gass.tile.lower.copies import can_stage
from gass.tile.lower.dependences import LoopBody, build_graph, split_body
from gass.tile.lower.expansion import expand
from gass.tile.lower.ranges import find_ranges, trips
from gass.tile.lower.rewriting import Writer, has_effect, remove_dead, tile_body
from gass.tile.lower.scaling import sink_guards
from gass.tile.lower.shared_layout import slot_bytes, spare_shared, staging_bytes
from gass.tile.lower.streams import order_streams, receive, send
from gass.tile.lower.warps import GROUP_WARPS
from gass.tile.schedule.find import find_schedule
from gass.tile.schedule.machines import Machine, machine_for
from gass.tile.schedule.problem import Schedule
from gass.tile.schedule.solution import DoesNotFit, SolverMissing

_COPIER_REGISTERS: Final = (40, 24)
"""What a role that only copies is given: the first that leaves the others enough."""


def main_loop(program: Program) -> Op | None:
    """The longest of a block's own loops that has no loop inside."""
    loops = [
        op
        for op in tile_body(program).ops
        if op.name == "loop" and all(inner.name != "loop" for inner in op.inside.walk())
    ]
    worthy = [op for op in loops if any(inner.name == "fill" for inner in op.inside.ops)]
    return max(worthy, key=lambda op: len(op.inside.ops), default=None)


def pipeline(program: Program, context: Context) -> None:
    if (loop := main_loop(program)) is None:
        return
    body = split_body(loop)
    context.plan, staging = _solve(program, body, context)
    apply_schedule(program, body, context.plan.solution.schedule, context.plan.machine)
    if context.options.blocks:
        _deepen_outer_queues(program, body, spare_shared(program, context.target) - staging)


def _solve(program: Program, body: LoopBody, context: Context) -> tuple[Plan, int]:
    """Also says how much shared memory is left for staging the output."""
    options, machine = context.options, machine_for(context.target)
    if not program.attrs["warp_groups"] and context.target.has_wgmma:
        machine = machine_for(replace(context.target, has_wgmma=False))
    others = sum(slot_bytes(q) for name, q in program.queues.items() if name not in body.fills)
    stages = any(can_stage(op) for op in program.body.walk())
    staging = staging_bytes(program) if stages and context.enabled("stage-output") else 0
    # Only tiles can be handed from role to role.
    specialise = options.specialise and all(value.type.shape for value in body.loop.results)
    method = options.schedule
    while True:
        graph = build_graph(program, body, others + staging)
        try:
            solution = find_schedule(graph, machine, method, specialise, options.rank)
        except SolverMissing:
            if options.rank:
                raise
            method = "greedy"
        except DoesNotFit:
            if not staging:
                raise
            staging = 0
        else:
            return Plan(graph, machine, solution, method != options.schedule), staging


def apply_schedule(program: Program, body: LoopBody, schedule: Schedule, machine: Machine) -> None:
    loop, block = body.loop, tile_body(program)
    counts = trips(loop, find_ranges(program))
    streams = order_streams(program, body, schedule)
    writers = {role: Writer() for role in sorted(streams.events)}
    results = {role: expand(body, streams, role, counts, writers[role]) for role in writers}
    shares = {role: [op for event in streams.events[role] for op in event.ops] for role in writers}
    copiers = [role for role, ops in shares.items() if not _computes(Block([], ops))]
    main = max(
        writers, key=lambda role: (role not in copiers, sum(v.type.size for v in results[role]))
    )
    main = next((schedule.groups[node] for node in body.buffer_nodes()), main)
    needed = {value for op in block.ops for value in op.inputs()}
    for role in writers.keys() - {main}:
        for result in (value for value in results[role] if value in needed):
            queue, fill = send(program, results[role][result])
            writers[role].ops.append(fill)
            results[main][result] = Value(result.type)
            writers[main].ops += receive(program, queue, results[main][result])

    position, before = block.ops.index(loop), list(block.ops)
    copies = {op for op in before if op.name == "fill" and op.inside.ops[0].name == "copy"}
    roles, first = [], 0
    for role, writer in writers.items():
        block.ops = [*before[:position], *writer.ops, *before[position + 1 :]]
        own = set(Block([], writer.ops).walk())
        if role == main:
            own |= set(program.body.walk()) - (copies if copiers else set())
        elif role == min(copiers, default=None):
            own |= copies
        warps = GROUP_WARPS if role in copiers else program.attrs["warps"]
        attrs = {"first": first, "warps": warps}
        if schedule.phase and role not in copiers:
            attrs["phase"] = schedule.phase
        roles.append(Op("role", [], [], attrs, _extract(program.body, own, results[role])))
        first += warps
    if len(roles) > 1:
        _share_registers(roles, [schedule.registers[role] for role in writers], machine)
    program.body.ops = roles


def _computes(block: Block) -> bool:
    return any(value.in_registers for op in block.walk() for value in op.operands + op.results)


def _extract(whole: Block, own: set[Op], results: dict[Value, Value]) -> Block:
    """A copy of the program with only the effects in `own`, and whatever those need."""
    new: dict[Value, Value] = {}
    block = whole.clone(new)
    block.substitute({old: new.get(value, value) for old, value in results.items()})
    roots = {copy for op, copy in zip(whole.walk(), block.walk()) if op in own and has_effect(op)}
    # A role that takes from a queue must also free, so see first which queues it takes from.
    trial = block.clone({})
    trial_roots = {copy for op, copy in zip(block.walk(), trial.walk()) if op in roots}
    remove_dead(trial, trial_roots.__contains__)
    taken = {op.attrs["queue"] for op in trial.walk() if op.name == "take"}
    roots |= {
        op for op in block.walk() if op.name in ("take", "free") and op.attrs["queue"] in taken
    }
    remove_dead(block, roots.__contains__)
    _free_early(block)
    for inner in block.blocks():
        sink_guards(inner)
    return block


def _free_early(block: Block) -> None:
    """Free what was taken before the loop as soon as the steady loop is done with it."""
    for inner in block.blocks():
        ops = inner.ops
        counts = Counter(op.attrs["queue"] for op in inner.walk() if op.name == "take")
        for take in [op for op in ops if op.name == "take" and counts[op.attrs["queue"]] == 1]:
            frees = [op for op in ops if op.name == "free" and op.attrs == take.attrs]
            readers = [op for op in ops if not set(take.results).isdisjoint(op.inputs())]
            if len(frees) == 1 and readers and readers[-1].name == "loop":
                ops.remove(frees[0])
                ops.insert(ops.index(readers[-1]) + 1, frees[0])


def _share_registers(roles: list[Op], wanted: list[int], machine: Machine) -> None:
    """A block starts with an even share for each warp. Copiers then give theirs to the rest."""
    granule, warps = machine.register_granule, [role.attrs["warps"] for role in roles]
    even = machine.register_file // (WARP_SIZE * sum(warps)) // granule * granule
    if even >= machine.group_registers:
        return
    workers = [n for n, role in enumerate(roles) if _computes(role.inside)]
    for copier in _COPIER_REGISTERS:
        given = [
            round_up(wanted[n], granule) if n in workers else copier for n in range(len(roles))
        ]
        spare = even * sum(warps) - sum(map(int.__mul__, given, warps))
        if spare >= 0:
            break
    while spare < 0:  # the file does not divide evenly among the warps, so the largest spills
        largest = max(workers, key=given.__getitem__)
        given[largest] -= granule
        spare += granule * warps[largest]
    extra = spare // sum(warps[n] for n in workers) // granule * granule
    for n, role in enumerate(roles):
        role.attrs["registers"] = min(given[n] + extra * (n in workers), machine.group_registers)
        role.attrs["launched"] = even


def _deepen_outer_queues(program: Program, body: LoopBody, spare: int) -> None:
    """A block that takes several tiles can fetch for the next while it finishes this one."""
    fetched = {op.attrs["queue"] for op in program.body.walk() if op.attrs.get("by") == "tma"}
    for name in sorted(fetched - body.fills.keys()):
        cost = slot_bytes(program.queues[name]) + 16
        if cost <= spare:
            program.queues[name].depth += 1
            spare -= cost
