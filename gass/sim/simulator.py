"""A simulated launch: check it as the driver would, load it, and run the grid batch by batch."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Final, TextIO

import numpy as np

from gass.cubin.image import Image
from gass.errors import LaunchError
from gass.ir.claims import claims_on
from gass.isa.target import MAX_BLOCK_THREADS, WARP_SIZE
from gass.sim.claims import CheckingScheduler
from gass.sim.loader import Argument, Loader
from gass.sim.machine import Dim3, LaunchState, Machine
from gass.sim.memory import Memory
from gass.sim.scheduler import Scheduler

_BATCH_THREADS: Final = 16384
_BATCH_BYTES: Final = 128 << 20
"""Of shared and local memory, and of virtual registers."""
_MAX_GRID: Final = ((1 << 31) - 1, 65535, 65535)
_MAX_BLOCK: Final = (1024, 1024, 64)
_DEFAULT_STACK: Final = 1024
"""What the driver gives each thread at least. Recursion, whose depth nobody knows, lives on it."""


def simulate(
    image: Image,
    kernel_name: str,
    grid: Sequence[int],
    block: Sequence[int],
    args: Sequence[Argument],
    shared_bytes: int = 0,
    *,
    timeout: float | None = 50.0,
    perturb: int | None = None,
    lockstep: bool = True,
    output: TextIO | None = None,
) -> None:
    """Run one launch. Arrays are buffers, updated in place; scalars and bytes go by value.

    A kernel in which no thread finishes for `timeout` seconds is taken to be a runaway. With
    `perturb`, a seed, approximate instructions err as far as their documentation lets them.
    Without `lockstep`, warps run one at a time: that is slower, but shows missing barriers.
    `printf` writes to `output`, or else to standard output. Every failure is a LaunchError.
    """
    if kernel_name not in image.kernels:
        raise LaunchError(f"no kernel '{kernel_name}'; the module has {', '.join(image.kernels)}")
    kernel = image.kernels[kernel_name]
    shapes = _shape("grid", grid, _MAX_GRID), _shape("block", block, _MAX_BLOCK)
    claims = claims_on(kernel.code, kernel.required_threads)
    launch = LaunchState(image.target, kernel, *shapes, perturb, output or sys.stdout, claims)
    _check_resources(launch, shared_bytes)
    kind = CheckingScheduler if claims else Scheduler
    execute(image, launch, args, shared_bytes, lambda machine: kind(machine, timeout, lockstep))


def execute(
    image: Image,
    launch: LaunchState,
    args: Sequence[Argument],
    shared_bytes: int,
    make_scheduler: Callable[[Machine], Scheduler],
) -> Memory:
    """Load a launch that has been checked, and run it. Gives the memory as the kernel left it."""
    kernel = launch.kernel
    # Dynamic shared memory starts at a multiple of 16.
    shared = kernel.shared_bytes + (-kernel.shared_bytes % 16 + shared_bytes if shared_bytes else 0)
    stack = max(kernel.stack_bytes, _DEFAULT_STACK if kernel.subroutines else 0)
    blocks, lanes = math.prod(launch.grid), launch.block_warps * WARP_SIZE
    registers = 4 * sum(launch.files.values())
    fitting = _BATCH_BYTES // max(shared + lanes * (stack + registers), 1)
    batch = max(1, min(blocks, _BATCH_THREADS // lanes, fitting))

    memory = Memory(image.target)
    loader = Loader(image, launch, memory)
    loader.reserve(args, shared_bytes)
    memory.commit(batch, lanes, shared, stack)
    loader.fill()
    machine = Machine(launch, memory, loader.externals, batch)
    scheduler = make_scheduler(machine)
    with np.errstate(all="ignore"):
        for first in range(0, blocks, batch):
            scheduler.run(machine.start(first, min(batch, blocks - first)))
    loader.copy_back()
    return memory


def _shape(what: str, sizes: Sequence[int], limits: Dim3) -> Dim3:
    if not 1 <= len(sizes) <= 3 or not all(1 <= size <= most for size, most in zip(sizes, limits)):
        raise LaunchError(f"the {what} {tuple(sizes)} is not between (1, 1, 1) and {limits}")
    x, y, z = (*map(int, sizes), 1, 1)[:3]
    return x, y, z


def _check_resources(launch: LaunchState, shared_bytes: int) -> None:
    kernel, target = launch.kernel, launch.target
    most = min(MAX_BLOCK_THREADS, target.resident_warps(kernel.registers) * WARP_SIZE)
    if kernel.max_threads:
        most = min(most, math.prod(kernel.max_threads))
    if math.prod(launch.block) > most:
        raise LaunchError(f"{kernel.name} allows {most} threads in a block, not {launch.block}")
    if kernel.required_threads and launch.block != kernel.required_threads:
        raise LaunchError(f"{kernel.name} requires blocks of {kernel.required_threads} threads")
    room = target.max_shared_per_block - kernel.shared_bytes
    if not 0 <= shared_bytes <= room:
        raise LaunchError(
            f"{kernel.name} has room for {room} bytes of dynamic shared memory, not {shared_bytes}"
        )
