"""One view of every array that a kernel can be given. It imports neither PyTorch nor CuPy.

Any array on a GPU can describe itself by `__cuda_array_interface__`. NumPy's, PyTorch's and CuPy's
are asked directly: `gass.tile` must also copy them and make new ones, for which neither that
interface nor DLPack has a call, and it cannot afford an export on every launch.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from functools import cache
from math import prod
from typing import Any, ClassVar, Final, Self

import numpy as np
from numpy.typing import NDArray

from gass.errors import LaunchError

ALIGNMENT: Final = 16
"""A dense array starts at a multiple of this."""
_DTYPES: Final = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "i32": "int32"}
_ELEMENTS: Final = {dtype: element for element, dtype in _DTYPES.items()}


def element_of(dtype: Any) -> str:
    """gass's name for any library's type, or else the library's own."""
    name = getattr(dtype, "__name__", None) or getattr(dtype, "name", None) or str(dtype)
    name = name.removeprefix("torch.")
    return _ELEMENTS.get(name, name)


_element_of_array = cache(element_of)  # NumPy is slow to name a type


def c_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape)))


class ArrayView(ABC):
    """Where an array's elements are."""

    shape: tuple[int, ...]
    read_only = False

    @property
    @abstractmethod
    def address(self) -> int: ...

    @property
    @abstractmethod
    def itemsize(self) -> int: ...

    @property
    @abstractmethod
    def strides(self) -> tuple[int, ...]:
        """In bytes."""

    @property
    @abstractmethod
    def is_contiguous(self) -> bool: ...

    def stream(self) -> int:
        """Where work on it is now queued, or 0."""
        return 0

    @property
    def span(self) -> int:
        """The bytes from its first element to the end of its last."""
        last = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides))
        return 0 if 0 in self.shape else last + self.itemsize


class _Exported(ArrayView):
    """An array of any other library, from its `__cuda_array_interface__`."""

    address = itemsize = 0
    strides: tuple[int, ...] = ()

    def __init__(self, interface: Any) -> None:
        try:
            (address, read_only), dtype = interface["data"], np.dtype(interface["typestr"])
            self.shape = tuple(map(int, interface["shape"]))
        except (KeyError, TypeError, ValueError) as error:
            problem = f"the array's __cuda_array_interface__ is malformed: {error}"
            raise LaunchError(problem) from None
        if interface.get("mask") is not None:
            raise LaunchError("a kernel would not see the array's mask: pass data and mask apart")
        if dtype.hasobject or not dtype.isnative:
            raise LaunchError(f"an array on the GPU cannot hold {interface['typestr']}")
        self.address, self.itemsize, self.read_only = (
            int(address or 0),
            dtype.itemsize,
            bool(read_only),
        )
        self.strides = tuple(interface.get("strides") or c_strides(self.shape, self.itemsize))
        self._stream: int = interface.get("stream") or 0

    @property
    def is_contiguous(self) -> bool:
        steps = zip(self.shape, self.strides, c_strides(self.shape, self.itemsize))
        return not self.span or all(n == 1 or given == own for n, given, own in steps)

    def stream(self) -> int:
        return self._stream


class LibraryArray(ArrayView):
    """An array whose library gass can ask for another."""

    library: ClassVar[str]

    def __init__(self, native: Any) -> None:
        self.native = native
        self.element = _element_of_array(native.dtype)
        self.shape = tuple(native.shape)

    @property
    @abstractmethod
    def gpu(self) -> int | None:
        """The number of the GPU that holds it, or None for the host."""

    @property
    def itemsize(self) -> int:
        return int(self.native.itemsize)

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(self.native.strides)

    @abstractmethod
    def _copy(self) -> Any:
        """In C's order."""

    @abstractmethod
    def _new(self, maker: str, shape: tuple[int, ...], dtype: str) -> Any: ...

    def to_numpy(self) -> NDArray[Any]:
        """The same memory, for a dense array on the host. The type may be any of the same size."""
        return np.asarray(self.native).view(f"u{self.itemsize}")

    @property
    def is_dense(self) -> bool:
        return self.is_contiguous and self.address % ALIGNMENT == 0

    def dense(self) -> Self:
        return self if self.is_dense else type(self)(self._copy())

    def transposed(self) -> Self:
        return type(self)(self.native.T)

    def reshaped(self, *shape: int) -> Self:
        return type(self)(self.native.reshape(shape))

    def empty(self, shape: tuple[int, ...], element: str) -> Self:
        """A new array of the same library, in the same memory."""
        return type(self)(self._new("empty", shape, _DTYPES[element]))

    def zeros(self, shape: tuple[int, ...]) -> Self:
        return type(self)(self._new("zeros", shape, _DTYPES[self.element]))

    def overlaps(self, other: LibraryArray) -> bool:
        """For dense arrays in one memory."""
        ends = [array.address + int(array.native.nbytes) for array in (self, other)]
        return max(self.address, other.address) < min(ends)


class _NumPy(LibraryArray):
    library = "NumPy"

    @property
    def gpu(self) -> None:
        return None

    @property
    def address(self) -> int:
        return int(self.native.ctypes.data)

    @property
    def is_contiguous(self) -> bool:
        return bool(self.native.flags.c_contiguous and self.native.dtype.isnative)

    def _copy(self) -> Any:
        dtype = self.native.dtype
        return np.array(self.native, dtype if dtype.isnative else dtype.newbyteorder(), order="C")

    def _new(self, maker: str, shape: tuple[int, ...], dtype: str) -> Any:
        return getattr(np, maker)(shape, _numpy_dtype(dtype))


class _PyTorch(LibraryArray):
    library = "PyTorch"

    @property
    def gpu(self) -> int | None:
        return int(self.native.device.index) if self.native.is_cuda else None

    @property
    def address(self) -> int:
        return int(self.native.data_ptr())

    @property
    def itemsize(self) -> int:
        return int(self.native.element_size())

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(step * self.itemsize for step in self.native.stride())

    @property
    def is_contiguous(self) -> bool:
        return bool(self.native.is_contiguous())

    def _copy(self) -> Any:
        return self.native.new_empty(self.shape).copy_(self.native)

    def _new(self, maker: str, shape: tuple[int, ...], dtype: str) -> Any:
        torch = sys.modules["torch"]
        return getattr(torch, maker)(shape, dtype=getattr(torch, dtype), device=self.native.device)

    def stream(self) -> int:
        return int(sys.modules["torch"].cuda.current_stream(self.native.device).cuda_stream)

    def to_numpy(self) -> NDArray[Any]:
        integer = getattr(sys.modules["torch"], f"int{8 * self.itemsize}")
        return np.asarray(self.native.view(integer).numpy())


class _CuPy(LibraryArray):
    library = "CuPy"

    @property
    def gpu(self) -> int:
        return int(self.native.device.id)

    @property
    def address(self) -> int:
        return int(self.native.data.ptr)

    @property
    def is_contiguous(self) -> bool:
        return bool(self.native.flags.c_contiguous)

    def _copy(self) -> Any:
        with self.native.device:
            return self.native.copy(order="C")

    def _new(self, maker: str, shape: tuple[int, ...], dtype: str) -> Any:
        with self.native.device:
            return getattr(sys.modules["cupy"], maker)(shape, _numpy_dtype(dtype))

    def stream(self) -> int:
        with self.native.device:
            return int(sys.modules["cupy"].cuda.get_current_stream().ptr)


def _numpy_dtype(name: str) -> np.dtype[Any]:
    try:
        return np.dtype(name)
    except TypeError:
        raise LaunchError(f"NumPy has no {name} until ml_dtypes is imported") from None


def library_array(value: Any) -> LibraryArray | None:
    """None for anything but an array of NumPy, PyTorch or CuPy."""
    if isinstance(value, np.ndarray):
        return _NumPy(np.asarray(value))
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        if value.layout != torch.strided or value.device.type not in ("cpu", "cuda"):
            raise LaunchError("a tensor must be strided, and on the CPU or a CUDA device")
        return _PyTorch(value.detach() if value.requires_grad else value)
    if (cupy := sys.modules.get("cupy")) and isinstance(value, cupy.ndarray):
        return _CuPy(value)
    return None


def gpu_array(value: Any) -> ArrayView | None:
    """None for anything but an array on a GPU."""
    if array := library_array(value):
        return None if array.gpu is None else array
    interface = getattr(value, "__cuda_array_interface__", None)
    return None if interface is None else _Exported(interface)


def needs_gradient(value: Any) -> bool:
    """In PyTorch's reverse mode, or in its forward mode, which `no_grad` does not turn off."""
    if not ((torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor)):
        return False
    if value.requires_grad and torch.is_grad_enabled():
        return True
    forward = sys.modules.get("torch.autograd.forward_ad")
    return forward is not None and forward.unpack_dual(value).tangent is not None
