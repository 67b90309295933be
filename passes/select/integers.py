"""Rules for 32-bit integers and predicates, and the word arithmetic that 64-bit rules build on."""

from __future__ import annotations

from functools import partial
from math import inf
from typing import Final

from gass.ir.function import UNDEF
from gass.ir.generic import type_of
from gass.isa.instruction import Instr
from gass.isa.logic import A, B, C
from gass.isa.operands import NOT_PT, PT, RZ, Imm, Operand, Reg, negated
from gass.passes.generic.rewriter import value_of
from gass.passes.select.selector import (
    MASK,
    ZERO,
    Selector,
    Words,
    rule,
    spelled,
    word,
    word_count,
)

_TRUTH_TABLES: Final = {"and": A & B, "or": A | B, "xor": A ^ B}
_ONES: Final = word(MASK)


def minus(operand: Operand) -> Operand:
    return word(-operand.value) if type(operand) is Imm else negated(operand)


def add(s: Selector, x: Operand, y: Operand) -> Operand:
    if type(x) is Imm and type(y) is Imm:
        return word(x.value + y.value)
    if x == ZERO and not y.neg:
        return y
    return x if y == ZERO and not x.neg else s.emit("IADD3", x, y, RZ)


def multiply_add(s: Selector, x: Operand, y: Operand, addend: Operand) -> Operand:
    return addend if ZERO in (x, y) else s.emit("IMAD", x, y, addend)


def logic(s: Selector, op: str, x: Operand, y: Operand) -> Operand:
    x, y = (y, x) if type(x) is Imm else (x, y)
    if y == ZERO:
        return y if op == "and" else x
    if y == _ONES and op != "xor":
        return x if op == "and" else y
    return s.emit("LOP3.LUT", x, y, RZ, Imm(_TRUTH_TABLES[op]), NOT_PT)


def shift(s: Selector, op: str, x: Operand, amount: Operand) -> Operand:
    if ZERO in (x, amount):
        return x
    if op == "shl":
        return s.emit("SHF.L.U32", x, amount, RZ)
    return s.emit("SHF.R.S32.HI" if op == "ashr" else "SHF.R.U32.HI", RZ, amount, x)


def choose(s: Selector, condition: Operand, if_true: Operand, if_false: Operand) -> Operand:
    return if_true if if_true == if_false else s.emit("SEL", if_true, if_false, condition)


def compare_name(relation: str, *suffixes: str) -> str:
    return spelled("ISETP", relation[-2:].upper(), relation[0] != "s" and "U32", "AND", *suffixes)


@rule("add", "i32")
def _add(s: Selector, instr: Instr) -> Operand:
    if conditional := _maybe_applied(s, instr):
        return conditional
    pairs = (instr.srcs, instr.srcs[::-1])
    for x, y in pairs:
        if (fused := _scaled_add(s, x, s.one(y))) is not None:
            return fused
    for x, y in pairs:
        if (flag := s.made_by(x, "zext")) and type_of(flag.srcs[0]) == "i1":  # as a carry
            return s.emit("IADD3.X", s.one(y), RZ, RZ, s.one(flag.srcs[0]), NOT_PT)
        if inner := s.absorbable(x, "add", "sub"):
            first, second = s.sources(inner)
            return s.emit("IADD3", first, second if inner.op == "add" else minus(second), s.one(y))
    return add(s, *s.sources(instr))


def _maybe_applied(s: Selector, instr: Instr) -> Operand | None:
    """x + (p ? y : 0) as p ? x + y : x, which a later pass makes one guarded instruction."""
    for x, term in (instr.srcs, instr.srcs[::-1]):
        inner = s.absorbable(term, "select")
        if inner and type(x) is Reg and s.uses[x] <= 2 and 0 in map(value_of, inner.srcs[1:]):
            condition, *options = s.sources(inner)
            apply = partial(add, s) if instr.op == "add" else partial(logic, s, instr.op)
            return choose(s, condition, *(apply(s.one(x), option) for option in options))
    return None


def _scaled_add(s: Selector, product: Operand, addend: Operand) -> Operand | None:
    """product + addend in one instruction, where `product` is a multiplication or a shift."""
    if inner := s.absorbable(product, "mul"):
        return s.emit("IMAD", *s.sources(inner), addend)
    inner = s.absorbable(product, "shl", "lshr")
    if inner is None or not 0 < (amount := value_of(inner.srcs[1]) or 0) < 32:
        return None
    if inner.op == "shl":
        return s.emit("LEA", s.one(inner.srcs[0]), addend, Imm(amount))
    return s.emit("LEA.HI", s.one(inner.srcs[0]), addend, RZ, Imm(32 - amount))


@rule("sub", "i32")
def _sub(s: Selector, instr: Instr) -> Operand:
    x, y = instr.srcs
    if (inner := s.absorbable(y, "mul", "shl")) and (by := value_of(inner.srcs[1])) is not None:
        factor = by if inner.op == "mul" else 1 << min(by, 32)
        return s.emit("IMAD", s.one(inner.srcs[0]), word(-factor), s.one(x))
    if inner := s.absorbable(x, "add"):
        return s.emit("IADD3", *s.sources(inner), minus(s.one(y)))
    return _scaled_add(s, x, minus(s.one(y))) or add(s, s.one(x), minus(s.one(y)))


def _full_product(s: Selector, instr: Instr) -> list[Reg] | None:
    """Both halves at once, if both are wanted. Value numbering merges the two requests."""
    for high, name in (("umulhi", "IMAD.WIDE.U32"), ("smulhi", "IMAD.WIDE")):
        if instr.op in ("mul", high) and all(
            s.also_computes(op, *instr.srcs) for op in ("mul", high)
        ):
            factors = sorted(instr.srcs, key=lambda x: x.index if type(x) is Reg else inf)
            return s.emit_for("RR _", name, *map(s.one, factors), s.tuple_of([RZ, RZ]))
    return None


@rule("mul", "i32")
def _mul(s: Selector, instr: Instr) -> Operand:
    both = _full_product(s, instr)
    return both[0] if both else s.emit("IMAD", *s.sources(instr), RZ)


@rule("smulhi umulhi", "i32")
def _multiply_high(s: Selector, instr: Instr) -> Words:
    if both := _full_product(s, instr):
        return both[1:]
    name = "IMAD.HI.U32" if instr.op == "umulhi" else "IMAD.HI"
    return s.emit_for("R _", name, *s.sources(instr), s.tuple_of([RZ, RZ]))


@rule("and or xor")
def _logic(s: Selector, instr: Instr) -> Operand | Words:
    special = _extract_bytes if instr.op == "and" else _maybe_applied
    if type_of(instr.defs[0]) == "i32" and (found := special(s, instr)):
        return found
    return [logic(s, instr.op, x, y) for x, y in zip(*map(s.words, instr.srcs))]


def _extract_bytes(s: Selector, instr: Instr) -> Operand | None:
    """(x >> 8) & 0xff, and the like, as one byte permutation."""
    inner, mask = s.absorbable(instr.srcs[0], "lshr"), value_of(instr.srcs[1])
    if inner is None:
        return None
    selectors = {(8, 0xFF): 0x4441, (16, 0xFF): 0x4442, (8, 0xFFFF): 0x4421}
    selector = selectors.get((value_of(inner.srcs[1]) or 0, mask or 0))
    return s.emit("PRMT", s.one(inner.srcs[0]), word(selector), RZ) if selector else None


@rule("and or xor", "i1")
def _predicate_logic(s: Selector, instr: Instr) -> Operand:
    x, y = s.sources(instr)
    if instr.op == "xor" and y is PT:
        return negated(x)
    return s.emit("PLOP3.LUT", x, y, PT, Imm(_TRUTH_TABLES[instr.op]), Imm(0))


@rule("shl lshr ashr", "i32")
def _shift(s: Selector, instr: Instr) -> Operand:
    x, amount = instr.srcs
    inner = s.absorbable(x, "shl")
    if (
        instr.op == "ashr"
        and inner
        and inner.srcs[1] == amount
        and 0 < (value_of(amount) or 0) < 32
    ):
        return s.emit("SGXT", s.one(inner.srcs[0]), word(32 - (value_of(amount) or 0)))
    if (masked := s.made_by(amount, "and")) and value_of(masked.srcs[1]) == 31:
        wrapped = s.one(masked.srcs[0])  # .W takes the amount modulo 32
        if instr.op == "shl":
            return s.emit("SHF.L.W.U32", s.one(x), wrapped, RZ)
        name = "SHF.R.W.S32.HI" if instr.op == "ashr" else "SHF.R.W.U32.HI"
        return s.emit(name, RZ, wrapped, s.one(x))
    return shift(s, instr.op, *s.sources(instr))


@rule("fshl fshr", "i32")
def _funnel_shift(s: Selector, instr: Instr) -> Operand:
    high, low, amount = s.sources(instr)
    return s.emit("SHF.L.W.U32.HI" if instr.op == "fshl" else "SHF.R.W.U32", low, amount, high)


@rule("smin smax umin umax", "i32")
def _extreme(s: Selector, instr: Instr) -> Operand:
    unsigned, which = instr.op[0] == "u" and "U32", PT if instr.op.endswith("min") else NOT_PT
    for x, y in (instr.srcs, instr.srcs[::-1]) if s.codec.has("VIADDMNMX") else ():
        if type(y) is Reg and (inner := s.absorbable(x, "add")):
            return s.emit(spelled("VIADDMNMX", unsigned), *s.sources(inner), s.one(y), which)
    name = spelled("VIMNMX" if s.codec.has("VIMNMX") else "IMNMX", unsigned)
    return s.emit(name, *s.sources(instr), which)


@rule("abs popc brev", "i32")
def _unary(s: Selector, instr: Instr) -> Operand:
    return s.emit("IABS" if instr.op == "abs" else instr.op.upper(), *s.sources(instr))


@rule("clz", "i32")
def _leading_zeros(s: Selector, instr: Instr) -> Operand:
    highest_bit = s.emit("FLO.U32", *s.sources(instr))  # -1 for zero
    return add(s, minus(highest_bit), word(31))


@rule("prmt")
def _permute(s: Selector, instr: Instr) -> Operand:
    low, high, selector = s.sources(instr)
    return s.emit("PRMT", low, selector, high)


@rule("dot4")
def _dot4(s: Selector, instr: Instr) -> Operand:
    return s.emit(
        spelled("IDP.4A", *(f"{sign.upper()}8" for sign in instr.mods[:2])), *s.sources(instr)
    )


@rule("icmp", "i32")
def _compare(s: Selector, instr: Instr) -> Operand:
    relation, (x, y) = instr.mods[0], instr.srcs
    masked = s.absorbable(x, "and", "or", "xor")
    if masked and relation in ("eq", "ne") and value_of(y) == 0:
        table = Imm(_TRUTH_TABLES[masked.op])
        (nonzero,) = s.emit_for("P 0", "LOP3.LUT", *s.sources(masked), RZ, table, NOT_PT)
        return nonzero if relation == "ne" else negated(nonzero)
    return s.emit(compare_name(relation), s.one(x), s.one(y), PT)


@rule("select")
def _select(s: Selector, instr: Instr) -> Words:
    (condition,), if_true, if_false = map(s.words, instr.srcs)
    return [choose(s, condition, x, y) for x, y in zip(if_true, if_false)]


@rule("select", "i1")
def _select_predicate(s: Selector, instr: Instr) -> Operand:
    return s.emit("PLOP3.LUT", *s.sources(instr), Imm((A & B | ~A & C) & 0xFF), Imm(0))


@rule("zext sext", "i1")
def _widen_predicate(s: Selector, instr: Instr) -> Words:
    low = choose(s, s.one(instr.srcs[0]), word(1) if instr.op == "zext" else _ONES, ZERO)
    return [low, ZERO if instr.op == "zext" else low]


@rule("copy bitcast trunc")
def _same_bits(s: Selector, instr: Instr) -> Words:
    source = Imm(0, type_of(instr.defs[0])) if instr.srcs[0] == UNDEF else instr.srcs[0]
    return s.words(source)[: word_count(instr.defs[0])]
