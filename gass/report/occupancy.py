"""How many blocks of a launch a multiprocessor holds, and which resource runs out first."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Final

from gass.cubin.image import Kernel
from gass.isa.target import WARP_SIZE, Target

_ASSUMED_THREADS: Final = 256
_SHARED_GRANULE: Final = 128


@dataclass(frozen=True)
class Occupancy:
    threads: int
    origin: str
    """Where that block size comes from."""
    shared_bytes: int
    limits: dict[str, int]
    """The blocks that each resource would allow."""

    @property
    def blocks(self) -> int:
        return min(self.limits.values())

    @property
    def block_warps(self) -> int:
        return -(-self.threads // WARP_SIZE)

    @property
    def warps(self) -> int:
        return self.blocks * self.block_warps

    @property
    def limiters(self) -> list[str]:
        return [name for name, blocks in self.limits.items() if blocks == self.blocks]


def occupancy_of(
    kernel: Kernel, target: Target, threads: int | None = None, dynamic_shared: int = 0
) -> Occupancy:
    origin = "as given"
    if threads is None and (shape := kernel.required_threads or kernel.max_threads):
        threads, origin = max(1, prod(shape)), "from the launch bounds"
    elif threads is None:
        threads, origin = _ASSUMED_THREADS, "assumed: set it with --block"
    warps = -(-threads // WARP_SIZE)
    limits = {
        "warp slots": target.max_warps // warps,
        "block slots": target.max_blocks,
    }
    # Where all warp slots can be filled, registers are no limit.
    if (by_registers := target.resident_warps(kernel.registers)) < target.max_warps:
        limits["registers"] = by_registers // warps
    if shared := kernel.shared_bytes + dynamic_shared:
        reserved = target.shared_per_multiprocessor - target.max_shared_per_block
        granted = -(-shared // _SHARED_GRANULE) * _SHARED_GRANULE + reserved
        limits["shared memory"] = target.shared_per_multiprocessor // granted
    return Occupancy(threads, origin, shared, limits)
