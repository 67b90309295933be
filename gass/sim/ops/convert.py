"""Conversions between floating-point formats and integers."""

from __future__ import annotations

import sys
from typing import Final

import numpy as np

from gass.sim.binding import WORD, Action, Binding, Builder, Reader, mapped, with_signs
from gass.sim.faults import unmodelled
from gass.sim.floats import (
    BF16,
    E4M3,
    E5M2,
    F16,
    F32,
    TF32,
    TO_INTEGER,
    Array,
    Format,
    double_bits,
    double_fma,
    odd_sum,
)
from gass.sim.ops.floating import singles

# None stands for a double, which needs no narrowing.
_FLOATS: Final = {"F16": F16, "BF16": BF16, "F32": F32, "F64": None}
_PACKED: Final = {"F16": F16, "BF16": BF16, "TF32": TF32, "E4M3": E4M3, "E5M2": E5M2, "F32": F32}
_INTEGERS: Final = {
    f"{sign}{8 * size}": np.dtype(f"{code}{size}")
    for sign, code in (("S", "i"), ("U", "u"))
    for size in (1, 2, 4, 8)
}
_TO_WHOLE: Final = {"": "RN", "FLOOR": "RM", "CEIL": "RP", "TRUNC": "RZ"}
_PACKINGS: Final = (
    "PACK_AB",
    "PACK_B",
    "UNPACK_B",
    "MERGE_C",
    "PACK_AB_MERGE_C",
    "UNPACK_B_MERGE_C",
)
_PART_SHIFTS: Final = {"": 0, "B1": 8, "B2": 16, "B3": 24, "H1": 16}


def _part(b: Binding, index: int) -> Reader:
    """A source word, shifted down to the part that it selects."""
    operand = b.srcs[index]
    if operand.select not in _PART_SHIFTS:
        raise unmodelled(f"the selector .{operand.select} on {b.op}")
    shift = np.uint32(_PART_SHIFTS[operand.select])
    return mapped(lambda bits: bits >> shift, b.raw(operand))


def float_source(b: Binding, kind: Format | None, flush: bool, index: int = 0) -> Reader:
    if kind is None:
        return mapped(_flush_doubles, b.double(index)) if flush else b.double(index)
    bits = mapped(kind.flush, _part(b, index)) if flush else _part(b, index)
    operand = b.srcs[index]
    return mapped(lambda words: with_signs(operand, kind.decode(words)), bits)


def _flush_doubles(values: Array) -> Array:
    return np.where(np.abs(values) < sys.float_info.min, np.copysign(0.0, values), values)


def _float_bits(values: Array, kind: Format | None, mode: str = "RN") -> Array:
    return double_bits(values, values) if kind is None else kind.encode(values, mode)


def _f2f(b: Binding) -> Action:
    flush, result, source, mode = b.flag("FTZ"), b.choose(_FLOATS), b.choose(_FLOATS), b.rounding()

    def convert(values: Array) -> Array:
        bits = _float_bits(values, result, mode)
        if result is None:
            return bits
        if source is None:
            bits = np.where(np.isnan(values), result.narrowed_nan(values), bits)
        return result.flush(bits) if flush else bits

    return b.compute(convert, float_source(b, source, flush))


def _frnd(b: Binding) -> Action:
    kind, whole = b.choose(_FLOATS, "F32"), TO_INTEGER[b.choose(_TO_WHOLE, "")]
    return b.compute(lambda x: _float_bits(whole(x), kind), float_source(b, kind, b.flag("FTZ")))


def _f2i(b: Binding) -> Action:
    result, kind = b.choose(_INTEGERS, "S32"), b.choose(_FLOATS, "F32")
    whole, limits = TO_INTEGER[b.choose(_TO_WHOLE, "")], np.iinfo(result)
    for_nan = np.uint64(0 if b.flag("NTZ") else 1 << limits.bits - 1)

    def convert(values: Array) -> Array:
        values = np.maximum(whole(values), float(limits.min))
        too_large = values >= float(limits.max)
        integers = np.where(too_large, result.type(limits.max), values.astype(result))
        return np.where(np.isnan(values), for_nan, integers.astype(np.uint64))

    return b.compute(convert, float_source(b, kind, b.flag("FTZ")))


def _i2f(b: Binding) -> Action:
    result, source, mode = b.choose(_FLOATS, "F32"), b.choose(_INTEGERS, "S32"), b.rounding()
    b.check(b.srcs[0], selects=_PART_SHIFTS)
    if source.itemsize < 8:
        return b.compute(
            lambda x: _float_bits(x.astype(source).astype(np.float64), result, mode), _part(b, 0)
        )

    def convert(bits: Array) -> Array:
        """Each half is exact as a double, so adding them rounds just once."""
        high = (bits >> WORD).astype(f"{source.kind}4") * 2.0**32
        low = bits.astype(np.uint32).astype(np.float64)
        if result is None:
            return double_bits(double_fma(high, np.ones_like(high), low, mode) + 0.0)
        return result.encode(odd_sum(high, low), mode)

    return b.compute(convert, b.bits(0, 8))


def _merged(b: Binding) -> Reader:
    """The last source of a packing conversion, which goes above the new fields."""
    b.check(b.srcs[-1], selects=["H1"])
    return _part(b, -1)


def _f2fp(b: Binding) -> Action:
    """One or two numbers into a register, the first above the second. UNPACK finds two in B."""
    result, source = b.choose(_PACKED, "F16"), b.choose(_PACKED, "F32")
    relu, finite, mode = b.flag("RELU"), b.flag("SATFINITE"), b.rounding()
    shape = b.one_of(_PACKINGS)

    def narrow(values: Array) -> Array:
        if relu:
            values = np.where(values <= 0, 0.0, values)
        if finite:
            values = np.clip(values, -result.largest, result.largest)
        return result.encode(values, mode)

    first = float_source(b, source, flush=False)
    if shape == "PACK_B":
        return b.compute(lambda x: narrow(x) << 32 - result.width, first)
    if shape == "MERGE_C":
        return b.compute(lambda x, rest: narrow(x) | rest << 16, first, _merged(b))
    if shape.startswith("UNPACK"):
        high, low = mapped(lambda bits: source.decode(bits >> source.width), _part(b, 0)), first
    else:
        high, low = first, float_source(b, source, flush=False, index=1)
    merged = _merged(b) if shape.endswith("MERGE_C") else b.constant(np.uint32(0))
    return b.compute(
        lambda x, y, rest: narrow(x) << result.width | narrow(y) | rest << 16, high, low, merged
    )


def _narrow_type(b: Binding) -> tuple[int, int, int]:
    """The width and the range of a saturating conversion's result."""
    name = b.one_of([f"{sign}{bits}" for sign in "SU" for bits in (2, 4, 8, 16)])
    bits, relu = int(name[1:]), b.flag("RELU") or b.flag("SATRELU")
    if b.one_of(("S32", "F32")) == "S32" and not relu:
        b.one_of(["SAT"])
    low = -(1 << bits - 1) if name[0] == "S" else 0
    return bits, 0 if relu else low, low + (1 << bits) - 1


def _i2i(b: Binding) -> Action:
    _, low, high = _narrow_type(b)
    return b.compute(lambda x: np.clip(x, low, high), b.integer(0, signed=True))


def _pack_integers(b: Binding) -> Action:
    """I2IP from integers, and F2IP from singles."""
    bits, low, high = _narrow_type(b)

    def pack(x: Array, y: Array, rest: Array) -> Array:
        x, y = (np.clip(value, low, high).astype(np.int64) & (1 << bits) - 1 for value in (x, y))
        return np.asarray((rest.astype(np.int64) << bits | x) << bits | y)

    if b.op == "I2IP":
        return b.compute(pack, b.integer(0, signed=True), b.integer(1, signed=True), _merged(b))
    b.one_of(["NTZ"])
    whole = TO_INTEGER[b.choose(_TO_WHOLE, "")]
    sources = [mapped(lambda x: whole(np.nan_to_num(x)), read) for read in singles(b, 2, False)]
    return b.compute(pack, *sources, _merged(b))


OPERATIONS: Final[dict[str, Builder]] = {
    "F2F": _f2f,
    "FRND": _frnd,
    "F2I": _f2i,
    "I2F": _i2f,
    "I2FP": _i2f,
    "F2FP": _f2fp,
    "I2I": _i2i,
    "I2IP": _pack_integers,
    "F2IP": _pack_integers,
}
