"""PTX's `mov` and `cvt`."""

from __future__ import annotations

from typing import Final, NamedTuple

from gass.float_bits import float_bits, float_value
from gass.frontend.emitter import Emitter, constant, i32, width_of
from gass.frontend.ptx.lowering.floating import ROUNDINGS, directed, relu
from gass.frontend.ptx.use import KINDS, Use, lowers
from gass.ir.generic import bit_width, is_integer, type_of
from gass.isa.operands import Operand

_WHOLE_ROUNDINGS: Final = ("rni", "rzi", "rmi", "rpi")


@lowers("mov", sources=1)
def _move(use: Use) -> list[Operand]:
    e, kind, source = use.e, use.kind, use.argument(0)
    if use.choice(("v2", "v4"), ""):
        return use.vector(0)
    count = len(source) if isinstance(source, list) else use.results
    use.require(bit_width(kind) % count == 0)
    part = f"i{bit_width(kind) // count}" if count > 1 else kind
    if isinstance(source, list):
        return [e.pack(use.vector(0, part), kind)]
    return e.unpack(use.source(0), part)


@lowers("cvt", sources=(1, 2))
def _convert(use: Use) -> Operand:
    to, origin = use.type(-2), use.type(-1)
    if to in _FP8_PAIRS or origin in _FP8_PAIRS:
        return _convert_fp8(use, to, origin)
    if to == "tf32":
        return _to_tensor_float(use)
    if is_integer(KINDS[to]):
        return _to_integer(use, to)
    if is_integer(use.kind):
        use.flag("ftz")  # no integer is subnormal
        name = f"{use.sign}itofp.{directed(use.choice(ROUNDINGS, 'rn'))}"
        result = use.e.make(name, KINDS[to], use.source(0))
        return use.e.op("fcvt.sat", result) if use.flag("sat") else result
    return _between_floats(use, KINDS[to])


def _clamped(e: Emitter, x: Operand, sign: str, to_signed: bool, bits: int) -> Operand:
    """`x` limited to the range of an integer of `bits` bits."""
    most, source_bits = (1 << bits - to_signed) - 1, width_of(x) - (sign == "s")
    if sign == "s" and (not to_signed or bits < width_of(x)):
        x = e.op("smax", x, -most - 1 if to_signed else 0)
    return e.op(f"{sign}min", x, most) if most < (1 << source_bits) - 1 else x


def _to_integer(use: Use, to: str) -> Operand:
    e, x, kind, saturates = use.e, use.source(0), KINDS[to], use.flag("sat")
    if is_integer(use.kind):
        if saturates:
            x = _clamped(e, x, use.sign, to[0] == "s", bit_width(kind))
        return e.resize(x, kind, use.sign == "s")
    rounding = use.choice(_WHOLE_ROUNDINGS)[:2]
    mods = f"{'' if rounding == 'rz' else rounding}.{use.flag('ftz')}"
    result = e.make(f"fpto{'s' if to[0] == 's' else 'u'}i.{mods}", kind, x)
    if use.kind == "f64" and bit_width(kind) < 32:  # the top bit alone, as at the hardware's widths
        return e.select(e.compare("ord", x, x), result, 1 << bit_width(kind) - 1)
    return result


def _between_floats(use: Use, kind: str) -> Operand:
    e, lane = use.e, kind.removesuffix("x2")
    rounding = use.choice(ROUNDINGS + _WHOLE_ROUNDINGS, "rn")
    ftz, sat, positive, finite = map(use.flag, ("ftz", "sat", "relu", "satfinite"))
    results = []
    for x in use.sources(1 if lane == kind else 2):
        if rounding in _WHOLE_ROUNDINGS:
            x = e.op(f"fround.{rounding[:2]}.{ftz}", x)
        if finite:
            x = _limited(e, x, float_value(float_bits(float("inf"), lane) - 1, lane))
        if lane != use.kind or sat or (ftz and rounding in ROUNDINGS):
            x = e.make(f"fcvt.{directed(rounding) * (rounding in ROUNDINGS)}.{ftz}.{sat}", lane, x)
        results.append(x)
    result = e.pack(results[::-1], kind)
    return relu(e, result) if positive else result


def _limited(e: Emitter, x: Operand, most: float) -> Operand:
    """`x` clamped to plus or minus `most`; a NaN stays one."""
    excess = e.compare("ogt", e.op("fabs", x), most)
    return e.select(excess, e.op("copysign", constant(most, type_of(x)), x), x)


def _rounded_off(e: Emitter, bits: Operand, dropped: int) -> Operand:
    """Add what rounds to nearest, ties to even, once the low `dropped` bits are cut off."""
    odd = e.op("and", e.shift("lshr", bits, dropped), 1)
    return e.op("add", e.op("add", bits, odd), (1 << dropped - 1) - 1)


def _to_tensor_float(use: Use) -> Operand:
    """tf32 is f32 with the low 13 bits clear."""
    use.require(use.kind == "f32")
    e, x, rounding = use.e, use.source(0), use.choice(("rna", "rn", "rz"))
    x = relu(e, x) if use.flag("relu") else x
    x = _limited(e, x, float_value(0x7F7FE000, "f32")) if use.flag("satfinite") else x
    bits = e.bits(x)
    if rounding != "rz":
        bits = e.op("add", bits, 0x1000) if rounding == "rna" else _rounded_off(e, bits, 13)
    return e.op("and", e.select(e.compare("ord", x, x), bits, 0x7FFFFFFF), -0x2000)


class _Fp8Format(NamedTuple):
    fraction_bits: int
    bias: int
    largest: float


_FP8_PAIRS: Final = {"e4m3x2": _Fp8Format(3, 7, 448.0), "e5m2x2": _Fp8Format(2, 15, 57344.0)}


def _convert_fp8(use: Use, to: str, origin: str) -> Operand:
    e, positive = use.e, use.flag("relu")
    use.choice(("rn",))
    if origin in _FP8_PAIRS:
        use.require(to == "f16x2")
        halves = _from_fp8(e, e.resize(use.source(0), "i32"), origin)
        return relu(e, halves) if positive else halves
    use.require(use.flag("satfinite") and origin in ("f32", "f16x2"))
    if origin == "f32":
        values = use.sources(2)[::-1]
    else:
        values = [e.make("fcvt", "f32", half) for half in e.unpack(use.source(0), "f16")]
    low, high = (relu(e, x) if positive else x for x in values)
    if e.target.has_fp8:
        return e.resize(e.make(f"to_fp8.{to.removesuffix('x2')}", "i32", high, low), "i16")
    low, high = (_to_fp8(e, x, _FP8_PAIRS[to]) for x in (low, high))
    return e.resize(e.op("or.disjoint", low, e.shift("shl", high, 8)), "i16")


def _from_fp8(e: Emitter, pair: Operand, name: str) -> Operand:
    form = _FP8_PAIRS[name]
    if e.target.has_fp8:
        return e.make(f"from_fp8.{name.removesuffix('x2')}", "f16x2", pair)
    spread = e.op("prmt", pair, 0, 0x1404)  # each byte at the top of its half
    if form.bias == 15:
        return e.bitcast(spread, "f16x2")
    size = e.op("and", spread, 0x7F007F00)
    # All ones is the NaN: adding 1 to it alone carries into bit 15, which completes the exponent.
    nan = e.shift("lshr", e.op("and", e.op("add", size, 0x01000100), 0x80008000), 1)
    bits = e.op("or", e.op("or", e.shift("lshr", size, 1), nan), e.op("and", spread, 0x80008000))
    return e.op("fmul", e.bitcast(bits, "f16x2"), 2.0 ** (15 - form.bias))


def _to_fp8(e: Emitter, x: Operand, form: _Fp8Format) -> Operand:
    size, dropped = e.op("fmin", e.op("fabs", x), form.largest), 23 - form.fraction_bits
    rebiased = e.op("sub", e.bits(size), 127 - form.bias << 23)
    normal = e.shift("lshr", _rounded_off(e, rebiased, dropped), dropped)
    steps = e.op("fmul", size, 2.0 ** (form.bias - 1 + form.fraction_bits))
    tiny = e.compare("olt", size, 2.0 ** (1 - form.bias))
    code = e.select(tiny, e.make("fptoui.rn", "i32", steps), normal)
    sign = e.op("and", e.shift("lshr", e.bits(x), 24), 0x80)
    return e.select(e.compare("ord", x, x), e.op("or", code, sign), 0x7F)


_PACKED_INTEGERS: Final = ("u2", "s2", "u4", "s4")


@lowers("cvt.pack.sat", sources=(2, 3), implied="s32 b32")
def _pack_integers(use: Use) -> Operand:
    e, to = use.e, use.choice(_PACKED_INTEGERS, "") or use.type(0)
    bits = int(to[1:])
    result = use.source(2, "i32") if bits < 16 else i32(0)
    for position in range(2):
        field = _clamped(e, use.source(position, "i32"), "s", to[0] == "s", bits)
        result = e.op("or", e.shift("shl", result, bits), e.op("and", field, (1 << bits) - 1))
    return result
