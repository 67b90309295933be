"""Immediates as text, in nvdisasm's styles.

"hex" is unsigned, "signed" shows the bits as two's complement, and "offset" is a signed operand.
The floating-point styles are the keys of `_FLOATS`, and those with "x2" are two halves, high first.
"set" lists the bits that are set. In any style, a hexadecimal number gives the bits themselves.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Final

from gass.float_bits import float_bits, float_value
from gass.isa.fields import Misfit, Number, ones, signed

# The type that holds it, the low bits of that which it leaves out, and its size and fraction bits.
_FLOATS: Final = {
    "f16": ("f16", 0, 16, 10),
    "bf16": ("f32", 16, 16, 7),
    "f32": ("f32", 0, 32, 23),
    "f64": ("f64", 32, 32, 20),
}


def parts_of(field: Number) -> int:
    """How many numbers the text has for this immediate."""
    return 2 if field.style.endswith("x2") else 1


def format_number(value: int, field: Number, complete: bool) -> str:
    style = field.style
    if style.endswith("x2"):
        halves = (value >> 16, value & 0xFFFF)
        return ", ".join(_format_float(half, style[:-2], complete) for half in halves)
    if style in _FLOATS:
        return _format_float(value, style, complete)
    if style == "set":
        return "{" + ",".join(str(n) for n in range(field.size)[::-1] if value >> n & 1) + "}"
    return hex(signed(value, field.size) if style == "signed" else value)


def parse_number(texts: Sequence[str], field: Number) -> int:
    style = field.style
    if style.endswith("x2"):
        high, low = (_parse_float(text, style[:-2]) for text in texts)
        return high << 16 | low
    if style in _FLOATS:
        return _parse_float(texts[0], style)
    value = parse_integer(texts[0])
    wraps = style != "offset" and field.size == 32 and -(1 << 31) <= value < 0
    return value + (1 << 32) if wraps else value


def parse_integer(text: str) -> int:
    try:
        return int(text, 16 if "x" in text.lower() else 10)
    except ValueError:
        raise Misfit(f"expected an integer, not {text}") from None


def _specials(style: str) -> dict[str, int]:
    _, _, size, fraction = _FLOATS[style]
    infinity = ones(fraction, size - 1 - fraction)
    return {"INF": infinity, "QNAN": infinity | 1 << (fraction - 1), "SNAN": infinity | 1}


def _format_float(bits: int, style: str, complete: bool) -> str:
    kind, dropped, size, _ = _FLOATS[style]
    value = float_value(bits << dropped, kind)
    negative, magnitude = bits >> (size - 1), bits & ones(0, size - 1)
    if not math.isfinite(value):
        specials = _specials(style)
        name = "INF" if math.isinf(value) else "QNAN" if magnitude >= specials["QNAN"] else "SNAN"
        if complete and magnitude != specials[name]:
            return hex(bits)  # the name would lose the payload
        return f"{'+-'[negative]}{name} "
    if negative and not magnitude:
        return "-0.0 "
    return f"{value:.20e}" if abs(value) >= 1e9 else f"{value:.20g}"


def _parse_float(text: str, style: str) -> int:
    kind, dropped, size, _ = _FLOATS[style]
    if text.lower().startswith("0x"):
        bits = parse_integer(text)
        if bits >> size:
            raise Misfit(f"{text} is wider than {size} bits")
        return bits
    special = _specials(style).get(text.lstrip("+-"))
    if special is not None:
        return special | text.startswith("-") << (size - 1)
    try:
        value = float(text)
    except ValueError:
        value = math.inf
    bits = float_bits(value, kind)
    if math.isinf(float_value(bits, kind)):
        raise Misfit(f"{text} is not a value of type {style}")
    if bits & ones(0, dropped):
        raise Misfit(f"{text} does not fit in the {size} bits of an {style} immediate")
    return bits >> dropped
