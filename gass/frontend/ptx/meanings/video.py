"""PTX's video instructions: arithmetic on the bytes or halves of a word, one lane or all at once.

Each lane is extended to a width at which nothing overflows, computed, perhaps saturated, and then
either merged into the last operand or combined with it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from gass.frontend.emitter import Emitter
from gass.frontend.ptx.use import Use, meaning
from gass.ir.generic import type_of
from gass.isa.operands import Operand

_RELATIONS: Final = {"eq": "eq", "ne": "ne", "lt": "slt", "le": "sle", "gt": "sgt", "ge": "sge"}
_Lane = Callable[[Operand, Operand], Operand]


def _average(e: Emitter, a: Operand, b: Operand) -> Operand:
    """Rounded away from zero."""
    total = e.op("add", a, b)
    return e.shift("ashr", e.select(e.compare("sge", total, 0), e.offset(total, 1), total), 1)


_ARITHMETIC: Final[dict[str, Callable[[Emitter, Operand, Operand], Operand]]] = {
    "vadd": lambda e, a, b: e.op("add", a, b),
    "vsub": lambda e, a, b: e.op("sub", a, b),
    "vmin": lambda e, a, b: e.op("smin", a, b),
    "vmax": lambda e, a, b: e.op("smax", a, b),
    "vabsdiff": lambda e, a, b: e.op("abs", e.op("sub", a, b)),
    "vavrg": _average,
}


def _operation(use: Use) -> _Lane:
    e, name = use.e, use.opcode.rstrip("24")
    if name in _ARITHMETIC:
        return lambda a, b: _ARITHMETIC[name](e, a, b)
    if name == "vset":
        relation = _RELATIONS[use.choice(_RELATIONS)]
        return lambda a, b: e.resize(e.compare(relation, a, b), type_of(a))
    limit = ("umin", 32) if use.choice(("clamp", "wrap")) == "clamp" else ("and", 31)
    return lambda a, b: e.shift("shl" if name == "vshl" else "ashr", a, e.op(limit[0], b, limit[1]))


def _is_signed(use: Use, position: int) -> bool:
    return use.type(position)[0] == "s"


def _saturated(use: Use, x: Operand, bits: int) -> Operand:
    sign = _is_signed(use, 0)
    most = (1 << bits - sign) - 1
    return use.e.op("smin", use.e.op("smax", x, -most - 1 if sign else 0), most)


def _part(use: Use, operand: str, default: str, count: int) -> tuple[int, list[int]]:
    """The width of the lanes that a selector such as `.b10` names, and their numbers, low first."""
    selector = use.setting(operand) or default
    bits, numbers = {"b": 8, "h": 16, "w": 32}[selector[0]], [int(n) for n in selector[:0:-1]]
    use.require(max(numbers) < count * 32 // bits)
    return bits, numbers


@meaning(*(_ARITHMETIC.keys() - {"vavrg"}), "vset", "vshl", "vshr", sources=(2, 3))
def _one_lane(use: Use) -> Operand:
    e, inputs = use.e, []
    for position, operand in enumerate("ab"):
        bits, numbers = _part(use, operand, "w0", 1)
        lane = e.unpack(use.source(position, "i32"), f"i{bits}")[numbers[0]]
        inputs.append(e.resize(lane, "i64", _is_signed(use, position - 2)))
    result = _operation(use)(*inputs)
    bits, numbers = _part(use, "d", "w0", 1)
    if use.flag("sat"):
        result = _saturated(use, result, bits)
    if second := use.choice(("add", "min", "max"), ""):
        other = e.resize(use.source(2, "i32"), "i64", _is_signed(use, 0))
        result = e.op("add" if second == "add" else f"s{second}", result, other)
    if bits == 32:
        return e.resize(result, "i32")
    lanes = e.unpack(use.source(2, "i32"), f"i{bits}")
    lanes[numbers[0]] = e.resize(result, f"i{bits}")
    return e.pack(lanes, "i32")


@meaning(*(name + count for name in (*_ARITHMETIC, "vset") for count in "24"), sources=3)
def _all_lanes(use: Use) -> Operand:
    e, count = use.e, int(use.opcode[-1])
    low, high = ("h10", "h32") if count == 2 else ("b3210", "b7654")
    parts = [_part(use, "a", low, 2), _part(use, "b", high, 2), _part(use, "d", low, 1)]
    bits, (left, right, written) = 32 // count, (numbers for _, numbers in parts)
    use.require({width for width, _ in parts} == {bits} and len(left) == len(right) == count)
    a, b, c = (use.source(position, "i32") for position in range(3))
    pool, compute = e.unpack(a, f"i{bits}") + e.unpack(b, f"i{bits}"), _operation(use)
    saturates, accumulates = use.flag("sat"), use.flag("add")
    lanes = e.unpack(c, f"i{bits}")
    for lane in written:
        x = e.resize(pool[left[lane]], "i32", _is_signed(use, -2))
        result = compute(x, e.resize(pool[right[lane]], "i32", _is_signed(use, -1)))
        if accumulates:
            c = e.op("add", c, result)
        else:
            lanes[lane] = e.resize(
                _saturated(use, result, bits) if saturates else result, f"i{bits}"
            )
    return c if accumulates else e.pack(lanes, "i32")
