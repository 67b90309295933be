"""Split integers of more than 64 bits into i64 limbs, low limb first.

By now their widths are multiples of 64, and only the simple operations are left on them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import Final

from gass.errors import CompileError
from gass.ir.builder import Builder, constant
from gass.ir.function import Function
from gass.ir.generic import bit_width, type_of
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand, Reg
from gass.passes.context import Context
from gass.passes.generic.legalise.rewrite import Results, rewrite

Limbs = list[Operand]
_ZERO: Final = Imm(0, "i64")


def split_wide_integers(function: Function, context: Context) -> None:
    instrs = [i for i in function.instrs() if any(map(_is_wide, (*i.defs, *i.srcs)))]
    if not instrs:
        return
    # A use may come before its definition in the walk, so limbs get provisional names first.
    names = {
        reg: [function.new_reg("i64") for _ in range(bit_width(reg.kind) // 64)]
        for instr in instrs
        for reg in instr.written()
        if _is_wide(reg)
    }
    chosen = set(instrs)
    replaced: dict[Reg, Operand] = {}

    def limbs(x: Operand) -> Limbs:
        if isinstance(x, Imm) and _is_wide(x):
            return [constant(x.value >> at, "i64") for at in range(0, bit_width(x.kind), 64)]
        return [*names.get(x, [x])]  # type: ignore[call-overload]

    def rule(b: Builder, instr: Instr) -> Results:
        if instr not in chosen:
            return None
        if instr.op not in _RULES:
            raise CompileError(f"unsupported operation on a wide integer: {instr.name}")
        results = _RULES[instr.op](b, instr, *map(limbs, instr.srcs))
        if not _is_wide(instr.defs[0]):
            return results
        replaced.update(zip(names[instr.written()[0]], results))
        return ()

    rewrite(function, {instr.op for instr in instrs}, rule, replaced)


def _is_wide(x: Operand) -> bool:
    type_ = getattr(x, "kind", "")
    return len(type_) > 3 and type_[0] == "i"


def _count(instr: Instr) -> int:
    return bit_width(type_of(instr.defs[0])) // 64


def _limb_by_limb(b: Builder, instr: Instr, *sources: Limbs) -> Limbs:
    """Each limb gets a copy of the instruction. Conditions, blocks and UNDEF are shared."""
    results: Limbs = [b.function.new_reg("i64") for _ in range(_count(instr))]
    for index, result in enumerate(results):
        b.append(Instr(instr.op, (), [result], [x[index % len(x)] for x in sources], notes=b.notes))
    return results


def _extend(b: Builder, instr: Instr, x: Limbs) -> Limbs:
    is_signed = instr.op == "sext"
    x = [b.resize(limb, "i64", is_signed) for limb in x]
    fill = b.ashr(x[-1], 63) if is_signed else _ZERO
    return x + [fill] * (_count(instr) - len(x))


def _truncate(b: Builder, instr: Instr, x: Limbs) -> Limbs:
    return x[: _count(instr)] or [b.resize(x[0], type_of(instr.defs[0]))]


def _add(b: Builder, x: Limbs, y: Limbs, subtract: bool = False) -> Limbs:
    """A sum has carried if it is below its first term, and a difference borrowed if above."""
    op, wrapped = ("sub", "ugt") if subtract else ("add", "ult")
    results: Limbs = []
    carry: Operand | None = None
    for first, second in zip(x, y):
        partial = b.emit(op, first, second)
        carry_out = b.icmp(wrapped, partial, first)
        results.append(partial if carry is None else b.emit(op, partial, b.resize(carry, "i64")))
        carry = (
            carry_out if carry is None else b.or_(carry_out, b.icmp(wrapped, results[-1], partial))
        )
    return results


def _multiply(b: Builder, instr: Instr, x: Limbs, y: Limbs) -> Limbs:
    """Schoolbook multiplication, leaving out what falls beyond the top limb."""
    total: Limbs = [b.mul(x[0], limb) for limb in y]
    for at, factor in enumerate(x):
        if at:
            total[at:] = _add(b, total[at:], [b.mul(factor, limb) for limb in y[: len(y) - at]])
        highs: Limbs = [b.umulhi(factor, limb) for limb in y[: len(y) - at - 1]]
        total[at + 1 :] = _add(b, total[at + 1 :], highs)
    return total


def _compare(b: Builder, instr: Instr, x: Limbs, y: Limbs) -> Limbs:
    """The highest limbs that differ decide. Only the top one has a sign."""
    condition = instr.mods[0]
    if condition in ("eq", "ne"):
        return [b.icmp(condition, reduce(b.or_, map(b.xor, x, y)), 0)]
    if condition in ("slt", "sge") and all(limb == _ZERO for limb in y):
        return [b.icmp(condition, x[-1], 0)]
    result = b.icmp("u" + condition[1:], x[0], y[0])
    for index in range(1, len(x)):
        strict = (condition[0] if index == len(x) - 1 else "u") + condition[1] + "t"
        tied = b.and_(b.icmp("eq", x[index], y[index]), result)
        result = b.or_(b.icmp(strict, x[index], y[index]), tied)
    return [result]


def _shift(b: Builder, instr: Instr, x: Limbs, amounts: Limbs) -> Limbs:
    """Move whole limbs, then bits. A left shift is a right shift with the limbs in reverse."""
    (amount,), count, left = amounts, len(x), instr.op == "shl"
    fill = b.ashr(x[-1], 63) if instr.op == "ashr" else _ZERO
    x = x[::-1] if left else x

    def moved(limbs: Limbs, places: int) -> Limbs:
        return (limbs[places:] + [fill] * min(places, count))[:count]

    within: Operand
    beyond: Operand
    if isinstance(amount, Imm):
        x = moved(x, amount.value // 64)
        within, beyond = Imm(amount.value % 64, "i32"), Imm(64 - amount.value % 64, "i32")
    else:
        amount = b.emit("umin", amount, 64 * count)
        for places in (1 << bit for bit in range(count.bit_length())):
            moves = b.icmp("ne", b.and_(amount, 64 * places), 0)
            x = [b.select(moves, new, old) for new, old in zip(moved(x, places), x)]
        within = b.and_(amount, 63)
        beyond = b.sub(64, within)
    if within != Imm(0, "i32"):
        forth, back = ("shl", "lshr") if left else ("lshr", "shl")
        x = [
            *(b.or_(b.emit(forth, a, within), b.emit(back, c, beyond)) for a, c in pairwise(x)),
            b.emit(instr.op, x[-1], within),
        ]
    return x[::-1] if left else x


def _extreme(b: Builder, instr: Instr, x: Limbs, y: Limbs) -> Limbs:
    condition = instr.op[0] + ("lt" if "min" in instr.op else "gt")
    (first,) = _compare(b, Instr("icmp", (condition,)), x, y)
    return [b.select(first, p, q) for p, q in zip(x, y)]


_RULES: Final[dict[str, Callable[..., Limbs]]] = {
    **dict.fromkeys(["phi", "copy", "select", "and", "or", "xor"], _limb_by_limb),
    **dict.fromkeys(["shl", "lshr", "ashr"], _shift),
    **dict.fromkeys(["zext", "sext"], _extend),
    **dict.fromkeys(["smin", "smax", "umin", "umax"], _extreme),
    "trunc": _truncate,
    "bitcast": lambda b, instr, x: x,
    "add": lambda b, instr, x, y: _add(b, x, y),
    "sub": lambda b, instr, x, y: _add(b, x, y, subtract=True),
    "mul": _multiply,
    "icmp": _compare,
}
