"""LLVM's own intrinsics, those that are not particular to GPUs."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Final

from gass.errors import CompileError
from gass.frontend import approximate, expansions
from gass.frontend.emitter import FALSE, constant, width_of
from gass.frontend.llvm.arithmetic import allows
from gass.frontend.llvm.scope import CALLS, Parts, Scope, rule
from gass.frontend.llvm.syntax import Statement
from gass.ir.generic import type_of
from gass.isa.operands import Imm, Operand

# Intrinsics that are one generic operation, each with its number of sources. More are only hints.
_DIRECT: Final = {
    **{name: (name, 2) for name in ("smin", "smax", "umin", "umax", "copysign")},
    **{"abs": ("abs", 1), "ctpop": ("popc", 1), "ctlz": ("clz", 1), "cttz": ("ctz", 1)},
    **{"bitreverse": ("brev", 1), "bswap": ("bswap", 1), "fabs": ("fabs", 1)},
    **dict.fromkeys(["fma", "fmuladd"], ("fma", 3)),
    **dict.fromkeys(["minnum", "minimumnum"], ("fmin", 2)),
    **dict.fromkeys(["maxnum", "maximumnum"], ("fmax", 2)),
    **{"minimum": ("fminimum", 2), "maximum": ("fmaximum", 2)},
    **dict.fromkeys(["rint", "nearbyint", "roundeven"], ("fround.rn", 1)),
    **{"floor": ("fround.rm", 1), "ceil": ("fround.rp", 1), "trunc": ("fround.rz", 1)},
}
_ON_PAIRS: Final = frozenset({"fabs", "fma", "fmin", "fmax"})
_ON_HALVES: Final = frozenset({"fma", "fmin", "fmax", "fminimum", "fmaximum"})
_NEVER_FLUSH: Final = frozenset({"fabs", "copysign"})


def _family(call: Statement, position: int = 1) -> str:
    """`smin`, for `@llvm.smin.i32`."""
    return call.callee.split(".")[position]


@rule(CALLS, *(f"llvm.{name}" for name in _DIRECT))
def _direct(scope: Scope, call: Statement) -> Parts:
    op, count = _DIRECT[_family(call)]
    name = op if op in _NEVER_FLUSH else f"{op}.{scope.ftz(call.type.kind, op in _ON_HALVES)}"
    return scope.lanewise(call, lambda *srcs: scope.op(name, *srcs[:count]), op in _ON_PAIRS)


@rule(CALLS, "llvm.assume", "llvm.lifetime.start", "llvm.lifetime.end", "llvm.sideeffect")
@rule(CALLS, "llvm.experimental.noalias.scope.decl", "llvm.invariant.end", "llvm.prefetch")
@rule(CALLS, "llvm.invariant.start", "llvm.stacksave", "llvm.stackrestore", "llvm.var.annotation")
@rule(CALLS, "llvm.fake.use", "llvm.pseudoprobe", "llvm.donothing")
def _hint(scope: Scope, call: Statement) -> Parts:
    return [Imm(0, kind) for kind in call.type.parts]


@rule(CALLS, "llvm.expect", "llvm.ssa.copy", "llvm.arithmetic.fence", "llvm.annotation")
@rule(CALLS, "llvm.launder.invariant.group", "llvm.strip.invariant.group", "llvm.ptr.annotation")
@rule(CALLS, "llvm.expect.with.probability")
def _identity(scope: Scope, call: Statement) -> Parts:
    return scope.parts(call.operands[0])


@rule(CALLS, "llvm.trap", "llvm.ubsantrap", "llvm.debugtrap")
def _trap(scope: Scope, call: Statement) -> Parts:
    scope.leave("trap")
    return []


@rule(CALLS, "llvm.readcyclecounter", "llvm.readsteadycounter")
def _counter(scope: Scope, call: Statement) -> Parts:
    return [scope.make("clock.global" if "steady" in call.callee else "clock", "i64")]


@rule(CALLS, "llvm.ptrmask")
def _mask_pointer(scope: Scope, call: Statement) -> Parts:
    return scope.lanewise(call, lambda p, mask: scope.op("and", p, scope.resize(mask, type_of(p))))


# Integers


@rule(CALLS, "llvm.fshl", "llvm.fshr")
def _funnel_shift(scope: Scope, call: Statement) -> Parts:
    def compute(high: Operand, low: Operand, amount: Operand) -> Operand:
        if (bits := width_of(high)) & (bits - 1):
            amount = scope.op("urem", amount, bits)
        return scope.op(_family(call), high, low, scope.resize(amount, "i32"))

    return scope.lanewise(call, compute)


_CHECKED: Final = [sign + op for sign in "su" for op in ("add", "sub", "mul")]


@rule(CALLS, *(f"llvm.{name}.with.overflow" for name in _CHECKED))
def _with_overflow(scope: Scope, call: Statement) -> Parts:
    lanes = zip(*map(scope.parts, call.operands))
    results = [expansions.with_overflow(scope, _family(call), a, b) for a, b in lanes]
    return [value for value, _ in results] + [overflow for _, overflow in results]


@rule(CALLS, *(f"llvm.{sign}{op}.sat" for sign in "su" for op in ("add", "sub", "shl")))
def _saturating(scope: Scope, call: Statement) -> Parts:
    return scope.lanewise(call, partial(expansions.saturating, scope, _family(call)))


@rule(CALLS, "llvm.scmp", "llvm.ucmp")
def _three_way_compare(scope: Scope, call: Statement) -> Parts:
    sign, kind = _family(call)[0], call.type.kind

    def compute(a: Operand, b: Operand) -> Operand:
        greater = scope.resize(scope.compare(f"{sign}gt", a, b), kind)
        return scope.select(scope.compare(f"{sign}lt", a, b), constant(-1, kind), greater)

    return scope.lanewise(call, compute)


# Across a vector's lanes. LLVM's loop vectoriser brings these into code that had no vectors.


_REDUCING: Final = "add mul and or xor smin smax umin umax fadd fmul fmin fmax fminimum fmaximum"


@rule(CALLS, *(f"llvm.vector.reduce.{name}" for name in _REDUCING.split()))
def _reduce(scope: Scope, call: Statement) -> Parts:
    lanes = [lane for operand in call.operands for lane in scope.lanes(operand)]
    name = f"{_family(call, 3)}.{scope.ftz(call.type.kind)}"
    return [reduce(lambda a, b: scope.op(name, a, b), lanes)]


@rule(CALLS, "llvm.experimental.cttz.elts")
def _first_set_lane(scope: Scope, call: Statement) -> Parts:
    lanes, kind = scope.lanes(call.operands[0]), call.type.kind
    first: Operand = constant(len(lanes), kind)
    for index, lane in reversed(list(enumerate(lanes))):
        is_set = lane if type_of(lane) == "i1" else scope.compare("ne", lane, 0)
        first = scope.select(is_set, constant(index, kind), first)
    return [first]


@rule(CALLS, "llvm.experimental.vector.extract.last.active")
def _last_active_lane(scope: Scope, call: Statement) -> Parts:
    values, mask, (last,) = map(scope.lanes, call.operands)
    for value, active in zip(values, mask):
        last = scope.select(active, value, last)
    return [last]


@rule(CALLS, "llvm.get.active.lane.mask")
def _lanes_below_count(scope: Scope, call: Statement) -> Parts:
    base, count = map(scope.scalar, call.operands)
    left = scope.op("sub", scope.op("umax", count, base), base)  # `base` plus a lane might wrap
    most = (1 << width_of(left)) - 1
    return [scope.compare("ugt", left, min(lane, most)) for lane in range(call.type.count)]


@rule(CALLS, "llvm.stepvector")
def _lane_numbers(scope: Scope, call: Statement) -> Parts:
    lanes: Parts = [constant(lane, call.type.kind) for lane in range(call.type.count)]
    return scope.from_lanes(lanes, call.type)


# Floats


def _in_single(scope: Scope, call: Statement, compute: Callable[[Operand], Operand]) -> Parts:
    if call.type.kind == "f64":
        raise CompileError(f"{call.callee[1:]} is not supported: call libdevice")
    return scope.lanewise(call, partial(expansions.in_single, scope, compute))


@rule(CALLS, "llvm.sqrt")
def _square_root(scope: Scope, call: Statement) -> Parts:
    if call.type.kind == "f32" and allows(call, "afn"):
        return scope.lanewise(call, lambda x: approximate.sqrt(scope, x, scope.flushes))
    return scope.lanewise(call, lambda x: scope.op(f"fsqrt.{scope.ftz(call.type.kind)}", x))


# Each as the hardware's function, with factors for its argument and its result.
_APPROXIMATED: Final = {
    **{name: (name, 1.0, 1.0) for name in ("sin", "cos", "tanh")},
    **{"exp2": ("ex2", 1.0, 1.0), "exp": ("ex2", 1 / math.log(2), 1.0)},
    **{"log2": ("lg2", 1.0, 1.0), "log": ("lg2", 1.0, math.log(2))},
}


@rule(CALLS, *(f"llvm.{name}" for name in _APPROXIMATED))
def _approximated(scope: Scope, call: Statement) -> Parts:
    name, before, after = _APPROXIMATED[_family(call)]
    if _family(call) != "exp2" and not allows(call, "afn"):
        raise CompileError(f"{call.callee[1:]} is supported only with `afn`: call libdevice")

    def compute(x: Operand) -> Operand:
        x = x if before == 1 else scope.op("fmul", x, before)
        x = approximate.FUNCTIONS[name](scope, x, scope.flushes)
        return x if after == 1 else scope.op("fmul", x, after)

    return _in_single(scope, call, compute)


@rule(CALLS, "llvm.round")
def _round(scope: Scope, call: Statement) -> Parts:
    return scope.lanewise(call, partial(expansions.round_away, scope))


@rule(CALLS, "llvm.lround", "llvm.llround", "llvm.lrint", "llvm.llrint")
def _round_to_integer(scope: Scope, call: Statement) -> Parts:
    kind = call.type.kind
    if "rint" in call.callee:
        return scope.lanewise(call, lambda x: scope.make("fptosi.rn", kind, x))
    return scope.lanewise(
        call, lambda x: scope.make("fptosi", kind, expansions.round_away(scope, x))
    )


@rule(CALLS, "llvm.fptosi.sat", "llvm.fptoui.sat")
def _convert_saturating(scope: Scope, call: Statement) -> Parts:
    def compute(x: Operand) -> Operand:
        converted = scope.make(_family(call), call.type.kind, x)
        return scope.select(scope.compare("ord", x, x), converted, 0)

    return scope.lanewise(call, compute)


@rule(CALLS, "llvm.canonicalize")
def _canonicalise(scope: Scope, call: Statement) -> Parts:
    return scope.lanewise(call, lambda x: scope.op(f"fmul.{scope.ftz(call.type.kind)}", x, 1.0))


@rule(CALLS, "llvm.convert.from.fp16")
def _from_half_bits(scope: Scope, call: Statement) -> Parts:
    return [
        scope.make("fcvt", call.type.kind, scope.bitcast(scope.scalar(call.operands[0]), "f16"))
    ]


@rule(CALLS, "llvm.convert.to.fp16")
def _to_half_bits(scope: Scope, call: Statement) -> Parts:
    return [scope.bits(scope.make("fcvt", "f16", scope.scalar(call.operands[0])))]


@rule(CALLS, "llvm.is.fpclass")
def _is_class(scope: Scope, call: Statement) -> Parts:
    def compute(x: Operand, classes: Imm) -> Operand:
        return expansions.is_class(scope, x, classes.value) if classes.value else FALSE

    return scope.lanewise(call, compute)


@rule(CALLS, "llvm.ldexp")
def _ldexp(scope: Scope, call: Statement) -> Parts:
    return scope.lanewise(call, partial(expansions.ldexp, scope))


@rule(CALLS, "llvm.frexp")
def _frexp(scope: Scope, call: Statement) -> Parts:
    fraction_type, exponent_type = call.type.members
    results = [expansions.frexp(scope, x) for x in scope.lanes(call.operands[0])]
    fractions = scope.from_lanes([fraction for fraction, _ in results], fraction_type)
    return fractions + [scope.resize(power, exponent_type.kind, True) for _, power in results]


@rule(CALLS, "llvm.powi")
def _integer_power(scope: Scope, call: Statement) -> Parts:
    def compute(base: Operand, power: Operand) -> Operand:
        one = constant(1.0, type_of(base))
        size = scope.op("abs", power)
        result: Operand = one
        bits = width_of(power)
        if isinstance(power, Imm):
            size = Imm(min(power.value, (1 << bits) - power.value), power.kind)
            bits = size.value.bit_length()
        for bit in range(bits):
            if isinstance(size, Imm):
                wanted: Operand = Imm(size.value >> bit & 1, "i1")
            else:
                wanted = scope.compare("ne", scope.op("and", size, 1 << bit), 0)
            result = scope.select(wanted, scope.op("fmul", result, base), result)
            base = scope.op("fmul", base, base)
        return scope.select(scope.compare("slt", power, 0), scope.op("fdiv", one, result), result)

    return scope.lanewise(call, compute)
