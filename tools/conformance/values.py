"""The operands. Every kernel loads its sources from one pool, with a column for each register.

In the first 1,024 threads, source A takes an edge value by lane and B one by warp, so that every
pair of edges meets. The other threads mix edges, random bits, ordinary numbers and near ties.
"""

from __future__ import annotations

from typing import Final

import numpy as np
from numpy.typing import NDArray

from gass.isa.target import WARP_SIZE

Words = NDArray[np.uint32]
Bits = NDArray[np.uint64]

THREADS: Final = 1536
SOURCES: Final = 3
SOURCE_WORDS: Final = 4
UNIFORM_SETS: Final = 4
"""A warp has one value in a uniform register, so it gets several sets of uniform sources."""
VECTOR_COLUMNS: Final = SOURCES * SOURCE_WORDS + 1
"""The last holds the predicates."""
UNIFORM_COLUMNS: Final = UNIFORM_SETS * SOURCES * 2

FLOATS: Final = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}
"""The bits of exponent and of fraction."""
POOLS: Final = ("int", *FLOATS, "timing")

# fmt: off
_INTEGER_EDGES: Final = (
    0, 1, 2, 5, 8, 16, 31, 32, 33, 63, 64, 0x7F, 0x80, 0xFF, 0x100, 0x1C1F, 0x7FFF, 0x8000, 0xFFFF,
    0x10000, 0x1000001, 0x1000003, 0x7FFFFFFF, 0x80000000, 0x80000001, 0x80008000, 0x55555555,
    0xAAAAAAAA, 0xFFFF8000, 0xFFFFFFE0, 0xFFFFFFFE, 0xFFFFFFFF,
)
# fmt: on


def _width(pool: str) -> int:
    return 1 + sum(FLOATS[pool]) if pool in FLOATS else 32


def edges(pool: str) -> list[int]:
    """As many values as a warp has lanes."""
    if pool not in FLOATS:
        return list(_INTEGER_EDGES)
    exponent, fraction = FLOATS[pool]
    unit, sign = 1 << fraction, 1 << exponent + fraction
    infinity, one, half = sign - unit, (sign >> 1) - unit, unit >> 1
    power = [min(one + n * unit, infinity - unit) for n in (15, 31, 32, 63)]
    both = [0, 1, unit - 1, unit, one - unit, one, one + half, power[1], infinity - 1, infinity]
    nans = [infinity | half, infinity | 0x15, sign | infinity | half | 0x2A, sign | infinity | 3]
    rest = [one - 1, one + 1, one + unit + half // 2, power[0], power[2], power[3], half, sign - 1]
    return [*both, *(sign | value for value in both), *nans, *rest]


def _mixture(pool: str, rng: np.random.Generator, count: int) -> Bits:
    def below(limit: int) -> Bits:
        return rng.integers(0, limit, count, np.uint64)

    width = _width(pool)
    noise, edge = below(1 << width), rng.choice(np.array(edges(pool), np.uint64), count)
    if pool not in FLOATS:
        kinds = [edge, edge, noise, noise, noise >> below(32), below(70)]
    else:
        exponent, fraction = FLOATS[pool]
        bias, shift = (1 << exponent - 1) - 1, np.uint64(fraction)
        unscaled = noise & np.uint64(1 << width - 1 | (1 << fraction) - 1)

        def scaled(least: int, most: int) -> Bits:
            powers = rng.integers(max(bias + least, 0), min(bias + most, 2 * bias) + 1, count)
            return unscaled | powers.astype(np.uint64) << shift

        cut = below(fraction + 1)
        ties = scaled(-26, 33) >> cut << cut
        small = scaled(-min(bias, 152), -min(bias, 126) + 2)
        kinds = [edge, noise, scaled(-2, 2), scaled(-2, 9), scaled(-20, 66), ties, ties, small]
    return np.asarray(np.choose(rng.integers(0, len(kinds), count), kinds))


def _source(pool: str, rng: np.random.Generator, count: int, first: Bits | None = None) -> Words:
    """The registers of one source, as rows. Its lowest element begins with `first`."""
    width = _width(pool)
    elements = _mixture(pool, rng, count * 32 * SOURCE_WORDS // width).reshape(count, -1)
    if first is not None:
        elements[: len(first), 0] = first
    return np.asarray(elements.astype(f"<u{width // 8}").view("<u4").T)


def _timing_pool(rng: np.random.Generator) -> Words:
    """Ordinary numbers in every floating-point format. All warps get the same."""
    shape = VECTOR_COLUMNS + UNIFORM_COLUMNS, 2 * WARP_SIZE
    words = rng.integers(0x3C00, 0x4400, shape, np.uint16).view("<u4")
    words[VECTOR_COLUMNS:] = words[VECTOR_COLUMNS:, :1]
    return np.tile(words, THREADS // WARP_SIZE)


def make_pool(pool: str, seed: int) -> Words:
    """A row for each column of the harness, with an entry for each thread."""
    rng = np.random.default_rng([seed, POOLS.index(pool)])
    if pool == "timing":
        return _timing_pool(rng)
    edge = np.array(edges(pool), np.uint64)
    firsts = np.tile(edge, WARP_SIZE), edge.repeat(WARP_SIZE), rng.choice(edge, WARP_SIZE**2)
    rows = [_source(pool, rng, THREADS, first) for first in firsts]
    rows.append(rng.integers(0, 1 << 32, (1, THREADS), np.uint32))
    for _ in range(UNIFORM_SETS * SOURCES):
        pair = _source(pool, rng, THREADS // WARP_SIZE, rng.permutation(edge))[:2]
        rows.append(pair.repeat(WARP_SIZE, axis=1))
    return np.ascontiguousarray(np.concatenate(rows))
