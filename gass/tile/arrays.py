"""One view of NumPy's, PyTorch's and CuPy's arrays. It imports neither of the last two."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar, Final, Self

import numpy as np
from numpy.typing import NDArray

from gass.errors import LaunchError

ALIGNMENT: Final = 16
"""Kernels take it that every tensor starts at a multiple of this."""
_DTYPES: Final = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "i32": "int32"}
_ELEMENTS: Final = {dtype: element for element, dtype in _DTYPES.items()}


def element_of(dtype: Any) -> str:
    """The tile IR's name for any library's type, or else the library's own."""
    name = getattr(dtype, "__name__", None) or getattr(dtype, "name", None) or str(dtype)
    name = name.removeprefix("torch.")
    return _ELEMENTS.get(name, name)


_element_of_array = cache(element_of)  # NumPy is slow to name a type


class Array(ABC):
    library: ClassVar[str]

    def __init__(self, native: Any) -> None:
        self.native = native
        self.element = _element_of_array(native.dtype)
        self.shape: tuple[int, ...] = tuple(native.shape)

    @property
    @abstractmethod
    def gpu(self) -> int | None:
        """The number of the GPU that holds it, or None for the host."""

    @property
    @abstractmethod
    def address(self) -> int: ...

    @property
    @abstractmethod
    def _is_contiguous(self) -> bool: ...

    @abstractmethod
    def _copy(self) -> Any:
        """In C's order."""

    @abstractmethod
    def _new(self, maker: str, shape: tuple[int, ...], dtype: str) -> Any: ...

    def stream(self) -> int:
        """Where its library now queues work on its GPU."""
        return 0

    def to_numpy(self) -> NDArray[Any]:
        """The same memory, for a dense array on the host. The type may be any of the same size."""
        return np.asarray(self.native).view(f"u{self.native.itemsize}")

    @property
    def is_dense(self) -> bool:
        return self._is_contiguous and self.address % ALIGNMENT == 0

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

    def overlaps(self, other: Array) -> bool:
        """For dense arrays in one memory."""
        ends = [array.address + int(array.native.nbytes) for array in (self, other)]
        return max(self.address, other.address) < min(ends)


class _NumPy(Array):
    library = "NumPy"

    @property
    def gpu(self) -> None:
        return None

    @property
    def address(self) -> int:
        return int(self.native.ctypes.data)

    @property
    def _is_contiguous(self) -> bool:
        return bool(self.native.flags.c_contiguous and self.native.dtype.isnative)

    def _copy(self) -> Any:
        dtype = self.native.dtype
        return np.array(self.native, dtype if dtype.isnative else dtype.newbyteorder(), order="C")

    def _new(self, maker: str, shape: tuple[int, ...], dtype: str) -> Any:
        return getattr(np, maker)(shape, _numpy_dtype(dtype))


class _PyTorch(Array):
    library = "PyTorch"

    @property
    def gpu(self) -> int | None:
        return int(self.native.device.index) if self.native.is_cuda else None

    @property
    def address(self) -> int:
        return int(self.native.data_ptr())

    @property
    def _is_contiguous(self) -> bool:
        return bool(self.native.is_contiguous())

    def _copy(self) -> Any:
        return self.native.new_empty(self.shape).copy_(self.native)

    def _new(self, maker: str, shape: tuple[int, ...], dtype: str) -> Any:
        torch = sys.modules["torch"]
        return getattr(torch, maker)(shape, dtype=getattr(torch, dtype), device=self.native.device)

    def stream(self) -> int:
        return int(sys.modules["torch"].cuda.current_stream(self.native.device).cuda_stream)

    def to_numpy(self) -> NDArray[Any]:
        integer = getattr(sys.modules["torch"], f"int{8 * self.native.element_size()}")
        return np.asarray(self.native.view(integer).numpy())


class _CuPy(Array):
    library = "CuPy"

    @property
    def gpu(self) -> int:
        return int(self.native.device.id)

    @property
    def address(self) -> int:
        return int(self.native.data.ptr)

    @property
    def _is_contiguous(self) -> bool:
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


def wrap(value: Any, name: str) -> Array:
    if isinstance(value, np.ndarray):
        return _NumPy(np.asarray(value))
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        if value.layout != torch.strided or value.device.type not in ("cpu", "cuda"):
            raise LaunchError(f"'{name}' must be a strided tensor on the CPU or a CUDA device")
        if _is_differentiated(torch, value):
            raise LaunchError(
                f"'{name}' needs a gradient, and gass.tile has no backward pass: "
                "detach it, or use torch.no_grad()"
            )
        return _PyTorch(value.detach() if value.requires_grad else value)
    if (cupy := sys.modules.get("cupy")) and isinstance(value, cupy.ndarray):
        return _CuPy(value)
    found = type(value).__name__
    raise LaunchError(f"'{name}' must be a NumPy, PyTorch or CuPy array, not {found}")


def _is_differentiated(torch: Any, tensor: Any) -> bool:
    """In reverse mode, or in forward mode, which `no_grad` does not turn off."""
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    forward = sys.modules.get("torch.autograd.forward_ad")
    return forward is not None and forward.unpack_dual(tensor).tangent is not None


def common_gpu(arrays: Mapping[str, Array]) -> int | None:
    """The GPU that holds them all, if it is not the host. They must be of one library."""
    (first_name, first), *others = arrays.items()
    for name, array in others:
        if (array.library, array.gpu) != (first.library, first.gpu):
            raise LaunchError(f"'{first_name}' is {_kind(first)}, but '{name}' is {_kind(array)}")
    return first.gpu


def _kind(array: Array) -> str:
    return f"a {array.library} array on " + ("the CPU" if array.gpu is None else f"GPU {array.gpu}")
