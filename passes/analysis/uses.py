"""How often each value is used."""

from __future__ import annotations

from collections import Counter

from gass.ir.function import Function
from gass.isa.operands import Reg


def count_uses(function: Function) -> Counter[Reg]:
    return Counter([reg for instr in function.instrs() for reg in instr.read()])
