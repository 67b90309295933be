"""Correctly rounded division, from a reciprocal estimate and fused multiply-adds.

The method is Markstein's (IBM J. Res. Dev., 1990). If y is the nearest float to 1/d, and q is
within an ulp of n/d, then the residual r = n - d*q is exact, and q + r*y rounds to the nearest
float to n/d. In another rounding mode one more such step, rounded that way, gives the answer.

That holds while nothing overflows or underflows. The fast path runs first and is judged afterwards:
a zero, subnormal, infinite or NaN operand leaves q tiny or NaN, which one comparison catches.
"""

from __future__ import annotations

from functools import reduce

from gass.ir.builder import Builder, constant
from gass.ir.floats import FORMATS, rounding_mode
from gass.ir.generic import type_of
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand
from gass.passes.generic.legalise.float_parts import (
    SIGN_BIT,
    at_least,
    estimate,
    exponent_field,
    flushed,
    from_high_word,
    high_word,
    next_away_from_zero,
    power_of_two,
    unless_rare,
)
from gass.passes.generic.legalise.rewrite import named


def divide(b: Builder, instr: Instr) -> Operand:
    n, d = instr.srcs
    type_, mode = type_of(d), rounding_mode(instr.mods)
    f = FORMATS[type_]
    y = _constant_reciprocal(d)
    if y is not None and isinstance(d, Imm) and d.value % f.least_normal == 0:
        return b.emit(named("fmul", mode, "ftz" * ("ftz" in instr.mods)), n, y)  # a power of two

    if isinstance(n, Imm) and n.value == f.one and mode == "rn":
        q, fine = _nearest_reciprocal(b, d)
        tests = [fine]
    else:
        q = _quotient(b, n, d, y or _reciprocal(b, d), mode)
        tests = [at_least(b, n, f.least_exponent + 2 * f.precision)]  # residuals don't underflow
        if type_ == "f64" and y is None:
            tests.append(at_least(b, d, 1 - f.bias))  # not so large that y is subnormal
    tests.append(at_least(b, q, 2 - f.bias))

    def slow() -> list[Operand]:
        return [_slow_f32(b, n, d, q, instr.mods) if type_ == "f32" else _slow_f64(b, n, d, mode)]

    return unless_rare(b, reduce(b.and_, tests), q, slow)


def _constant_reciprocal(d: Operand) -> Operand | None:
    """The nearest float to 1/d, if d is a constant, and both are normal."""
    if not isinstance(d, Imm):
        return None
    f = FORMATS[d.kind]
    if not f.least_normal <= f.magnitude(d.value) <= f.infinity - 2 * f.least_normal:
        return None
    # For f32 this rounds twice, which is harmless for a quotient at over twice the precision.
    return constant(1 / f.decode(d.value), d.kind)


def _newton(b: Builder, d: Operand, y: Operand) -> Operand:
    """With e = 1 - d*y, 1/d is y * (1 + e + e**2 + ...). Two terms double the correct bits."""
    return b.fma(y, b.fma(b.fneg(d), y, 1.0), y)


def _cubic(b: Builder, d: Operand, y: Operand, mode: str = "rn") -> Operand:
    """Three terms of the same series triple them."""
    e = b.emit(named("fma", mode), b.fneg(d), y, 1.0)
    return b.fma(y, b.emit(named("fma", mode), e, e, e), y)


def _reciprocal(b: Builder, d: Operand) -> Operand:
    """1/d, as near to the nearest float as Markstein's step needs.

    The step has slack unless d's significand is nearly all ones. There 1/d is a hair beyond the
    midpoint of two floats, and rounding the small terms upwards keeps it on the right side.
    """
    y = estimate(b, "rcp", d)
    return _cubic(b, d, _newton(b, d, y) if type_of(d) == "f64" else y, "rp")


def _nearest_reciprocal(b: Builder, d: Operand) -> tuple[Operand, Operand]:
    """The nearest float to 1/d, and whether it can be trusted.

    Newton's step from within an ulp rounds correctly, unless the significand is all ones and the
    step starts below: its error term is then exactly 2**-precision.
    """
    type_ = type_of(d)
    y = (_cubic if type_ == "f64" else _newton)(b, d, estimate(b, "rcp", d))
    e = b.fma(b.fneg(d), y, 1.0)
    f = FORMATS[type_]
    tie = f.encode(2.0**-f.precision) >> (f.bits - 32)
    return b.fma(y, e, y), b.icmp("ne", high_word(b, e), tie)


def _corrected(
    b: Builder, n: Operand, d: Operand, y: Operand, q: Operand, mode: str = "rn"
) -> Operand:
    return b.emit(named("fma", mode), b.fma(b.fneg(d), q, n), y, q)


def _quotient(b: Builder, n: Operand, d: Operand, y: Operand, mode: str) -> Operand:
    nearest = _corrected(b, n, d, y, b.fmul(n, y))
    return nearest if mode == "rn" else _corrected(b, n, d, y, nearest, mode)


def divide_widened(b: Builder, n: Operand, d: Operand) -> Operand:
    """Divide two values that were widened from a type of under half the precision.

    Nothing can overflow or underflow. The quotient is exact if it can be, and otherwise close
    enough to round back correctly in any mode. Where an operand is zero, infinite or NaN, the
    first guess is already the answer.
    """
    y = estimate(b, "rcp", d)
    guess = b.fmul(n, y)
    q = _corrected(b, n, d, _newton(b, d, y) if type_of(d) == "f64" else y, guess)
    return b.select(at_least(b, q, 1 - FORMATS[type_of(d)].bias), q, guess)


def _slow_f32(b: Builder, n: Operand, d: Operand, q: Operand, mods: tuple[str, ...]) -> Operand:
    """Divide in f64. Zero over an ordinary number is common enough to be spared that."""

    def in_f64() -> list[Operand]:
        wide = [b.emit("fcvt", flushed(b, x, mods), to="f64") for x in (n, d)]
        quotient, narrow = divide_widened(b, *wide), named("fcvt", rounding_mode(mods))
        result = b.emit(narrow, quotient, to="f32")
        if "ftz" not in mods:
            return [result]
        # Doubled, a quotient near the least normal number is rounded at full precision.
        doubled = b.emit(narrow, b.fadd(quotient, quotient), to="f32")
        tiny = b.fcmp("olt", b.fabs(doubled), 2 * FORMATS["f32"].least_normal)
        return [b.select(tiny, b.fmul(result, 0.0), result)]

    not_zero = b.or_(b.fcmp("une", n, 0.0), b.fcmp("une", q, 0.0))
    return b.if_then(not_zero, in_f64, [b.fmul(n, d)], hint="unlikely")[0]


def _slow_f64(b: Builder, n: Operand, d: Operand, mode: str) -> Operand:
    """Divide the significands, and put the exponents back afterwards."""
    (n_scaled, n_exponent, n_regular), (d_scaled, d_exponent, d_regular) = (
        _normalised(b, x) for x in (n, d)
    )

    def regular() -> list[Operand]:
        exponent = b.emit("smax", b.emit("smin", b.sub(n_exponent, d_exponent), 2000), -2000)
        significands = [_significand(b, x) for x in (n_scaled, d_scaled)]
        return [_scaled_quotient(b, significands[0], significands[1], exponent, mode)]

    def special() -> list[Operand]:
        # With a regular divisor, all that matters is its sign.
        factor = b.select(
            d_regular, high_word(b, d_scaled), high_word(b, estimate(b, "rcp", d_scaled))
        )
        product = b.fmul(n, from_high_word(b, factor, "f64"))
        return [b.select(b.fcmp("uno", d, d), d_scaled, product)]  # a NaN keeps its payload

    return b.if_else(b.and_(n_regular, d_regular), regular, special)[0]


def _normalised(b: Builder, x: Operand) -> tuple[Operand, Operand, Operand]:
    """An f64 scaled out of the subnormals, its exponent, and whether it is finite and not zero."""
    boost = b.emit("select", b.icmp("eq", exponent_field(b, x), 0), 64, 0, to="i32")
    scaled = b.fmul(x, power_of_two(b, boost, "f64"))
    field = exponent_field(b, scaled)
    return scaled, b.sub(field, boost), b.icmp("ult", b.sub(field, 1), 0x7FE)


def _significand(b: Builder, x: Operand) -> Operand:
    """A normal f64 with its exponent made zero."""
    low, high = b.unpack(x)
    return b.pack("f64", low, b.or_(b.and_(high, SIGN_BIT | 0xFFFFF), 0x3FF00000))


def _scaled_quotient(b: Builder, n: Operand, d: Operand, exponent: Operand, mode: str) -> Operand:
    """`n/d * 2**exponent`, for n and d between 1 and 2. The first of two scalings is exact."""
    half = b.ashr(exponent, 1)
    first, second = (power_of_two(b, part, "f64") for part in (half, b.sub(exponent, half)))
    y = _reciprocal(b, d)
    q = _quotient(b, n, d, y, mode)
    result = b.emit(named("fmul", mode), b.fmul(q, first), second)
    if mode != "rn":
        return result  # two roundings in one direction do no harm
    # A subnormal result rounds q again, and q may be a tie where the true quotient is not. Round
    # instead a product that lies strictly between the same two floats as the true quotient does:
    # the float beyond it, times 1 - 2**-53.
    residual = b.fma(b.fneg(d), q, n)
    beyond = next_away_from_zero(b, b.emit("fma.rz", residual, y, q))
    nearly_second = b.pack("f64", -1, b.sub(high_word(b, second), 1))
    subnormal = b.fmul(b.fmul(beyond, first), nearly_second)
    inexact = b.icmp("ne", exponent_field(b, residual), 0)
    is_tiny = b.fcmp("ole", b.fabs(result), FORMATS["f64"].least_normal)
    return b.select(b.and_(inexact, is_tiny), subnormal, result)
