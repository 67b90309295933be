"""Arrays that are already on a GPU, as `__cuda_array_interface__` describes them."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from gass.errors import LaunchError


@dataclass(frozen=True)
class DevicePointer:
    address: int
    shape: tuple[int, ...]
    itemsize: int
    strides: tuple[int, ...]
    """In bytes."""
    read_only: bool
    stream: int | None
    """Where work on the array may still be queued."""

    @property
    def is_contiguous(self) -> bool:
        steps = zip(self.shape, self.strides, c_strides(self.shape, self.itemsize))
        return not self.span or all(n == 1 or given == own for n, given, own in steps)

    @property
    def span(self) -> int:
        """The bytes from its first element to the end of its last."""
        last = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides))
        return 0 if 0 in self.shape else last + self.itemsize


def c_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape)))


def device_pointer(array: Any) -> DevicePointer | None:
    """None for anything but an array on a GPU."""
    if getattr(array, "requires_grad", False):
        array = array.detach()  # PyTorch describes no tensor that it is tracking
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        return None
    try:
        (address, read_only), dtype = interface["data"], np.dtype(interface["typestr"])
        shape = tuple(map(int, interface["shape"]))
    except (KeyError, TypeError, ValueError) as error:
        raise LaunchError(f"the array's __cuda_array_interface__ is malformed: {error}") from None
    if interface.get("mask") is not None:
        raise LaunchError("a kernel would not see the array's mask: pass data and mask apart")
    if dtype.hasobject or not dtype.isnative:
        raise LaunchError(f"an array on the GPU cannot hold {interface['typestr']}")
    strides = tuple(interface.get("strides") or c_strides(shape, dtype.itemsize))
    stream = interface.get("stream")
    return DevicePointer(address or 0, shape, dtype.itemsize, strides, bool(read_only), stream)
