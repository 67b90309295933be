"""early-loads: hoist the loads that follow the main loop above it, if registers are to spare.

Warp groups leave the tensor cores idle while they finish a tile, so an epilogue that then waits
for its bias wastes that whole latency. Without warp groups other blocks fill the gap, and the
registers are better spent on having more of those.
"""

from __future__ import annotations

from typing import Final

from gass.isa.target import WARP_SIZE
from gass.tile.ir import Op, Program, Value
from gass.tile.lower.context import Context
from gass.tile.lower.pipelining import main_loop
from gass.tile.lower.rewriting import tile_body
from gass.tile.lower.warps import GROUP_WARPS
from gass.tile.registers import registers_of

_COPIER_REGISTERS: Final = 32
_MOST_REGISTERS: Final = 232
_WORKING_REGISTERS: Final = 48


def hoist_loads(program: Program, context: Context) -> None:
    if not program.attrs["warp_groups"] or (loop := main_loop(program)) is None:
        return
    block, warps = tile_body(program), program.attrs["warps"]
    per_lane = context.target.schedulers * context.target.registers_per_scheduler // WARP_SIZE
    limit = min(_MOST_REGISTERS, (per_lane - GROUP_WARPS * _COPIER_REGISTERS) // warps)
    made = (value for op in loop.inside.ops for value in op.results if value.in_registers)
    spare = limit - _WORKING_REGISTERS - sum(registers_of(value.type) for value in made)
    at = block.ops.index(loop)
    later = {value: op for op in block.ops[at:] for value in op.results}
    loads = [op for op in block.ops if op.name == "load"]
    moved: dict[Op, None] = {}
    for load in sorted(loads, key=lambda op: registers_of(op.result.type)):
        needed = _with_indices(load, later) if load.result in later else []
        if needed is not None and (size := registers_of(load.result.type)) <= spare:
            spare -= size
            moved.update(dict.fromkeys(needed))
            load.attrs["early"] = True
    block.ops[at:] = [*moved, *(op for op in block.ops[at:] if op not in moved)]


def _with_indices(op: Op, later: dict[Value, Op]) -> list[Op] | None:
    """The operation, after those that make its operands. None if a loop makes one."""
    ops = []
    for maker in (later[value] for value in op.operands if value in later):
        if maker.body or (before := _with_indices(maker, later)) is None:
            return None
        ops += before
    return [*ops, op]
