"""Calls to the driver's functions, as machine IR has them until `passes.lower.calls`.

    results = CALL address, arguments        or CALL.NORETURN, for a failed assertion

Each operand is one word: a register, a number or a constant. The passes between see an instruction
with effects, which leaves other registers alone. What the warp shares is another matter: the callee
may let other lanes run while it has overwritten uniform registers and barriers, so a kernel with
such calls keeps to the few that the callee spares.
"""

from __future__ import annotations

from typing import Final

from gass.ir.function import Function
from gass.isa.instruction import Instr

NORETURN: Final = ("NORETURN",)


def is_returning_call(instr: Instr) -> bool:
    """The lanes that make one may come back apart."""
    return instr.opcode.is_call and instr.mods != NORETURN


def has_returning_calls(function: Function) -> bool:
    return any(map(is_returning_call, function.instrs()))
