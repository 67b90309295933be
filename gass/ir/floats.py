"""IEEE 754 binary formats, and rounding of exact numbers into them, on Python's integers.

A finite number is held exactly as `significand * 2**exponent`, with the sign kept apart so that
zeros have one.
"""

from __future__ import annotations

import math
from typing import Final

from gass.float_bits import float_bits, float_value
from gass.ir.modifiers import choice


class Format:
    """A binary format, and the bit patterns that describe it."""

    def __init__(self, kind: str, bits: int, precision: int) -> None:
        self.kind = kind
        self.bits = bits
        self.precision = precision
        """Significant bits, counting the hidden one."""
        self.fraction_bits = precision - 1
        self.bias = (1 << (bits - precision - 1)) - 1
        self.sign = 1 << (bits - 1)
        self.least_normal = 1 << self.fraction_bits
        self.one = self.bias << self.fraction_bits
        self.infinity = self.sign - self.least_normal
        self.nan = self.sign - 1
        self.least_exponent = 1 - self.bias - self.fraction_bits
        """The exponent of a subnormal's last place."""

    def magnitude(self, raw: int) -> int:
        return raw & (self.sign - 1)

    def is_nan(self, raw: int) -> bool:
        return self.magnitude(raw) > self.infinity

    def is_finite(self, raw: int) -> bool:
        return self.magnitude(raw) < self.infinity

    def flushed(self, raw: int) -> int:
        """A subnormal becomes a zero of its sign."""
        return raw & self.sign if self.magnitude(raw) < self.least_normal else raw

    def split(self, raw: int) -> tuple[int, int]:
        """The significand and exponent of a finite number's magnitude."""
        field, fraction = divmod(self.magnitude(raw), self.least_normal)
        if field == 0:
            return fraction, self.least_exponent
        return fraction + self.least_normal, self.least_exponent + field - 1

    def round(self, negative: bool, significand: int, exponent: int, mode: str = "rn") -> int:
        """The bits of `significand * 2**exponent`, rounded: rn, rz, rm or rp."""
        sign = self.sign if negative else 0
        if significand == 0:
            return sign
        last_place = max(exponent + significand.bit_length() - self.precision, self.least_exponent)
        kept = shift_rounding(negative, significand, last_place - exponent, mode)
        # The hidden bit, and any carry out of the significand, add themselves to the exponent.
        magnitude = ((last_place - self.least_exponent) << self.fraction_bits) + kept
        if magnitude >= self.infinity:
            magnitude = self.infinity - (mode != "rn" and not rounds_away(negative, mode))
        return sign | magnitude

    def encode(self, value: float) -> int:
        """The bits nearest to a Python float. Any NaN becomes the hardware's own."""
        return self.nan if math.isnan(value) else float_bits(value, self.kind)

    def decode(self, raw: int) -> float:
        """The value as a Python float, which holds each of these formats exactly."""
        return float_value(raw, self.kind)


class FlushingFormat(Format):
    """Rounds as `ftz` does: as if the exponent had no lower bound, and then flushes what is tiny.

    So a result just below the least normal number becomes zero, where it might have rounded up.
    """

    def round(self, negative: bool, significand: int, exponent: int, mode: str = "rn") -> int:
        doubled = super().round(negative, significand, exponent + 1, mode)
        if self.magnitude(doubled) < 2 * self.least_normal:
            return doubled & self.sign
        return super().round(negative, significand, exponent, mode)


FORMATS: Final = {
    f.kind: f
    for f in (
        Format("f16", 16, 11),
        Format("bf16", 16, 8),
        Format("f32", 32, 24),
        Format("f64", 64, 53),
    )
}
FLUSHING: Final = {name: FlushingFormat(name, f.bits, f.precision) for name, f in FORMATS.items()}
OUT_OF_BOUNDS_NAN: Final = 0x7FF7
"""What a tensor copy may pad halves with, and `fma.oob` looks for."""
PAIRS: Final = {"f16x2": "f16", "bf16x2": "bf16"}
ROUNDING_MODES: Final = ("rn", "rz", "rm", "rp")


def rounding_mode(mods: tuple[str, ...], default: str = "rn") -> str:
    return choice(mods, ROUNDING_MODES, default)


def rounds_away(negative: bool, mode: str) -> bool:
    """Whether a directed mode takes a number of this sign away from zero."""
    return mode == ("rm" if negative else "rp")


def shift_rounding(negative: bool, magnitude: int, places: int, mode: str) -> int:
    """`magnitude / 2**places`, rounded to a whole number."""
    if places <= 0:
        return magnitude << -places
    kept, dropped = divmod(magnitude, 1 << places)
    if mode == "rn":
        return kept + (dropped + (kept & 1) > 1 << (places - 1))
    return kept + (dropped != 0 and rounds_away(negative, mode))
