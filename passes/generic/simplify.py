"""Algebraic clean-up of generic IR: what readers and expansions leave behind.

LLVM has done the deep work. These rules fold constants and identities, undo conversions that
cancel, and bring equal things to one spelling so that value numbering and selection's patterns see
them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from gass.ir.builder import constant
from gass.ir.edit import simplify_cfg
from gass.ir.function import UNDEF, Function
from gass.ir.generic import bit_width, is_integer, type_of
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand, Reg
from gass.passes.context import Context
from gass.passes.dead_code import remove_dead_code
from gass.passes.generic.rewriter import Rewriter, Rule, Rules, value_of

_MIRRORED: Final = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
_ONE: Final = Imm(0x3F800000, "f32")
_LEAST_NORMAL, _INFINITY = 0x00800000, 0x7F800000
_MAX_BOUND_DEPTH: Final = 5
_HUGE_FLOAT_BITS: Final = {  # from 65536 up to infinity, as bits
    "f32": range(0x47800000, _INFINITY),
    "f64": range(0x40F0 << 48, 0x7FF0 << 48),
}
_HINTS: Final = {"lt": "likely", "le": "likely", "gt": "unlikely", "ge": "unlikely"}


def simplify(function: Function, context: Context) -> None:
    simplify_cfg(function)
    Rewriter(function, RULES).run()
    if _fold_branches(function):
        simplify_cfg(function)
        Rewriter(function, RULES).run()
    remove_dead_code(function)


def _fold_branches(function: Function) -> bool:
    folded = False
    for block in function.blocks:
        last = block.terminator
        if last.op == "branch" and (taken := value_of(last.srcs[0])) is not None:
            block.instrs[-1] = Instr("jump", srcs=[last.srcs[1 if taken else 2]])
            folded = True
    return folded


def _ones(operand: Operand) -> int:
    return (1 << bit_width(type_of(operand))) - 1


def _copy(rw: Rewriter, instr: Instr) -> Operand:
    return Imm(0, type_of(instr.defs[0])) if instr.srcs[0] == UNDEF else instr.srcs[0]


def _phi_of_one_value(rw: Rewriter, instr: Instr) -> Operand | None:
    values = set(instr.srcs[1::2]) - {instr.defs[0]}
    if not any(type(value) is Reg for value in values):
        values.discard(UNDEF)  # beside a register it must stay: the register may not reach here
    if len(values) > 1:
        return None
    return values.pop() if values else Imm(0, type_of(instr.defs[0]))


def _right_zero(rw: Rewriter, instr: Instr) -> Operand | None:
    """x + 0, x | 0, x << 0 and the like."""
    return instr.srcs[0] if value_of(instr.srcs[1]) == 0 else None


def _times_zero(rw: Rewriter, instr: Instr) -> Operand | None:
    return instr.srcs[1] if value_of(instr.srcs[1]) == 0 else None


def _with_itself(rw: Rewriter, instr: Instr) -> Operand | None:
    x, y = instr.srcs
    if x is not y:
        return None
    return constant(0, type_of(x)) if instr.op in ("sub", "xor") else x


def _with_ones(rw: Rewriter, instr: Instr) -> Operand | None:
    x, y = instr.srcs
    if value_of(y) != _ones(x):
        return None
    return x if instr.op == "and" else y


def _merge_constants(rw: Rewriter, instr: Instr) -> Operand | None:
    """(x + 1) + 2 is x + 3, and likewise for any associative operation."""
    inner = rw.made_by(instr.srcs[0], instr.op)
    if inner is None or type(instr.srcs[1]) is not Imm or type(inner.srcs[1]) is not Imm:
        return None
    merged = rw.build(instr.op, inner.srcs[1], instr.srcs[1])
    unsigned_safe = instr.op == "add" and "nuw" in instr.mods and "nuw" in inner.mods
    return rw.build("add.nuw" if unsigned_safe else instr.op, inner.srcs[0], merged)


def _subtract_constant(rw: Rewriter, instr: Instr) -> Operand | None:
    amount = value_of(instr.srcs[1])
    return None if amount is None else rw.build("add", instr.srcs[0], -amount)


def _disjoint_or(rw: Rewriter, instr: Instr) -> Operand | None:
    """As a sum it can join an address, IADD3, LEA or IMAD. On 64 bits that would cost a carry."""
    if "disjoint" in instr.mods and (type_of(instr.defs[0]) == "i32" or value_of(instr.srcs[1])):
        return None if type_of(instr.defs[0]) == "i1" else rw.build("add.nuw.nsw", *instr.srcs)
    return None


def _power_of_two(rw: Rewriter, instr: Instr) -> Operand | None:
    factor = value_of(instr.srcs[1])
    if not factor or factor & (factor - 1):
        return None
    return rw.build("shl", instr.srcs[0], Imm(factor.bit_length() - 1, "i32"))


def _long_shift(rw: Rewriter, instr: Instr) -> Operand | None:
    x, amount = instr.srcs[0], value_of(instr.srcs[1])
    bits = bit_width(type_of(x))
    if amount is None:
        return None
    if amount >= bits:
        return (
            rw.build("ashr", x, Imm(bits - 1, "i32")) if instr.op == "ashr" else Imm(0, type_of(x))
        )
    inner = rw.made_by(x, instr.op)
    if inner is None or (first := value_of(inner.srcs[1])) is None:
        return None
    return rw.build(instr.op, inner.srcs[0], Imm(first + amount, "i32"))


def _select(rw: Rewriter, instr: Instr) -> Operand | None:
    condition, if_true, if_false = instr.srcs
    if type(condition) is Imm or if_true == if_false:
        return if_false if value_of(condition) == 0 else if_true
    if type_of(if_true) != "i1":
        return None
    if value_of(if_false) == 0:
        return rw.build("and", condition, if_true)
    return rw.build("or", condition, if_false) if value_of(if_true) == 1 else None


def _constant_to_the_right(rw: Rewriter, instr: Instr) -> Operand | None:
    x, y = instr.srcs
    if type(x) is not Imm or type(y) is Imm:
        return None
    relation = instr.mods[0]
    relation = relation[:-2] + _MIRRORED.get(relation[-2:], relation[-2:])
    return rw.build(f"icmp.{relation}", y, x, to="i1")


def _test_of_a_flag(rw: Rewriter, instr: Instr) -> Operand | None:
    """zext(p) != 0 is p."""
    widened = rw.made_by(instr.srcs[0], "zext", "sext")
    if widened is None or type_of(widened.srcs[0]) != "i1" or value_of(instr.srcs[1]) != 0:
        return None
    if instr.mods[0] == "eq":
        return rw.build("xor", widened.srcs[0], 1)
    return widened.srcs[0] if instr.mods[0] == "ne" else None


def _truncate(rw: Rewriter, instr: Instr) -> Operand | None:
    """The low word of 64-bit arithmetic needs only the low words of its sources."""
    to = type_of(instr.defs[0])
    inner = rw.made_by(instr.srcs[0], "zext", "sext", "pack", "add", "sub", "mul", "shl")
    if inner is None:
        return None
    x = inner.srcs[0]
    if inner.op in ("zext", "sext", "pack"):
        return x if type_of(x) == to else None
    if (type_of(x), to) != ("i64", "i32"):
        return None
    y = inner.srcs[1] if inner.op == "shl" else rw.build("trunc", inner.srcs[1], to=to)
    return rw.build(inner.op, rw.build("trunc", x, to=to), y)


def _bitcast(rw: Rewriter, instr: Instr) -> Operand | None:
    x, to = instr.srcs[0], type_of(instr.defs[0])
    if type_of(x) == to:
        return x
    inner = rw.made_by(x, "bitcast")
    whole = bit_width(type_of(x)) >= bit_width(to)
    return inner.srcs[0] if inner and whole and type_of(inner.srcs[0]) == to else None


def _unpack_of_pack(rw: Rewriter, instr: Instr) -> Sequence[Operand] | None:
    inner = rw.made_by(instr.srcs[0], "pack")
    return inner.srcs if inner and type_of(inner.srcs[0]) == type_of(instr.defs[0]) else None


def _pack_of_unpack(rw: Rewriter, instr: Instr) -> Operand | None:
    inner = rw.made_by(instr.srcs[0], "unpack")
    if inner is None or inner.defs != instr.srcs:
        return None
    whole, to = inner.srcs[0], type_of(instr.defs[0])
    return (
        whole
        if type_of(whole) == to
        else None
        if is_integer(to)
        else rw.build("bitcast", whole, to=to)
    )


def _double_negation(rw: Rewriter, instr: Instr) -> Operand | None:
    inner = rw.made_by(instr.srcs[0], "fneg")
    return inner.srcs[0] if inner else None


def _huge_is_rare(rw: Rewriter, instr: Instr) -> None:
    """A test such as |x| < 100000 guards a slow path, as in the argument reduction of sin."""
    test = rw.made_by(instr.srcs[0], "fcmp")
    if instr.mods or test is None or not rw.made_by(test.srcs[0], "fabs"):
        return
    limit, hint = test.srcs[1], _HINTS.get(test.mods[0][1:])
    if hint and type(limit) is Imm and limit.value in _HUGE_FLOAT_BITS.get(limit.kind, ()):
        instr.mods = (hint,)


def _times_one(rw: Rewriter, instr: Instr) -> Operand | None:
    exact = "ftz" not in instr.mods and "sat" not in instr.mods
    return instr.srcs[0] if exact and instr.srcs[1] == _ONE else None


def _never_below(rw: Rewriter, instr: Instr) -> Operand | None:
    """Approximate functions test for a subnormal argument, which 1 + exp(x), say, never is."""
    x, limit = instr.srcs
    if instr.mods[0] != "olt" or type(limit) is not Imm or limit.kind != "f32":
        return None
    least = _least_bits(rw, x, _MAX_BOUND_DEPTH)
    return Imm(0, "i1") if least is not None and least >= limit.value & 0x7FFFFFFF else None


def _least_bits(rw: Rewriter, value: Operand, depth: int) -> int | None:
    """If an f32 is never negative, the bits of a bound that it is never below. It may be NaN."""
    if type(value) is Imm:
        return (
            value.value if value.value == 0 or _LEAST_NORMAL <= value.value <= _INFINITY else None
        )
    inner = rw.made_by(value, "fabs", "mufu", "fmul", "fma", "fadd", "select")
    if inner is None or not depth or "sat" in inner.mods:
        return None
    if inner.op == "mufu":
        return 0 if inner.mods == ("ex2",) else None
    if inner.op in ("fmul", "fma") and inner.srcs[0] is not inner.srcs[1]:
        return None
    rest = inner.srcs[{"select": 1, "fmul": 2, "fma": 2}.get(inner.op, 0) :]
    bounds = [b for src in rest if (b := _least_bits(rw, src, depth - 1)) is not None]
    if len(bounds) < len(rest):
        return 0 if inner.op == "fabs" else None
    return min(bounds) if inner.op == "select" else max(bounds, default=0)


_ROWS: Final[dict[str, list[Rule]]] = {
    "copy": [_copy],
    "phi": [_phi_of_one_value],
    "add": [_right_zero, _merge_constants],
    "sub": [_with_itself, _subtract_constant],
    "mul": [_times_zero, _merge_constants, _power_of_two],
    "and": [_times_zero, _with_itself, _with_ones, _merge_constants],
    "or": [_right_zero, _with_itself, _with_ones, _disjoint_or, _merge_constants],
    "xor": [_right_zero, _with_itself, _merge_constants],
    **{op: [_right_zero, _long_shift] for op in ("shl", "lshr", "ashr")},
    "select": [_select],
    "icmp": [_constant_to_the_right, _test_of_a_flag],
    "trunc": [_truncate],
    "bitcast": [_bitcast],
    "unpack": [_unpack_of_pack],
    "pack": [_pack_of_unpack],
    "fneg": [_double_negation],
    "fmul": [_times_one],
    "branch": [_huge_is_rare],
    "fcmp": [_never_below],
}
_NEED_CONSTANT: Final[set[Rule]] = {
    *(_right_zero, _times_zero, _with_ones, _merge_constants, _subtract_constant, _power_of_two),
    *(_long_shift, _test_of_a_flag, _times_one, _never_below),
}
RULES: Final = Rules(_ROWS, _NEED_CONSTANT)
