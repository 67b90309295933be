"""Time several kernels for one problem on a GPU, on random data, once they are seen to agree."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from contextlib import ExitStack
from math import prod
from typing import Final

import numpy as np

from gass.errors import InternalError
from gass.runtime.gpu import Gpu, allocate, call, copy_from_gpu, copy_to_gpu
from gass.runtime.stopwatch import time_interleaved
from gass.tile.compiler import Kernel
from gass.tile.heuristics import Choice
from gass.tile.interpreter import DTYPES, Array, decode, encode
from gass.tile.ir import BYTES, Tensor

_RANDOM_VALUES: Final = 1_000_003
"""How many random numbers are drawn and then repeated. A prime lines up with no row."""
_COMPARED_ELEMENTS: Final = 1 << 22
"""About how many elements of each result are compared."""
_TOLERANCE: Final = 0.03
_UNWRITTEN: Final = 0xFF  # as any float, a NaN


def milliseconds(kernels: Mapping[Choice, Kernel], gpu: Gpu) -> dict[Choice, float]:
    """The median for each. Every kernel takes the same tensors, and stores to the last alone."""
    *inputs, output = next(iter(kernels.values())).program.tensors.values()
    with gpu.current(), ExitStack() as cleanup:
        addresses = [allocate(_size(tensor), cleanup) for tensor in (*inputs, output)]
        for seed, (tensor, address) in enumerate(zip(inputs, addresses)):
            copy_to_gpu(address, _random(tensor, seed))
        starts = [kernel._launcher.bind(addresses) for kernel in kernels.values()]
        expected = None
        for choice, start in zip(kernels, starts):
            call("cuMemsetD8Async", addresses[-1], _UNWRITTEN, _size(output), 0)
            start()
            found = _sample(output, addresses[-1])
            if expected is None:
                expected = found
            elif not _agree(found, expected):
                raise InternalError(f"with {choice}, the result differs from the heuristic's")
        return dict(zip(kernels, map(statistics.median, time_interleaved(starts))))


def _size(tensor: Tensor) -> int:
    return prod(tensor.shape) * BYTES[tensor.element]


def _random(tensor: Tensor, seed: int) -> Array:
    size = prod(tensor.shape)
    pool = np.random.default_rng(seed).standard_normal(min(size, _RANDOM_VALUES))
    return np.resize(encode(pool, tensor.element), size)


def _sample(tensor: Tensor, address: int) -> Array:
    data = copy_from_gpu(np.empty(prod(tensor.shape), DTYPES[tensor.element]), address)
    return decode(data[:: data.size // _COMPARED_ELEMENTS | 1], tensor.element)


def _agree(found: Array, expected: Array) -> bool:
    finite = np.abs(expected[np.isfinite(expected)])
    typical = float(finite.mean()) if finite.size else 0.0
    return np.allclose(found, expected, _TOLERANCE, 4 * _TOLERANCE * typical, equal_nan=True)
