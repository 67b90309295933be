"""Pure generic operations on many lanes at once.

`gass.ir.evaluate` defines them, one lane at a time. The commonest on integers of up to 64 bits also
have a NumPy form here, which the tests hold against it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Final

import numpy as np

from gass.integers import ceil_div
from gass.interpreter.choices import Choices
from gass.ir.evaluate import evaluate
from gass.ir.floats import FORMATS, PAIRS
from gass.ir.generic import bit_width, type_of
from gass.isa.instruction import Instr
from gass.isa.operands import Operand
from gass.sim.binding import Action, Binding, Reader, Writer
from gass.sim.floats import Array
from gass.sim.lanes import Lanes

_WIDEST: Final = 64
"""Wider values are held as Python's integers."""


def width(value: Operand) -> int:
    return bit_width(type_of(value))


def reader(b: Binding, value: Operand) -> Reader:
    bits, words = width(value), [b.register(reg) for reg in value.regs]
    unit = np.uint64 if bits <= _WIDEST else object

    def read(lanes: Lanes) -> Array:
        whole = words[0](lanes).astype(unit)
        for at, word in enumerate(words[1:], 1):
            whole |= word(lanes).astype(unit) << 32 * at
        return whole & (1 << bits) - 1 if bits % 32 else whole

    return read


def writer(b: Binding, value: Operand) -> Writer:
    """It drops the bits that the registers have no room for."""
    writes, mask = [b.register_writer(reg) for reg in value.regs], (1 << min(width(value), 32)) - 1

    def write(lanes: Lanes, values: Array) -> None:
        values = values.astype(np.uint64) if values.dtype == bool else values
        for at, write_word in enumerate(writes):
            write_word(lanes, (values >> 32 * at if at else values) & mask)

    return write


def _signed(bits: int, x: Array) -> Array:
    return np.asarray((x << _WIDEST - bits).view(np.int64) >> _WIDEST - bits)


_RELATIONS: Final[dict[str, np.ufunc]] = {
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal},
}


def _compare(condition: str) -> Callable[[int, Array, Array], Array]:
    relation = _RELATIONS[condition[-2:]]
    if condition[0] == "s":
        return lambda n, x, y: relation(_signed(n, x), _signed(n, y))
    return lambda n, x, y: relation(x, y)


# Each takes the first source's width first. NumPy shifts every bit out at 64 places or more.
ARRAY_FORMS: Final[dict[str, Callable[..., Array]]] = {
    "add": lambda n, x, y: x + y,
    "sub": lambda n, x, y: x - y,
    "mul": lambda n, x, y: x * y,
    "and": lambda n, x, y: x & y,
    "or": lambda n, x, y: x | y,
    "xor": lambda n, x, y: x ^ y,
    "shl": lambda n, x, amount: x << amount,
    "lshr": lambda n, x, amount: x >> amount,
    "ashr": lambda n, x, amount: (_signed(n, x) >> amount.view(np.int64)).view(np.uint64),
    "zext": lambda n, x: x,
    "trunc": lambda n, x: x,
    "sext": lambda n, x: _signed(n, x).view(np.uint64),
    "select": lambda n, condition, x, y: np.asarray(np.where(condition, x, y)),
    "pack": lambda n, *parts: np.bitwise_or.reduce([x << n * at for at, x in enumerate(parts)]),
}


def pure(b: Binding, instr: Instr, choices: Choices) -> Action:
    reads, writes = [reader(b, x) for x in instr.srcs], [writer(b, x) for x in instr.defs]
    function = _on_arrays(instr) or _lane_by_lane(instr, choices)

    def run(lanes: Lanes) -> None:
        for write, values in zip(writes, function(*[read(lanes) for read in reads])):
            write(lanes, values)

    return run


def _on_arrays(instr: Instr) -> Callable[..., Sequence[Array]] | None:
    if max(map(width, (*instr.defs, *instr.srcs))) > _WIDEST:
        return None
    if instr.op == "unpack":
        return lambda x: [x >> width(part) * at for at, part in enumerate(instr.defs)]
    form = _compare(instr.mods[0]) if instr.op == "icmp" else ARRAY_FORMS.get(instr.op)
    bits = width(instr.srcs[0])
    return form and (lambda *sources: [form(bits, *sources)])


def _lane_by_lane(instr: Instr, choices: Choices) -> Callable[..., Sequence[Array]]:
    """A result that is up to the hardware is zero, unless there is a seed."""

    def undefined() -> list[int]:
        return [_junk(choices, width(result)) if choices.seed else 0 for result in instr.defs]

    def function(*sources: Array) -> Sequence[Array]:
        rows = list(zip(*(source.tolist() for source in sources)))
        results = {row: evaluate(instr, row) or undefined() for row in set(rows)}
        return list(np.array([results[row] for row in rows], object).T)

    return function


@cache
def _junk(choices: Choices, bits: int) -> int:
    return int.from_bytes(choices.junk(ceil_div(bits, 8)).tobytes(), "little") % (1 << bits)


def vary_nans(b: Binding, instr: Instr, choices: Choices) -> Action:
    """Give each NaN in a value another sign and payload."""
    (value,) = instr.defs
    f = FORMATS[PAIRS.get(type_of(value), type_of(value))]
    other = _junk(choices, f.bits) | f.infinity | 1
    read, write = reader(b, value), writer(b, value)

    def run(lanes: Lanes) -> None:
        values = read(lanes)
        for shift in range(0, width(value), f.bits):
            part = values >> shift & (1 << f.bits) - 1
            is_nan = part & f.sign - 1 > f.infinity
            values = np.where(is_nan, values ^ (part ^ other) << shift, values)
        write(lanes, values)

    return run
