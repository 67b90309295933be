"""Check a launch against its kernel, choose where it runs, and run it."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING, Final, Literal, Protocol, SupportsIndex

import numpy as np

from gass.cubin.image import Image, Kernel
from gass.errors import LaunchError
from gass.isa.target import MAX_BLOCK_THREADS, WARP_SIZE, Target
from gass.runtime.arguments import Arguments, Buffer, HostPointer
from gass.runtime.arrays import ArrayView
from gass.runtime.cubins import image_of
from gass.runtime.gpu import Dim3, Gpu, NoGpuError, find_gpu

if TYPE_CHECKING:
    from gass.sim.loader import Argument

DEVICES: Final = ("auto", "gpu", "sim")
_MAX_GRID: Final = (2**31 - 1, 65535, 65535)
_MAX_BLOCK: Final = (1024, 1024, 64)


@dataclass(frozen=True)
class Launch:
    """What a kernel is run with, as `gass.launch` takes it."""

    grid: Sequence[int]
    block: Sequence[int]
    args: Sequence[object]
    shared_bytes: int = 0


class Compiled(Protocol):
    @property
    def cubin(self) -> bytes: ...


def launch(
    cubin: bytes | Compiled,
    kernel: str,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    args: Sequence[object],
    shared_bytes: int = 0,
    device: str = "auto",
) -> Literal["gpu", "sim"]:
    """Run one kernel to its end, and say where it ran.

    NumPy arrays are buffers, updated in place. NumPy scalars go by value. A Python int or float
    takes the size of its parameter. Arrays that are already on a GPU pass without a copy.

    `device` is "gpu", "sim", or "auto": a GPU if one can run this cubin, else the simulator.
    """
    if device not in DEVICES:
        raise LaunchError(f"unknown device {device!r}; choose from {', '.join(DEVICES)}")
    data = getattr(cubin, "cubin", cubin)
    if not isinstance(data, bytes | bytearray | memoryview):
        raise LaunchError(f"expected a cubin's bytes or a module, not a {type(cubin).__name__}")
    if not isinstance(args, Sequence) or isinstance(args, str | bytes):
        raise LaunchError(f"the arguments must be a list or a tuple, not a {type(args).__name__}")
    data = bytes(data)
    image = image_of(data)
    entry, grid, block, shared_bytes = check_launch(image, kernel, grid, block, shared_bytes)
    arguments = Arguments(entry, args)

    gpu = _choose_gpu(device, image.target, arguments)
    if gpu is not None:
        gpu.run(data, kernel, grid, block, arguments, shared_bytes)
    else:
        from gass.sim import simulate  # slow to import, and a GPU run has no use for it

        simulate(image, kernel, grid, block, simulated_values(arguments), shared_bytes)
    arguments.write_back()
    return "sim" if gpu is None else "gpu"


def check_launch(
    image: Image, name: str, grid: int | Sequence[int], block: int | Sequence[int], shared: int
) -> tuple[Kernel, Dim3, Dim3, int]:
    kernel = kernel_named(image, name)
    grid, block = _dimensions("grid", grid, _MAX_GRID), _dimensions("block", block, _MAX_BLOCK)
    _check_block(kernel, image.target, block)
    return kernel, grid, block, _checked_shared(kernel, image.target, shared)


def kernel_named(image: Image, name: str) -> Kernel:
    if not isinstance(name, str) or name not in image.kernels:
        raise LaunchError(f"no kernel is named {name!r}; there is {', '.join(image.kernels)}")
    return image.kernels[name]


def _dimensions(what: str, given: int | Sequence[int], limits: Dim3) -> Dim3:
    try:
        sizes = [operator.index(size) for size in np.array(given, object, ndmin=1)]
    except (TypeError, ValueError):
        sizes = []
    if not 1 <= len(sizes) <= 3:
        raise LaunchError(f"the {what} must be one to three integers, not {given!r}")
    x, y, z = (*sizes, 1, 1)[:3]
    for axis, size, limit in zip("xyz", (x, y, z), limits):
        if not 1 <= size <= limit:
            raise LaunchError(f"the {what}'s {axis} size must be from 1 to {limit}, not {size}")
    return x, y, z


def _check_block(kernel: Kernel, target: Target, block: Dim3) -> None:
    if kernel.required_threads and block != kernel.required_threads:
        wanted = kernel.required_threads
        raise LaunchError(f"kernel '{kernel.name}' requires a block of {wanted}, not {block}")
    limits = {
        "the hardware allows": MAX_BLOCK_THREADS,
        "its launch bounds allow": prod(kernel.max_threads or (MAX_BLOCK_THREADS,)),
        f"its {kernel.registers} registers allow": (
            target.resident_warps(kernel.registers) * WARP_SIZE
        ),
    }
    for reason, limit in limits.items():
        if prod(block) > limit:
            raise LaunchError(
                f"a block of {prod(block)} threads is too large for '{kernel.name}': "
                f"{reason} {limit}"
            )


def _checked_shared(kernel: Kernel, target: Target, size: SupportsIndex) -> int:
    room = target.max_shared_per_block - kernel.shared_bytes
    if not isinstance(size, int | np.integer) or not 0 <= size <= room:
        raise LaunchError(
            f"kernel '{kernel.name}' can have from 0 to {room} bytes of dynamic shared memory "
            f"on {target.name}, not {size!r}"
        )
    return int(size)


def _choose_gpu(device: str, target: Target, args: Arguments) -> Gpu | None:
    if device == "sim":
        return None
    try:
        return find_gpu(target, args)
    except NoGpuError:
        if device == "gpu" or args.on_gpu:
            raise
        return None


def simulated_values(args: Arguments, copies: bool = False) -> list[Argument]:
    """The arguments as the simulator takes them. With `copies`, of buffers that overlap alike."""
    from gass.sim.tensor_maps import MappedArray

    memory = {buffer: Buffer(buffer.data.copy()) if copies else buffer for buffer in args.buffers}
    values: list[Argument] = []
    for index, value in enumerate(args.values):
        if isinstance(value, ArrayView):
            raise LaunchError(f"argument {index} is on a GPU, out of the simulator's reach")
        if isinstance(value, HostPointer):
            data = replace(value, buffer=memory[value.buffer]).view()
            values.append(MappedArray(data, args.tilings[index]) if index in args.tilings else data)
        else:
            values.append(value)
    return values
