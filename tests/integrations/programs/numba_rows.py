"""Shared memory, a device function, warp shuffles, atomics, maths and an exception."""

import math

import numpy as np
from numba import cuda, float32, int32

if not hasattr(np, "row_stack"):  # numba-cuda 0.30 still looks for what NumPy 2.5 has removed
    np.row_stack = np.vstack

ROWS, COLUMNS, THREADS, WARPS, BINS = 12, 1000, 128, 4, 16


@cuda.jit(device=True)
def warp_sum(value):
    for step in range(5):
        value += cuda.shfl_down_sync(-1, value, int32(16 >> step))
    return value


@cuda.jit
def row_statistics(x, sums, peaks, counts):
    partial = cuda.shared.array(WARPS, float32)
    row, thread = cuda.blockIdx.x, cuda.threadIdx.x
    total = float32(0)
    for column in range(thread, x.shape[1], THREADS):
        value = x[row, column]
        total += math.exp(-value * value) * math.sqrt(abs(value))
        cuda.atomic.max(peaks, row, value)
        cuda.atomic.add(counts, int(abs(value) * 8) % BINS, 1)
    total = warp_sum(total)
    if cuda.laneid == 0:
        partial[thread // 32] = total
    cuda.syncthreads()
    if thread == 0:
        sums[row] = partial[0] + partial[1] + partial[2] + partial[3]


@cuda.jit(debug=True, opt=False)
def checked(counts):
    if cuda.threadIdx.x == 5 and counts[0] > 0:
        raise ValueError("not empty")


def results(device):
    x = np.random.default_rng(0).standard_normal((ROWS, COLUMNS), np.float32)
    shapes = {"sums": (ROWS, "f4"), "peaks": (ROWS, "f4"), "counts": (BINS, "i4")}
    arrays = {name: cuda.to_device(np.zeros(*shape)) for name, shape in shapes.items()}
    row_statistics[ROWS, THREADS](cuda.to_device(x), *arrays.values())
    try:
        checked[1, 32](arrays["counts"])
    except ValueError as error:
        assert "tid=[0, 0, 5]" in str(error)
    else:
        raise AssertionError("the kernel did not raise")
    return {name: array.copy_to_host() for name, array in arrays.items()}
