"""The lowering passes, in their order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Final

from gass.tile.ir import Program
from gass.tile.lower.accumulators import hoist_accumulators
from gass.tile.lower.barriers import place_barriers
from gass.tile.lower.blocks import tile_blocks
from gass.tile.lower.context import Context
from gass.tile.lower.copies import async_copies, stage_output, vectorise_copies
from gass.tile.lower.grid import map_grid
from gass.tile.lower.load_hoisting import hoist_loads
from gass.tile.lower.masks import guard_masks
from gass.tile.lower.ping_pong import schedule_ping_pong
from gass.tile.lower.pipelining import pipeline
from gass.tile.lower.scaling import guard_scaling
from gass.tile.lower.shared import stage_shared, swizzle
from gass.tile.lower.sums import defer_sums
from gass.tile.lower.unrolling import unroll
from gass.tile.lower.warps import tile_warps


@dataclass(frozen=True)
class Pass:
    run: Callable[[Program, Context], None]
    optional: bool = True


PASSES: Final = {
    "tile-blocks": Pass(tile_blocks, optional=False),
    "hoist-accumulators": Pass(hoist_accumulators),
    "guard-masks": Pass(guard_masks),
    "guard-scaling": Pass(guard_scaling),
    "defer-sums": Pass(defer_sums),
    "stage-shared": Pass(stage_shared, optional=False),
    "swizzle": Pass(swizzle),
    "vectorise-copies": Pass(vectorise_copies),
    "async-copies": Pass(async_copies),
    "tile-warps": Pass(tile_warps, optional=False),
    "early-loads": Pass(hoist_loads),
    "pipeline": Pass(pipeline),
    "take-turns": Pass(schedule_ping_pong),
    "unroll": Pass(unroll),
    "stage-output": Pass(stage_output),
    "map-grid": Pass(map_grid, optional=False),
    "place-barriers": Pass(place_barriers, optional=False),
}


def run_passes(program: Program, context: Context) -> Iterator[str]:
    """Lower the program in place, stopping after each pass to give its name."""
    for name, step in PASSES.items():
        if context.enabled(name):
            step.run(program, context)
        yield name
