"""Run a cubin on a GPU, through the CUDA driver."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from gass.errors import LaunchError
from gass.isa.target import TARGETS, Target
from gass.isa.tensor_maps import CHUNK, MAP_BYTES, Tiling
from gass.runtime.arguments import (
    Arguments,
    Buffer,
    DevicePointer,
    HostPointer,
    Value,
    wrote_read_only,
)
from gass.runtime.cooperative import synchronises_grid
from gass.runtime.tensor_map import tiling_of

Dim3 = tuple[int, int, int]

_MAP_TYPES: Final = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}


class NoGpuError(LaunchError):
    """No GPU here can run the cubin. The message says why."""


class Gpu:
    """One device. Kernels run in its primary context, which PyTorch, CuPy and Numba use too."""

    def __init__(self, ordinal: int) -> None:
        self.device = call("cuDeviceGet", ordinal)
        self.name = call("cuDeviceGetName", 256, self.device).split(b"\0")[0].decode()
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{n}") for n in ("MAJOR", "MINOR"))
        self.sm = 10 * major + minor
        self.multiprocessors = self._attribute("MULTIPROCESSOR_COUNT")

    def _attribute(self, name: str) -> int:
        attribute = getattr(_driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", attribute, self.device))

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make the primary context the thread's own for a while."""
        call("cuCtxPushCurrent", _primary_context(int(self.device)))
        try:
            yield
        finally:
            _driver().cuCtxPopCurrent()  # after a fault, this would only repeat it

    def runs(self, target: Target) -> bool:
        """Machine code runs on later members of its own family."""
        if target.arch_specific:
            return self.sm == target.sm
        return self.sm // 10 == target.sm // 10 and self.sm >= target.sm

    def run(
        self, cubin: bytes, name: str, grid: Dim3, block: Dim3, args: Arguments, shared_bytes: int
    ) -> None:
        with ExitStack() as cleanup:
            session = Session(self, args, cleanup)
            function = session.load(cubin, name, shared_bytes)
            session.upload()
            with _guarding_read_only(args):
                session.start(function, grid, block, shared_bytes)
                call("cuCtxSynchronize")
            session.download()


@contextmanager
def _guarding_read_only(args: Arguments) -> Iterator[None]:
    """A GPU has no way to forbid a write, so one is found afterwards, and undone."""
    guarded = {index: array for index, array in args.on_gpu.items() if array.read_only}
    before = {index: _fetch(array) for index, array in guarded.items() if array.span}
    yield
    written = [i for i, data in before.items() if not np.array_equal(data, _fetch(guarded[i]))]
    for index in written:
        call("cuMemcpyHtoD", guarded[index].address, before[index].ctypes.data, guarded[index].span)
    if written:
        call("cuCtxSynchronize")
        raise wrote_read_only(min(written))


def _fetch(array: DevicePointer) -> NDArray[np.uint8]:
    data = np.empty(array.span, np.uint8)
    call("cuMemcpyDtoH", data.ctypes.data, array.address, data.nbytes)
    return data


class Session:
    """A launch's arguments on a GPU, until `cleanup` closes.

    Cleaning up ignores errors: after a fault, every call in the context repeats the fault.
    """

    def __init__(self, gpu: Gpu, args: Arguments, cleanup: ExitStack) -> None:
        cu = _driver()
        cleanup.enter_context(gpu.current())
        self._modules = cleanup.enter_context(ExitStack())
        self._streams = {array.stream for array in args.on_gpu.values() if array.stream}
        self._cooperative: list[Any] = []
        """The loaded functions that synchronise their grid."""
        self.addresses: dict[Buffer, int] = {}
        for buffer in args.buffers:
            self.addresses[buffer] = int(call("cuMemAlloc", max(buffer.data.nbytes, 1)))
            cleanup.callback(cu.cuMemFree, self.addresses[buffer])
        self._copied = [(at, b.data) for b, at in self.addresses.items() if b.data.nbytes]
        values = [_bytes_of(value, self.addresses) for value in args.values]
        for index, tiling in args.tilings.items():
            values[index] = _encode(int.from_bytes(values[index], "little"), tiling)
        self._values = [np.frombuffer(value, np.uint8) for value in values]
        self._table = np.array([value.ctypes.data for value in self._values], np.uint64)

    def load(self, cubin: bytes, name: str, shared_bytes: int) -> Any:
        cu = _driver()
        module = call("cuModuleLoadData", cubin)
        self._modules.callback(cu.cuModuleUnload, module)
        function = call("cuModuleGetFunction", module, name.encode())
        if shared_bytes:  # beyond 48 KiB, the driver wants to be asked
            limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            call("cuFuncSetAttribute", function, limit, shared_bytes)
        if synchronises_grid(cubin, name):
            self._cooperative.append(function)
        return function

    def upload(self) -> None:
        for address, data in self._copied:
            call("cuMemcpyHtoD", address, data.ctypes.data, data.nbytes)
        for stream in self._streams:  # it may be another context's
            call("cuStreamSynchronize", stream)
        call("cuCtxSynchronize")  # another stream may still be writing an array of the GPU's

    def start(self, function: Any, grid: Dim3, block: Dim3, shared_bytes: int) -> None:
        params = self._table.ctypes.data if self._values else 0
        if function in self._cooperative:
            call("cuLaunchCooperativeKernel", function, *grid, *block, shared_bytes, 0, params)
        else:
            call("cuLaunchKernel", function, *grid, *block, shared_bytes, 0, params, 0)

    def download(self) -> None:
        for address, data in self._copied:
            call("cuMemcpyDtoH", data.ctypes.data, address, data.nbytes)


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
            if not target.arch_specific and find_gpu(target):
                return target
    return None


def encode_tensor_map(
    address: int,
    shape: Sequence[int],
    itemsize: int,
    box: Sequence[int],
    swizzle: int = 0,
    strides: Sequence[int] | None = None,
) -> bytes:
    """A tensor map's 128 bytes, for an array on the GPU. A context must be current."""
    return _encode(address, tiling_of(shape, itemsize, box, swizzle, strides))


def _encode(address: int, tiling: Tiling) -> bytes:
    if address % CHUNK:
        raise LaunchError(f"a tensor map needs an array that is aligned to {CHUNK} bytes")
    cu, rank = _driver(), len(tiling.shape)
    swizzle = f"{tiling.swizzle}B" if tiling.swizzle else "NONE"
    encoded = call(
        "cuTensorMapEncodeTiled",
        getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{_MAP_TYPES[tiling.itemsize]}"),
        rank,
        address,
        [cu.cuuint64_t(size) for size in reversed(tiling.shape)],
        [cu.cuuint64_t(stride) for stride in reversed(tiling.strides[:-1] or (0,))],
        [cu.cuuint32_t(side) for side in reversed(tiling.box)],
        [cu.cuuint32_t(1)] * rank,
        cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
        cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    return ctypes.string_at(encoded.getPtr(), MAP_BYTES)


def _candidates(args: Arguments | None) -> Iterator[int]:
    cu = _driver()
    if args and args.on_gpu:
        owner = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        (first, holder), *others = [
            (index, int(call("cuPointerGetAttribute", owner, array.address)))
            for index, array in args.on_gpu.items()
        ]
        for index, other in others:
            if other != holder:
                raise LaunchError(
                    f"argument {first} is on GPU {holder}, but argument {index} is on GPU {other}"
                )
        yield holder
        return
    status, current = cu.cuCtxGetDevice()
    if status == 0:
        yield int(current)
    yield from range(call("cuDeviceGetCount"))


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
    return call("cuDevicePrimaryCtxRetain", device)


def call(function: str, *args: object) -> Any:
    status, *results = getattr(_driver(), function)(*args)
    if status != 0:
        raise LaunchError(f"the GPU reported {status.name} (in {function})")
    return results[0] if results else None
