"""Convert between floats and integers of more than 64 bits, by way of 64-bit conversions."""

from __future__ import annotations

from gass.ir.builder import Builder
from gass.ir.floats import FORMATS, rounding_mode
from gass.ir.function import Function
from gass.ir.generic import bit_width, type_of
from gass.isa.instruction import Instr
from gass.isa.operands import Operand
from gass.passes.context import Context
from gass.passes.generic.legalise.float_parts import exponent_field, flushed, power_of_two
from gass.passes.generic.legalise.rewrite import Results, named, rewrite_by_table

_KEPT_BITS = 62
"""Far more than any float's precision, and few enough for a signed i64."""


def expand_conversions(function: Function, context: Context) -> None:
    rewrite_by_table(
        function,
        {"sitofp": _to_float, "uitofp": _to_float, "fptosi": _to_integer, "fptoui": _to_integer},
    )


def _to_float(b: Builder, instr: Instr) -> Results:
    """Convert the leading bits, the last of them set if any were dropped, and scale the result."""
    (x,), to, is_signed = instr.srcs, type_of(instr.defs[0]), instr.op == "sitofp"
    bits, mode = bit_width(type_of(x)), rounding_mode(instr.mods)
    if bits <= 64:
        return None
    zeros = b.resize(b.emit("clz", b.emit("abs", x) if is_signed else x), "i32")
    dropped = b.emit("smax", b.sub(bits - _KEPT_BITS, zeros), 0)
    leading = b.emit("ashr" if is_signed else "lshr", x, dropped)
    inexact = b.icmp("ne", b.shl(leading, dropped), x)
    rounded = b.emit(
        named("sitofp", mode), b.or_(b.resize(leading, "i64"), b.resize(inexact, "i64")), to=to
    )
    scale = power_of_two(b, b.emit("smin", dropped, FORMATS[to].bias), to)
    return b.emit(named("fmul", mode), rounded, scale)


def _to_integer(b: Builder, instr: Instr) -> Results:
    """Round to a whole f64, and shift its significand into place."""
    x, to, f = instr.srcs[0], type_of(instr.defs[0]), FORMATS["f64"]
    bits, is_signed = bit_width(to), instr.op == "fptosi"
    if bits <= 64:
        return None
    if type_of(x) == "f32":
        x = b.emit("fcvt", flushed(b, x, instr.mods), to="f64")
    whole = b.emit(f"fround.{rounding_mode(instr.mods, 'rz')}", x)
    raw = b.bitcast(whole, "i64")
    significand = b.resize(b.or_(b.and_(raw, f.least_normal - 1), f.least_normal), to)
    exponent = b.sub(exponent_field(b, whole), f.bias)
    # One of the two amounts is negative, which as a shift leaves nothing, unless both are zero.
    places = b.sub(exponent, f.fraction_bits)
    magnitude: Operand = b.or_(b.shl(significand, places), b.lshr(significand, b.neg(places)))
    overflows = b.icmp("sge", exponent, min(bits - is_signed, f.bias + 1))
    negative = b.icmp("slt", raw, 0)
    if not is_signed:
        return b.select(negative, 0, b.select(overflows, -1, magnitude))
    least = 1 << (bits - 1)
    limit = b.emit("select", negative, least, least - 1, to=to)
    return b.select(overflows, limit, b.select(negative, b.neg(magnitude), magnitude))
