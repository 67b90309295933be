"""Tensor maps, through which Hopper's copy engine reads and writes boxes of an array."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from gass.errors import LaunchError
from gass.isa.tensor_maps import Tiling
from gass.runtime.arrays import c_strides, gpu_array


class TensorMap:
    """An argument for a parameter of 128 bytes, which describes `array` to `cp.async.bulk.tensor`.

    `box` is the shape that one copy moves, with axes in the array's order. `swizzle` is 0, or the
    32, 64 or 128 bytes over which the box's rows are permuted in shared memory.
    """

    def __init__(self, array: Any, box: Sequence[int], swizzle: int = 0) -> None:
        self.array = array
        if isinstance(array, np.ndarray):
            self.tiling = tiling_of(array.shape, array.itemsize, box, swizzle)
        elif found := gpu_array(array):
            self.tiling = tiling_of(found.shape, found.itemsize, box, swizzle, found.strides)
        else:
            raise LaunchError(f"a {type(array).__name__} is not a NumPy array or a GPU array")

    def __repr__(self) -> str:
        return f"<TensorMap {self.tiling}>"


def unmapped(argument: object) -> object:
    """A launch's argument, or if that is a tensor map, its array."""
    return argument.array if isinstance(argument, TensorMap) else argument


def tiling_of(
    shape: Sequence[int],
    itemsize: int,
    box: Sequence[int],
    swizzle: int = 0,
    strides: Sequence[int] | None = None,
) -> Tiling:
    """Without `strides`, which are in bytes, the array is laid out as in C."""
    try:
        sides = tuple(map(operator.index, box))
    except TypeError:
        raise LaunchError(f"a tensor map's box is a tuple of integers, not {box!r}") from None
    steps = list(c_strides(tuple(shape), itemsize))
    if strides is not None:
        steps = [given if n > 1 else own for n, given, own in zip(shape, strides, steps)]
    if steps and steps[-1] != itemsize:
        raise LaunchError("a tensor map needs an array whose last axis is contiguous")
    # An axis of one element is never stepped along, so any stride that is allowed will do.
    steps[:-1] = [step if size > 1 else 16 * step for size, step in zip(shape, steps[:-1])]
    return Tiling(tuple(shape), tuple(steps), sides, swizzle)
