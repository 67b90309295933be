"""Run a cubin on a GPU, through the CUDA driver."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from gass.cubin.image import ADDRESS_BYTES
from gass.errors import LaunchError
from gass.isa.target import TARGETS, Target
from gass.isa.tensor_maps import CHUNK, MAP_BYTES, Tiling
from gass.runtime.arguments import Arguments, Buffer, HostPointer, Value, wrote_read_only
from gass.runtime.arrays import ArrayView
from gass.runtime.cubins import synchronises_grid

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

    def make_current(self) -> None:
        """Make the primary context the thread's own."""
        call("cuCtxPushCurrent", _primary_context(int(self.device)))

    @contextmanager
    def current(self) -> Iterator[None]:
        """The same, for a while."""
        self.make_current()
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
                function.bind(grid, block, session.parameters)()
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
        copy_to_gpu(guarded[index].address, before[index])
    if written:
        call("cuCtxSynchronize")
        raise wrote_read_only(min(written))


def _fetch(array: ArrayView) -> NDArray[np.uint8]:
    return copy_from_gpu(np.empty(array.span, np.uint8), array.address)


class Parameters:
    """A launch's parameters, as the driver takes them: a table of pointers to their bytes."""

    def __init__(
        self, values: Sequence[int | bytes], tilings: Mapping[int, Tiling] | None = None
    ) -> None:
        """An int is an address on the GPU. One that has a tiling becomes a tensor map."""
        self._values = []
        for index, value in enumerate(values):
            if isinstance(value, int):
                tiling = tilings and tilings.get(index)
                value = (
                    _encode(value, tiling) if tiling else value.to_bytes(ADDRESS_BYTES, "little")
                )
            self._values.append(np.frombuffer(value, np.uint8))
        self._table = np.array([value.ctypes.data for value in self._values], np.uint64)
        self.address = self._table.ctypes.data if values else 0


@dataclass(frozen=True)
class Function:
    """A loaded kernel."""

    handle: Any
    shared_bytes: int
    cooperative: bool

    def bind(
        self, grid: Dim3, block: Dim3, parameters: Parameters, stream: int = 0
    ) -> Callable[[], None]:
        """A call that queues one launch. It keeps the parameters alive."""
        return partial(self._start, (*grid, *block, self.shared_bytes, stream), parameters)

    def _start(self, configuration: tuple[int, ...], parameters: Parameters) -> None:
        if self.cooperative:
            call("cuLaunchCooperativeKernel", self.handle, *configuration, parameters.address)
        else:
            call("cuLaunchKernel", self.handle, *configuration, parameters.address, 0)


class Module:
    """A cubin, loaded into the current context."""

    def __init__(self, cubin: bytes) -> None:
        self.cubin, self._handle = cubin, call("cuModuleLoadData", cubin)

    def function(self, name: str, shared_bytes: int = 0) -> Function:
        handle = call("cuModuleGetFunction", self._handle, name.encode())
        if shared_bytes:  # beyond 48 KiB, the driver wants to be asked
            limit = _driver().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            call("cuFuncSetAttribute", handle, limit, shared_bytes)
        return Function(handle, shared_bytes, synchronises_grid(self.cubin, name))

    def unload(self) -> None:
        _driver().cuModuleUnload(self._handle)  # after a fault, an error would only repeat it


def current_context() -> int:
    return int(call("cuCtxGetCurrent"))


def allocate(size: int, cleanup: ExitStack) -> int:
    """Memory on the GPU, until `cleanup` closes."""
    address = int(call("cuMemAlloc", max(size, 1)))
    cleanup.callback(_driver().cuMemFree, address)
    return address


def copy_to_gpu(address: int, data: NDArray[Any]) -> None:
    call("cuMemcpyHtoD", address, data.ctypes.data, data.nbytes)


def copy_from_gpu(data: NDArray[Any], address: int) -> NDArray[Any]:
    call("cuMemcpyDtoH", data.ctypes.data, address, data.nbytes)
    return data


class Session:
    """A launch's arguments on a GPU, until `cleanup` closes.

    Cleaning up ignores errors: after a fault, every call in the context repeats the fault.
    """

    def __init__(self, gpu: Gpu, args: Arguments, cleanup: ExitStack) -> None:
        cleanup.enter_context(gpu.current())
        self._modules = cleanup.enter_context(ExitStack())
        self._streams = {array.stream() for array in args.on_gpu.values()} - {0}
        self.addresses = {buffer: allocate(buffer.data.nbytes, cleanup) for buffer in args.buffers}
        self._copied = [(at, b.data) for b, at in self.addresses.items() if b.data.nbytes]
        values = [_resolved(value, self.addresses) for value in args.values]
        self.parameters = Parameters(values, args.tilings)

    def load(self, cubin: bytes, name: str, shared_bytes: int) -> Function:
        module = Module(cubin)
        self._modules.callback(module.unload)
        return module.function(name, shared_bytes)

    def upload(self) -> None:
        for address, data in self._copied:
            copy_to_gpu(address, data)
        for stream in self._streams:  # it may be another context's
            call("cuStreamSynchronize", stream)
        call("cuCtxSynchronize")  # another stream may still be writing an array of the GPU's

    def download(self) -> None:
        for address, data in self._copied:
            copy_from_gpu(data, address)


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
    arrays = args.on_gpu if args else {}
    if addresses := {index: a.address for index, a in arrays.items() if a.address and a.span}:
        owner = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        (first, holder), *others = [
            (index, int(call("cuPointerGetAttribute", owner, address)))
            for index, address in addresses.items()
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


def _resolved(value: Value, addresses: Mapping[Buffer, int]) -> int | bytes:
    if isinstance(value, HostPointer):
        return addresses[value.buffer] + value.offset
    return value.address if isinstance(value, ArrayView) else value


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
