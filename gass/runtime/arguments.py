"""From Python values to a kernel's parameters.

Each argument becomes bytes, an address on the GPU, or a place in a `Buffer`. Arrays that overlap in
the host's memory share one buffer, so the kernel sees them overlap in the same way. An array that
is not laid out as C would lay it out is packed into a buffer of its own, and unpacked afterwards.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from gass.cubin.image import ADDRESS_BYTES, Kernel
from gass.errors import LaunchError
from gass.isa.tensor_maps import CHUNK, MAP_BYTES, Tiling
from gass.runtime.arrays import ArrayView, gpu_array
from gass.runtime.tensor_map import TensorMap

Array = NDArray[Any]

_FLOAT_FORMATS: Final = {4: "<f", 8: "<d"}  # two bytes could be either half or bfloat
_INTEGER_SIZES: Final = (1, 2, 4, 8, 16)
_WIDEST_ACCESS: Final = 16


@dataclass(frozen=True, eq=False)
class Buffer:
    """Host memory that the kernel may read and write, as bytes."""

    data: NDArray[np.uint8]


@dataclass(frozen=True)
class HostPointer:
    buffer: Buffer
    offset: int
    size: int

    def view(self) -> NDArray[np.uint8]:
        return self.buffer.data[self.offset : self.offset + self.size]


Value = bytes | HostPointer | ArrayView


class Arguments:
    """Checked against the kernel. After the run, `write_back` updates the caller's arrays."""

    def __init__(self, kernel: Kernel, args: Sequence[object]) -> None:
        if len(args) != len(kernel.params):
            sizes = ", ".join(str(param.size) for param in kernel.params)
            wanted = f"{len(kernel.params)} arguments" + (f" (of {sizes} bytes)" if sizes else "")
            raise LaunchError(f"kernel '{kernel.name}' takes {wanted}, not {len(args)}")
        self._arrays: dict[int, Array] = {}
        self.tilings: dict[int, Tiling] = {}
        """For the pointers in `values` that the kernel gets as tensor maps."""
        values: dict[int, Value] = {}
        for index, (arg, param) in enumerate(zip(args, kernel.params)):
            try:
                if isinstance(arg, TensorMap):
                    _require_size("a tensor map", MAP_BYTES, param.size)
                    self.tilings[index] = arg.tiling
                    if on_gpu := gpu_array(arg.array):
                        values[index] = on_gpu
                    else:
                        self._arrays[index] = _checked_array(arg.array, ADDRESS_BYTES)
                elif isinstance(arg, np.ndarray):
                    self._arrays[index] = _checked_array(arg, param.size)
                else:
                    values[index] = _by_value(arg, param.size)
            except LaunchError as error:
                raise LaunchError(f"argument {index} of '{kernel.name}': {error}") from None
        self._pointers = _place(self._arrays)
        for index, pointer in self._pointers.items():
            if index in self.tilings and pointer.offset % CHUNK:
                raise LaunchError(f"the array of argument {index} is not aligned to {CHUNK} bytes")
        values |= self._pointers
        self.values = [values[index] for index in range(len(args))]
        self.on_gpu = {i: v for i, v in values.items() if isinstance(v, ArrayView)}
        self.buffers = list(dict.fromkeys(pointer.buffer for pointer in self._pointers.values()))

    def write_back(self) -> None:
        copied = [
            (index, array, self._pointers[index].view())
            for index, array in self._arrays.items()
            if array.nbytes and not np.may_share_memory(array, self._pointers[index].buffer.data)
        ]
        for _, array, data in copied:
            if array.flags.writeable:
                array[...] = data.view(array.dtype.newbyteorder("=")).reshape(array.shape)
        for index, array, data in copied:
            if not array.flags.writeable and not np.array_equal(_packed(array), data):
                raise wrote_read_only(index)


def wrote_read_only(index: int) -> LaunchError:
    return LaunchError(f"the kernel wrote to argument {index}, which is read-only")


def _require_size(what: str, size: int, wanted: int) -> None:
    if size != wanted:
        raise LaunchError(f"the parameter has {wanted} bytes, but {what} has {size}")


def _checked_array(array: Array, size: int) -> Array:
    _require_size("an array's address", ADDRESS_BYTES, size)
    if array.dtype.hasobject:
        raise LaunchError("an array of Python objects cannot go to a kernel")
    return np.asarray(array)


def _by_value(arg: Any, size: int) -> Value:
    if isinstance(arg, np.generic) and not arg.dtype.hasobject:
        _require_size(f"a {arg.dtype}", arg.nbytes, size)
        return _packed(np.asarray(arg)).tobytes()
    if isinstance(arg, bytes):
        _require_size("this bytes object", len(arg), size)
        return arg
    if isinstance(arg, int):
        bits = 8 * size
        if size not in _INTEGER_SIZES or not -(1 << bits - 1) <= arg < 1 << bits:
            raise LaunchError(f"{arg} does not fit a parameter of {size} bytes")
        return (arg % (1 << bits)).to_bytes(size, "little")
    if isinstance(arg, float):
        try:
            return struct.pack(_FLOAT_FORMATS[size], arg)
        except (KeyError, OverflowError):
            raise LaunchError(f"{arg} does not suit {size} bytes: pass a NumPy scalar") from None
    if arg is None:
        _require_size("a null pointer", ADDRESS_BYTES, size)
        return bytes(ADDRESS_BYTES)
    if (array := gpu_array(arg)) is None:
        raise LaunchError(f"a {type(arg).__name__} is not a NumPy array, a GPU array or a number")
    if not array.is_contiguous:
        raise LaunchError("an array on the GPU must be C-contiguous")
    _require_size("an array's address", ADDRESS_BYTES, size)
    return array


def _is_plain(array: Array) -> bool:
    return array.flags.c_contiguous and array.dtype.isnative


def _address(array: Array) -> int:
    return int(array.ctypes.data)


def _packed(array: Array) -> NDArray[np.uint8]:
    """The elements in C order, as bytes: a view if the array is plain, else a copy."""
    if not array.nbytes:
        return np.empty(0, np.uint8)
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return np.ascontiguousarray(array, native).reshape(-1).view(np.uint8)


def _place(arrays: dict[int, Array]) -> dict[int, HostPointer]:
    # Arguments that are the very same view of memory are one array.
    first: dict[object, int] = {}
    alias = {
        index: first.setdefault((_address(a), a.shape, a.strides, a.dtype), index)
        for index, a in arrays.items()
    }
    distinct = {index: arrays[index] for index in first.values()}
    for (i, a), (j, b) in combinations(distinct.items(), 2):
        if not (_is_plain(a) and _is_plain(b)) and np.shares_memory(a, b):
            raise LaunchError(f"arguments {i} and {j} overlap and are not contiguous: copy one")

    pointers: dict[int, HostPointer] = {}
    for group in _overlapping(distinct):
        pointers |= _share_buffer(group)
    return {index: pointers[alias[index]] for index in arrays}


def _overlapping(arrays: dict[int, Array]) -> list[dict[int, Array]]:
    """Runs of plain arrays that overlap, by address. Any other array is alone."""
    groups: list[dict[int, Array]] = []
    alone = []
    end = 0
    for index, array in sorted(arrays.items(), key=lambda item: _address(item[1])):
        if not _is_plain(array) or not array.nbytes:
            alone.append({index: array})
            continue
        if _address(array) >= end:
            groups.append({})
        groups[-1][index] = array
        end = max(end, _address(array) + array.nbytes)
    return groups + alone


def _share_buffer(group: dict[int, Array]) -> dict[int, HostPointer]:
    if len(group) == 1:
        ((index, array),) = group.items()
        data = _packed(array)
        buffer = Buffer(data if data.flags.writeable else data.copy())
        return {index: HostPointer(buffer, 0, array.nbytes)}
    start = min(_address(array) for array in group.values())
    start -= start % _WIDEST_ACCESS  # each array stays as well aligned as it is on the host
    end = max(_address(array) + array.nbytes for array in group.values())
    buffer = Buffer(np.zeros(end - start, np.uint8))
    pointers = {i: HostPointer(buffer, _address(a) - start, a.nbytes) for i, a in group.items()}
    for index, pointer in pointers.items():
        pointer.view()[:] = _packed(group[index])
    return pointers
