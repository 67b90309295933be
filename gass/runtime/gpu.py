"""Run a cubin on a GPU, through the CUDA driver."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any

import numpy as np

from gass.errors import LaunchError
from gass.isa.target import TARGETS, Target
from gass.runtime.arguments import Arguments, Buffer, DevicePointer, HostPointer, Value

Dim3 = tuple[int, int, int]


class NoGpuError(LaunchError):
    """No GPU here can run the cubin. The message says why."""


class Gpu:
    """One device. Kernels run in its primary context, which PyTorch, CuPy and Numba use too."""

    def __init__(self, ordinal: int) -> None:
        self.device = _call("cuDeviceGet", ordinal)
        self.name = _call("cuDeviceGetName", 256, self.device).split(b"\0")[0].decode()
        self.sm = 10 * self._capability("MAJOR") + self._capability("MINOR")

    def _capability(self, part: str) -> int:
        name = f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}"
        attribute = getattr(_driver().CUdevice_attribute, name)
        return int(_call("cuDeviceGetAttribute", attribute, self.device))

    def runs(self, target: Target) -> bool:
        """Machine code runs on later members of its own family."""
        if target.specific:
            return self.sm == target.sm
        return self.sm // 10 == target.sm // 10 and self.sm >= target.sm

    def run(
        self, cubin: bytes, name: str, grid: Dim3, block: Dim3, args: Arguments, shared_bytes: int
    ) -> None:
        cu = _driver()
        # Cleaning up ignores errors: after a fault, every call in the context repeats the fault.
        with ExitStack() as cleanup:
            _call("cuCtxPushCurrent", _primary_context(int(self.device)))
            cleanup.callback(cu.cuCtxPopCurrent)
            module = _call("cuModuleLoadData", cubin)
            cleanup.callback(cu.cuModuleUnload, module)
            function = _call("cuModuleGetFunction", module, name.encode())
            if shared_bytes:  # beyond 48 KiB, the driver wants to be asked
                limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                _call("cuFuncSetAttribute", function, limit, shared_bytes)

            addresses: dict[Buffer, int] = {}
            for buffer in args.buffers:
                addresses[buffer] = int(_call("cuMemAlloc", max(buffer.data.nbytes, 1)))
                cleanup.callback(cu.cuMemFree, addresses[buffer])
            copied = [(at, buffer.data) for buffer, at in addresses.items() if buffer.data.nbytes]
            for address, data in copied:
                _call("cuMemcpyHtoD", address, data.ctypes.data, data.nbytes)

            values = [np.frombuffer(_bytes_of(value, addresses), np.uint8) for value in args.values]
            table = np.array([value.ctypes.data for value in values], np.uint64)
            params = table.ctypes.data if values else 0
            _call("cuCtxSynchronize")  # another stream may still be writing an array of the GPU's
            _call("cuLaunchKernel", function, *grid, *block, shared_bytes, 0, params, 0)
            _call("cuCtxSynchronize")
            for address, data in copied:
                _call("cuMemcpyDtoH", data.ctypes.data, address, data.nbytes)


def find_gpu(target: Target, args: Arguments | None = None) -> Gpu:
    """The GPU that holds the arguments, if any does; else the first that can run the target."""
    gpus = [Gpu(ordinal) for ordinal in dict.fromkeys(_candidates(args))]
    for gpu in gpus:
        if gpu.runs(target):
            return gpu
    found = ", ".join(f"{gpu.name} (sm_{gpu.sm})" for gpu in gpus)
    raise NoGpuError(f"{target.name} code does not run on {found}" if gpus else "no GPU was found")


def local_target() -> Target | None:
    """The latest general target that this machine's GPU runs, if it has one that gass knows."""
    for target in reversed(TARGETS.values()):
        with suppress(NoGpuError):
            if not target.specific and find_gpu(target):
                return target
    return None


def _candidates(args: Arguments | None) -> Iterator[int]:
    cu = _driver()
    for value in args.values if args else ():
        if isinstance(value, DevicePointer) and value.address:
            owner = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
            yield int(_call("cuPointerGetAttribute", owner, value.address))
            return
    status, current = cu.cuCtxGetDevice()
    if status == 0:
        yield int(current)
    yield from range(_call("cuDeviceGetCount"))


def _bytes_of(value: Value, addresses: dict[Buffer, int]) -> bytes:
    if isinstance(value, HostPointer):
        return (addresses[value.buffer] + value.offset).to_bytes(8, "little")
    return value.address.to_bytes(8, "little") if isinstance(value, DevicePointer) else value


@cache
def _driver() -> Any:
    try:
        from cuda.bindings import driver

        (status,) = driver.cuInit(0)
    except (ImportError, OSError, RuntimeError):
        raise NoGpuError("no NVIDIA driver was found") from None
    if status != 0:
        raise NoGpuError(f"the NVIDIA driver found no usable GPU ({status.name})")
    return driver


@cache
def _primary_context(device: int) -> Any:
    """Kept for the life of the process: making a context takes about a second."""
    return _call("cuDevicePrimaryCtxRetain", device)


def _call(function: str, *args: object) -> Any:
    status, *results = getattr(_driver(), function)(*args)
    if status != 0:
        raise LaunchError(f"the GPU reported {status.name} (in {function})")
    return results[0] if results else None
