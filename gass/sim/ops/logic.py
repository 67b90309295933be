"""Moves, selections, bitwise logic, shifts and bit fields."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Final

import numpy as np

from gass.isa.operands import FILE_SIZES, Operand, physical
from gass.sim.binding import WORD, Action, Binding, Builder, Reader, join_words, mapped
from gass.sim.floats import Array
from gass.sim.lanes import Lanes
from gass.sim.ops.integer import elements, with_twins

_BYTES: Final = {"": 0, "B1": 8, "B2": 16, "B3": 24}
_BYTE_ONES: Final = np.array([byte.bit_count() for byte in range(256)], np.uint32)
_BYTE_REVERSED: Final = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)

# For each special mode of PRMT, the ordinary selector that its selector's low two bits stand for.
_PERMUTATIONS: Final = {
    "F4E": (0x3210, 0x4321, 0x5432, 0x6543),
    "B4E": (0x5670, 0x6701, 0x7012, 0x0123),
    "RC8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ECL": (0x3210, 0x3211, 0x3222, 0x3333),
    "ECR": (0x0000, 0x1110, 0x2210, 0x3210),
    "RC16": (0x1010, 0x3232, 0x1010, 0x3232),
}


@cache
def _truth_table(table: int, inputs: int = 3) -> Callable[..., Array]:
    """The bitwise function with this table, as `f(0, rest) ^ first & (f(0, rest) ^ f(1, rest))`."""
    if inputs == 1:
        return (lambda x: x ^ x, np.invert, np.copy, lambda x: ~(x ^ x))[table]
    half = 1 << inputs - 1
    when_clear, when_set = table & (1 << half) - 1, table >> half
    clear, change = (_truth_table(t, inputs - 1) for t in (when_clear, when_clear ^ when_set))
    if when_clear == when_set:
        return lambda first, *rest: clear(*rest)
    return lambda first, *rest: clear(*rest) ^ first & change(*rest)


def _lop3(b: Binding) -> Action:
    b.one_of(["LUT"])
    function = _truth_table(b.immediate(3))
    combine = np.logical_and if b.flag("PAND") else np.logical_or
    reads = [b.bits(index) for index in range(3)]
    if b.discards(b.defs[:1]):
        return b.compute(function, *reads, result=1)

    def results(other: Array, *values: Array) -> tuple[Array, Array]:
        value = function(*values)
        return combine(value != 0, other), value

    return b.compute_all(results, b.predicate(b.srcs[4]), *reads)


def _plop3(b: Binding) -> Action:
    def source(operand: Operand) -> Reader:
        """A predicate, or the sign of a word."""
        if operand.regs and "P" in operand.regs[0].kind:
            return b.predicate(operand)
        b.check(operand)
        return mapped(lambda bits: bits.view(np.int32) < 0, b.raw(operand))

    b.one_of(["LUT"])
    first, second = _truth_table(b.immediate(3)), _truth_table(b.immediate(4))
    return b.compute_all(lambda *p: (first(*p), second(*p)), *map(source, b.srcs[:3]))


def _amount(b: Binding, index: int, bits: int, wraps: bool) -> Reader:
    """A bit count, which wraps round at `bits` or stops there."""
    limited = (lambda n: n & np.uint32(bits - 1)) if wraps else (lambda n: np.minimum(n, bits))
    return mapped(limited, b.bits(index))


def _shf(b: Binding) -> Action:
    left, high, kind = b.one_of("LR") == "L", b.flag("HI"), b.one_of(("S64", "U64", "S32", "U32"))
    amount = _amount(b, 1, int(kind[1:]), b.flag("W"))

    # NumPy's shifts by 64 do what the hardware's do: they leave zeros, or the sign.
    def funnel(low: Array, amount: Array, top: Array) -> Array:
        value = join_words(low, top)
        if left:
            value <<= amount
        elif kind[0] == "S":
            value = (value.view(np.int64) >> amount).view(np.uint64)
        else:
            value >>= amount
        return value >> WORD if high else value

    return b.compute(funnel, b.bits(0), amount, b.bits(2))


def _ones(count: Array) -> Array:
    return np.asarray((1 << count.astype(np.int64)) - 1)


def _sgxt(b: Binding) -> Action:
    signed = not b.flag("U32")

    def extend(value: Array, width: Array) -> Array:
        mask = _ones(width)
        sign = (mask + 1) >> 1 if signed else 0
        return np.asarray((value & mask ^ sign) - sign)

    return b.compute(extend, b.bits(0), _amount(b, 1, 32, b.flag("W")))


def _bmsk(b: Binding) -> Action:
    wraps = b.flag("W")
    position, width = _amount(b, 0, 32, wraps), _amount(b, 1, 32, wraps)
    return b.compute(lambda position, width: _ones(width) << position, position, width)


def _prmt(b: Binding) -> Action:
    selector = b.bits(1)
    if mode := b.one_of(_PERMUTATIONS, ""):
        selectors = np.array(_PERMUTATIONS[mode], np.uint32)
        selector = mapped(lambda chosen: selectors[chosen & 3], selector)
    places = np.arange(0, 16, 4, dtype=np.uint32)

    def permute(low: Array, selector: Array, high: Array) -> Array:
        nibbles = selector[:, None] >> places
        picked = (join_words(low, high)[:, None] >> (nibbles & 7) * 8).astype(np.int8)
        return np.where(nibbles & 8, picked >> 7, picked).view(np.uint32)[:, 0]

    return b.compute(permute, b.bits(0), selector, b.bits(2))


def _complemented(b: Binding) -> Reader:
    b.check(b.srcs[0], neg=True)
    read = b.raw(b.srcs[0])
    return mapped(np.invert, read) if b.srcs[0].neg else read


def _flo(b: Binding) -> Action:
    signed, as_shift = not b.flag("U32"), b.flag("SH")

    def leading(value: Array) -> Array:
        if signed:
            value = np.where(value >> 31, ~value, value)
        position = np.frexp(value.astype(np.float64))[1] - 1
        return np.where(value != 0, 31 - position if as_shift else position, -1)

    return b.compute(leading, _complemented(b))


def _popc(b: Binding) -> Action:
    return b.compute(lambda x: _BYTE_ONES[elements(x, 8, False)].sum(axis=1), _complemented(b))


def _brev(b: Binding) -> Action:
    return b.compute(lambda x: _BYTE_REVERSED[elements(x, 8, False)].view(">u4")[:, 0], b.bits(0))


def _p2r(b: Binding) -> Action:
    """The predicates that the mask names replace those bits of one byte of A."""
    shift, file = b.choose(_BYTES, ""), b.name(0).removesuffix("R")

    def gather(word: Array, mask: Array, *predicates: Array) -> Array:
        byte = np.packbits(predicates, axis=0, bitorder="little")[0].astype(np.uint32)
        mask = (mask & 0xFF) << shift
        return np.asarray(word & ~mask | byte << shift & mask)

    predicates = [b.register(physical(file, index)) for index in range(FILE_SIZES[file])]
    return b.compute(gather, b.bits(1), b.bits(2), *predicates)


def _r2p(b: Binding) -> Action:
    b.check(b.srcs[0], selects=_BYTES)
    shift, word, mask = _BYTES[b.srcs[0].select], b.raw(b.srcs[0]), b.bits(1)
    file = "P" if b.op == "R2P" else "UP"
    predicates = [physical(file, index) for index in range(FILE_SIZES[file])]
    accessors = [(b.register(reg), b.register_writer(reg)) for reg in predicates]

    def scatter(lanes: Lanes) -> None:
        byte, chosen = word(lanes) >> shift, mask(lanes)
        for bit, (read, write) in enumerate(accessors):
            write(lanes, np.where(chosen >> bit & 1, byte >> bit & 1, read(lanes)))

    return scatter


def _mov(b: Binding) -> Action:
    write, read = b.writer(b.defs[0]), b.bits(0)
    return lambda lanes: write(lanes, read(lanes))


OPERATIONS: Final[dict[str, Builder]] = {
    **with_twins(
        {
            "MOV": _mov,
            "SEL": lambda b: b.compute(np.where, b.predicate(b.srcs[2]), b.bits(0), b.bits(1)),
            "LOP3": _lop3,
            "PLOP3": _plop3,
            "SHF": _shf,
            "SGXT": _sgxt,
            "BMSK": _bmsk,
            "PRMT": _prmt,
            "FLO": _flo,
            "POPC": _popc,
            "BREV": _brev,
        }
    ),
    "P2R": _p2r,
    "UP2UR": _p2r,
    "R2P": _r2p,
    "UR2UP": _r2p,
}
