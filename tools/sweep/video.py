"""The video instructions, as the manual's pseudocode has them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Final

_OPERATIONS: Final[dict[str, Callable[[int, int], int]]] = {
    **{"vadd": operator.add, "vsub": operator.sub, "vmin": min, "vmax": max},
    **{"vshl": operator.lshift, "vshr": operator.rshift},
    "vabsdiff": lambda a, b: abs(a - b),
    "vavrg": lambda a, b: a + b + (a + b >= 0) >> 1,
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{"add": operator.add, "min": min, "max": max},
}
OPCODES: Final = {
    name + count
    for name in (*_OPERATIONS, "vset", "vmad")
    for count in ("", "2", "4")
    if name[0] == "v"
}


def _field(word: int, bits: int, number: int, type_: str) -> int:
    value = word >> bits * number & (1 << bits) - 1
    return value - (value >> bits - 1 << bits) * (type_ == "s32")


def _clamped(value: int, bits: int, type_: str) -> int:
    least = -(1 << bits - 1) * (type_ == "s32")
    return max(least, min(value, least + (1 << bits) - 1))


def _selector(operand: str, default: str) -> tuple[int, list[int]]:
    """The width of the fields that an operand like `x.b10` names, and their numbers, low first."""
    name = operand.partition(".")[2] or default
    return {"b": 8, "h": 16, "w": 32}[name[0]], [int(digit) for digit in name[:0:-1]]


def _merged(word: int, value: int, bits: int, number: int) -> int:
    mask = (1 << bits) - 1 << bits * number
    return word & ~mask | value << bits * number & mask


def result(name: str, operands: list[str], values: list[int]) -> int:
    """`operands` are as written, the destination first, and `values` are the sources' bits."""
    op, *words = name.split(".")
    *_, to, a_type, b_type = ["u32", *(word for word in words if word in ("u32", "s32"))]
    compute = _OPERATIONS.get(words[2] if op.startswith("vset") else op.rstrip("24"), operator.mul)
    if op[-1] in "24":
        return _all_lanes(int(op[-1]), compute, words, (to, a_type, b_type), operands, values)
    (bits, (number,)), *parts = (_selector(operand, "w0") for operand in operands[:3])
    a, b = (_field(x, size, n, t) for x, (size, (n,)), t in zip(values, parts, (a_type, b_type)))
    if op == "vmad":
        return _multiply_add(words, [x[0] == "-" for x in operands[1:]], a * b, values[2])
    b = min(b, 32) if "clamp" in words else b % 32 if "wrap" in words else b
    value = _clamped(compute(a, b), bits, to) if "sat" in words else compute(a, b)
    if words[-1] in ("add", "min", "max"):
        return _OPERATIONS[words[-1]](value, _field(values[2], 32, 0, to))
    return _merged(sum(values[2:]), value, bits, number)


def _multiply_add(words: list[str], negated: list[bool], product: int, c: int) -> int:
    negates = negated[0] != negated[1]
    type_ = "s32" if negates or negated[2] or "s32" in words[1:3] else "u32"
    c = _field(c, 32, 0, type_)
    total = (-product if negates else product) + (-c if negated[2] else c) + ("po" in words)
    total >>= 7 if "shr7" in words else 15 if "shr15" in words else 0
    return _clamped(total, 32, type_) if "sat" in words else total


def _all_lanes(
    count: int,
    compute: Callable[[int, int], int],
    words: list[str],
    types: tuple[str, str, str],
    operands: list[str],
    values: list[int],
) -> int:
    defaults = ("h10", "h10", "h32") if count == 2 else ("b3210", "b3210", "b7654")
    (bits, written), (_, left), (_, right) = map(_selector, operands, defaults)
    pool, total = values[1] << 32 | values[0], values[2]
    for lane in written:
        a, b = _field(pool, bits, left[lane], types[1]), _field(pool, bits, right[lane], types[2])
        value = _clamped(compute(a, b), bits, types[0]) if "sat" in words else compute(a, b)
        total = total + value if "add" in words else _merged(total, value, bits, lane)
    return total
