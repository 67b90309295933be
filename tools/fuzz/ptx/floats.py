"""IEEE 754 arithmetic in each rounding mode: an exact ratio of integers, rounded once."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from typing import Final

Exact = float | tuple[int, int]
"""A float, or a numerator other than 0 and a positive denominator."""


class Format:
    def __init__(self, bits: int, precision: int, container: str) -> None:
        self.bits, self.precision = bits, precision
        self.sign, self.least_normal = 1 << bits - 1, 1 << precision - 1
        self.infinity, self.nan = self.sign - self.least_normal, self.sign - 1
        self.least_exponent = 2 - (1 << bits - precision - 1)
        self._container = struct.Struct(container)

    def decode(self, raw: int, ftz: bool = False) -> float:
        if ftz and not raw & self.infinity:
            raw &= self.sign
        size = self._container.size
        return self._container.unpack((raw << 8 * size - self.bits).to_bytes(size, "little"))[0]

    def encode(self, exact: Exact, mode: str = "rn", ftz: bool = False) -> int:
        if not isinstance(exact, tuple):
            if math.isnan(exact):
                return self.nan
            if exact == 0 or math.isinf(exact):
                return self.sign * _is_negative(exact) | self.infinity * (exact != 0)
            exact = exact.as_integer_ratio()
        negative, n, d = exact[0] < 0, abs(exact[0]), exact[1]
        exponent = n.bit_length() - d.bit_length()
        exponent -= n << max(0, -exponent) < d << max(0, exponent)
        if not ftz:  # which flushes what is still tiny when rounded at full precision
            exponent = max(exponent, self.least_exponent)
        scale = self.precision - 1 - exponent
        n, d = n << max(0, scale), d << max(0, -scale)
        outwards = mode == ("rm" if negative else "rp")
        digits, rest = divmod(n, d)
        digits += 2 * rest + digits % 2 > d if mode == "rn" else outwards and rest > 0
        raw = (exponent - self.least_exponent) * self.least_normal + digits
        if ftz and raw < self.least_normal:
            raw = 0
        return self.sign * negative | min(raw, self.infinity - (mode != "rn" and not outwards))


FORMATS: Final = {
    "f16": Format(16, 11, "<e"),
    "bf16": Format(16, 8, "<f"),
    "f32": Format(32, 24, "<f"),
    "f64": Format(64, 53, "<d"),
}


def _is_negative(x: float) -> bool:
    return math.copysign(1, x) < 0


@dataclass(frozen=True)
class Arithmetic:
    """Each method is the instruction of its name, before rounding."""

    mods: frozenset[str]

    def fma(self, a: float, b: float, c: float) -> Exact:
        if not (math.isfinite(a) and math.isfinite(b)):
            return a * b + c
        if not math.isfinite(c):
            return c
        (an, ad), (bn, bd), (cn, cd) = map(float.as_integer_ratio, (a, b, c))
        if numerator := an * bn * cd + cn * ad * bd:
            return numerator, ad * bd * cd
        signs = _is_negative(a * b), _is_negative(c)
        return -0.0 if (any if "rm" in self.mods else all)(signs) else 0.0

    mad = fma

    def add(self, a: float, b: float) -> Exact:
        return self.fma(a, 1.0, b)

    def sub(self, a: float, b: float) -> Exact:
        return self.fma(b, -1.0, a)

    def mul(self, a: float, b: float) -> Exact:
        return self.fma(a, b, math.copysign(0, a * b))

    def div(self, a: float, b: float) -> Exact:
        if b == 0:
            return a * math.copysign(math.inf, b)
        if a == 0 or not (math.isfinite(a) and math.isfinite(b)):
            return a / b
        (an, ad), (bn, bd) = a.as_integer_ratio(), b.as_integer_ratio()
        return an * bd * (1 if bn > 0 else -1), ad * abs(bn)

    def rcp(self, a: float) -> Exact:
        return self.div(1.0, a)

    def sqrt(self, a: float) -> Exact:
        if not 0 < a < math.inf:
            return math.nan if a < 0 else a
        n, d = a.as_integer_ratio()
        root = math.isqrt(square := n * d << 128)
        return 2 * root + (root * root != square), d << 65

    def abs(self, a: float) -> Exact:
        return abs(a)

    def neg(self, a: float) -> Exact:
        return -a

    def copysign(self, a: float, b: float) -> Exact:
        return math.copysign(b, a)

    def min(self, a: float, b: float) -> Exact:
        return self._ordered(a, b)[0]

    def max(self, a: float, b: float) -> Exact:
        return self._ordered(a, b)[-1]

    def _ordered(self, *both: float) -> list[float]:
        numbers = [x for x in both if not math.isnan(x)]
        if len(numbers) <= ("NaN" in self.mods):
            return [math.nan]
        return sorted(numbers, key=lambda x: (x, not _is_negative(x)))
