"""Operations that LLVM or PTX has and generic IR lacks, written with the ones that it has."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Final

from gass.float_bits import float_bits
from gass.frontend.emitter import Emitter, constant, i32, width_of
from gass.ir.floats import FORMATS
from gass.ir.generic import type_of
from gass.isa.operands import Imm, Operand

# The bits of `is_class`'s mask, as LLVM numbers them. Most have one for each sign.
NAN: Final = 0x003
INFINITE: Final = 0x204
NORMAL: Final = 0x108
SUBNORMAL: Final = 0x090
ZERO: Final = 0x060


def with_overflow(e: Emitter, name: str, a: Operand, b: Operand) -> tuple[Operand, Operand]:
    """The wrapped result of `sadd`, `usub`, `smul` and so on, and whether it overflowed."""
    op = name[1:]
    if op == "shl":
        result = e.shift("shl", a, b)
        return result, e.compare("ne", e.shift("ashr" if name[0] == "s" else "lshr", result, b), a)
    result = e.op(op, a, b)
    if name == "uadd":
        return result, e.compare("ult", result, a)
    if name == "usub":
        return result, e.compare("ult", a, b)
    if op == "mul":
        fitting = e.shift("ashr", result, width_of(a) - 1) if name == "smul" else 0
        return result, e.compare("ne", e.op(f"{name}hi", a, b), fitting)
    # The result's sign differs from a's, and b could not have made it so.
    other = e.op("xor", result if op == "add" else a, b)
    return result, e.compare("slt", e.op("and", e.op("xor", result, a), other), 0)


def saturating(e: Emitter, name: str, a: Operand, b: Operand) -> Operand:
    if name == "usub":
        return e.op("sub", e.op("umax", a, b), b)
    result, overflow = with_overflow(e, name, a, b)
    if name[0] == "u":
        return e.select(overflow, constant(-1, type_of(a)), result)
    top = width_of(a) - 1
    return e.select(overflow, e.op("xor", e.shift("ashr", a, top), (1 << top) - 1), result)


def in_single(e: Emitter, compute: Callable[[Operand], Operand], x: Operand) -> Operand:
    """Apply a function of f32 to a narrower float, or to each of a pair."""
    kind = type_of(x)
    if kind == "f32":
        return compute(x)
    if kind.endswith("x2"):
        return e.pack([in_single(e, compute, half) for half in e.unpack(x, kind[:-2])], kind)
    return e.make("fcvt", kind, compute(e.make("fcvt", "f32", x)))


def round_away(e: Emitter, x: Operand) -> Operand:
    """To the nearest whole number, with ties away from zero."""
    if width_of(x) == 16:
        return in_single(e, lambda wide: round_away(e, wide), x)
    half = e.op("copysign", constant(0.5, type_of(x)), x)
    return e.op("fround.rz", e.op("fadd.rz", x, half))


def is_class(e: Emitter, x: Operand, classes: int) -> Operand:
    """Whether a float is in any of the classes. Each class is one range of bit patterns."""
    kind, bits = type_of(x), e.bits(x)
    sign, infinity = 1 << width_of(x) - 1, FORMATS[kind].infinity
    normal = FORMATS[kind].least_normal
    starts = [0, 1, normal, infinity, infinity + 1, infinity + normal // 2, sign]
    positive = [bool(classes >> bit & 1) for bit in (6, 7, 8, 9, 0, 1)]
    negative = [bool(classes >> bit & 1) for bit in (5, 4, 3, 2, 0, 1)]
    ranges = [(starts[n], starts[n + 1]) for n in range(6) if positive[n]]
    if positive == negative:
        bits = e.op("and", bits, sign - 1)
    else:
        ranges += [(sign + starts[n], sign + starts[n + 1]) for n in range(6) if negative[n]]
    merged: list[tuple[int, int]] = []
    for low, end in ranges:
        merged.append((merged.pop()[0] if merged and merged[-1][1] == low else low, end))
    tests = [e.compare("ule", e.offset(bits, -low), end - low - 1) for low, end in merged]
    return reduce(lambda a, b: e.op("or", a, b), tests)


def _power_of_two(e: Emitter, exponent: Operand, kind: str) -> Operand:
    biased = e.resize(e.op("add", exponent, FORMATS[kind].bias), "i64" if kind == "f64" else "i32")
    return e.bitcast(e.shift("shl", biased, FORMATS[kind].fraction_bits), kind)


def _clamped(e: Emitter, value: Operand, least: int, most: int) -> Operand:
    return e.op("smin", e.op("smax", value, least), most)


def ldexp(e: Emitter, x: Operand, power: Operand) -> Operand:
    """x * 2**power, rounded once: x is made a fraction, so only the last product is inexact."""
    kind = type_of(x)
    if width_of(x) == 16:
        return in_single(e, lambda wide: ldexp(e, wide, power), x)
    if width_of(power) > 32:
        power = _clamped(e, power, -(1 << 16), 1 << 16)
    fraction, exponent = frexp(e, x)
    power = _clamped(e, e.resize(power, "i32", sign=True), -(1 << 16), 1 << 16)
    limit = 2 * (FORMATS[kind].bias - 2)
    total = _clamped(e, e.op("add", exponent, power), -limit, limit)
    first = e.shift("ashr", total, 1)
    partial = e.op("fmul", fraction, _power_of_two(e, first, kind))
    return e.op("fmul", partial, _power_of_two(e, e.op("sub", total, first), kind))


def frexp(e: Emitter, x: Operand) -> tuple[Operand, Operand]:
    """A fraction in [0.5, 1) and an i32 exponent. Zeros, infinities and NaNs give themselves, 0."""
    kind = type_of(x)
    if width_of(x) == 16:
        fraction, exponent = frexp(e, e.make("fcvt", "f32", x))
        return e.make("fcvt", kind, fraction), exponent
    places, bias = FORMATS[kind].fraction_bits, FORMATS[kind].bias
    tiny = is_class(e, x, SUBNORMAL)
    bits = e.bits(e.select(tiny, e.op("fmul", x, 2.0**places), x))
    field = e.op("and", e.resize(e.shift("lshr", bits, places), "i32"), 2 * bias + 1)
    exponent = e.op("sub", field, e.select(tiny, i32(bias - 1 + places), bias - 1))
    cleared = e.op("and", bits, ~FORMATS[kind].infinity)
    fraction = e.bitcast(e.op("or", cleared, Imm(float_bits(0.5, kind), type_of(bits))), kind)
    ordinary = is_class(e, x, NORMAL | SUBNORMAL)
    return e.select(ordinary, fraction, x), e.select(ordinary, exponent, 0)
