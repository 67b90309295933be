"""Take an f32 or f64 apart and put it together, with the cheapest instructions that will do.

f64 arithmetic is scarce on most GPUs. The sign and the exponent are in an f64's high word, where
integer and f32 instructions can reach them.
"""

from __future__ import annotations

from gass.ir.builder import Arm, Builder, Value, constant
from gass.ir.floats import FORMATS
from gass.ir.generic import type_of
from gass.isa.operands import Operand

SIGN_BIT = 1 << 31


def high_word(b: Builder, x: Operand) -> Operand:
    return b.unpack(x)[1] if type_of(x) == "f64" else b.bitcast(x, "i32")


def from_high_word(b: Builder, high: Value, to: str) -> Operand:
    """The float with this high word, and zeros below it."""
    return b.pack(to, 0, high) if to == "f64" else b.bitcast(constant(high, "i32"), to)


def exponent_shift(type_: str) -> int:
    """Where the exponent starts in the high word."""
    return FORMATS[type_].fraction_bits % 32


def exponent_field(b: Builder, x: Operand) -> Operand:
    return b.lshr(b.and_(high_word(b, x), SIGN_BIT - 1), exponent_shift(type_of(x)))


def power_of_two(b: Builder, exponent: Operand, to: str) -> Operand:
    """`2**exponent`, which must be a normal number."""
    return from_high_word(b, b.shl(b.add(exponent, FORMATS[to].bias), exponent_shift(to)), to)


def at_least(b: Builder, x: Operand, exponent: int) -> Operand:
    """Whether `|x| >= 2**exponent`. False for a NaN, and for an f64 of about 2**1017 or more.

    An f64's high word is compared as if it were an f32, which orders magnitudes in the same way.
    """
    type_ = type_of(x)
    bound = (exponent + FORMATS[type_].bias) << exponent_shift(type_)
    as_f32 = x if type_ == "f32" else b.bitcast(high_word(b, x), "f32")
    return b.fcmp("oge", b.fabs(as_f32), bound)


def estimate(b: Builder, function: str, x: Operand) -> Operand:
    """The hardware's `rcp` or `rsq`: good to 22 bits for an f32, and to over 18 for an f64."""
    if type_of(x) == "f32":
        return b.emit(f"mufu.{function}", x)
    return from_high_word(b, b.emit(f"mufu.{function}64h", high_word(b, x)), "f64")


def next_away_from_zero(b: Builder, x: Operand) -> Operand:
    type_ = type_of(x)
    return b.bitcast(b.add(b.bitcast(x, f"i{FORMATS[type_].bits}"), 1), type_)


def flushed(b: Builder, x: Operand, mods: tuple[str, ...]) -> Operand:
    """`x` as an operation with these modifiers sees it."""
    return b.emit("fcvt.ftz", x, to="f32") if "ftz" in mods and type_of(x) == "f32" else x


def unless_rare(b: Builder, fine: Operand, result: Operand, slow: Arm) -> Operand:
    """`result` where `fine` holds, as it nearly always does. Elsewhere, what `slow` computes."""
    return b.if_then(b.not_(fine), slow, [result], hint="unlikely")[0]
