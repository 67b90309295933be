"""Integer division and remainder, for hardware that only multiplies.

A constant divisor becomes a multiplication by its scaled reciprocal (Granlund and Montgomery,
1994). For a variable one, a float estimate of the reciprocal is refined in integers, always from
below, and the quotient is corrected upwards at the end (after Rodeheffer, 2008).

A quotient and its remainder are emitted together, and without branches up to 64 bits. Value
numbering then merges a division with the remainder of the same operands, and loop-invariant code
motion hoists the reciprocal.
"""

from __future__ import annotations

from gass.integers import ceil_div, round_up
from gass.ir.builder import Builder
from gass.ir.function import Function
from gass.ir.generic import bit_width, signed, type_of
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand
from gass.passes.context import Context
from gass.passes.generic.legalise.rewrite import rewrite

Division = tuple[Operand, Operand]
"""A quotient and a remainder."""

_FLOAT_EXACT_BITS = 16
"""Operands this narrow can be divided in f32 alone."""


def expand_integer_division(function: Function, context: Context) -> None:
    rewrite(function, ("udiv", "urem", "sdiv", "srem"), _expand)


def _expand(b: Builder, instr: Instr) -> Operand:
    n, d = instr.srcs
    quotient, remainder = divide(b, n, d, is_signed=instr.op[0] == "s")
    return b.resize(quotient if instr.op.endswith("div") else remainder, type_of(n))


def divide(b: Builder, n: Operand, d: Operand, is_signed: bool) -> Division:
    """The results are as wide as the operands' registers: 32 bits, or a multiple of 64."""
    bits = bit_width(type_of(n))
    type_ = f"i{32 if bits <= 32 else round_up(bits, 64)}"
    n = b.resize(n, type_, is_signed)
    if isinstance(d, Imm) and d.value:
        if is_signed:
            return _signed_by_constant(b, n, signed(d.value, bits), bits)
        return _unsigned_by_constant(b, n, d.value, bits)
    d = b.resize(d, type_, is_signed)
    if bits <= _FLOAT_EXACT_BITS:
        return _in_floats(b, n, d)
    if not is_signed:
        return _unsigned(b, n, d, top_bit=bits == 32)
    quotient, remainder = _unsigned(b, b.emit("abs", n), b.emit("abs", d), top_bit=False)
    return _with_sign(b, quotient, b.xor(n, d)), _with_sign(b, remainder, n)


def _with_sign(b: Builder, magnitude: Operand, sign: Operand) -> Operand:
    return b.select(b.icmp("slt", sign, 0), b.neg(magnitude), magnitude)


# Constant divisors. `bits` is the width that the dividend had before it was extended.


def _magic(d: int, dividend_bits: int, least_shift: int) -> tuple[int, int]:
    """The least (m, s) for which `n * m >> s` is `n // d` for every n below 2**dividend_bits.

    With m = ceil(2**s / d), the excess of n*m / 2**s over n/d has to stay under 1/d.
    """
    shift = least_shift
    while -(1 << shift) % d << dividend_bits > 1 << shift:
        shift += 1
    return ceil_div(1 << shift, d), shift


def _unsigned_by_constant(b: Builder, n: Operand, d: int, bits: int) -> Division:
    if d.bit_count() == 1:
        return b.lshr(n, d.bit_length() - 1), b.and_(n, d - 1)
    quotient = _unsigned_quotient(b, n, d, bits)
    return quotient, b.add(b.mul(quotient, -d), n)


def _unsigned_quotient(b: Builder, n: Operand, d: int, bits: int) -> Operand:
    width = bit_width(type_of(n))
    if d.bit_length() == bits:
        return b.resize(b.icmp("uge", n, d), type_of(n))
    m, shift = _magic(d, bits, 0)
    if m.bit_length() + bits <= width:  # the low half of the product holds all of it
        return b.lshr(b.mul(n, m), shift)
    m, shift = _magic(d, bits, width)
    if m.bit_length() <= width:
        return b.lshr(b.umulhi(n, m), shift - width)
    if twos := (d & -d).bit_length() - 1:
        return _unsigned_quotient(b, b.lshr(n, twos), d >> twos, bits - twos)
    # The multiplier has one bit too many: add n for that bit, halving first so as not to overflow.
    high = b.umulhi(n, m)
    return b.lshr(b.add(b.lshr(b.sub(n, high), 1), high), shift - width - 1)


def _signed_by_constant(b: Builder, n: Operand, d: int, bits: int) -> Division:
    width, size = bit_width(type_of(n)), abs(d)
    quotient: Operand
    if size.bit_count() == 1:  # shifting rounds down, so bias a negative dividend first
        twos = size.bit_length() - 1
        biased = b.add(n, b.lshr(b.ashr(n, width - 1), width - twos))
        quotient, remainder = b.ashr(biased, twos), b.sub(n, b.and_(biased, -size))
    else:
        m, shift = _magic(size, bits - 1, 0)
        if m.bit_length() + bits <= width:
            floor = b.ashr(b.mul(n, m), shift)
        else:
            m, shift = _magic(size, bits - 1, width)
            high = b.smulhi(n, m)
            if m.bit_length() == width:  # it was taken for m - 2**width
                high = b.add(high, n)
            floor = b.ashr(high, shift - width)
        quotient = b.add(floor, b.lshr(floor, width - 1))
        remainder = b.add(b.mul(quotient, -size), n)
    return b.neg(quotient) if d < 0 else quotient, remainder


# Variable divisors


def _in_floats(b: Builder, n: Operand, d: Operand) -> Division:
    """Overshoot by enough to outweigh every error, and too little to reach the next quotient."""
    dividend, divisor = (b.emit("sitofp", x, to="f32") for x in (n, d))
    reciprocal = b.fmul(b.emit("mufu.rcp", divisor), 1 + 2.0**-20)
    quotient = b.emit("fptosi", b.fmul(dividend, reciprocal), to="i32")
    return quotient, b.sub(n, b.mul(quotient, d))


def _unsigned(b: Builder, n: Operand, d: Operand, top_bit: bool) -> Division:
    """`top_bit` says that a 32-bit operand may exceed 2**31."""
    if type_of(n) == "i32":
        return _unsigned_32(b, n, d, top_bit)
    return _unsigned_64(b, n, d) if type_of(n) == "i64" else _bit_by_bit(b, n, d)


def _rough_reciprocal(b: Builder, d: Operand, scale: int) -> Operand:
    """`2**scale / d` in an i32, too low by between one part in 2**22 and one in 2**20."""
    reciprocal = b.emit("mufu.rcp", b.emit("uitofp.rp", d, to="f32"))
    return b.emit("fptoui", b.fmul(reciprocal, 2.0**scale * (1 - 2.0**-21)), to="i32")


def _corrected(b: Builder, quotient: Operand, remainder: Operand, d: Operand) -> Division:
    """Add one to a quotient that may be one short."""
    short = b.icmp("uge", remainder, d)
    less = b.sub(remainder, d)
    # When the subtraction wraps, it gives the greater number.
    reduced = (
        b.emit("umin", remainder, less) if type_of(d) == "i32" else b.select(short, less, remainder)
    )
    return b.select(short, b.add(quotient, 1), quotient), reduced


def _unsigned_32(b: Builder, n: Operand, d: Operand, top_bit: bool) -> Division:
    """One Newton step leaves z less than 2 short of 2**32 / d, and the quotient at most 2 short."""
    z, minus_d = _rough_reciprocal(b, d, 32), b.neg(d)
    z = b.add(b.umulhi(z, b.mul(z, minus_d)), z)
    estimate = b.umulhi(n, z)
    quotient, remainder = _corrected(b, estimate, b.add(b.mul(estimate, minus_d), n), d)
    return _corrected(b, quotient, remainder, d) if top_bit else (quotient, remainder)


def _unsigned_64(b: Builder, n: Operand, d: Operand) -> Division:
    """Long division in three steps, each of which finds 29 more bits of the quotient."""
    zeros = b.resize(b.emit("clz", d), "i32")
    top = b.unpack(b.shl(d, zeros))[1]
    # v is a little under 2**63 / (top + 1), so 1/d is a little over v * 2**(zeros - 95).
    v = _rough_reciprocal(b, top, 63)
    error = b.sub((1 << 31) - 2, b.umulhi(v, top))
    v = b.add(b.umulhi(v, b.shl(error, 1)), v)
    places, minus_d = b.sub(63, zeros), b.neg(d)

    def digit(rest: Operand, precise: bool) -> Operand:
        low, high = b.unpack(rest)
        product = b.mul(b.resize(high, "i64"), b.resize(v, "i64"))
        if precise:
            product = b.add(product, b.resize(b.umulhi(low, v), "i64"))
        return b.lshr(product, places)

    first = digit(n, precise=False)
    rest = b.add(b.mul(first, minus_d), n)
    second = digit(rest, precise=True)
    rest = b.add(b.mul(second, minus_d), rest)
    third = b.resize(b.resize(digit(rest, precise=True), "i32"), "i64")  # it is small
    rest = b.add(b.mul(third, minus_d), rest)
    return _corrected(b, b.add(b.add(first, second), third), rest, d)


def _bit_by_bit(b: Builder, n: Operand, d: Operand) -> Division:
    """Shift and subtract, starting with the divisor's leading bit under the dividend's."""
    d_zeros, n_zeros = (b.resize(b.emit("clz", x), "i32") for x in (d, n))
    places = b.emit("smax", b.sub(d_zeros, n_zeros), 0)

    def step(quotient: Operand, rest: Operand, shifted: Operand, left: Operand) -> list[Operand]:
        fits = b.icmp("uge", rest, shifted)
        return [
            b.icmp("ne", left, 0),
            b.or_(b.shl(quotient, 1), b.resize(fits, type_of(n))),
            b.select(fits, b.sub(rest, shifted), rest),
            b.lshr(shifted, 1),
            b.sub(left, 1),
        ]

    quotient, remainder, _, _ = b.loop([Imm(0, type_of(n)), n, b.shl(d, places), places], step)
    return quotient, remainder
