"""PTX's floating-point arithmetic. `integers` sends here the opcodes that the two share."""

from __future__ import annotations

from typing import Final

from gass.frontend import approximate, expansions
from gass.frontend.emitter import Emitter
from gass.frontend.ptx.use import Use, lowers
from gass.ir.generic import is_integer, type_of
from gass.isa.operands import Operand

ROUNDINGS: Final = ("rn", "rz", "rm", "rp")

_CLASSES: Final = {
    "finite": expansions.NORMAL | expansions.SUBNORMAL | expansions.ZERO,
    "infinite": expansions.INFINITE,
    "number": expansions.NORMAL | expansions.SUBNORMAL | expansions.ZERO | expansions.INFINITE,
    "notanumber": expansions.NAN,
    "normal": expansions.NORMAL | expansions.ZERO,
    "subnormal": expansions.SUBNORMAL,
}


def directed(rounding: str) -> str:
    """A rounding as a generic modifier: to nearest is the default, and goes unsaid."""
    return "" if rounding == "rn" else rounding


def relu(e: Emitter, x: Operand) -> Operand:
    return e.op("fmaximum", x, 0.0)


def flushed(use: Use, x: Operand) -> Operand:
    return use.e.op("fadd.ftz", x, -0.0) if use.flag("ftz") else x


def arithmetic(use: Use) -> Operand:
    """`add`, `sub` and `mul`. Only one that names no rounding may be fused."""
    rounding = use.choice(ROUNDINGS, "")
    contract = "contract" if use.fmad and not rounding else ""
    mods = f"{directed(rounding)}.{use.flag('ftz')}.{use.flag('sat')}.{contract}"
    return use.e.op(f"f{use.opcode}.{mods}", *use.sources(2))


@lowers("fma", sources=3)
def fused(use: Use) -> Operand:
    use.require(not is_integer(use.kind))
    mods = f"{directed(use.choice(ROUNDINGS, 'rn'))}.{use.flag('ftz')}.{use.flag('sat')}"
    result = use.e.op(f"fma.{mods}.{use.flag('oob')}", *use.sources(3))
    return relu(use.e, result) if use.flag("relu") else result


def sign_operation(use: Use) -> Operand:
    """`abs` and `neg`."""
    return flushed(use, use.e.op(f"f{use.opcode}", use.source(0)))


def extreme(use: Use) -> Operand:
    """`min` and `max`."""
    e, (a, b) = use.e, use.sources(2)
    name = f"f{use.opcode}{'imum' if use.flag('NaN') else ''}.{use.flag('ftz')}"
    if not (use.flag("xorsign") and use.flag("abs")):
        return e.op(name, a, b)
    size = e.bits(e.op(name, e.op("fabs", a), e.op("fabs", b)))
    sign_bits = {"f32": 0x80000000, "f16x2": 0x80008000, "bf16x2": 0x80008000}.get(use.kind, 0x8000)
    signs = e.op("and", e.op("xor", e.bits(a), e.bits(b)), sign_bits)
    result = e.bitcast(e.op("or", size, signs), use.kind)
    return e.op(name, result, result)  # which takes the sign off a NaN again


def divide(use: Use) -> Operand:
    a, b = use.sources(2)
    mode, ftz = use.choice((*ROUNDINGS, "approx", "full")), use.flag("ftz")
    if mode in ROUNDINGS:
        return use.e.op(f"fdiv.{directed(mode)}.{ftz}", a, b)
    use.require(use.kind == "f32")
    expand = approximate.divide if mode == "approx" else approximate.divide_full_range
    return expand(use.e, a, b, bool(ftz))


@lowers(*approximate.FUNCTIONS, sources=1)
def _function(use: Use) -> Operand:
    e, name, x = use.e, use.opcode, use.source(0)
    use.require(not is_integer(use.kind))
    mode = use.choice((*ROUNDINGS, "approx") if name in ("rcp", "sqrt") else ("approx",))
    ftz = use.flag("ftz")
    if mode != "approx" and name == "sqrt":
        return e.op(f"fsqrt.{directed(mode)}.{ftz}", x)
    if mode != "approx":
        ftz *= use.kind == "f32"  # PTX allows it on the exact reciprocal of an f64, to no effect
        return e.op(f"fdiv.{directed(mode)}.{ftz}", use.value(1.0, use.kind), x)
    if type_of(x) == "f64":
        use.require(name == "rsqrt" or (name == "rcp" and ftz))
        return approximate.of_high_word(e, name[:3], x) if ftz else approximate.rsqrt_double(e, x)
    flush = bool(ftz) or use.kind.startswith("f16")  # no half is subnormal as an f32
    return expansions.in_single(e, lambda wide: approximate.FUNCTIONS[name](e, wide, flush), x)


@lowers("copysign", sources=2)
def _copy_sign(use: Use) -> Operand:
    use.require(use.kind in ("f32", "f64"))
    return use.e.op("copysign", use.source(1), use.source(0))


@lowers("testp", sources=1)
def _test(use: Use) -> Operand:
    use.require(use.kind in ("f32", "f64"))
    return expansions.is_class(use.e, use.source(0), _CLASSES[use.choice(_CLASSES)])
