"""Arithmetic on pairs of halves or bfloats. Values have two rows: the low halves, then the high."""

from __future__ import annotations

from typing import Final

import numpy as np

from gass.sim.binding import Action, Binding, Builder, Reader, mapped
from gass.sim.faults import unmodelled
from gass.sim.floats import BF16, F16, F32, Array, Format
from gass.sim.ops.floating import FLOAT_TESTS, arithmetic, min_max, values_of
from gass.sim.ops.integer import COMBINE

_OUT_OF_BOUNDS_NAN: Final = 0x7FF7
_SHIFTS: Final = {"": (0, 16), "H0_H0": (0, 0), "H1_H1": (16, 16)}


def _kind(b: Binding) -> Format:
    if not b.flag("BF16_V2"):
        return F16
    if b.flag("FTZ"):  # it has an encoding, but kernels with it fault on sm_90
        raise unmodelled("flushing bfloats")
    return BF16


def _pairs(b: Binding, count: int, kind: Format, flush: bool) -> list[Reader]:
    def pair(index: int) -> Reader:
        operand = b.srcs[index]
        if operand.select not in _SHIFTS:
            raise unmodelled(f"the selector .{operand.select} on {b.op}")
        shifts = np.array(_SHIFTS[operand.select], np.uint32)[:, None]
        words = b.signed(operand, b.raw(operand), np.uint32(0x8000_8000))
        return values_of(kind, mapped(lambda bits: bits >> shifts, words), flush)

    return [pair(index) for index in range(count)]


def _packed(halves: Array) -> Array:
    return np.asarray(halves[0] & 0xFFFF | halves[1] << 16)


def _arithmetic(b: Binding) -> Action:
    b.allow(["MMA"])  # another pipe, the same result
    kind, widens, padded = _kind(b), b.flag("F32"), b.flag("OOB")
    function, flush = arithmetic(b, F32 if widens else kind)
    sources = _pairs(b, len(b.srcs), kind, flush)
    if widens:
        return b.compute(lambda x, y: function(x[0], y[0]), *sources)
    if padded:
        return b.compute(lambda *xs: _packed(function(*xs) * _in_bounds(kind, *xs[:2])), *sources)
    return b.compute(lambda *values: _packed(function(*values)), *sources)


def _in_bounds(kind: Format, x: Array, y: Array) -> Array:
    """Whether neither factor is the NaN with which a tensor copy pads. Decoding keeps payloads."""
    padding = kind.decode(np.array([_OUT_OF_BOUNDS_NAN], np.uint32)).view(np.uint64)
    return np.asarray(np.all(np.abs([x, y]).view(np.uint64) != padding, axis=0))


def _hmnmx2(b: Binding) -> Action:
    kind = _kind(b)
    function = min_max(b, kind)
    sources = *_pairs(b, 2, kind, b.flag("FTZ")), b.predicate(b.srcs[2])
    return b.compute(lambda *values: _packed(function(*values)), *sources)


def _compare(b: Binding) -> Action:
    kind, test, combine = _kind(b), b.choose(FLOAT_TESTS), b.choose(COMBINE)
    sources = *_pairs(b, 2, kind, b.flag("FTZ")), b.predicate(b.srcs[2])
    if b.op == "HSET2":
        true = kind.encode(np.ones(1)) if b.flag("BF") else np.uint32(0xFFFF)
        return b.compute(lambda x, y, other: _packed(combine(test(x, y), other) * true), *sources)
    both = b.flag("H_AND")

    def predicates(x: Array, y: Array, other: Array) -> tuple[Array, Array]:
        low, high = test(x, y)
        if both:
            low, high = low & high, ~(low & high)
        return combine(low, other), combine(high, other)

    return b.compute_all(predicates, *sources)


OPERATIONS: Final[dict[str, Builder]] = {
    **dict.fromkeys(("HADD2", "HMUL2", "HFMA2"), _arithmetic),
    "HMNMX2": _hmnmx2,
    "HSET2": _compare,
    "HSETP2": _compare,
}
