"""Split integers of more than 64 bits into i64 limbs, low limb first.

By now their widths are multiples of 64, and only the simple operations are left on them. Sums and
shifts go a word at a time, which is how the hardware carries and funnels.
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
from gass.passes.generic.legalise.rewrite import Results, rewrite_chosen, with_unusual_types

Limbs = list[Operand]
_ZERO: Final = Imm(0, "i64")


def split_wide_integers(function: Function, context: Context) -> None:
    instrs = [i for i in with_unusual_types(function) if any(map(_is_wide, (*i.defs, *i.srcs)))]
    if not instrs:
        return
    # A use may come before its definition in the walk, so limbs get provisional names first.
    names = {
        reg: [function.new_reg("i64") for _ in range(bit_width(reg.kind) // 64)]
        for instr in instrs
        for reg in instr.written()
        if _is_wide(reg)
    }
    replaced: dict[Reg, Operand] = {}

    def limbs(x: Operand) -> Limbs:
        if isinstance(x, Imm) and _is_wide(x):
            return [constant(x.value >> at, "i64") for at in range(0, bit_width(x.kind), 64)]
        return [*names.get(x, [x])]  # type: ignore[call-overload]

    def rule(b: Builder, instr: Instr) -> Results:
        if instr.op not in _RULES:
            raise CompileError(f"unsupported operation on a wide integer: {instr.name}")
        results = _RULES[instr.op](b, instr, *map(limbs, instr.srcs))
        if not _is_wide(instr.defs[0]):
            return results
        replaced.update(zip(names[instr.written()[0]], results))
        return ()

    rewrite_chosen(function, instrs, rule, replaced)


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


def _words(b: Builder, x: Limbs) -> list[Operand]:
    return [word for limb in x for word in b.unpack(limb)]


def _limbs(b: Builder, words: list[Operand]) -> Limbs:
    return [b.pack("i64", *pair) for pair in zip(words[::2], words[1::2])]


def _carry_chain(b: Builder, x: Limbs, y: Limbs, subtract: bool) -> tuple[Limbs, Operand]:
    """x + y, or x - y as x + ~y + 1, and the carry out."""
    words: list[Operand] = []
    carry: Operand = Imm(int(subtract), "i1")
    for first, second in zip(_words(b, x), _words(b, y)):
        addend = b.not_(second) if subtract else second
        word, carry = b.emit_many("addc", ("i32", "i1"), first, addend, carry)
        words.append(word)
    return _limbs(b, words), carry


def _add(b: Builder, x: Limbs, y: Limbs) -> Limbs:
    return [b.add(x[0], y[0])] if len(x) == 1 else _carry_chain(b, x, y, subtract=False)[0]


def _multiply(b: Builder, instr: Instr, x: Limbs, y: Limbs) -> Limbs:
    """Schoolbook multiplication, leaving out what falls beyond the top limb."""
    total: Limbs = [b.mul(x[0], limb) for limb in y]
    for at, factor in enumerate(x):
        if at:
            total[at:] = _add(b, total[at:], [b.mul(factor, limb) for limb in y[: len(y) - at]])
        highs: Limbs = [b.umulhi(factor, limb) for limb in y[: len(y) - at - 1]]
        total[at + 1 :] = _add(b, total[at + 1 :], highs)
    return total


def _compare(b: Builder, condition: str, x: Limbs, y: Limbs) -> Operand:
    """x >= y if x - y carries. Flipping both sign bits makes a signed order an unsigned one."""
    if condition in ("eq", "ne"):
        return b.icmp(condition, reduce(b.or_, map(b.xor, x, y)), 0)
    if condition in ("slt", "sge") and all(limb == _ZERO for limb in y):
        return b.icmp(condition, x[-1], 0)
    if condition[0] == "s":
        x, y = ([*side[:-1], b.xor(side[-1], 1 << 63)] for side in (x, y))
    if condition[1:] in ("gt", "le"):
        x, y = y, x
    _, carry = _carry_chain(b, x, y, subtract=True)
    return carry if condition.endswith("e") else b.not_(carry)


def _shift(b: Builder, instr: Instr, x: Limbs, amounts: Limbs) -> Limbs:
    """Move whole words, then bits. A left shift is a right shift with the words in reverse."""
    (amount,), left, words = amounts, instr.op == "shl", _words(b, x)
    count, fill = len(words), b.ashr(words[-1], 31) if instr.op == "ashr" else Imm(0, "i32")
    words = words[::-1] if left else words

    def moved(places: int) -> list[Operand]:
        return (words[places:] + [fill] * min(places, count))[:count]

    if isinstance(amount, Imm):
        words = moved(amount.value // 32)
    else:
        for places in (1 << bit for bit in reversed(range((count - 1).bit_length()))):
            moves = b.icmp("ne", b.and_(amount, 32 * places), 0)
            words = [b.select(moves, new, old) for new, old in zip(moved(places), words)]
    if not isinstance(amount, Imm) or amount.value % 32:
        words = [
            b.emit("fshl", word, next_, amount) if left else b.emit("fshr", next_, word, amount)
            for word, next_ in pairwise([*words, fill])
        ]
    if not isinstance(amount, Imm):
        too_far = b.icmp("uge", amount, 32 * count)
        words = [b.select(too_far, fill, word) for word in words]
    return _limbs(b, words[::-1] if left else words)


def _extreme(b: Builder, instr: Instr, x: Limbs, y: Limbs) -> Limbs:
    condition = instr.op[0] + ("lt" if "min" in instr.op else "gt")
    first = _compare(b, condition, x, y)
    return [b.select(first, p, q) for p, q in zip(x, y)]


_RULES: Final[dict[str, Callable[..., Limbs]]] = {
    **dict.fromkeys(["phi", "copy", "select", "and", "or", "xor"], _limb_by_limb),
    **dict.fromkeys(["shl", "lshr", "ashr"], _shift),
    **dict.fromkeys(["zext", "sext"], _extend),
    **dict.fromkeys(["smin", "smax", "umin", "umax"], _extreme),
    "trunc": _truncate,
    "bitcast": lambda b, instr, x: x,
    "add": lambda b, instr, x, y: _add(b, x, y),
    "sub": lambda b, instr, x, y: _carry_chain(b, x, y, subtract=True)[0],
    "mul": _multiply,
    "icmp": lambda b, instr, x, y: [_compare(b, instr.mods[0], x, y)],
}
