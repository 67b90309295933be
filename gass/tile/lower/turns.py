"""take-turns: keep the warp groups of a role out of step, as a schedule with a phase asks.

Each run of matmuls is entered by one group at a time, round a ring, so one group's matmuls run
while the others do arithmetic. No run holds a `free` or a `fill`: a group that waits for its turn
then owes nothing that the group ahead could be waiting for.
"""

from __future__ import annotations

from gass.tile.ir import Block, Op, Program
from gass.tile.lower.context import Context
from gass.tile.lower.warps import GROUP_WARPS


def take_turns(program: Program, _: Context) -> None:
    roles = [op for op in program.body.ops if op.name == "role"]
    multiplying = [role for role in roles if any(op.name == "matmul" for op in role.walk())]
    if len(multiplying) != 1 or not (role := multiplying[0]).attrs.get("phase"):
        return
    loops = [op.inside for op in role.walk() if op.name == "loop"]
    # A lone matmul that runs on across the loop's branch already keeps the tensor cores busy.
    several = any(sum(op.name == "matmul" for op in block.ops) > 1 for block in loops)
    if role.attrs["warps"] > GROUP_WARPS and several:
        for block in role.inside.blocks():
            _mark_runs(block)
        role.inside.ops.insert(0, Op("pass_turn", attrs={"only": "last"}))
        role.inside.ops.append(Op("wait_turn", attrs={"only": "first"}))


def _mark_runs(block: Block) -> None:
    runs: list[list[Op]] = [[]]
    for op in block.ops:
        running = {matmul.result for matmul in runs[-1]}
        if op.name in ("free", "fill", "loop", "if") or not running.isdisjoint(op.inputs()):
            runs.append([])
        if op.name == "matmul":
            runs[-1].append(op)
    for run in filter(None, runs):
        block.ops.insert(block.ops.index(run[0]), Op("wait_turn"))
        block.ops.insert(block.ops.index(run[-1]) + 1, Op("pass_turn"))
