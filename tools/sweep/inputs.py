"""The values that a form is tried on, one for each thread: edges of its types, and random ones."""

from __future__ import annotations

import itertools
import math
import random
from functools import cache
from typing import Final

from tools.fuzz.ptx.floats import FORMATS
from tools.support.values import any_value
from tools.sweep.forms import Mark
from tools.sweep.types import BYTE_FLOATS, lanes_of, register_bits

BLOCKS, BLOCK_THREADS = 8, 128
THREADS: Final = BLOCKS * BLOCK_THREADS

# Where a conversion to some format or to an integer has a tie, underflows or overflows.
_THRESHOLDS: Final = [0.5, 1.5, 2.5, 127.5, 255.5, 448, 464, 32767.5, 57344, 61440, 65504, 65520]
_THRESHOLDS += [
    2.0**n for n in (-150, -149, -134, -126, -25, -24, -17, -14, -10, -6, 31, 32, 63, 64)
]
_THRESHOLDS += [1 + 2.0**-n for n in (3, 4, 8, 11, 24)] + [
    (2 - 2.0**-n) * 2**127 for n in (8, 11, 24)
]
_PADDING_NAN: Final = 0x7FF7


@cache
def _edges(type_: str, rich: bool) -> list[int]:
    """A form with several inputs gets few enough of them to try most combinations."""
    if f := FORMATS.get(type_):
        one = f.encode(1.0)
        sizes = [0, 1, f.least_normal - 1, f.least_normal, one - 1, one, f.encode(2.5)]
        sizes += [f.infinity - 1, f.infinity, f.infinity + 1, f.nan, _PADDING_NAN % f.sign]
        sizes += [abs(f.encode(float(x)) + step) for x in _THRESHOLDS * rich for step in (-1, 0, 1)]
        return [sign | size for size in dict.fromkeys(sizes) for sign in (0, f.sign)]
    bits = 8 if type_ in BYTE_FLOATS else register_bits(type_)
    powers = range(bits) if rich else {5, 6, 8, bits // 2, bits - 1}
    numbers = [0, 1, 2, 7, -1, -2, *((1 << n) + step for n in powers for step in (-1, 0, 1))]
    if rich:  # ties at each float's precision
        numbers += [
            (1 << p) + 1 << n for p in (8, 11, 24, 53) for n in (0, 7, bits - 1 - p) if n >= 0
        ]
        numbers += [-number for number in numbers]
    return list(dict.fromkeys(number % (1 << bits) for number in numbers))


def _random(rng: random.Random, type_: str) -> int:
    if type_ in FORMATS:
        return int(any_value(rng, type_))
    return int(any_value(rng, f"i{8 if type_ in BYTE_FLOATS else register_bits(type_)}"))


def _small_number(rng: random.Random, type_: str) -> int:
    number = float(rng.randint(-3, 3))
    return (BYTE_FLOATS.get(type_) or FORMATS[type_]).encode(number)


def _lane(rng: random.Random, types: list[str]) -> list[tuple[int, ...]]:
    edges = [_edges(type_, rich=len(types) == 1) for type_ in types]
    room = 2 * THREADS // 3
    if math.prod(map(len, edges)) <= room:
        rows = list(itertools.product(*edges))
        rng.shuffle(rows)
    else:
        rows = [tuple(map(rng.choice, edges)) for _ in range(room)]
    return rows + [tuple(_random(rng, t) for t in types) for _ in range(THREADS - len(rows))]


@cache
def columns(marks: tuple[Mark, ...], seed: int) -> list[list[int]]:
    """For each input, every thread's bits."""
    if len(marks) > 6:  # long lists repeat their types, so each is drawn once
        return [_alone(mark, at, seed) for at, mark in enumerate(marks)]
    rng, packed = random.Random(seed), [lanes_of(mark.type) for mark in marks]
    depth = max((count for _, count, _ in packed), default=0)
    lanes = [_lane(rng, [lane for lane, _, _ in packed]) for _ in range(depth)]
    found = []
    for at, (mark, (lane, count, bits)) in enumerate(zip(marks, packed)):
        if mark.limit and (lane in FORMATS or lane in BYTE_FLOATS):
            parts = [[_small_number(rng, lane) for _ in range(THREADS)] for _ in range(count)]
        else:
            parts = [[row[at] % (mark.limit or 1 << 64) for row in rows] for rows in lanes[:count]]
        found.append([sum(x << n * bits for n, x in enumerate(xs)) for xs in zip(*parts)])
    return found


@cache
def _alone(mark: Mark, position: int, seed: int) -> list[int]:
    return columns.__wrapped__((mark,), seed * 1000 + position)[0]
