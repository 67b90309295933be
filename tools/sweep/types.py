"""PTX's types, beyond those that the fuzzer's meanings know."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Final

from tools.fuzz.ptx.floats import FORMATS


@dataclass(frozen=True)
class ByteFloat:
    """Small enough to list its values."""

    fraction_bits: int
    bias: int
    finite: int
    """How many codes, from 0, are numbers. With `has_infinity`, that is the next."""
    has_infinity: bool

    @cached_property
    def _sizes(self) -> list[float]:
        unit = 1 << self.fraction_bits
        fields = (divmod(code, unit) for code in range(self.finite))
        return [(bool(e) + f / unit) * 2.0 ** (max(e, 1) - self.bias) for e, f in fields]

    def decode(self, raw: int) -> float:
        rest = [math.inf] * self.has_infinity + [math.nan] * 4
        return math.copysign((self._sizes + rest)[raw % 128], -(raw >> 7 & 1))

    def encode(self, x: float) -> int:
        """The nearest finite value, or of two the even one."""
        if math.isnan(x):
            return 0x7F
        size, sizes = min(abs(x), self._sizes[-1]), self._sizes
        code = min(range(self.finite), key=lambda code: (abs(sizes[code] - size), code % 2))
        return code | (math.copysign(1, x) < 0) << 7


BYTE_FLOATS: Final = {"e4m3": ByteFloat(3, 7, 127, False), "e5m2": ByteFloat(2, 15, 124, True)}


def lanes_of(type_: str) -> tuple[str, int, int]:
    """A packed type's element, their number, and the bits of each."""
    lane, _, count = type_.replace("tf32", "f32").partition("x")
    bits = 8 if lane in BYTE_FLOATS else int(re.sub(r"\D", "", lane) or 1)
    return lane, int(count or 1), bits


def register_bits(type_: str) -> int:
    """No register is as narrow as a byte."""
    _, count, bits = lanes_of(type_)
    return 1 if type_ == "pred" else max(count * bits, 16)


def differ_in_nans_alone(type_: str, a: int, b: int) -> bool:
    lane, count, bits = lanes_of(type_)
    f = FORMATS.get(lane) or BYTE_FLOATS.get(lane)
    pairs = [
        (a >> n * bits & (1 << bits) - 1, b >> n * bits & (1 << bits) - 1) for n in range(count)
    ]
    return all(
        x == y or (f and math.isnan(f.decode(x)) and math.isnan(f.decode(y))) for x, y in pairs
    )
