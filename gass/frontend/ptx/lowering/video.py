"""PTX's video instructions: arithmetic on the bytes or halves of a word, one lane or all at once.

Each lane is extended to a width at which nothing overflows, computed, perhaps saturated, and then
either merged into the last operand or combined with it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from gass.frontend.emitter import Emitter
from gass.frontend.ptx.use import Use, lowers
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


def _saturated(e: Emitter, x: Operand, sign: bool, bits: int) -> Operand:
    most = (1 << bits - sign) - 1
    return e.op("smin", e.op("smax", x, -most - 1 if sign else 0), most)


def _part(use: Use, operand: str, default: str, count: int) -> tuple[int, list[int]]:
    """The width of the lanes that a selector such as `.b10` names, and their numbers, low first."""
    selector = use.setting(operand) or default
    bits, numbers = {"b": 8, "h": 16, "w": 32}[selector[0]], [int(n) for n in selector[:0:-1]]
    use.require(max(numbers) < count * 32 // bits)
    return bits, numbers


def _selected(use: Use, kind: str) -> list[Operand]:
    """The chosen lanes of the first two sources, extended."""
    inputs = []
    for position, operand in enumerate("ab"):
        bits, numbers = _part(use, operand, "w0", 1)
        lane = use.e.unpack(use.source(position, "i32"), f"i{bits}")[numbers[0]]
        inputs.append(use.e.resize(lane, kind, _is_signed(use, position - 2)))
    return inputs


@lowers("vmad", sources=3)
def _multiply_add(use: Use) -> Operand:
    """The result is signed if anything on the way to it is, whatever the first type says."""
    e, types = use.e, use.all_types()
    use.require(len(types) == 3)
    negates = bool(use.flag("negate_a")) != bool(use.flag("negate_b"))
    subtracts = bool(use.flag("negate_c"))
    sign = negates or subtracts or "s32" in types[1:]
    total, addend = e.op("mul", *_selected(use, "i128")), use.source(2, "i32")
    addend = e.resize(addend, "i128", sign)
    if negates:
        total = e.op("sub", addend, total)
    else:
        total = e.op("sub" if subtracts else "add", total, addend)
    total = e.offset(total, bool(use.flag("po")))
    total = e.shift("ashr", total, int(use.choice(("shr7", "shr15"), "shr0")[3:]))
    return e.resize(_saturated(e, total, sign, 32) if use.flag("sat") else total, "i32")


@lowers(*(_ARITHMETIC.keys() - {"vavrg"}), "vset", "vshl", "vshr", sources=(2, 3))
def _one_lane(use: Use) -> Operand:
    e, sign = use.e, _is_signed(use, 0)
    saturates, second = use.flag("sat"), use.choice(("add", "min", "max"), "")
    compares = saturates or second in ("min", "max")
    kind = "i128" if compares and use.opcode == "vshl" else "i64"
    result = _operation(use)(*_selected(use, kind))
    bits, numbers = _part(use, "d", "w0", 1)
    if saturates:
        result = _saturated(e, result, sign, bits)
    if second:
        other = e.resize(use.source(2, "i32"), kind, sign)
        result = e.op("add" if second == "add" else f"s{second}", result, other)
    if bits == 32:
        return e.resize(result, "i32")
    lanes = e.unpack(use.source(2, "i32"), f"i{bits}")
    lanes[numbers[0]] = e.resize(result, f"i{bits}")
    return e.pack(lanes, "i32")


@lowers(*(name + count for name in (*_ARITHMETIC, "vset") for count in "24"), sources=3)
def _all_lanes(use: Use) -> Operand:
    e, count, sign = use.e, int(use.opcode[-1]), _is_signed(use, 0)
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
                _saturated(e, result, sign, bits) if saturates else result, f"i{bits}"
            )
    return c if accumulates else e.pack(lanes, "i32")
