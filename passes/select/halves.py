"""Rules for f16 and bf16, and their packed pairs.

A lone half lives in the low 16 bits of a register, and the high bits hold anything. The machine
only computes on pairs, so a lone half is read with a selector that puts it in both places.
"""

from __future__ import annotations

from typing import Final

from gass.errors import CompileError
from gass.ir.generic import type_of
from gass.isa.instruction import Instr
from gass.isa.operands import PT, RZ, Imm, Operand, modified, negated
from gass.passes.select import floats
from gass.passes.select.floats import flag, rounding
from gass.passes.select.integers import logic, shift
from gass.passes.select.selector import Selector, Words, rule, spelled, word

_HALVES: Final = "f16 bf16 f16x2 bf16x2"
_BF16_ONES: Final = 0x3F803F80
_NEGATIVE_ZERO: Final = negated(RZ)


def _is_brain(value: Operand) -> bool:
    return type_of(value).startswith("bf")


def _lane(s: Selector, value: Operand) -> tuple[Operand, int]:
    """A word that holds a lone half, and which half of it that is."""
    if pair := s.made_by(value, "unpack"):
        return s.one(pair.srcs[0]), pair.defs.index(value)
    return s.one(value), 0


def _source(s: Selector, value: Operand, negate: bool = False) -> Operand:
    operand = floats.source(s, value, negate)
    if type_of(value).endswith("x2"):
        return operand
    if type(operand) is Imm:
        return word((operand.value & 0xFFFF) * 0x10001)
    if s.made_by(value, "unpack"):
        operand, lane = _lane(s, value)
        return modified(s.register(operand), negate, select=f"H{lane}_H{lane}")
    return modified(operand, operand.neg, operand.abs, "H0_H0")


@rule("fadd fsub fmul fma", _HALVES)
def _arithmetic(s: Selector, instr: Instr) -> Operand:
    terms = [(value, instr.op == "fsub" and at == 1) for at, value in enumerate(instr.srcs)]
    op = {"fmul": "HMUL2", "fma": "HFMA2"}.get(instr.op, "HADD2")
    if op == "HADD2" and (fused := floats.fused_sources(s, instr)):
        op, terms = "HFMA2", fused
    sources = [_source(s, *term) for term in terms]
    if rounding(instr):
        raise CompileError(f"no instruction does `{instr.name}` on halves")
    brain = _is_brain(instr.defs[0]) and "BF16_V2"
    mods = brain, flag(instr, "oob"), flag(instr, "ftz"), flag(instr, "sat")
    if op != "HFMA2" and not s.offers("R", spelled(op, *mods), *sources):
        x, y = sources  # some targets have only the multiply-add for bf16
        sources = [x, word(_BF16_ONES), y] if op == "HADD2" else [x, y, _NEGATIVE_ZERO]
        op = "HFMA2"
    return s.emit(spelled(op, *mods), *sources)


@rule("fmin fmax fminimum fmaximum", _HALVES)
def _extreme(s: Selector, instr: Instr) -> Operand:
    name = spelled("HMNMX2", _is_brain(instr.defs[0]) and "BF16_V2")
    return floats.extreme(s, instr, name, [_source(s, value) for value in instr.srcs])


@rule("fcmp", "f16 bf16")
def _compare(s: Selector, instr: Instr) -> Operand:
    relation = floats.RELATIONS[instr.mods[0]]
    brain = _is_brain(instr.srcs[0]) and "BF16_V2"
    name = spelled("HSETP2", brain, relation, flag(instr, "ftz"), "AND")
    return s.emit(name, *(_source(s, value) for value in instr.srcs), PT)


@rule("fcvt", "f16 bf16")
def _widen(s: Selector, instr: Instr) -> Words:
    (value,), to = instr.srcs, type_of(instr.defs[0])
    rounding(instr)  # widening is exact, in any mode
    if _is_brain(value):  # the high half of an f32
        pair, lane = _lane(s, value)
        single = (
            logic(s, "and", pair, word(0xFFFF0000)) if lane else shift(s, "shl", pair, word(16))
        )
    else:
        single = s.emit("HADD2.F32", _NEGATIVE_ZERO, _source(s, value))
    return [single] if to == "f32" else s.emit_for("RR", "F2F.F64.F32", single)


def _packs_quickly(instr: Instr) -> bool:
    """Whether F2FP can do this conversion, which it then does two at a time."""
    narrowing = type_of(instr.srcs[0]) == "f32" and type_of(instr.defs[0]) in ("f16", "bf16")
    return narrowing and set(instr.mods) <= {"rn", "rz"}


def _narrow_pair(s: Selector, like: Instr, low: Operand, high: Operand) -> Operand | None:
    to = type_of(like.defs[0]).upper()
    for types in (f"{to}.F32", to if to == "BF16" else ""):  # spelled differently by generation
        if s.offers("R", name := spelled("F2FP", types, "PACK_AB", rounding(like)), high, low):
            return s.emit(name, high, low)
    return None


@rule("fcvt", "f32 f64")
def _narrow(s: Selector, instr: Instr) -> Operand | Words | None:
    quick = _packs_quickly(instr) and _narrow_pair(s, instr, s.one(instr.srcs[0]), RZ)
    return quick or floats.convert(s, instr)


@rule("to_fp8")
def _to_fp8(s: Selector, instr: Instr) -> Operand:
    name = f"F2FP.SATFINITE.{instr.mods[0].upper()}.F32.PACK_AB_MERGE_C"
    return s.emit(name, *s.sources(instr), RZ)


@rule("from_fp8")
def _from_fp8(s: Selector, instr: Instr) -> Operand:
    return s.emit(f"F2FP.F16.{instr.mods[0].upper()}.UNPACK_B", *s.sources(instr))


@rule("pack", "f16 bf16")
def _pack(s: Selector, instr: Instr) -> Operand:
    low, high = (s.made_by(value, "fcvt") for value in instr.srcs)
    if low and high and low.mods == high.mods and _packs_quickly(low) and _packs_quickly(high):
        pair = _narrow_pair(s, low, s.one(low.srcs[0]), s.one(high.srcs[0]))
        if pair:
            return pair
    (x, x_lane), (y, y_lane) = (_lane(s, value) for value in instr.srcs)
    return s.emit("PRMT", x, word(0x5410 + 0x22 * x_lane + 0x2200 * y_lane), y)


@rule("unpack", "f16x2 bf16x2")
def _unpack(s: Selector, instr: Instr) -> Words:
    pair = s.one(instr.srcs[0])
    return [pair, shift(s, "lshr", pair, word(16))]
