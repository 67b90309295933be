"""Do in f32 what the target cannot do in f16 or bf16, with the result of a single rounding.

Rounding twice in one direction is the same as rounding once. So is rounding twice to nearest for
add, subtract, multiply, divide and square root, since f32 has more than twice the digits of either
format (Figueroa, 1995). Elsewhere the first rounding goes to odd, which keeps the fact that the
result was inexact (Boldo and Melquiond, 2008).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from gass.ir.builder import Builder, constant
from gass.ir.floats import FORMATS, PAIRS, rounding_mode
from gass.ir.function import Function
from gass.ir.generic import bit_width, type_of
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand
from gass.isa.target import Target
from gass.passes.context import Context
from gass.passes.generic.legalise.float_division import divide_widened
from gass.passes.generic.legalise.floats import has_extremes
from gass.passes.generic.legalise.rewrite import Results, named, rewrite

_HALVES: Final = frozenset({"f16", "bf16", *PAIRS})
_F16_OPERATIONS: Final = frozenset({"fadd", "fsub", "fmul", "fma", "fcmp"})
_EXTREMES: Final = frozenset({"fmin", "fmax", "fminimum", "fmaximum"})
_CONVERSIONS: Final = frozenset({"fcvt", "fptosi", "fptoui", "sitofp", "uitofp"})
_NEVER_NATIVE: Final = frozenset({"fdiv", "frem", "fsqrt", "fround", "mufu"})
_OPERATIONS: Final = _F16_OPERATIONS | _EXTREMES | _CONVERSIONS | _NEVER_NATIVE


def widen_halves(function: Function, context: Context) -> None:
    def rule(b: Builder, instr: Instr) -> Results:
        to = type_of(instr.defs[0])
        if to not in _HALVES and type_of(instr.srcs[0]) not in _HALVES:
            return None
        return _Halves(b, context.target, instr).lower(instr.srcs, to)

    rewrite(function, _OPERATIONS, rule)


class _Halves:
    def __init__(self, b: Builder, target: Target, instr: Instr) -> None:
        self.b, self.target, self.op, self.mods = b, target, instr.op, instr.mods
        self.mode = rounding_mode(instr.mods)

    def lower(self, sources: Sequence[Operand], to: str) -> Operand:
        b, op, type_ = self.b, self.op, type_of(sources[0])
        if self._is_native(op, type_, to):
            return b.emit(named(op, *self.mods), *sources, to=to)
        if to in PAIRS:
            lanes = zip(*(b.unpack(source, PAIRS[type_]) for source in sources))
            return b.pack(to, *[self.lower(lane, PAIRS[to]) for lane in lanes])
        return self._through_f32(sources, to)

    def _is_native(self, op: str, type_: str, to: str) -> bool:
        half = type_ if type_ in _HALVES else to
        is_bf16 = half.startswith("b")
        if op == "fcvt":
            others = {type_, to} - {half}
            if "sat" in self.mods or "ftz" in self.mods:
                return False
            if others != {"f32"}:
                return others == {"f64"} and half == "f16"
            return to != "bf16" or op in self.target.bf16_operations
        if self.mode != "rn" or (is_bf16 and ("sat" in self.mods or "ftz" in self.mods)):
            return False
        if op in _EXTREMES:
            return has_extremes(self.target)
        return op in (self.target.bf16_operations if is_bf16 else _F16_OPERATIONS)

    def _through_f32(self, sources: Sequence[Operand], to: str) -> Operand:
        b, op = self.b, self.op
        # A bf16 is subnormal just when its f32 is. An f16 is flushed apart, but never by `fcvt`.
        flushes_f16 = op != "fcvt" and "ftz" in self.mods and type_of(sources[0]) == "f16"
        mods = [mod for mod in self.mods if mod != "contract"]
        if flushes_f16:
            sources = [b.emit("fadd.ftz", x, -0.0) for x in sources]
        wide = [self._widened(x) if type_of(x) in _HALVES else x for x in sources]
        if to not in _HALVES:
            return b.emit(named(op, *mods), *wide, to=to)
        mods = [mod for mod in mods if mod != "sat"]
        if op == "fdiv" and to == "f16":
            result = divide_widened(b, *wide)
        elif self.mode == "rn" and _would_round_twice(op, type_of(wide[0]), to):
            mods = [mod for mod in mods if mod != "rn"]
            down, up = (b.emit(named(op, way, *mods), *wide, to="f32") for way in ("rm", "rp"))
            result = b.select(b.resize(b.bitcast(down, "i32"), "i1"), down, up)
        else:
            result = b.emit(named(op, *mods), *wide, to="f32")
        if "sat" in self.mods:
            result = b.emit("fcvt.sat", result, to="f32")
        result = self._narrowed(result, to)
        return b.emit("fadd.ftz", result, -0.0) if flushes_f16 else result

    def _widened(self, x: Operand) -> Operand:
        if isinstance(x, Imm):
            return constant(FORMATS[x.kind].decode(x.value), "f32")
        return self.b.emit("fcvt", x, to="f32")

    def _narrowed(self, x: Operand, to: str) -> Operand:
        b = self.b
        if to == "f16" or "fcvt" in self.target.bf16_operations:
            return b.emit(named("fcvt", self.mode), x, to=to)
        # A bf16 is an f32's high half: add what makes the low half carry when it should round up.
        raw: Operand = b.bitcast(x, "i32")
        if self.mode == "rn":
            raw = b.add(b.add(raw, 0x7FFF), b.and_(b.lshr(raw, 16), 1))
        elif self.mode != "rz":
            away = b.icmp("slt" if self.mode == "rm" else "sge", raw, 0)
            raw = b.select(away, b.add(raw, 0xFFFF), raw)
        high = b.select(b.fcmp("uno", x, x), FORMATS[to].nan, b.lshr(raw, 16))
        return b.emit("bitcast", high, to=to)


def _would_round_twice(op: str, source: str, to: str) -> bool:
    """Whether going through the nearest f32 could miss the nearest `to`."""
    if op in ("sitofp", "uitofp"):  # an integer that f32 cannot hold overflows f16 either way
        return to == "bf16" and bit_width(source) > FORMATS["f32"].precision
    return op == "fma" or source == "f64"
