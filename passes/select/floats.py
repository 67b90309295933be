"""Rules for f32 and f64: arithmetic with folded signs, comparisons and conversions."""

from __future__ import annotations

from typing import Final

from gass.ir.floats import rounding_mode
from gass.ir.generic import bit_width, type_of
from gass.isa.instruction import Instr
from gass.isa.operands import NOT_PT, PT, RZ, Imm, Operand, modified, negated
from gass.passes.select.integers import logic
from gass.passes.select.selector import Selector, Words, rule, spelled, word, word_count

SIGN_BITS: Final = {
    **dict.fromkeys(("f16", "bf16", "f16x2", "bf16x2"), 0x80008000),
    "f32": 1 << 31,
    "i32": 1 << 31,  # the high word of an f64, as MUFU reads it
    "f64": 1 << 63,
}
RELATIONS: Final = {
    "ord": "NUM",
    "uno": "NAN",
    **{f"o{name}": name.upper() for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{f"u{name}": f"{name.upper()}U" for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}
_ROUNDING: Final = {"rn": "", "rz": "RZ", "rm": "RM", "rp": "RP"}
_ROUNDING_TO_WHOLE: Final = {"rn": "", "rz": "TRUNC", "rm": "FLOOR", "rp": "CEIL"}
_PREFIX: Final = {"f32": "F", "f64": "D"}


def source(s: Selector, value: Operand, negate: bool = False, signs: str = "fneg fabs") -> Operand:
    """`value` as one operand, with those of the operations in `signs` that made it as modifiers."""
    absolute = False
    while inner := s.made_by(value, *signs.split()):
        negate ^= inner.op == "fneg" and not absolute
        absolute |= inner.op == "fabs"
        value = inner.srcs[0]
    words = s.words(value)
    operand = s.wide(words, "f64") if len(words) == 2 else words[0]
    if type(operand) is Imm:
        sign = SIGN_BITS[type_of(value)]
        return Imm((operand.value & ~(sign * absolute)) ^ (sign * negate), operand.kind)
    return modified(operand, negate, absolute)


def fused_sources(s: Selector, instr: Instr) -> list[tuple[Operand, bool]] | None:
    """A sum with a product that it may contract, as (value, negate) for a, b and c of a * b + c."""
    if "contract" not in instr.mods or rounding(instr):
        return None
    terms = [(instr.srcs[0], False), (instr.srcs[1], instr.op == "fsub")]
    options = []
    for (value, negate), addend in (terms, terms[::-1]):
        if inner := s.made_by(value, "fneg"):
            value, negate = inner.srcs[0], not negate
        product = s.absorbable(value, "fmul", shared=True)
        if product and set(product.mods) - {"rn"} == set(instr.mods) - {"rn", "sat"}:
            factors = [(product.srcs[0], negate), (product.srcs[1], False)]
            options.append((s.uses[value.regs[0]], [*factors, addend]))
    return min(options, key=lambda option: option[0])[1] if options else None


def rounding(instr: Instr) -> str:
    return _ROUNDING[rounding_mode(instr.mods)]


def flag(instr: Instr, mod: str) -> str:
    return mod.upper() if mod in instr.mods else ""


def _to_whole(instr: Instr, default: str) -> str:
    return _ROUNDING_TO_WHOLE[rounding_mode(instr.mods, default)]


def _flush(instr: Instr) -> str:
    """Only f32 subnormals are ever flushed."""
    types = type_of(instr.srcs[0]), type_of(instr.defs[0])
    return flag(instr, "ftz") * ("f32" in types)


def _result(instr: Instr) -> str:
    return "R" * word_count(instr.defs[0])


@rule("fadd fsub fmul fma", "f32 f64")
def _arithmetic(s: Selector, instr: Instr) -> Words:
    terms = [(value, instr.op == "fsub" and at == 1) for at, value in enumerate(instr.srcs)]
    op = {"fmul": "MUL", "fma": "FMA"}.get(instr.op, "ADD")
    if op == "ADD" and (fused := fused_sources(s, instr)):
        op, terms = "FMA", fused
    name = _PREFIX[type_of(instr.defs[0])] + op
    name = spelled(name, _flush(instr), rounding(instr), flag(instr, "sat"))
    return s.emit_for(_result(instr), name, *(source(s, *term) for term in terms))


@rule("fneg fabs")
def _sign(s: Selector, instr: Instr) -> Words:
    """Most of these end as modifiers. The rest use logic, which leaves a NaN's payload alone."""
    *low, high = s.words(instr.srcs[0])
    sign = SIGN_BITS[type_of(instr.defs[0])] >> 32 * len(low)
    op, mask = ("xor", sign) if instr.op == "fneg" else ("and", ~sign)
    return [*low, logic(s, op, high, word(mask))]


def extreme(s: Selector, instr: Instr, name: str, sources: Words) -> Operand:
    name = spelled(name, flag(instr, "ftz"), instr.op.endswith("imum") and "NAN")
    return s.emit(name, *sources, PT if instr.op.startswith("fmin") else NOT_PT)


@rule("fmin fmax fminimum fmaximum", "f32")
def _extreme(s: Selector, instr: Instr) -> Operand:
    return extreme(s, instr, "FMNMX", [source(s, value) for value in instr.srcs])


@rule("fcmp", "f32 f64")
def _compare(s: Selector, instr: Instr) -> Operand:
    op = _PREFIX[type_of(instr.srcs[0])] + "SETP"
    name = spelled(op, RELATIONS[instr.mods[0]], _flush(instr), "AND")
    return s.emit(name, *(source(s, value) for value in instr.srcs), PT)


@rule("mufu")
def _approximate(s: Selector, instr: Instr) -> Operand:
    return s.emit(f"MUFU.{instr.mods[0].upper()}", source(s, instr.srcs[0]))


@rule("fround", "f32 f64")
def _round(s: Selector, instr: Instr) -> Words:
    double = type_of(instr.defs[0]) == "f64"
    name = spelled("FRND", _flush(instr), double and "F64", _to_whole(instr, "rn"))
    return s.emit_for(_result(instr), name, source(s, instr.srcs[0]))


def convert(s: Selector, instr: Instr) -> Operand | Words | None:
    """From f32 or f64 to any float."""
    to, origin = type_of(instr.defs[0]), type_of(instr.srcs[0])
    operand, flush, mode = source(s, instr.srcs[0]), _flush(instr), rounding(instr)
    if to == origin == "f32":
        inner = s.absorbable(instr.srcs[0], "fadd", "fsub", "fmul", "fma")
        if inner and instr.mods == ("sat",):
            return _arithmetic(s, Instr(inner.op, (*inner.mods, "sat"), inner.defs, inner.srcs))
        name = spelled("FADD", flush, flag(instr, "sat"))
        return [s.emit(name, operand, negated(RZ))]
    if to == origin:
        return s.words(instr.srcs[0])
    name = spelled("F2F", flush, to.upper(), origin.upper(), mode)
    return s.emit_for(_result(instr), name, operand)


def _integer_type(value: Operand, is_signed: bool) -> str:
    name = f"{'S' if is_signed else 'U'}{bit_width(type_of(value))}"
    return "" if name == "S32" else name


@rule("fptosi fptoui", "f32 f64")
def _to_integer(s: Selector, instr: Instr) -> Words:
    double = type_of(instr.srcs[0]) == "f64"
    narrow = not double and type_of(instr.defs[0]) == "i32"
    types = _integer_type(instr.defs[0], instr.op == "fptosi"), double and "F64"
    name = spelled("F2I", _flush(instr), *types, _to_whole(instr, "rz"), narrow and "NTZ")
    return s.emit_for(_result(instr), name, source(s, instr.srcs[0]))


@rule("sitofp uitofp", "i32 i64")
def _from_integer(s: Selector, instr: Instr) -> Words:
    to, origin = type_of(instr.defs[0]), _integer_type(instr.srcs[0], instr.op == "sitofp")
    words = s.words(instr.srcs[0])
    operand = s.tuple_of(words) if len(words) == 2 else words[0]
    names = [spelled("I2F", to != "f32" and to.upper(), origin, rounding(instr))]
    if to == "f32" and len(words) == 1:  # fixed latency, where the target has it
        names.insert(0, spelled("I2FP.F32", origin or "S32", rounding(instr)))
    return s.emit_first(_result(instr), names, operand)
