"""Expand the float operations that have no instruction. Division and square root have own files."""

from __future__ import annotations

from functools import partial

from gass.ir.builder import Builder, constant
from gass.ir.floats import FORMATS, PAIRS
from gass.ir.function import Function
from gass.ir.generic import bit_width, type_of
from gass.isa.codec import codec_for
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand
from gass.isa.target import Target
from gass.passes.context import Context
from gass.passes.generic.legalise.float_division import divide
from gass.passes.generic.legalise.float_parts import SIGN_BIT, flushed, high_word
from gass.passes.generic.legalise.rewrite import Results, named, rewrite_by_table
from gass.passes.generic.legalise.square_root import square_root


def has_extremes(target: Target) -> bool:
    """Whether minima and maxima work on halves, and can let a NaN win. The two came together."""
    return codec_for(target).has("HMNMX2")


def expand_floats(function: Function, context: Context) -> None:
    extreme = partial(_extreme, has_extremes(context.target))
    rewrite_by_table(
        function,
        {
            "fdiv": divide,
            "fsqrt": square_root,
            "frem": _remainder,
            "copysign": lambda b, instr: _copysign(b, *instr.srcs),
            **dict.fromkeys(["fmin", "fmax", "fminimum", "fmaximum"], extreme),
        },
    )


def _copysign(b: Builder, x: Operand, y: Operand) -> Operand:
    def merged(magnitude: Operand, sign: Operand, mask: int) -> Operand:
        return b.or_(b.and_(magnitude, ~mask), b.and_(sign, mask))

    type_ = type_of(x)
    if type_ == "f64":
        low, high = b.unpack(x)
        return b.pack(type_, low, merged(high, high_word(b, y), SIGN_BIT))
    mask = 0x80008000 if type_ in PAIRS else FORMATS[type_].sign
    raw = f"i{bit_width(type_)}"
    return b.bitcast(merged(b.bitcast(x, raw), b.bitcast(y, raw), mask), type_)


def _extreme(nan_can_win: bool, b: Builder, instr: Instr) -> Results:
    x, y = instr.srcs
    op, nan_wins = instr.op[:4], instr.op in ("fminimum", "fmaximum")
    if type_of(x) == "f64":
        result = _extreme_f64(b, op, x, y)
    elif nan_wins and not nan_can_win:
        result = b.emit(named(op, *instr.mods), x, y)
    else:
        return None
    return b.select(b.fcmp("uno", x, y), FORMATS[type_of(x)].nan, result) if nan_wins else result


def _extreme_f64(b: Builder, op: str, x: Operand, y: Operand) -> Operand:
    if isinstance(x, Imm):
        x, y = y, x
    f = FORMATS["f64"]
    take_y = b.fcmp("ugt" if op == "fmin" else "ult", x, y)
    if not isinstance(y, Imm) or f.is_nan(y.value):
        take_y = b.and_(take_y, b.fcmp("ord", y, y))
    if not isinstance(y, Imm) or f.magnitude(y.value) == 0:
        # Zeros compare equal. High words tell which is below, and are right about subnormals too.
        loser, winner = (0, SIGN_BIT) if op == "fmin" else (SIGN_BIT, 0)
        zeros = b.and_(b.icmp("eq", high_word(b, x), loser), b.icmp("eq", high_word(b, y), winner))
        take_y = b.or_(take_y, zeros)
    return b.select(take_y, y, x)


def _remainder(b: Builder, instr: Instr) -> Operand:
    """Long division in binary: double the divisor up to the dividend, then subtract and halve.

    Every step is exact. A subtraction is, because its operands are within a factor of two.
    """
    x, y = (flushed(b, source, instr.mods) for source in instr.srcs)
    dividend, divisor = b.fabs(x), b.fabs(y)

    def grow(step: Operand) -> list[Operand]:
        doubled = b.fadd(step, step)
        fits = b.fcmp("ole", doubled, dividend)
        return [fits, b.select(fits, doubled, step)]

    def shrink(rest: Operand, step: Operand) -> list[Operand]:
        smaller = b.select(b.fcmp("oge", rest, step), b.fsub(rest, step), rest)
        return [b.fcmp("ogt", step, divisor), smaller, b.fmul(step, 0.5)]

    def reduced() -> list[Operand]:
        rest, _ = b.loop([dividend, *b.loop([divisor], grow)], shrink)
        return [flushed(b, _copysign(b, rest, x), instr.mods)]

    defined = b.and_(b.fcmp("olt", dividend, float("inf")), b.fcmp("ogt", divisor, 0.0))
    return b.if_then(defined, reduced, [constant(float("nan"), type_of(x))])[0]
