"""Undefined values: LLVM's `undef` and `poison`, and a PTX register that has not been written.

While a function is translated, each is a zero that equals no other, so that a phi can tell it from
a real zero and take `UNDEF` instead. Every other use gets the real zero in the end.
"""

from __future__ import annotations

from functools import cache

from gass.ir.function import Function
from gass.isa.operands import Imm, Operand, distinct_zero

_ZEROS: dict[Operand, Operand] = {}
"""For each undefined value, the real zero of its type."""


@cache
def undefined(kind: str) -> Imm:
    value = distinct_zero(kind)
    _ZEROS[value] = Imm(0, kind)
    return value


def is_undefined(value: Operand) -> bool:
    return value in _ZEROS


def zero_undefined(function: Function) -> None:
    """The last step in translating a function."""
    values = _ZEROS.keys()
    for instr in function.instrs() if values else ():
        if not values.isdisjoint(instr.srcs):
            instr.srcs = [_ZEROS.get(source, source) for source in instr.srcs]
