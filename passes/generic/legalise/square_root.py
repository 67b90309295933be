"""Correctly rounded square root, from a reciprocal square root estimate.

With g near sqrt(x) and h near 1/(2 sqrt(x)), g + (x - g*g)*h has twice the correct bits. Rounded
towards zero it gives t, and the nearest float to the root is t or the next one, u. Tuckerman's test
decides exactly: it is u if x > t*u. In a directed mode, the sign of the exact residual of a root
that is within an ulp tells which way to go.

As in division, the fast path is judged by its result: for a zero, subnormal, negative, infinite or
NaN operand it is a NaN. The slow path scales a tiny operand up and tries again.
"""

from __future__ import annotations

import math

from gass.ir.builder import Builder
from gass.ir.floats import FORMATS, rounding_mode
from gass.ir.generic import type_of
from gass.isa.instruction import Instr
from gass.isa.operands import Operand
from gass.passes.generic.legalise.float_parts import (
    at_least,
    estimate,
    exponent_shift,
    flushed,
    from_high_word,
    high_word,
    next_away_from_zero,
    unless_rare,
)
from gass.passes.generic.legalise.rewrite import named


def square_root(b: Builder, instr: Instr) -> Operand:
    (x,), mode = instr.srcs, rounding_mode(instr.mods)
    f = FORMATS[type_of(x)]

    def slow() -> list[Operand]:
        plain = flushed(b, x, instr.mods)
        # Only tiny operands have a root to find. The rest are their own roots, or have none.
        root, fine = _root(b, b.fmul(plain, 4.0 ** (f.precision + 1)), mode)
        invalid = b.fmul(b.fsub(plain, plain), math.inf)  # a NaN, with any payload that it had
        special = b.select(b.fcmp("oge", plain, 0.0), plain, invalid)
        return [b.select(fine, b.fmul(root, 0.5 ** (f.precision + 1)), special)]

    root, fine = _root(b, x, mode)
    return unless_rare(b, fine, root, slow)


def _root(b: Builder, x: Operand, mode: str) -> tuple[Operand, Operand]:
    """The root, and whether x was finite and large enough that no residual underflowed."""
    type_ = type_of(x)
    f = FORMATS[type_]
    y = estimate(b, "rsq", x)
    g: Operand = b.fmul(b.fabs(x), y)  # so that a negative subnormal, too, ends in a NaN
    if type_ == "f32":
        h = b.fmul(y, 0.5)
    else:  # the estimate is too rough: one step of Goldschmidt's iteration improves g and h
        half = from_high_word(b, b.sub(high_word(b, y), 1 << exponent_shift(type_)), type_)
        error = b.fma(b.fneg(g), half, 0.5)
        g, h = b.fma(g, error, g), b.fma(half, error, half)

    def improved(root: Operand, way: str) -> Operand:
        return b.emit(named("fma", way), b.fma(b.fneg(root), root, x), h, root)

    near = improved(g, "rz" if mode == "rn" else "rn")
    fine = at_least(b, near, (f.least_exponent + 2 * f.precision + 1) // 2)
    if mode != "rn":
        return improved(near, mode), fine
    above = next_away_from_zero(b, near)
    excess = high_word(b, b.fma(near, above, b.fneg(x)))
    if type_ == "f32":
        return b.bitcast(b.add(b.bitcast(near, "i32"), b.lshr(excess, 31)), type_), fine
    return b.select(b.icmp("slt", excess, 0), above, near), fine
