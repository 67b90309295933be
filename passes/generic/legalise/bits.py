"""Counts, reversals, funnel shifts and the like at any width, from the 32-bit instructions."""

from __future__ import annotations

from functools import reduce

from gass.integers import ceil_div
from gass.ir.builder import Builder
from gass.ir.function import Function
from gass.ir.generic import bit_width, type_of
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand
from gass.passes.context import Context
from gass.passes.generic.legalise.integer_division import divide
from gass.passes.generic.legalise.rewrite import Results, rewrite_by_table

_REVERSED_BYTES = 0x0123


def expand_bit_operations(function: Function, context: Context) -> None:
    rewrite_by_table(
        function,
        {
            **dict.fromkeys(["popc", "clz", "ctz"], _count),
            **dict.fromkeys(["brev", "bswap"], _reverse),
            **dict.fromkeys(["fshl", "fshr"], _funnel_shift),
            **dict.fromkeys(["smulhi", "umulhi"], _high_product),
            "abs": _absolute,
        },
    )


def _words(b: Builder, x: Operand) -> list[Operand]:
    """Zero-extended to whole words, low first."""
    count = ceil_div(bit_width(type_of(x)), 32)
    x = b.resize(x, f"i{32 * count}")
    return [x] if count == 1 else [*b.unpack(x)]


def _count(b: Builder, instr: Instr) -> Results:
    x = instr.srcs[0]
    type_, bits = type_of(x), bit_width(type_of(x))
    if type_ == "i32" and instr.op != "ctz":
        return None
    words = _words(b, x)
    if instr.op == "popc":
        return b.resize(reduce(b.add, [b.emit("popc", word) for word in words]), type_)
    if instr.op == "clz":
        count = _zeros_before_a_one(b, words[::-1], reverse=False)
        return b.resize(b.sub(count, -bits % 32) if bits % 32 else count, type_)
    if bits % 32:
        words[-1] = b.or_(words[-1], 1 << bits % 32)  # stop counting at the type's end
    return b.resize(_zeros_before_a_one(b, words, reverse=True), type_)


def _zeros_before_a_one(b: Builder, words: list[Operand], reverse: bool) -> Operand:
    """Pick the first word that is not zero, so that there is only one to count in."""
    word: Operand = words[-1]
    skipped: Operand = Imm(32 * (len(words) - 1), "i32")
    for index in reversed(range(len(words) - 1)):
        found = b.icmp("ne", words[index], 0)
        word, skipped = b.select(found, words[index], word), b.select(found, 32 * index, skipped)
    count = b.emit("clz", b.emit("brev", word) if reverse else word)
    return b.add(count, skipped) if len(words) > 1 else count


def _reverse(b: Builder, instr: Instr) -> Results:
    x = instr.srcs[0]
    if instr.op == "brev" and type_of(x) == "i32":
        return None
    words = [
        b.emit("brev", word) if instr.op == "brev" else b.emit("prmt", word, 0, _REVERSED_BYTES)
        for word in reversed(_words(b, x))
    ]
    whole = words[0] if len(words) == 1 else b.pack(f"i{32 * len(words)}", *words)
    padding = -bit_width(type_of(x)) % 32
    return b.resize(b.lshr(whole, padding), type_of(x)) if padding else whole


def _funnel_shift(b: Builder, instr: Instr) -> Results:
    high, low, amount = instr.srcs
    bits, left = bit_width(type_of(high)), instr.op == "fshl"
    if bits == 32:
        return None
    if bits == 64:
        # Bit 5 of the amount picks three of the four words, and the rest shifts within them.
        words = [*b.unpack(low), *b.unpack(high)]
        upper = b.icmp("eq" if left else "ne", b.and_(amount, 32), 0)
        w = [b.select(upper, words[index + 1], words[index]) for index in range(3)]
        return b.pack(
            "i64", *(b.emit(instr.op, w[index + 1], w[index], amount) for index in (0, 1))
        )
    places: Operand
    rest: Operand
    if isinstance(amount, Imm):
        places, rest = Imm(amount.value % bits, "i32"), Imm(bits - amount.value % bits, "i32")
    else:
        _, places = divide(b, amount, Imm(bits, "i32"), is_signed=False)
        rest = b.sub(bits, places)
    return b.or_(b.shl(high, places if left else rest), b.lshr(low, rest if left else places))


def _high_product(b: Builder, instr: Instr) -> Results:
    type_ = type_of(instr.defs[0])
    if type_ in ("i32", "i64"):
        return None
    bits = bit_width(type_)
    x, y = (b.resize(source, f"i{2 * bits}", instr.op == "smulhi") for source in instr.srcs)
    return b.resize(b.lshr(b.mul(x, y), bits), type_)


def _absolute(b: Builder, instr: Instr) -> Results:
    x = instr.srcs[0]
    return None if bit_width(type_of(x)) <= 32 else b.select(b.icmp("slt", x, 0), b.neg(x), x)
