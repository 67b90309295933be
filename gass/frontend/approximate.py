"""PTX's approximate functions, built around the hardware's `mufu`.

`mufu` reads and writes subnormals as zero. That is what `.ftz` asks for; without it, an argument
is first scaled by a power of two into the normal range, and the result is scaled back.
"""

from __future__ import annotations

import math
from typing import Final

from gass.frontend.emitter import Emitter, constant, i32
from gass.isa.operands import Imm, Operand

_LEAST_NORMAL: Final = 2.0**-126
_HUGE: Final = 2.0**126
"""Above this, a reciprocal is subnormal."""
_LIFT: Final = 24
_ONE: Final = constant(1.0, "f32")


def _scaled_if(e: Emitter, condition: Operand, value: Operand, factor: float) -> Operand:
    return e.select(condition, e.op("fmul", value, factor), value)


def _is_subnormal(e: Emitter, value: Operand) -> Operand:
    return e.compare("olt", e.op("fabs", value), _LEAST_NORMAL)


def exp2(e: Emitter, x: Operand, ftz: bool) -> Operand:
    if ftz:
        return e.op("mufu.ex2", x)
    tiny = e.compare("olt", x, -126.0)
    root = e.op("mufu.ex2", _scaled_if(e, tiny, x, 0.5))
    return e.select(tiny, e.op("fmul", root, root), root)


def log2(e: Emitter, x: Operand, ftz: bool) -> Operand:
    if ftz:
        return e.op("mufu.lg2", x)
    tiny = _is_subnormal(e, x)
    result = e.op("mufu.lg2", _scaled_if(e, tiny, x, 2.0**_LIFT))
    return e.select(tiny, e.op("fadd", result, -_LIFT), result)


def _root(e: Emitter, name: str, x: Operand, ftz: bool, correction: float) -> Operand:
    if ftz:
        return e.op(name, x)
    tiny = _is_subnormal(e, x)
    return _scaled_if(e, tiny, e.op(name, _scaled_if(e, tiny, x, 2.0**_LIFT)), correction)


def sqrt(e: Emitter, x: Operand, ftz: bool) -> Operand:
    return _root(e, "mufu.sqrt", x, ftz, 2.0 ** (-_LIFT // 2))


def rsqrt(e: Emitter, x: Operand, ftz: bool) -> Operand:
    return _root(e, "mufu.rsq", x, ftz, 2.0 ** (_LIFT // 2))


def sin(e: Emitter, x: Operand, ftz: bool) -> Operand:
    return e.op("mufu.sin", e.op("fmul.rz", x, 1 / math.tau))


def cos(e: Emitter, x: Operand, ftz: bool) -> Operand:
    return e.op("mufu.cos", e.op("fmul.rz", x, 1 / math.tau))


def tanh(e: Emitter, x: Operand, ftz: bool) -> Operand:
    return e.op("mufu.tanh", x)


def _divisor_scale(e: Emitter, divisor: Operand, ftz: bool) -> Operand:
    """A factor that makes both the divisor and its reciprocal normal."""
    huge = e.compare("ogt", e.op("fabs", divisor), _HUGE)
    scale = e.select(huge, constant(0.25, "f32"), _ONE)
    return scale if ftz else e.select(_is_subnormal(e, divisor), constant(2.0**_LIFT, "f32"), scale)


def reciprocal(e: Emitter, x: Operand, ftz: bool) -> Operand:
    if ftz:
        return e.op("mufu.rcp", x)
    scale = _divisor_scale(e, x, ftz)
    return e.op("fmul", e.op("mufu.rcp", e.op("fmul", x, scale)), scale)


def divide(e: Emitter, a: Operand, b: Operand, ftz: bool) -> Operand:
    """`div.approx`, which gives zero for a huge divisor."""
    if a == _ONE:
        return reciprocal(e, b, ftz)
    if ftz:
        return e.op("fmul.ftz", a, e.op("mufu.rcp", b))
    if not _is_moderate(b):
        tiny = _is_subnormal(e, b)
        a, b = (_scaled_if(e, tiny, x, 2.0**_LIFT) for x in (a, b))
    return e.op("fmul", a, e.op("mufu.rcp", b))


def divide_full_range(e: Emitter, a: Operand, b: Operand, ftz: bool) -> Operand:
    """`div.full`."""
    multiply = "fmul.ftz" if ftz else "fmul"
    if not _is_moderate(b):
        scale = _divisor_scale(e, b, ftz)
        a, b = e.op(multiply, a, scale), e.op(multiply, b, scale)
    return e.op(multiply, a, e.op("mufu.rcp", b))


def _is_moderate(divisor: Operand) -> bool:
    return isinstance(divisor, Imm) and 0 < divisor.value >> 23 & 0xFF < 253


def of_high_word(e: Emitter, name: str, x: Operand) -> Operand:
    """`rcp.approx.ftz.f64` or `rsqrt.approx.ftz.f64`: the low words are ignored, and zero."""
    return e.pack([i32(0), e.op(f"mufu.{name}64h", e.unpack(x, "i32")[1])], "f64")


def rsqrt_double(e: Emitter, x: Operand) -> Operand:
    """`rsqrt.approx.f64`: the hardware's estimate, and one step of third order."""
    tiny = e.compare("olt", e.op("fabs", x), 2.0**-1022)
    # Even a product with 1 makes a NaN show in the high word, which is all `mufu` reads.
    x = e.op("fmul", x, e.select(tiny, constant(2.0**54, "f64"), 1.0))
    estimate = of_high_word(e, "rsq", x)
    error = e.op("fma", e.op("fmul", x, estimate), e.op("fneg", estimate), 1.0)
    series = e.op("fma", error, 0.375, 0.5)
    refined = e.op("fma", series, e.op("fmul", estimate, error), estimate)
    # For 0 and infinity the estimate is exact, and the step makes a NaN of it.
    return _scaled_if(e, tiny, e.select(e.compare("ord", error, error), refined, estimate), 2.0**27)


FUNCTIONS: Final = {
    "ex2": exp2,
    "lg2": log2,
    "sqrt": sqrt,
    "rsqrt": rsqrt,
    "rcp": reciprocal,
    "sin": sin,
    "cos": cos,
    "tanh": tanh,
}
