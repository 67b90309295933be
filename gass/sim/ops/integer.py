"""Integer arithmetic and comparisons. A uniform twin means what its vector instruction means."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Final

import numpy as np

from gass.isa.operands import Imm, Operand
from gass.sim.binding import WORD, Action, Binding, Builder, Reader, join_words, mapped
from gass.sim.floats import Array
from gass.sim.lanes import Lanes

Test = Callable[[Array, Array], Array]

TESTS: Final[dict[str, Test]] = {
    "F": lambda a, b: np.zeros(a.shape, bool),
    "LT": np.less,
    "EQ": np.equal,
    "LE": np.less_equal,
    "GT": np.greater,
    "NE": np.not_equal,
    "GE": np.greater_equal,
    "T": lambda a, b: np.ones(a.shape, bool),
}
COMBINE: Final[dict[str, Test]] = {
    "AND": np.logical_and,
    "OR": np.logical_or,
    "XOR": np.logical_xor,
}


def with_twins(table: dict[str, Builder]) -> dict[str, Builder]:
    return table | {f"U{op}": builder for op, builder in table.items()}


def elements(words: Array, bits: int, signed: bool) -> Array:
    """Words split into their packed elements, low first, along a new last axis."""
    parts = np.ascontiguousarray(words).view(f"{'i' if signed else 'u'}{bits // 8}")
    return parts.reshape(*words.shape, -1)


def _addends(b: Binding, operand: Operand, read: Reader, extended: bool) -> list[Reader]:
    """What an operand adds: -x is its complement and a carry, and in .X forms ~x has no carry."""
    b.check(operand, neg=True)
    if not operand.neg:
        return [read]
    return [mapped(np.invert, read)] + ([] if extended else [b.constant(np.uint32(1))])


def _carries_in(b: Binding, operands: Sequence[Operand]) -> list[Reader]:
    return [b.predicate(operand) for operand in operands]


def _sum(*terms: Array) -> Array:
    return sum(terms[1:], terms[0])


def _sum_with_carries(*terms: Array) -> tuple[Array, Array, Array]:
    """A 32-bit sum, whether it carried at least one, and whether two."""
    total = _sum(terms[0].astype(np.uint64), *terms[1:])
    return total, total >= 1 << 32, total >= 2 << 32


def _long_sum_with_carries(*terms: Array) -> tuple[Array, Array, Array]:
    total, carries = terms[0], np.zeros(len(terms[0]), np.uint8)
    for term in terms[1:]:
        total = total + term
        carries += total < term
    return total, carries >= 1, carries >= 2


def _add(b: Binding, terms: list[Reader], long: bool = False) -> Action:
    if b.discards(b.defs[1:]):
        return b.compute(_sum, *terms)
    return b.compute_all(_long_sum_with_carries if long else _sum_with_carries, *terms)


def _long_source(b: Binding, operand: Operand) -> Reader:
    """A 64-bit source. An immediate has 32 bits, and a sign."""
    if isinstance(operand, Imm):
        operand = Imm((operand.value ^ 1 << 31) - (1 << 31))
    return b.raw(operand, 8)


def _iadd3(b: Binding) -> Action:
    extended, long = b.flag("X"), b.flag("64")
    terms = []
    for operand in b.srcs[:3]:
        read = _long_source(b, operand) if long else b.raw(operand)
        terms += _addends(b, operand, read, extended)
    return _add(b, terms + _carries_in(b, b.srcs[3:]), long)


def _imad(b: Binding) -> Action:
    signed, extended, part = not b.flag("U32"), b.flag("X"), b.one_of(("WIDE", "HI"), "")
    x, y = b.integer(0, signed and bool(part)), b.integer(1, signed and bool(part))
    addend = _long_source(b, b.srcs[2]) if part else b.raw(b.srcs[2])
    terms = _addends(b, b.srcs[2], addend, extended) + _carries_in(b, b.srcs[3:])
    if not part:
        return b.compute(_sum, lambda lanes: x(lanes) * y(lanes), *terms)

    def product(x: Array, y: Array) -> Array:
        return np.asarray(np.multiply(x, y, dtype=np.int64 if signed else np.uint64)).view("u8")

    def high_word(x: Array, y: Array, *terms: Array) -> tuple[Array, Array]:
        total, carry, _ = _long_sum_with_carries(product(x, y), *terms)
        return total >> WORD, carry

    if part == "HI":
        return b.compute_all(high_word, x, y, *terms)
    return _add(b, [lambda lanes: product(x(lanes), y(lanes)), *terms], long=True)


def _lea(b: Binding) -> Action:
    high, extended, widened = b.flag("HI"), b.flag("X"), b.flag("SX32")
    shift_at = 3 if high and not widened else 2
    shift, low = b.immediate(shift_at), b.raw(b.srcs[0])
    top = b.bits(2) if shift_at == 3 else mapped(lambda a: -(a >> 31), low)

    def shifted(lanes: Lanes) -> Array:
        if not high:
            return np.asarray(low(lanes) << np.uint32(shift))
        return (join_words(low(lanes), top(lanes)) >> np.uint64(32 - shift)).astype(np.uint32)

    terms = _addends(b, b.srcs[0], shifted, extended)
    terms += _addends(b, b.srcs[1], b.raw(b.srcs[1]), extended)
    return _add(b, terms + _carries_in(b, b.srcs[shift_at + 1 :]))


def set_predicates(b: Binding, test: Callable[..., Array], *reads: Reader) -> Action:
    """The test and its opposite, each combined with the third source."""
    combine = b.choose(COMBINE)

    def results(other: Array, *values: Array) -> tuple[Array, Array]:
        holds = test(*values)
        return combine(holds, other), combine(~holds, other)

    return b.compute_all(results, b.predicate(b.srcs[2]), *reads)


def _isetp(b: Binding) -> Action:
    test, signed = b.choose(TESTS), not b.flag("U32")
    x, y = b.integer(0, signed), b.integer(1, signed)
    if not b.flag("EX") or test in (TESTS["F"], TESTS["T"]):
        return set_predicates(b, test, x, y)
    # These are high words. Where they tie, the test of the low words decides.
    low_words = b.predicate(b.srcs[3])
    return set_predicates(b, lambda x, y, low: np.where(x == y, low, test(x, y)), x, y, low_words)


def _min_max(b: Binding) -> Action:
    """The minimum or maximum of two or three values. VIADDMNMX adds its first two beforehand."""
    kind = b.choose({"S32": "i4", "U32": "u4", "S16x2": "i2", "U16x2": "u2"}, "S32")
    relu, adds = b.flag("RELU"), b.op == "VIADDMNMX"
    reads = [_packed_source(b, operand, kind) for operand in b.srcs[:-1]]

    def extreme(least: Array, *values: Array) -> Array:
        if adds:
            values = (values[0] + values[1], values[2])
        result = np.where(least[:, None], np.minimum.reduce(values), np.maximum.reduce(values))
        return np.asarray(np.maximum(result, 0) if relu else result).view(np.uint32)[:, 0]

    return b.compute(extreme, b.predicate(b.srcs[-1]), *reads)


def _packed_source(b: Binding, operand: Operand, kind: str) -> Reader:
    b.check(operand, neg=True)
    read = mapped(lambda words: elements(words, 8 * int(kind[1]), kind[0] == "i"), b.raw(operand))
    return mapped(np.negative, read) if operand.neg else read


def _viadd(b: Binding) -> Action:
    kind = "u2" if b.flag("16x2") else "u4"
    reads = [_packed_source(b, operand, kind) for operand in b.srcs]
    return b.compute(lambda x, y: (x + y).view(np.uint32)[:, 0], *reads)


def _idp(b: Binding) -> Action:
    picked = slice(None)
    if b.one_of(("4A", "2A")) == "2A":
        picked = b.choose({"LO": slice(0, 2), "HI": slice(2, 4)})
    kinds = {"S8": (8, True), "U8": (8, False), "S16": (16, True), "U16": (16, False)}
    left, right = b.choose(kinds), b.choose(kinds)

    def dot(x: Array, y: Array, *terms: Array) -> Array:
        products = elements(x, *left).astype(np.int64) * elements(y, *right)[:, picked]
        return _sum(products.sum(axis=1), *terms)

    addend = _addends(b, b.srcs[2], b.raw(b.srcs[2]), extended=False)
    return b.compute(dot, b.bits(0), b.bits(1), *addend)


def _absolute_difference(b: Binding) -> Action:
    """The distance between A and B, plus C. VABSDIFF4 sums the bytes' (.ACC) or packs them."""
    bits, signed = (8, not b.flag("U8")) if b.op == "VABSDIFF4" else (32, not b.flag("U32"))
    sums = bits == 32 or b.flag("ACC")

    def distance(x: Array, y: Array, addend: Array) -> Array:
        parts = np.abs(elements(x, bits, signed).astype(np.int64) - elements(y, bits, signed))
        return np.asarray(
            parts.sum(axis=1) + addend if sums else parts.astype("u1").view("u4")[:, 0]
        )

    return b.compute(distance, b.bits(0), b.bits(1), b.bits(2))


OPERATIONS: Final[dict[str, Builder]] = {
    **with_twins({"IADD3": _iadd3, "IMAD": _imad, "LEA": _lea, "ISETP": _isetp}),
    **dict.fromkeys(("IMNMX", "VIMNMX", "VIMNMX3", "VIADDMNMX"), _min_max),
    **dict.fromkeys(("VABSDIFF", "VABSDIFF4"), _absolute_difference),
    "VIADD": _viadd,
    "IABS": lambda b: b.compute(np.abs, b.integer(0, signed=True)),
    "IDP": _idp,
}
