"""Occupancy: how many of a kernel's warps a multiprocessor holds, and which resource runs out."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Final, Protocol

from gass.integers import ceil_div
from gass.ir.function import Function
from gass.isa.target import WARP_SIZE, Target

_COMPILED_BLOCK_THREADS: Final = 128
"""Without launch bounds, code is made for small blocks that no shared memory holds back."""
_REPORTED_BLOCK_THREADS: Final = 256
_FEWEST_REGISTERS: Final = 24


class _Kernel(Protocol):
    """A finished kernel."""

    registers: int
    shared_bytes: int
    required_threads: tuple[int, int, int] | None
    max_threads: tuple[int, int, int] | None


@dataclass(frozen=True)
class Occupancy:
    target: Target
    threads: int
    registers: int
    shared_bytes: int

    @property
    def limits(self) -> dict[str, int]:
        """The blocks that each resource would allow."""
        return self.target.block_limits(self.threads, self.registers, self.shared_bytes)

    @property
    def limiters(self) -> list[str]:
        return [name for name, blocks in self.limits.items() if blocks == self.blocks]

    @property
    def blocks(self) -> int:
        return self.target.resident_blocks(self.threads, self.registers, self.shared_bytes)

    @property
    def block_warps(self) -> int:
        return ceil_div(self.threads, WARP_SIZE)

    @property
    def warps(self) -> int:
        return self.blocks * self.block_warps


def bounded_threads(kernel: Function | _Kernel) -> int | None:
    """The size of a block by the launch bounds, if there are any."""
    shape = kernel.required_threads or kernel.max_threads
    return max(1, prod(shape)) if shape else None


def occupancy_of(
    kernel: _Kernel, target: Target, threads: int | None = None, dynamic_shared: int = 0
) -> Occupancy:
    threads = threads or bounded_threads(kernel) or _REPORTED_BLOCK_THREADS
    return Occupancy(target, threads, kernel.registers, kernel.shared_bytes + dynamic_shared)


def warps_per_scheduler(warps: int, target: Target) -> float:
    """How many of a multiprocessor's `warps` share the scheduler that one of them runs on."""
    return max(1.0, warps / target.schedulers)


def resident_warps(function: Function, target: Target, registers: int) -> int:
    """For a function that is being compiled, if it came to need this many registers."""
    if threads := bounded_threads(function):
        occupancy = Occupancy(target, threads, registers, function.shared_bytes)
    else:
        occupancy = Occupancy(target, _COMPILED_BLOCK_THREADS, registers, 0)
    return occupancy.warps or occupancy.block_warps


def occupancy_steps(function: Function, target: Target, limit: int) -> dict[int, int]:
    """Rising register counts up to `limit`, each the most that still holds its number of warps."""
    counts = [*range(_FEWEST_REGISTERS, limit, target.register_granule), limit]
    most = {resident_warps(function, target, registers): registers for registers in counts}
    return {registers: warps for warps, registers in most.items()}
