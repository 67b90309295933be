"""Python floats to and from the raw bits of f16, bf16, f32 and f64. A NaN keeps its sign."""

from __future__ import annotations

import math
import struct
from typing import Final

_FORMATS: Final = {"f16": ">e", "f32": ">f", "f64": ">d"}
_BFLOAT_PRECISION: Final = 8
_BFLOAT_LEAST_EXPONENT: Final = -125


def float_bits(value: float, kind: str) -> int:
    """The nearest value of the type, with ties to even."""
    if kind == "bf16":
        if math.isfinite(value) and abs(value) < 2.0**128:
            exponent = max(math.frexp(value)[1], _BFLOAT_LEAST_EXPONENT) - _BFLOAT_PRECISION
            value = math.copysign(math.ldexp(round(math.ldexp(value, -exponent)), exponent), value)
        return float_bits(value, "f32") >> 16
    try:
        return int.from_bytes(struct.pack(_FORMATS[kind], value))
    except OverflowError:
        return float_bits(math.copysign(math.inf, value), kind)


def float_value(bits: int, kind: str) -> float:
    if kind == "bf16":
        return float_value(bits << 16, "f32")
    form = _FORMATS[kind]
    return float(struct.unpack(form, bits.to_bytes(struct.calcsize(form)))[0])
