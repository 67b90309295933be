"""Make `sat` a step of its own wherever no instruction does it on the way.

Clamping after rounding is the same as before it, since every format has 0 and 1.
"""

from __future__ import annotations

from typing import Final

from gass.ir.builder import Builder
from gass.ir.function import Function
from gass.ir.generic import type_of
from gass.isa.instruction import Instr
from gass.passes.context import Context
from gass.passes.generic.legalise.rewrite import Results, named, rewrite

_SATURATE_IN_F32: Final = frozenset({"fadd", "fsub", "fmul", "fma", "fcvt"})
_OPERATIONS: Final = _SATURATE_IN_F32 | {"sitofp", "uitofp", "fround"}


def expand_saturation(function: Function, context: Context) -> None:
    rewrite(function, _OPERATIONS, _expand)


def _expand(b: Builder, instr: Instr) -> Results:
    if "sat" not in instr.mods:
        return None
    to, origin = type_of(instr.defs[0]), type_of(instr.srcs[0])
    if to not in ("f32", "f64") or (to == origin == "f32" and instr.op in _SATURATE_IN_F32):
        return None
    x = b.emit(named(instr.op, *(mod for mod in instr.mods if mod != "sat")), *instr.srcs, to=to)
    if to == "f32":
        return b.emit("fcvt.sat", x, to=to)
    return b.select(b.fcmp("ogt", x, 0.0), b.select(b.fcmp("olt", x, 1.0), x, 1.0), 0.0)
