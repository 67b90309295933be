"""take-turns: ping-pong scheduling, which keeps a role's warp groups a schedule's phase apart.

Each batch of matmuls is entered by one group at a time, round a ring, so one group's matmuls run
while the others do arithmetic. No batch holds a `free` or a `fill`: a group that waits for its turn
then owes nothing that the group ahead could be waiting for.

A turn is passed on as soon as its matmuls are issued, so that the tensor cores never rest. Where
another unit is busier, even spacing matters more: a group that is about to wait for its matmuls
keeps the turn until they are complete.
"""

from __future__ import annotations

from gass.tile.ir import Block, InQueue, Op, Program
from gass.tile.lower.context import Context, Plan
from gass.tile.lower.warps import GROUP_WARPS
from gass.tile.schedule.layout import Layout, Loop


def schedule_ping_pong(program: Program, context: Context) -> None:
    roles = [op for op in program.body.ops if op.name == "role"]
    multiplying = [role for role in roles if any(op.name == "matmul" for op in role.walk())]
    if len(multiplying) != 1 or not (role := multiplying[0]).attrs.get("phase"):
        return
    loops = [op.inside for op in role.walk() if op.name == "loop"]
    # A lone matmul that runs on across the loop's branch already keeps the tensor cores busy.
    several = any(sum(op.name == "matmul" for op in block.ops) > 1 for block in loops)
    if role.attrs["warps"] > GROUP_WARPS and several:
        assert context.plan
        hold_until_complete = not _is_bound_by_matmuls(context.plan)
        for block in role.inside.blocks():
            _mark_batches(block, hold_until_complete)
        role.inside.ops.insert(0, Op("pass_turn", attrs={"only": "last"}))
        role.inside.ops.append(Op("wait_turn", attrs={"only": "first"}))


def _is_bound_by_matmuls(plan: Plan) -> bool:
    loads = Loop(plan.graph, plan.machine, Layout()).unit_loads()
    return loads["tensor"] == max(loads.values())


def _mark_batches(block: Block, hold_until_complete: bool) -> None:
    ops = block.ops
    batches: list[list[Op]] = [[]]
    for op in list(ops):
        batch = batches[-1]
        if batch and op.name == "free" and _can_free_before(batch[0], op, ops):
            ops.insert(ops.index(batch[0]), ops.pop(ops.index(op)))
        elif any(each.name in ("free", "fill", "loop") for each in op.walk()) or any(
            matmul.result in op.inputs() for matmul in batch
        ):
            batches.append([])
        if op.name == "matmul":
            batches[-1].append(op)
    for batch in filter(None, batches):
        ops.insert(ops.index(batch[0]), Op("wait_turn"))
        end = ops.index(batch[-1]) + 1
        waits = any(op.name == "free" and _touches(batch[-1], op) for op in ops[end : end + 1])
        ops.insert(
            end, Op("pass_turn", [batch[-1].result] if hold_until_complete and waits else [])
        )


def _can_free_before(first: Op, free: Op, ops: list[Op]) -> bool:
    """Whether nothing from `first` on touches the queue, so the `free` need not end the batch."""
    return not any(_touches(op, free) for op in ops[ops.index(first) : ops.index(free)])


def _touches(op: Op, free: Op) -> bool:
    places = [value.type.place for value in (*op.inputs(), *op.results)]
    queues = [place.queue for place in places if isinstance(place, InQueue)]
    return free.attrs["queue"] in (*queues, op.attrs.get("queue"))
