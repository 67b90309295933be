"""Matmul and attention as plain tile programs. Neither says how it is to be scheduled."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Final

from gass.integers import ceil_div
from gass.tile.builder import Builder, Tile
from gass.tile.check import need
from gass.tile.ir import Program

Fusion = Callable[..., Tile]

_PEAK_LAG_BITS: Final = 8
"""Softmax is the same whatever is subtracted from a row. So the peak may lag by this many powers of
two, which a half's range has room for, and then the sums seldom need scaling."""
_LARGEST_FUSED_PEAK: Final = 2.0**27
"""A fused `score * factor - peak` keeps the error with which the peak was rounded. Up to here that
is at most 4, which a half also has room for. Beyond, the factor is rounded up to a power of two, so
that there is no error. Scores so large differ by 8 or more, so only the highest count anyway."""
_LOWEST: Final = -float.fromhex("0x1.fffffep127")
"""The first peak. With -inf, a first block of scores that are all -inf would give NaNs."""


def matmul_program(
    m: int,
    n: int,
    k: int,
    element: str = "f16",
    *,
    accumulate: str = "f32",
    out: str | None = None,
    transposed: tuple[bool, bool] = (False, False),
    epilogue: Fusion | None = None,
    extras: Sequence[tuple[str, tuple[int, int]]] = (),
    prologues: tuple[Fusion | None, Fusion | None] = (None, None),
) -> Program:
    """`c = epilogue(prologues[0](a) @ prologues[1](b), *extras)`, on whole matrices.

    The tensors are a, b, one for each element and shape of `extras`, and c. A `transposed` operand
    is stored with its rows and columns swapped. The fused functions get and give tiles of f32.
    """
    build, out = Builder("matmul"), out or element
    operands = []
    for name, shape, swapped, prologue in zip("ab", ((m, k), (k, n)), transposed, prologues):
        stored = shape[::-1] if swapped else shape
        tile = build.load(build.tensor(name, element, stored), (0, 0), stored, swapped)
        operands.append(_fuse(prologue, tile, "a prologue").cast(element))
    others = [
        build.load(build.tensor(f"extra{number}", kind, shape), (0, 0), shape).cast("f32")
        for number, (kind, shape) in enumerate(extras)
    ]
    product = build.matmul(operands[0], operands[1], build.constant(0, accumulate, (m, n)))
    result = _fuse(epilogue, product, "the epilogue", *others)
    build.store(build.tensor("c", out, (m, n)), (0, 0), result.cast(out))
    return build.finish()


def _fuse(function: Fusion | None, tile: Tile, what: str, *others: Tile) -> Tile:
    if function is None:
        return tile
    result = function(tile.cast("f32"), *others)
    need(isinstance(result, Tile), f"{what} must return a tile, not {type(result).__name__}")
    return result if result.shape == tile.shape else result.broadcast(tile.shape)


def attention_program(
    heads: int,
    length: int,
    head_size: int,
    element: str = "f16",
    *,
    causal: bool = False,
    scale: float | None = None,
    block: tuple[int, int] = (128, 128),
) -> Program:
    """`o = softmax(scale * q @ k.T) @ v` for each head, a `block` of queries by keys at a time.

    The tensors q, k, v and o are (heads, length, head size). `scale` is from 1e-30 to 1e30.
    """
    build, (queries, keys) = Builder("attention"), block
    for name in "qkvo":
        build.tensor(name, element, (heads, length, head_size))
    to_log2 = (head_size**-0.5 if scale is None else scale) * math.log2(math.e)
    need(scale is None or 1e-30 <= scale <= 1e30, f"the scale {scale} is not from 1e-30 to 1e30")
    blocks = ceil_div(length, queries)

    def factor(best: Tile) -> Tile:
        """Each user makes its own, so it is no node for the scheduler. LLVM merges them."""
        return (abs(best) < _LARGEST_FUSED_PEAK / to_log2).select(
            to_log2, 2.0 ** math.ceil(math.log2(to_log2))
        )

    with build.parallel(heads) as head, build.parallel(blocks) as number:
        # Under a causal mask the last rows take longest, so they go first and fill whole blocks.
        row = (length - (number + 1) * queries).maximum(0) if causal else number * queries
        q = build.load("q", (head, row, 0), (queries, head_size))

        def step(column: Tile, out: Tile, peak: Tile, total: Tile) -> tuple[Tile, ...]:
            scores = q @ build.load("k", (head, column, 0), (keys, head_size), transposed=True)
            last = build.iota((queries, 1)) + (row - column) if causal else length - 1 - column
            scores = (build.iota((1, keys)) <= last).select(scores, -math.inf)
            best = scores.row_max(skip_nan=True)  # a NaN reaches the result by its weight
            highest = best * factor(best)
            new_peak = (highest - peak > _PEAK_LAG_BITS).select(highest, peak)
            weights = (scores * factor(best) - new_peak).exp2()
            decay = (peak - new_peak).exp2()
            total = total * decay + weights.row_sum()
            v = build.load("v", (head, column, 0), (keys, head_size))
            return build.matmul(weights.cast(element), v, out * decay), new_peak, total

        start = (
            build.constant(0, "f32", (queries, head_size)),
            build.constant(_LOWEST, "f32", (queries, 1)),
            build.constant(0, "f32", (queries, 1)),
        )
        stop = (row + queries).minimum(length) if causal else length
        out, _, total = build.loop(0, stop, keys, start, step)
        build.store("o", (head, row, 0), (out * (1 / total)).cast(element))
    return build.finish()
