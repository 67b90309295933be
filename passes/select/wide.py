"""Rules for 64-bit integers, which the machine handles a word at a time."""

from __future__ import annotations

from typing import Final

from gass.ir.generic import signed, type_of
from gass.isa.instruction import Instr
from gass.isa.operands import NOT_PT, PT, RZ, Imm, Operand, negated
from gass.passes.generic.rewriter import value_of
from gass.passes.select.integers import (
    add,
    choose,
    compare_name,
    logic,
    minus,
    multiply_add,
    shift,
)
from gass.passes.select.selector import MASK, ZERO, Selector, Words, rule, word

_NOTHING: Final = (ZERO, ZERO)
_WIDE_MULTIPLY: Final = {"u": "IMAD.WIDE.U32", "s": "IMAD.WIDE"}


def add_wide(s: Selector, x: Words, y: Words) -> Words:
    if ZERO in (x[0], y[0]):
        return [add(s, a, b) for a, b in zip(x, y)]
    low, carry = s.emit_for("R P _", "IADD3", x[0], y[0], RZ)
    return [low, s.emit("IADD3.X", x[1], y[1], RZ, carry, NOT_PT)]


def subtract_wide(s: Selector, x: Words, y: Words) -> Words:
    if y[0] == ZERO:
        return [x[0], add(s, x[1], minus(y[1]))]
    low, carry = s.emit_for("R P _", "IADD3", x[0], minus(y[0]), RZ)
    inverted = word(~y[1].value) if type(y[1]) is Imm else negated(y[1])
    return [low, s.emit("IADD3.X", x[1], inverted, RZ, carry, NOT_PT)]


def _extensions(s: Selector, value: Operand) -> str:
    """The ways in which `value` extends its low word: "u" with zeros, "s" with its sign."""
    if isinstance(value, Imm):
        return "u" * (value.value < 1 << 32) + "s" * (
            -(1 << 31) <= signed(value.value, 64) < 1 << 31
        )
    if extension := s.made_by(value, "zext", "sext"):
        return "s" if extension.op == "sext" else "us" if "nneg" in extension.mods else "u"
    return "u" if s.words(value)[1] == ZERO else ""


def _factors(instr: Instr) -> tuple[Operand, Operand] | None:
    """A multiplication, or a short constant shift, as two factors."""
    x, y = instr.srcs
    if instr.op == "mul":
        return x, y
    amount = value_of(y)
    return (x, Imm(1 << amount, "i64")) if amount is not None and amount < 32 else None


def _widening(s: Selector, x: Operand, y: Operand) -> str | None:
    """The one instruction that multiplies these, if both are 32-bit values extended alike."""
    common = [kind for kind in _extensions(s, x) if kind in _extensions(s, y)]
    return _WIDE_MULTIPLY[common[0]] if common else None


def _multiply_add(s: Selector, x: Operand, y: Operand, addend: Words) -> Words:
    (x_low, x_high), (y_low, y_high) = s.words(x), s.words(y)
    name = _widening(s, x, y)
    low, high = s.emit_for("RR _", name or "IMAD.WIDE.U32", x_low, y_low, s.wide(addend))
    if name:
        return [low, high]
    return [low, multiply_add(s, x_high, y_low, multiply_add(s, x_low, y_high, high))]


@rule("add", "i64")
def _add(s: Selector, instr: Instr) -> Words:
    pairs = (instr.srcs[::-1], instr.srcs)
    if any(_is_stride(s, x) and s.absorbable(y, "phi", shared=True) for x, y in pairs):
        return add_wide(s, *map(s.words, instr.srcs))
    for x, y in pairs:
        if type(y) is not Imm and (fused := _scaled_add(s, x, s.words(y))):
            return fused
    for x, y in pairs:
        if s.made_by(x, "sext") and type(y) is not Imm:
            return _multiply_add(s, x, Imm(1, "i64"), s.words(y))
    return add_wide(s, *map(s.words, instr.srcs))


def _is_stride(s: Selector, value: Operand) -> bool:
    """A product from before the loop. Left whole, it can often stay in uniform registers."""
    return bool(s.made_by(value, "mul", "shl")) and not s.absorbable(
        value, "mul", "shl", shared=True
    )


def _scaled_add(s: Selector, product: Operand, addend: Words) -> Words | None:
    inner = s.made_by(product, "mul", "shl")
    if inner is None or (factors := _factors(inner)) is None:
        return None
    if _widening(s, *factors):  # one instruction where the plain sum takes two
        return _multiply_add(s, *factors, addend)
    if inner.op == "mul":
        return _multiply_add(s, *factors, addend) if s.absorbable(product, "mul") else None
    (low, high), amount = s.words(inner.srcs[0]), Imm(value_of(inner.srcs[1]) or 0)
    result, carry = s.emit_for("R P", "LEA", low, addend[0], amount)
    return [result, s.emit("LEA.HI.X", low, addend[1], high, amount, carry)]


@rule("addc", "i32")
def _add_with_carry(s: Selector, instr: Instr) -> Words:
    x, y, carry = s.sources(instr)
    inverse = s.made_by(instr.srcs[1], "xor")
    if inverse and value_of(inverse.srcs[1]) == MASK and type(s.one(inverse.srcs[0])) is not Imm:
        y = negated(s.one(inverse.srcs[0]))
    return s.emit_for("R P _", "IADD3.X", x, y, RZ, carry, NOT_PT)


@rule("sub", "i64")
def _sub(s: Selector, instr: Instr) -> Words:
    return subtract_wide(s, *map(s.words, instr.srcs))


@rule("mul", "i64")
def _mul(s: Selector, instr: Instr) -> Words:
    x, y = instr.srcs
    return _multiply_add(s, x, y, _NOTHING)


@rule("umulhi smulhi", "i64")
def _multiply_high(s: Selector, instr: Instr) -> Words:
    """Schoolbook multiplication, keeping only the carries out of the low half."""
    x, y = map(s.words, instr.srcs)
    nothing, name = s.wide(_NOTHING), "IMAD.WIDE.U32"
    _, bottom = s.emit_for("RR _", name, x[0], y[0], nothing)
    cross = s.emit_for("RR _", name, x[1], y[0], nothing)
    middle, top, overflow = s.emit_for("RR P", name, x[0], y[1], s.wide(cross))
    (carry,) = s.emit_for("0 P _", "IADD3", bottom, middle, RZ)
    addend = s.wide([top, choose(s, overflow, word(1), ZERO)])
    result: Words = s.emit_for("RR _", f"{name}.X", x[1], y[1], addend, carry)
    if instr.op == "smulhi":  # a negative factor was taken 2**64 too high
        for factor, other in ((x, y), (y, x)):
            high = factor[1]
            sign = (
                word(-(high.value >> 31)) if type(high) is Imm else shift(s, "ashr", high, word(31))
            )
            result = subtract_wide(s, result, [logic(s, "and", part, sign) for part in other])
    return result


@rule("shl", "i64")
def _shift_left(s: Selector, instr: Instr) -> Words:
    (low, high), (amount,) = map(s.words, instr.srcs)
    if type(amount) is Imm and amount.value >= 32:
        return [ZERO, shift(s, "shl", low, word(amount.value - 32))]
    if (
        (factors := _factors(instr))
        and s.absorbable(instr.srcs[0], "sext")
        and _widening(s, *factors)
    ):
        return _multiply_add(s, *factors, _NOTHING)
    return [shift(s, "shl", low, amount), s.emit("SHF.L.U64.HI", low, amount, high)]


@rule("lshr ashr", "i64")
def _shift_right(s: Selector, instr: Instr) -> Words:
    (low, high), (amount,) = map(s.words, instr.srcs)
    arithmetic = instr.op == "ashr"
    if type(amount) is Imm and amount.value >= 32:
        fill = shift(s, "ashr", high, word(31)) if arithmetic else ZERO
        return [shift(s, instr.op, high, word(amount.value - 32)), fill]
    name = "SHF.R.S64" if arithmetic else "SHF.R.U64"
    return [s.emit(name, low, amount, high), shift(s, instr.op, high, amount)]


def compare_wide(s: Selector, relation: str, x: Words, y: Words) -> Operand:
    unsigned = relation if relation in ("eq", "ne") else "u" + relation[1:]
    if x[1] == y[1]:
        return s.emit(compare_name(unsigned), x[0], y[0], PT)
    if y[0] == ZERO and relation[1:] in ("lt", "ge"):
        return s.emit(compare_name(relation), x[1], y[1], PT)
    if x[0] == y[0] and relation in ("eq", "ne"):
        return s.emit(compare_name(relation), x[1], y[1], PT)
    low = s.emit(compare_name(unsigned), x[0], y[0], PT)
    return s.emit(compare_name(relation, "EX"), x[1], y[1], PT, low)


@rule("icmp", "i64")
def _icmp(s: Selector, instr: Instr) -> Operand:
    relation, (x, y) = instr.mods[0], instr.srcs
    if "s" in _extensions(s, x) and "s" in _extensions(s, y):  # which keeps both kinds of order
        return s.emit(compare_name(relation), s.one(x), s.one(y), PT)
    return compare_wide(s, relation, s.words(x), s.words(y))


@rule("smin smax umin umax", "i64")
def _extreme(s: Selector, instr: Instr) -> Words:
    x, y = map(s.words, instr.srcs)
    first = compare_wide(s, instr.op[0] + ("lt" if instr.op.endswith("min") else "gt"), x, y)
    return [choose(s, first, a, b) for a, b in zip(x, y)]


@rule("zext sext", "i32")
def _extend(s: Selector, instr: Instr) -> Words:
    low = s.one(instr.srcs[0])
    return [low, ZERO if instr.op == "zext" else shift(s, "ashr", low, word(31))]


@rule("pack", "i32")
def _pack(s: Selector, instr: Instr) -> Words:
    words = s.sources(instr)
    if type_of(instr.defs[0]) == "f64":  # read as a pair, so build the pair once for all its uses
        return [s.emit("MOV", part) if type(part) is Imm else part for part in words]
    return words


@rule("unpack", "i64 f64")
def _unpack(s: Selector, instr: Instr) -> Words:
    return s.words(instr.srcs[0])
