"""Single and double precision arithmetic and comparisons."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

import numpy as np

from gass.isa.operands import modified
from gass.sim.binding import Action, Binding, Builder, Reader, mapped, with_signs
from gass.sim.floats import (
    F32,
    Array,
    Format,
    double_bits,
    double_fma,
    odd_sum,
    saturate,
    takes_first,
)
from gass.sim.ops.integer import COMBINE, TESTS, Test, set_predicates

FLOAT_TESTS: Final[dict[str, Test]] = TESTS | {
    "NE": lambda a, b: (a < b) | (a > b),
    "NUM": lambda a, b: (a <= b) | (a > b),
    "NAN": lambda a, b: np.isnan(a) | np.isnan(b),
    "LTU": lambda a, b: ~(a >= b),
    "EQU": lambda a, b: ~((a < b) | (a > b)),
    "LEU": lambda a, b: ~(a > b),
    "GTU": lambda a, b: ~(a <= b),
    "NEU": np.not_equal,
    "GEU": lambda a, b: ~(a < b),
}
_SCALES: Final = {"": 1.0, "D2": 0.5, "D4": 0.25, "D8": 0.125, "M2": 2.0, "M4": 4.0, "M8": 8.0}


def values_of(kind: Format, bits: Reader, flush: bool) -> Reader:
    return mapped(kind.decode, mapped(kind.flush, bits) if flush else bits)


def singles(b: Binding, count: int, flush: bool) -> list[Reader]:
    """The first `count` sources, widened to doubles."""
    return [values_of(F32, b.single_bits(index), flush) for index in range(count)]


def arithmetic(b: Binding, kind: Format) -> tuple[Callable[..., Array], bool]:
    """An ADD, MUL or FMA from values to bits, and whether its sources are to be flushed."""
    zero_wins = b.flag("FMZ")
    flush, saturates, relu = b.flag("FTZ") or zero_wins, b.flag("SAT"), b.flag("RELU")
    mode, scale, multiplies = b.rounding(), b.choose(_SCALES, ""), "ADD" not in b.op

    def result(x: Array, *rest: Array) -> Array:
        if multiplies:
            y, rest = rest[0], rest[1:]
            x = np.where((x == 0) | (y == 0), 0.0, x * y) if zero_wins else x * y
        if scale != 1:
            x = x * scale
        if rest:
            x = odd_sum(x, rest[0], mode)
        if saturates:
            x = saturate(x)
        if relu:
            x = np.where(x <= 0, 0.0, x)
        return kind.encode(kind.without_tiny(x, mode) if flush else x, mode)

    return result, flush


def _arithmetic(b: Binding) -> Action:
    function, flush = arithmetic(b, F32)
    return b.compute(function, *singles(b, len(b.srcs), flush))


def min_max(b: Binding, kind: Format) -> Callable[[Array, Array, Array], Array]:
    """From two values, and whether the least is wanted, to bits. Call it before binding sources."""
    nan_wins, xor_signs = b.flag("NAN"), b.flag("XORSIGN")
    # .XORSIGN takes the signs from before -x and |x|, so those are applied here.
    operands = b.srcs[:2]
    b.srcs[:2] = [
        modified(o, neg=False, select=o.select) if o.neg or o.abs else o for o in operands
    ]

    def result(x: Array, y: Array, least: Array) -> Array:
        left, right = map(with_signs, operands, (x, y))
        chosen = np.where(takes_first(left, right, least), left, right)
        if xor_signs:
            chosen = np.copysign(chosen, np.where(np.signbit(x) != np.signbit(y), -1.0, 1.0))
        if nan_wins:
            chosen = np.where(np.isnan(x) | np.isnan(y), np.nan, chosen)
        return kind.encode(chosen)

    return result


def _fmnmx(b: Binding) -> Action:
    return b.compute(min_max(b, F32), *singles(b, 2, b.flag("FTZ")), b.predicate(b.srcs[2]))


def _fsel(b: Binding) -> Action:
    reads = [b.single_bits(0), b.single_bits(1)]
    if b.flag("FTZ"):
        reads = [mapped(F32.flush, read) for read in reads]
    return b.compute(np.where, b.predicate(b.srcs[2]), *reads)


def _fset(b: Binding) -> Action:
    test, combine = b.choose(FLOAT_TESTS), b.choose(COMBINE)
    b.one_of(["BF"])
    return b.compute(
        lambda x, y, other: combine(test(x, y), other).astype(np.float32).view(np.uint32),
        *singles(b, 2, b.flag("FTZ")),
        b.predicate(b.srcs[2]),
    )


def _fsetp(b: Binding) -> Action:
    return set_predicates(b, b.choose(FLOAT_TESTS), *singles(b, 2, b.flag("FTZ")))


def _fchk(b: Binding) -> Action:
    """Whether a division needs its slow path. This says so more often than the hardware does."""

    def moderate(x: Array) -> Array:
        return np.asarray((np.abs(x) > 2.0**-40) & (np.abs(x) < 2.0**40))

    return b.compute(lambda x, y: ~(moderate(x) & moderate(y)), *singles(b, 2, flush=False))


def _dadd(b: Binding) -> Action:
    mode = b.rounding()

    def add(x: Array, y: Array) -> Array:
        return double_bits(x + y if mode == "RN" else double_fma(x, np.ones_like(x), y, mode), x, y)

    return b.compute(add, b.double(0), b.double(1))


def _dmul(b: Binding) -> Action:
    mode = b.rounding()

    def multiply(x: Array, y: Array, neutral: Array) -> Array:
        return double_bits(x * y if mode == "RN" else double_fma(x, y, neutral, mode), x, y)

    neutral = b.constant(np.float64(0.0 if mode == "RM" else -0.0))
    return b.compute(multiply, b.double(0), b.double(1), neutral)


def _dfma(b: Binding) -> Action:
    mode = b.rounding()
    return b.compute(
        lambda x, y, z: double_bits(double_fma(x, y, z, mode), x, z, y), *map(b.double, range(3))
    )


def _dsetp(b: Binding) -> Action:
    if not (extreme := b.one_of(("MIN", "MAX"), "")):
        return set_predicates(b, b.choose(FLOAT_TESTS), b.double(0), b.double(1))
    combine = b.choose(COMBINE)

    def results(x: Array, y: Array, other: Array) -> tuple[Array, Array]:
        """Whether to take the first source, and whether both are NaNs."""
        first = takes_first(x, y, extreme == "MIN")
        return combine(first, other), np.isnan(x) & np.isnan(y)

    return b.compute_all(results, b.double(0), b.double(1), b.predicate(b.srcs[2]))


OPERATIONS: Final[dict[str, Builder]] = {
    **dict.fromkeys(("FADD", "FMUL", "FFMA"), _arithmetic),
    "FMNMX": _fmnmx,
    "FSEL": _fsel,
    "FSET": _fset,
    "FSETP": _fsetp,
    "FCHK": _fchk,
    "DADD": _dadd,
    "DMUL": _dmul,
    "DFMA": _dfma,
    "DSETP": _dsetp,
}
