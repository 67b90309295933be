"""The tile benchmarks' baselines in Triton, compiled by ptxas. Sizes are whole blocks."""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

_POINTWISE_BLOCK = 1024


@triton.jit
def _bias_relu(matrix, bias, columns: tl.constexpr, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    total = tl.load(matrix + at).to(tl.float32) + tl.load(bias + at % columns).to(tl.float32)
    tl.store(matrix + at, tl.maximum(total, 0).to(tl.float16))


def bias_relu(matrix, bias):
    """In place, with 16 bytes for each thread."""
    _bias_relu[(matrix.numel() // _POINTWISE_BLOCK,)](matrix, bias, len(bias), _POINTWISE_BLOCK)
    return matrix


class Config(NamedTuple):
    queries: int
    keys: int
    warps: int
    stages: int
    tma: bool = True
    specialise: bool = False

    def __str__(self):
        how = ("TMA" if self.tma else "pointers") + ", specialised" * self.specialise
        return f"{self.queries}x{self.keys}, {self.warps} warps, {self.stages} stages, {how}"


def attention_configs(head_size, causal):
    """Two groups of warps on one large block, or small blocks that share a multiprocessor."""
    configs = [
        Config(128, 128, 8, 3),
        Config(128, 64, 8, 3 if head_size == 64 else 2),
        Config(64, 64, 4, 3 if head_size == 64 else 2),
        Config(64, 128, 4, 2) if head_size == 64 else Config(64, 64, 4, 3),
        Config(128, 128, 8, 3, tma=False),
        Config(128, 64, 8, 3, tma=False),
    ]
    if head_size == 64:
        configs.append(Config(128, 64, 4, 3))
    if not causal:  # on Hopper, Triton specialises only a kernel with one loop
        configs.append(Config(128, 128, 4, 2, specialise=True))
    return configs


@triton.jit
def _rows(source, first, count: tl.constexpr, size: tl.constexpr, tma: tl.constexpr):
    if tma:
        return source.load([first, 0])
    else:
        within = tl.arange(0, count)[:, None] * size + tl.arange(0, size)[None, :]
        return tl.load(source + first * size + within)


@triton.jit
def _sweep(
    out,
    peak,
    total,
    queries,
    k,
    v,
    base,
    row,
    start,
    stop,
    to_log2,
    height: tl.constexpr,
    width: tl.constexpr,
    size: tl.constexpr,
    masked: tl.constexpr,
    tma: tl.constexpr,
    specialise: tl.constexpr,
):
    for column in tl.range(start, stop, width, warp_specialize=specialise):
        scores = tl.dot(queries, _rows(k, base + column, width, size, tma).T)
        if masked:
            seen = (column + tl.arange(0, width))[None, :] <= (row + tl.arange(0, height))[:, None]
            scores = tl.where(seen, scores, -1e30)
        new_peak = tl.maximum(peak, tl.max(scores, 1) * to_log2)
        weights = tl.math.exp2(scores * to_log2 - new_peak[:, None])
        decay = tl.math.exp2(peak - new_peak)
        added = tl.sum(weights, 1)
        out = out * decay[:, None]
        out = tl.dot(weights.to(tl.float16), _rows(v, base + column, width, size, tma), out)
        total = total * decay + added
        peak = new_peak
    return out, peak, total


@triton.jit
def _attention(
    q,
    k,
    v,
    o,
    length,
    to_log2,
    height: tl.constexpr,
    width: tl.constexpr,
    size: tl.constexpr,
    causal: tl.constexpr,
    tma: tl.constexpr,
    specialise: tl.constexpr,
):
    if specialise:  # it halves the blocks, so it has to make the descriptors itself
        rows = tl.num_programs(1) * length
        q = tl.make_tensor_descriptor(q, [rows, size], [size, 1], [height, size])
        k = tl.make_tensor_descriptor(k, [rows, size], [size, 1], [width, size])
        v = tl.make_tensor_descriptor(v, [rows, size], [size, 1], [width, size])
        o = tl.make_tensor_descriptor(o, [rows, size], [size, 1], [height, size])
    base = tl.program_id(1) * length
    row = (tl.num_programs(0) - 1 - tl.program_id(0)) * height  # the longest go first
    queries = _rows(q, base + row, height, size, tma)
    out = tl.zeros([height, size], tl.float32)
    peak = tl.full([height], -float("inf"), tl.float32)
    total = tl.zeros([height], tl.float32)
    clear = row // width * width if causal else length
    # fmt: off
    out, peak, total = _sweep(
        out, peak, total, queries, k, v, base, row, 0, clear, to_log2,
        height, width, size, False, tma, specialise,
    )
    if causal:
        out, peak, total = _sweep(
            out, peak, total, queries, k, v, base, row, clear, row + height, to_log2,
            height, width, size, True, tma, False,
        )
    # fmt: on
    result = (out / total[:, None]).to(tl.float16)
    if tma:
        o.store([base + row, 0], result)
    else:
        within = tl.arange(0, height)[:, None] * size + tl.arange(0, size)[None, :]
        tl.store(o + (base + row) * size + within, result)


def attention(q, k, v, out, causal, config, run=True):
    """Unless told to `run`, only compile it and load it."""
    batch, heads, length, size = q.shape
    arrays = [array.view(-1, size) for array in (q, k, v, out)]
    if config.specialise:
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=q.device))
    elif config.tma:
        heights = (config.queries, config.keys, config.keys, config.queries)
        arrays = [TensorDescriptor.from_tensor(x, [rows, size]) for x, rows in zip(arrays, heights)]
    shape = (config.queries, config.keys, size, causal, config.tma, config.specialise)
    grid = (length // config.queries, batch * heads, 1)
    kernel = _attention.run(
        *(*arrays, length, size**-0.5 * math.log2(math.e), *shape),
        grid=grid,
        warmup=not run,
        num_warps=config.warps,
        num_stages=config.stages,
    )
    if not run:
        kernel[grid]  # builds the launcher too
    return out
