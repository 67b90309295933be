"""PTX's integer arithmetic, logic and bit manipulation."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce, wraps
from typing import Final

from gass.frontend import expansions
from gass.frontend.emitter import Emitter, constant, i32, width_of
from gass.frontend.ptx.lowering import floating
from gass.frontend.ptx.use import Use, lowers
from gass.ir.generic import bit_width, is_integer, type_of
from gass.isa.operands import Imm, Operand

_Expand = Callable[[Use], Operand]


def _for_floats(other: _Expand) -> Callable[[_Expand], _Expand]:
    """Mark a lowering as the one for integer types, and name the one for the rest."""

    def combine(expand: _Expand) -> _Expand:
        return wraps(expand)(lambda use: expand(use) if is_integer(use.kind) else other(use))

    return combine


def _integers(use: Use, count: int) -> list[Operand]:
    use.require(is_integer(use.kind))
    return use.sources(count)


def _on_lanes(use: Use, compute: Callable[[Operand, Operand], Operand]) -> Operand:
    """Apply to the two sources, or for `.u16x2` and `.s16x2`, to their halves."""
    a, b = use.sources(2)
    if not use.type().endswith("x2"):
        return compute(a, b)
    return use.e.pack(list(map(compute, use.e.unpack(a, "i16"), use.e.unpack(b, "i16"))), "i32")


def _carrying(use: Use, op: str, a: Operand, b: Operand) -> Operand:
    """An add or a subtract that takes the carry (`addc`), sets it (`.cc`), saturates, or none.

    A subtraction leaves "no borrow" in the flag, as the hardware does. The manual says "borrow",
    but nvcc follows `subc` with `addc`, which can tell the difference.
    """
    e, carry_in, sets_carry = use.e, use.carry, use.flag("cc")
    if use.flag("sat"):
        return expansions.saturating(e, f"s{op}", a, b)
    if carry_in and op == "sub":
        carry_in = e.invert(carry_in)
    result, carries = a, []
    for term in [b, e.resize(carry_in, type_of(a))] if carry_in else [b]:
        if sets_carry:
            result, carry = expansions.with_overflow(e, f"u{op}", result, term)
            carries.append(carry)
        else:
            result = e.op(op, result, term)
    use.carry = reduce(lambda x, y: e.op("or", x, y), carries) if carries else None
    if use.carry and op == "sub":
        use.carry = e.invert(use.carry)
    return result


@lowers("add", "sub", "addc", "subc", sources=2)
@_for_floats(floating.arithmetic)
def _add(use: Use) -> Operand:
    return _on_lanes(use, lambda a, b: _carrying(use, use.opcode[:3], a, b))


def _product(use: Use) -> Operand:
    e, (a, b), sign = use.e, _integers(use, 2), use.sign
    if use.opcode.endswith("24"):
        a, b = (_low_bits(e, x, i32(24), sign) for x in (a, b))
        if use.choice(("lo", "hi")) == "lo":
            return e.op("mul", a, b)
        return e.op("fshr", e.op(f"{sign}mulhi", a, b), e.op("mul", a, b), 16)
    half = use.choice(("lo", "hi", "wide"))
    if half == "wide":
        a, b = (e.resize(x, f"i{2 * width_of(x)}", sign == "s") for x in (a, b))
    return e.op(f"{sign}mulhi" if half == "hi" else "mul", a, b)


@lowers("mul", "mul24", sources=2)
@_for_floats(floating.arithmetic)
def _multiply(use: Use) -> Operand:
    return _product(use)


@lowers("mad", "mad24", "madc", sources=3)
@_for_floats(floating.fused)
def _multiply_add(use: Use) -> Operand:
    product = _product(use)
    return _carrying(use, "add", product, use.source(2, type_of(product)))


@lowers("div", sources=2)
@_for_floats(floating.divide)
def _divide(use: Use) -> Operand:
    return use.e.op(f"{use.sign}div", *use.sources(2))


@lowers("rem", sources=2)
def _remainder(use: Use) -> Operand:
    return use.e.op(f"{use.sign}rem", *_integers(use, 2))


@lowers("abs", "neg", sources=1)
@_for_floats(floating.sign_operation)
def _sign_operation(use: Use) -> Operand:
    x = use.source(0)
    return use.e.op("abs", x) if use.opcode == "abs" else use.e.op("sub", constant(0, use.kind), x)


@lowers("min", "max", sources=2)
@_for_floats(floating.extreme)
def _extreme(use: Use) -> Operand:
    relu = use.flag("relu")

    def compute(a: Operand, b: Operand) -> Operand:
        result = use.e.op(use.sign + use.opcode, a, b)
        return use.e.op("smax", result, 0) if relu else result

    return _on_lanes(use, compute)


@lowers("sad", sources=3)
def _absolute_difference(use: Use) -> Operand:
    e, (a, b, c) = use.e, _integers(use, 3)
    return e.op("add", e.op("sub", e.op(f"{use.sign}max", a, b), e.op(f"{use.sign}min", a, b)), c)


@lowers("dp4a", sources=3)
def _dot4(use: Use) -> Operand:
    use.require(use.kind == "i32")
    return use.e.op(f"dot4.{use.type(0)[0]}.{use.type(1)[0]}", *use.sources(3))


@lowers("dp2a", sources=3)
def _dot2(use: Use) -> Operand:
    use.require(use.kind == "i32")
    e, (a, b, total) = use.e, use.sources(3)
    chosen = e.unpack(b, "i8")[2 * (use.choice(("lo", "hi")) == "hi") :]
    for pair in zip(e.unpack(a, "i16"), chosen):
        x, y = (e.resize(part, "i32", use.type(n)[0] == "s") for n, part in enumerate(pair))
        total = e.op("add", total, e.op("mul", x, y))
    return total


# Logic and shifts


@lowers("and", "or", "xor", sources=2)
def _logic(use: Use) -> Operand:
    return use.e.op(use.opcode, *_integers(use, 2))


@lowers("not", sources=1)
def _not(use: Use) -> Operand:
    return use.e.invert(*_integers(use, 1))


@lowers("cnot", sources=1)
def _logical_not(use: Use) -> Operand:
    return use.e.resize(use.e.compare("eq", _integers(use, 1)[0], 0), use.kind)


def _truth_table(e: Emitter, table: int, inputs: list[Operand]) -> Operand:
    """f = f(0) ^ (x & (f(0) ^ f(1))), for each input x in turn. Selection makes one LOP3 of it."""
    if not inputs:
        return i32(-table)
    half = 1 << len(inputs) - 1
    low = table & (1 << half) - 1
    base = _truth_table(e, low, inputs[1:])
    if not (change := table >> half ^ low):
        return base
    return e.op("xor", base, e.op("and", inputs[0], _truth_table(e, change, inputs[1:])))


@lowers("lop3", sources=(4, 5))
def _three_input_logic(use: Use) -> list[Operand]:
    use.require(use.kind == "i32")
    result = _truth_table(use.e, use.literal(3) & 0xFF, use.sources(3))
    if combine := use.choice(("and", "or"), ""):
        return [result, use.e.op(combine, use.e.compare("ne", result, 0), use.source(4, "i1"))]
    return [result]


@lowers("shl", "shr", sources=2)
def _shift(use: Use) -> Operand:
    name = "shl" if use.opcode == "shl" else "ashr" if use.sign == "s" else "lshr"
    return use.e.op(name, _integers(use, 1)[0], use.source(1, "i32"))


@lowers("shf.l", "shf.r", sources=3)
def _funnel_shift(use: Use) -> Operand:
    use.require(use.kind == "i32")
    e, (low, high, amount), left = use.e, use.sources(3), use.opcode == "shf.l"
    result = e.op("fshl" if left else "fshr", high, low, amount)
    if use.choice(("clamp", "wrap")) == "wrap":
        return result
    return e.select(e.compare("ult", amount, 32), result, low if left else high)


# For each of prmt's modes, the ordinary selector that each value of c's low two bits stands for.
_PERMUTE_MODES: Final = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


@lowers("prmt", sources=3)
def _permute(use: Use) -> Operand:
    use.require(use.kind == "i32")
    e, (a, b, selector) = use.e, use.sources(3)
    if mode := use.choice(_PERMUTE_MODES, ""):
        table = e.pack([Imm(entry, "i16") for entry in _PERMUTE_MODES[mode]], "i64")
        entry = e.shift("lshr", table, e.shift("shl", e.op("and", selector, 3), 4))
        selector = e.op("and", e.resize(entry, "i32"), 0xFFFF)
    return e.op("prmt", a, b, selector)


# Bits and bit fields. Generic shifts by the width or more give 0, or the sign.


@lowers("popc", "clz", "brev", sources=1)
def _count(use: Use) -> Operand:
    result = use.e.op(use.opcode, *_integers(use, 1))
    return result if use.opcode == "brev" else use.e.resize(result, "i32")


@lowers("bfind", sources=1)
def _find_bit(use: Use) -> Operand:
    e, (x,), top = use.e, _integers(use, 1), bit_width(use.kind) - 1
    if use.sign == "s":
        x = e.op("xor", x, e.shift("ashr", x, top))
    zeros = e.resize(e.op("clz", x), "i32")
    if use.flag("shiftamt"):
        return e.select(e.compare("ne", x, 0), zeros, -1)
    return e.op("sub", i32(top), zeros)


def _mask(e: Emitter, length: Operand, kind: str) -> Operand:
    return e.invert(e.shift("shl", constant(-1, kind), length))


def _low_bits(e: Emitter, x: Operand, length: Operand, sign: str) -> Operand:
    """The low `length` bits, extended."""
    if sign == "u":
        return e.op("and", x, _mask(e, length, type_of(x)))
    spare = e.op("sub", i32(width_of(x)), e.op("umin", length, width_of(x)))
    return e.shift("ashr", e.shift("shl", x, spare), spare)


def _field(use: Use, position: int) -> tuple[Operand, Operand]:
    start, length = (use.e.op("and", use.source(position + n, "i32"), 0xFF) for n in range(2))
    return start, length


@lowers("bfe", sources=3)
def _extract_field(use: Use) -> Operand:
    start, length = _field(use, 1)
    shifted = use.e.shift("ashr" if use.sign == "s" else "lshr", _integers(use, 1)[0], start)
    return _low_bits(use.e, shifted, length, use.sign)


@lowers("bfi", sources=4)
def _insert_field(use: Use) -> Operand:
    e, (field, base), (start, length) = use.e, _integers(use, 2), _field(use, 2)
    mask = e.shift("shl", _mask(e, length, use.kind), start)
    inserted = e.op("and", e.shift("shl", field, start), mask)
    return e.op("or.disjoint", inserted, e.op("and", base, e.invert(mask)))


def _limited(use: Use, amounts: list[Operand]) -> list[Operand]:
    use.require(use.kind == "i32")
    wraps_around = use.choice(("clamp", "wrap")) == "wrap"
    return [use.e.op("and", amount, 31) if wraps_around else amount for amount in amounts]


@lowers("szext", sources=2)
def _extend(use: Use) -> Operand:
    return _low_bits(use.e, use.source(0), _limited(use, [use.source(1)])[0], use.sign)


@lowers("bmsk", sources=2)
def _bit_mask(use: Use) -> Operand:
    start, length = _limited(use, use.sources(2))
    return use.e.shift("shl", _mask(use.e, length, "i32"), start)


@lowers("fns", sources=3)
def _find_nth_set(use: Use) -> Operand:
    """The n-th set bit from `base` up, or down if n is negative, by binary search."""
    use.require(use.kind == "i32")
    e, (mask, base, count) = use.e, use.sources(3)
    down = e.compare("slt", count, 0)
    start = e.select(down, e.op("sub", i32(31), base), base)
    bits = e.shift("lshr", e.select(down, e.op("brev", mask), mask), start)
    bits = e.select(e.compare("eq", count, 0), e.op("and", bits, 1), bits)
    wanted = e.op("umax", e.op("abs", count), 1)
    distance: Operand = i32(0)
    for step in (16, 8, 4, 2, 1):
        further = e.op("add", distance, step)
        passed = e.op("popc", _low_bits(e, bits, further, "u"))
        distance = e.select(e.compare("ult", passed, wanted), further, distance)
    found = e.select(down, e.op("sub", base, distance), e.op("add", base, distance))
    return e.select(e.compare("uge", e.op("popc", bits), wanted), found, -1)
