"""The exact meaning of each pure generic operation, on raw bits.

Floats are computed exactly, on integers, and rounded once. Which NaN an operation gives is not
defined; here it is the positive one with every fraction bit set.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Final

from gass.ir.floats import (
    FLUSHING,
    FORMATS,
    OUT_OF_BOUNDS_NAN,
    PAIRS,
    Format,
    rounding_mode,
    shift_rounding,
)
from gass.ir.generic import bit_width, signed, type_of
from gass.isa.instruction import Instr


def evaluate(instr: Instr, values: Sequence[int]) -> list[int] | None:
    """The results of `instr` when its sources hold `values`.

    None where the operation is not pure, or its result is up to the hardware: an approximation,
    a division by zero, a NaN converted to an integer.
    """
    op = instr.op
    if op == "unpack":
        bits = bit_width(type_of(instr.defs[0]))
        return [_wrap(values[0] >> (bits * index), bits) for index in range(len(instr.defs))]
    if op == "addc":
        return [_wrap(sum(values), 32), sum(values) >> 32]
    if op in _INTEGER:
        result = _INTEGER[op](bit_width(type_of(instr.srcs[0])), *values)
    elif op in _FLOAT:
        result = _float_arithmetic(instr, values)
    elif op in _OTHER:
        result = _OTHER[op](instr, *values)
    else:
        return None
    return None if result is None else [_wrap(result, bit_width(type_of(instr.defs[0])))]


def _wrap(value: int, bits: int) -> int:
    return value & ((1 << bits) - 1)


# Integers. Each function takes the sources' width first, and its result is wrapped afterwards.


def _truncated_quotient(x: int, y: int) -> int:
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


def _permute(_: int, low: int, high: int, selector: int) -> int:
    result = 0
    for index in range(4):
        choice = selector >> (4 * index)
        byte = (high << 32 | low) >> (8 * (choice & 7)) & 0xFF
        result |= (0xFF * (byte >> 7) if choice & 8 else byte) << (8 * index)
    return result


_INTEGER: Final[dict[str, Callable[..., int | None]]] = {
    "add": lambda n, x, y: x + y,
    "sub": lambda n, x, y: x - y,
    "mul": lambda n, x, y: x * y,
    "and": lambda n, x, y: x & y,
    "or": lambda n, x, y: x | y,
    "xor": lambda n, x, y: x ^ y,
    "smin": lambda n, x, y: min(signed(x, n), signed(y, n)),
    "smax": lambda n, x, y: max(signed(x, n), signed(y, n)),
    "umin": lambda n, x, y: min(x, y),
    "umax": lambda n, x, y: max(x, y),
    "smulhi": lambda n, x, y: signed(x, n) * signed(y, n) >> n,
    "umulhi": lambda n, x, y: x * y >> n,
    "udiv": lambda n, x, y: x // y if y else None,
    "urem": lambda n, x, y: x % y if y else None,
    "sdiv": lambda n, x, y: _truncated_quotient(signed(x, n), signed(y, n)) if y else None,
    "srem": lambda n, x, y: x - y * _truncated_quotient(signed(x, n), signed(y, n)) if y else None,
    "shl": lambda n, x, amount: x << min(amount, n),
    "lshr": lambda n, x, amount: x >> min(amount, n),
    "ashr": lambda n, x, amount: signed(x, n) >> min(amount, n),
    "fshl": lambda n, high, low, amount: (high << n | low) >> (n - amount % n),
    "fshr": lambda n, high, low, amount: (high << n | low) >> (amount % n),
    "abs": lambda n, x: abs(signed(x, n)),
    "popc": lambda n, x: x.bit_count(),
    "clz": lambda n, x: n - x.bit_length(),
    "ctz": lambda n, x: (x & -x).bit_length() - 1 if x else n,
    "brev": lambda n, x: int(f"{x:0{n}b}"[::-1], 2),
    "bswap": lambda n, x: int.from_bytes(x.to_bytes(n // 8, "little"), "big"),
    "prmt": _permute,
    "zext": lambda n, x: x,
    "sext": lambda n, x: signed(x, n),
    "trunc": lambda n, x: x,
    "pack": lambda n, *parts: sum(part << (n * index) for index, part in enumerate(parts)),
}

_RELATIONS: Final[dict[str, Callable[[float, float], bool]]] = {
    name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}


def _compare_integers(instr: Instr, x: int, y: int) -> int:
    condition = instr.mods[0]
    if condition[0] == "s":
        bits = bit_width(type_of(instr.srcs[0]))
        x, y = signed(x, bits), signed(y, bits)
    return _RELATIONS[condition[-2:]](x, y)


def _dot4(instr: Instr, x: int, y: int, total: int) -> int:
    def bytes_of(word: int, sign: str) -> list[int]:
        return [signed(byte, 8) if sign == "s" else byte for byte in word.to_bytes(4, "little")]

    pairs = zip(bytes_of(x, instr.mods[0]), bytes_of(y, instr.mods[1]))
    return total + sum(p * q for p, q in pairs)


# Floats. Each function takes the format and the rounding mode first.


def _fma(f: Format, mode: str, x: int, y: int, z: int) -> int:
    if not (f.is_finite(x) and f.is_finite(y)):
        return f.encode(f.decode(x) * f.decode(y) + f.decode(z))
    if not f.is_finite(z):
        return f.encode(f.decode(z))
    (xs, xe), (ys, ye), (zs, ze) = f.split(x), f.split(y), f.split(z)
    product_negative, addend_negative = bool((x ^ y) & f.sign), bool(z & f.sign)
    exponent = min(xe + ye, ze)
    product, addend = xs * ys << (xe + ye - exponent), zs << (ze - exponent)
    total = (-product if product_negative else product) + (-addend if addend_negative else addend)
    if total == 0:
        return f.sign * (addend_negative if product_negative == addend_negative else mode == "rm")
    return f.round(total < 0, abs(total), exponent, mode)


def _fmul(f: Format, mode: str, x: int, y: int) -> int:
    return _fma(f, mode, x, y, (x ^ y) & f.sign)


def _fdiv(f: Format, mode: str, x: int, y: int) -> int:
    if f.magnitude(y) in (0, f.infinity):  # zero and infinity are each other's reciprocals
        return _fmul(f, mode, x, y ^ f.infinity)
    if not (f.is_finite(x) and f.is_finite(y)):
        return _fmul(f, mode, x, y)
    (xs, xe), (ys, ye) = f.split(x), f.split(y)
    quotient, remainder = divmod(xs << (2 * f.bits), ys)
    sticky = quotient << 1 | (remainder != 0)
    return f.round(bool((x ^ y) & f.sign), sticky, xe - ye - 2 * f.bits - 1, mode)


def _fsqrt(f: Format, mode: str, x: int) -> int:
    if x > f.infinity:
        return x if x == f.sign else f.nan
    if x == f.infinity:
        return x
    significand, exponent = f.split(x)
    square = significand << (2 * f.bits + exponent % 2)
    root = math.isqrt(square)
    return f.round(False, root << 1 | (root * root != square), exponent // 2 - f.bits - 1, mode)


def _frem(f: Format, mode: str, x: int, y: int) -> int:
    if not f.is_finite(x) or f.magnitude(y) == 0:
        return f.nan
    return f.encode(math.fmod(f.decode(x), f.decode(y)))


def _whole(f: Format, mode: str, x: int) -> int:
    """The magnitude of a finite number, rounded to a whole one."""
    significand, exponent = f.split(x)
    return shift_rounding(x >= f.sign, significand, -exponent, mode)


def _fround(f: Format, mode: str, x: int) -> int:
    if not f.is_finite(x):
        return f.encode(f.decode(x))
    return f.round(x >= f.sign, _whole(f, mode, x), 0)


def _extreme(greatest: bool, nan_wins: bool) -> Callable[[Format, str, int, int], int]:
    def choose(f: Format, mode: str, x: int, y: int) -> int:
        numbers = [raw for raw in (x, y) if not f.is_nan(raw)]
        if len(numbers) < (2 if nan_wins else 1):
            return f.nan
        numbers.sort(key=lambda raw: ~f.magnitude(raw) if raw & f.sign else raw)
        return numbers[-1 if greatest else 0]

    return choose


_FLOAT: Final[dict[str, Callable[..., int]]] = {
    "fadd": lambda f, mode, x, y: _fma(f, mode, x, f.one, y),
    "fsub": lambda f, mode, x, y: _fma(f, mode, x, f.one, y ^ f.sign),
    "fmul": _fmul,
    "fma": _fma,
    "fdiv": _fdiv,
    "fsqrt": _fsqrt,
    "frem": _frem,
    "fround": _fround,
    "fneg": lambda f, mode, x: x ^ f.sign,
    "fabs": lambda f, mode, x: f.magnitude(x),
    "copysign": lambda f, mode, x, y: f.magnitude(x) | y & f.sign,
    "fmin": _extreme(greatest=False, nan_wins=False),
    "fmax": _extreme(greatest=True, nan_wins=False),
    "fminimum": _extreme(greatest=False, nan_wins=True),
    "fmaximum": _extreme(greatest=True, nan_wins=True),
}


def _flushes(instr: Instr, f: Format) -> bool:
    """`ftz` never touches an f64, nor an f16 in `fcvt`."""
    spared = f.bits == 64 or (instr.op == "fcvt" and f is FORMATS["f16"])
    return "ftz" in instr.mods and not spared


def _flush(f: Format, instr: Instr, raw: int) -> int:
    return f.flushed(raw) if _flushes(instr, f) else raw


def _finish(f: Format, instr: Instr, raw: int) -> int:
    """A rounded result after `ftz` and `sat`."""
    raw = _flush(f, instr, raw)
    if "sat" in instr.mods:
        return 0 if raw > f.infinity else min(raw, f.one)
    return raw


def _float_arithmetic(instr: Instr, values: Sequence[int]) -> int:
    type_, mods = type_of(instr.defs[0]), instr.mods
    lane = PAIRS.get(type_, type_)
    f = FLUSHING[lane] if _flushes(instr, FORMATS[lane]) else FORMATS[lane]
    result = 0
    for shift in range(0, bit_width(type_), f.bits):
        sources = [_flush(f, instr, _wrap(value >> shift, f.bits)) for value in values]
        if "oob" in mods and OUT_OF_BOUNDS_NAN in map(f.magnitude, sources[:2]):
            continue
        result |= _finish(f, instr, _FLOAT[instr.op](f, rounding_mode(mods), *sources)) << shift
    return result


def _compare_floats(instr: Instr, x: int, y: int) -> int:
    f, condition = FORMATS[type_of(instr.srcs[0])], instr.mods[0]
    if f.is_nan(x) or f.is_nan(y):
        return condition[0] == "u"
    if condition in ("ord", "uno"):
        return condition == "ord"
    return _RELATIONS[condition[1:]](*(f.decode(_flush(f, instr, raw)) for raw in (x, y)))


def _float_to_float(instr: Instr, x: int) -> int:
    old, new = FORMATS[type_of(instr.srcs[0])], FORMATS[type_of(instr.defs[0])]
    x = _flush(old, instr, x)
    if old.is_finite(x):
        result = new.round(x >= old.sign, *old.split(x), rounding_mode(instr.mods))
    else:
        result = new.encode(old.decode(x))
    return _finish(new, instr, result)


def _float_to_integer(instr: Instr, x: int) -> int | None:
    f, bits = FORMATS[type_of(instr.srcs[0])], bit_width(type_of(instr.defs[0]))
    if f.is_nan(x):
        return None
    x = _flush(f, instr, x)
    magnitude = _whole(f, rounding_mode(instr.mods, "rz"), x) if f.is_finite(x) else 1 << bits
    least = -(1 << (bits - 1)) if instr.op == "fptosi" else 0
    return max(least, min(-magnitude if x & f.sign else magnitude, least + (1 << bits) - 1))


def _integer_to_float(instr: Instr, x: int) -> int:
    if instr.op == "sitofp":
        x = signed(x, bit_width(type_of(instr.srcs[0])))
    f = FORMATS[type_of(instr.defs[0])]
    return _finish(f, instr, f.round(x < 0, abs(x), 0, rounding_mode(instr.mods)))


_OTHER: Final[dict[str, Callable[..., int | None]]] = {
    "copy": lambda instr, x: x,
    "bitcast": lambda instr, x: x,
    "select": lambda instr, condition, x, y: x if condition else y,
    "icmp": _compare_integers,
    "dot4": _dot4,
    "fcmp": _compare_floats,
    "fcvt": _float_to_float,
    "fptosi": _float_to_integer,
    "fptoui": _float_to_integer,
    "sitofp": _integer_to_float,
    "uitofp": _integer_to_float,
}
