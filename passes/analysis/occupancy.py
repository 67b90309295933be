"""How many of a kernel's warps a multiprocessor holds, for each register count."""

from __future__ import annotations

from math import prod
from typing import Final

from gass.ir.function import Function
from gass.isa.target import WARP_SIZE, Target

_ASSUMED_BLOCK_WARPS: Final = 4
_RESERVED_SHARED_BYTES: Final = 1024


def resident_warps(function: Function, target: Target, registers: int) -> int:
    """Without launch bounds this assumes small blocks, and no shared memory to hold them back."""
    warps = target.resident_warps(registers)
    shape = function.required_threads or function.max_threads
    if shape is None:
        return warps // _ASSUMED_BLOCK_WARPS * _ASSUMED_BLOCK_WARPS
    each = -(-prod(shape) // WARP_SIZE)
    by_shared = target.shared_per_multiprocessor // (function.shared_bytes + _RESERVED_SHARED_BYTES)
    return each * max(1, min(warps // each, by_shared, target.max_blocks))


def occupancy_steps(function: Function, target: Target, limit: int) -> dict[int, int]:
    """Rising register counts up to `limit`, each the most that still holds its number of warps."""
    counts = [*range(24, limit, 8), limit]
    most = {resident_warps(function, target, registers): registers for registers in counts}
    return {registers: warps for warps, registers in most.items()}
