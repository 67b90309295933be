"""What a function gives up when no amount of spilling makes it fit. Each costs only speed.

- Instructions stop holding values in their registers. Those can then be spilled like any others,
  and whoever asked for the hold makes up for that after allocation.
- Warps keep the count that they start with, if `setmaxnreg` would leave too few. ptxas does so too.
- A kernel's own cap rises, if it is one that ptxas would have raised.
"""

from __future__ import annotations

from collections.abc import Mapping

from gass.errors import CompileError
from gass.ir.function import Function
from gass.isa import setmaxnreg
from gass.isa.constraints import Constraints, held_values, release
from gass.isa.instruction import Instr
from gass.isa.target import RESERVED_REGISTERS
from gass.passes.analysis.budget import RAISED_CAP, block_limits, launch_limit
from gass.passes.context import Context
from gass.passes.machine.setmaxnreg import ignore_setmaxnreg


def concede_at_once(
    function: Function, context: Context, constraints: Mapping[Instr, Constraints]
) -> None:
    """Make the concessions that are plainly due, and refuse what plainly cannot fit."""
    start = launch_limit(function, context)
    if function.max_registers:
        function.max_registers = max(function.max_registers, start)
    if not any(each.in_flight for each in constraints.values()):
        return
    for block, limit in block_limits(function, context).items():
        room, most = limit - RESERVED_REGISTERS, max(limit, start) - RESERVED_REGISTERS
        for instr in block.instrs:
            if len(set(held_values(instr))) > room:
                release(instr)
            elif instr in constraints and len(constraints[instr].in_flight_values(instr)) > most:
                raise _refusal(limit)


def concede(function: Function, context: Context, file: str) -> None:
    """Make the next concession that relieves this register file, or refuse the function."""
    if file != "R":
        raise CompileError(f"too many values have to be in {file} registers at once")
    if holders := [instr for instr in function.instrs() if held_values(instr)]:
        for instr in holders:
            release(instr)
    elif setmaxnreg.any_setmaxnreg(function.instrs()):
        ignore_setmaxnreg(function, context)
    elif function.max_registers and function.max_registers < RAISED_CAP:
        function.max_registers = RAISED_CAP
    else:
        raise _refusal(launch_limit(function, context))


def _refusal(limit: int) -> CompileError:
    return CompileError(f"an instruction needs more than the {limit} registers allowed")
