"""Calls to the driver's functions, as machine IR has them until `passes.lower.calls`.

    results = CALL address, arguments        or CALL.NORETURN, for a failed assertion

Each operand is one word: a register, a number or a constant. The passes before register allocation
see an instruction with effects, and `gass.isa.constraints` tells the allocator the convention. The
callee may let other lanes run while it has overwritten what the warp shares, so a kernel with such
calls keeps to the convergence barriers that the callee spares.
"""

from __future__ import annotations

from gass.ir.function import Function
from gass.isa.abi import NORETURN
from gass.isa.instruction import Instr


def is_returning_call(instr: Instr) -> bool:
    """The lanes that make one may come back apart."""
    return instr.opcode.is_call and instr.mods != NORETURN


def has_returning_calls(function: Function) -> bool:
    return any(map(is_returning_call, function.instrs()))
