"""IEEE arithmetic in every rounding mode, on arrays, from NumPy's round-to-nearest doubles.

A product of two numbers of 32 bits or fewer is exact in a double. Adding to it is not, so that sum
is rounded *to odd*: an inexact result gets its last bit set, which remembers enough for a second
rounding, to the narrow format, to be right in any mode. Doubles have no wider type, so their
fused multiply-add splits products and sums into a rounded part and an exact error, and leaves
extreme exponents to Python's fractions.
"""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

TO_INTEGER: Final[dict[str, np.ufunc]] = {
    "RN": np.rint,
    "RZ": np.trunc,
    "RM": np.floor,
    "RP": np.ceil,
}
"""The rounding modes: to nearest even, towards zero, down and up."""

_DOUBLE_QUIET_BIT: Final = np.uint64(1 << 51)
_DOUBLE_DEFAULT_NAN: Final = np.uint64(0xFFF8 << 48)


@dataclass(frozen=True)
class Format:
    """A binary format of at most 32 bits. Its values are held as doubles, its bits as uint32."""

    exponent_bits: int
    fraction_bits: int
    has_infinity: bool = True

    @cached_property
    def width(self) -> int:
        return 1 + self.exponent_bits + self.fraction_bits

    @cached_property
    def nan(self) -> int:
        """The one NaN that arithmetic gives: every bit but the sign."""
        return (1 << self.width - 1) - 1

    @cached_property
    def min_exponent(self) -> int:
        return 2 - (1 << self.exponent_bits - 1)

    @cached_property
    def largest(self) -> float:
        top = self.nan - (1 << self.fraction_bits if self.has_infinity else 1)
        return float(self.decode(np.array([top], np.uint32))[0])

    def decode(self, bits: Array) -> Array:
        if self is F32:
            return bits.view(np.float32).astype(np.float64)
        return np.asarray(self._values[bits & np.uint32((1 << self.width) - 1)])

    @cached_property
    def _values(self) -> Array:
        bits = np.arange(1 << self.width - 1)
        exponent, fraction = np.divmod(bits, 1 << self.fraction_bits)
        significand = np.where(exponent > 0, fraction + (1 << self.fraction_bits), fraction)
        scale = np.maximum(exponent - 1, 0) + self.min_exponent - self.fraction_bits
        values = np.ldexp(significand.astype(np.float64), scale.astype(np.int32))
        if self.has_infinity:
            top = exponent == exponent[-1]
            values[top] = np.where(fraction[top] == 0, np.inf, np.nan)
            payloads = fraction[top].astype(np.uint64) << np.uint64(52 - self.fraction_bits)
            values.view(np.uint64)[top] |= payloads
        else:
            values[-1] = np.nan
        return np.concatenate([values, -values])

    def spacing(self, values: Array) -> Array:
        """The distance between this format's numbers at each of `values`."""
        exponent = np.maximum(np.frexp(values)[1] - 1, self.min_exponent)
        return np.asarray(np.ldexp(1.0, exponent - self.fraction_bits))

    def round(self, values: Array, mode: str = "RN") -> Array:
        """The number of this format that each value (exact, or rounded to odd) rounds to."""
        if self is F32 and mode == "RN":
            return values.astype(np.float32).astype(np.float64)
        step = self.spacing(values)
        rounded = TO_INTEGER[mode](values / step) * step
        beyond = (np.abs(rounded) > self.largest) & np.isfinite(values)
        limit = np.where(_rounds_outwards(values, mode), np.inf, self.largest)
        return np.where(beyond, np.copysign(limit, values), rounded)

    def encode(self, values: Array, mode: str = "RN") -> Array:
        if self is F32:
            single = (values if mode == "RN" else self.round(values, mode)).astype(np.float32)
            bits = single.view(np.uint32)
        else:
            rounded = self.round(values, mode)
            magnitude = np.searchsorted(self._values[: self.nan], np.abs(rounded))
            bits = (magnitude | np.signbit(rounded) * (self.nan + 1)).astype(np.uint32)
        bits[np.isnan(values)] = self.nan
        return bits

    def narrowed_nan(self, values: Array) -> Array:
        """What NaNs among doubles convert to: quiet, with their signs and leading payloads."""
        fraction = (1 << self.fraction_bits) - 1
        payload = values.view(np.uint64) >> np.uint64(52 - self.fraction_bits) & np.uint64(fraction)
        quiet = np.uint32(self.nan ^ fraction >> 1)
        return np.asarray(quiet | payload | np.signbit(values) * np.uint32(self.nan + 1), np.uint32)

    def without_tiny(self, values: Array, mode: str) -> Array:
        """Zero for each result that would be subnormal if rounded with an unbounded exponent."""
        tiny = np.abs(self.round(2 * values, mode)) < 2.0 ** (self.min_exponent + 1)
        return np.where(tiny, np.copysign(0.0, values), values)

    def flush(self, bits: Array) -> Array:
        """Subnormal numbers become zeros of the same sign."""
        exponent = np.uint32(self.nan >> self.fraction_bits << self.fraction_bits)
        return np.where(bits & exponent, bits, bits & np.uint32(self.nan + 1))


F32: Final = Format(8, 23)
TF32: Final = Format(8, 10)
F16: Final = Format(5, 10)
BF16: Final = Format(8, 7)
E5M2: Final = Format(5, 2)
E4M3: Final = Format(4, 3, has_infinity=False)


def _rounds_outwards(values: Array, mode: str) -> Array:
    """Whether each value may round away from zero."""
    if mode in ("RN", "RZ"):
        return np.full(values.shape, mode == "RN")
    return values > 0 if mode == "RP" else values < 0


def saturate(values: Array) -> Array:
    """Clamp to [+0, 1]. NaN becomes +0."""
    return np.where(values > 0, np.minimum(values, 1.0), 0.0)


def takes_first(a: Array, b: Array, least: Array | bool) -> Array:
    """Whether a minimum (or else a maximum) is `a`: numbers beat NaNs, and -0 is below +0."""
    below = (a < b) | ((a == b) & (np.signbit(a) >= np.signbit(b)))
    return np.asarray(~np.isnan(a) & (np.isnan(b) | (below == least)))


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and what the rounding lost."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _two_product(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded product, and what the rounding lost, from halves that multiply exactly."""

    def halves(x: Array) -> tuple[Array, Array]:
        scaled = x * float((1 << 27) + 1)
        high = scaled - (scaled - x)
        return high, x - high

    (a_high, a_low), (b_high, b_low), product = halves(a), halves(b), a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def odd_sum(a: Array, b: Array, mode: str = "RN") -> Array:
    """`a + b`, rounded to odd. `mode` is the later rounding's, which signs an exact zero."""
    total, error = _two_sum(a, b)
    if mode == "RM":
        total = -(-a - b)
    inexact = np.abs(error) > 0
    if not inexact.any():
        return total
    too_far = inexact & (np.signbit(error) != np.signbit(total))
    return np.asarray((total.view(np.int64) - too_far) | inexact).view(np.float64)


def double_fma(a: Array, b: Array, c: Array, mode: str = "RN") -> Array:
    """`a * b + c` with one rounding."""
    product, product_error = _two_product(a, b)
    partial, partial_error = _two_sum(c, product)
    result = partial + odd_sum(partial_error, product_error)
    if mode != "RN":
        low, low_error = _two_sum(c, product_error)
        high, high_error = _two_sum(product, low)
        lost = (high - result) + high_error + low_error
        up = mode == "RP" or (mode == "RZ" and result < 0)
        moves = np.where(up, lost > 0, lost < 0)
        result = np.where(moves, np.nextafter(result, np.where(up, np.inf, -np.inf)), result)
        result = np.where(result == 0, -0.0 if mode == "RM" else 0.0, result)
    moderate = _moderate(a) & _moderate(b) & (_moderate(c) | (c == 0))
    if moderate.all():
        return np.asarray(result)

    finite = np.isfinite(a) & np.isfinite(b)
    plain = -(-product - c) if mode == "RM" else product + c
    result = np.where(moderate, result, np.where(finite & ~np.isfinite(c), c, plain))
    for i in np.flatnonzero(~moderate & finite & np.isfinite(c) & (a != 0) & (b != 0)):
        result[i] = _round_fraction(Fraction(a[i]) * Fraction(b[i]) + Fraction(c[i]), mode)
    return np.asarray(result)


def _moderate(values: Array) -> Array:
    """Whether products and their errors can neither overflow nor underflow."""
    size = np.abs(values)
    return np.asarray((size > 2.0**-400) & (size < 2.0**400))


def _round_fraction(exact: Fraction, mode: str) -> float:
    if exact == 0:
        return -0.0 if mode == "RM" else 0.0
    size, sign = abs(exact), 1.0 if exact > 0 else -1.0
    outwards = mode == ("RP" if exact > 0 else "RM")
    try:
        nearest = float(size)
    except OverflowError:
        return sign * (math.inf if outwards or mode == "RN" else sys.float_info.max)
    if mode != "RN" and (nearest < size if outwards else nearest > size):
        nearest = math.nextafter(nearest, math.inf if outwards else 0.0)
    return sign * nearest


def double_bits(result: Array, *sources: Array, quiets: bool = True) -> Array:
    """A double result's bits. A NaN among `sources` comes through: the last one wins."""
    bits, quiet = result.view(np.uint64), _DOUBLE_QUIET_BIT * quiets
    invalid = np.isnan(result)
    if invalid.any():
        bits = np.where(invalid, _DOUBLE_DEFAULT_NAN, bits)
        for source in sources:
            bits = np.where(np.isnan(source), source.view(np.uint64) | quiet, bits)
    return bits
