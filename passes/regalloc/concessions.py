"""What a function gives up when no amount of spilling makes it fit. Each costs only speed.

- A fence or a wait lets go of the registers of its multiplications. They can then be spilled like
  any others, and `passes.wgmma.fences` waits for a multiplication before they are.
- Uniform values move to ordinary registers.
- Warps keep the count that they start with, if `setmaxnreg` would leave too few. ptxas does so too.
- A kernel's own cap rises, if it is one that ptxas would have raised.
"""

from __future__ import annotations

from gass.errors import CompileError
from gass.ir.function import Function
from gass.isa import setmaxnreg, wgmma
from gass.isa.codec import codec_for
from gass.isa.target import RESERVED_REGISTERS
from gass.passes.analysis.budget import RAISED_CAP, block_limits, launch_limit
from gass.passes.context import Context
from gass.passes.machine.setmaxnreg import ignore_setmaxnreg
from gass.passes.regalloc.demote import demote_uniform_values
from gass.passes.regalloc.files import UNIFORM_FILES


class Concessions:
    """Makes at once those that are plainly due, and the others one by one on request."""

    def __init__(self, function: Function, context: Context) -> None:
        self.function, self.context = function, context
        self.demoted: set[str] = set()
        start = launch_limit(function, context)
        if function.max_registers:
            function.max_registers = max(function.max_registers, start)
        for block, limit in block_limits(function, context).items():
            room, most = limit - RESERVED_REGISTERS, max(limit, start) - RESERVED_REGISTERS
            for instr in block.instrs:
                if instr.opcode.is_wgmma_sync and len(set(instr.read())) > room:
                    wgmma.release_held(instr)
                elif instr.opcode.is_wgmma and len(wgmma.owned(instr)) > most:
                    raise _refusal(limit)

    def make(self, file: str) -> None:
        """Make the next that relieves this register file, or refuse the function."""
        function = self.function
        if file in UNIFORM_FILES and file not in self.demoted:
            self.demoted.add(file)
            demote_uniform_values(function, file, codec_for(self.context.target))
        elif file != "R":
            raise CompileError(f"too many values have to be in {file} registers at once")
        elif holders := [i for i in function.instrs() if i.opcode.is_wgmma_sync and i.read()]:
            for instr in holders:
                wgmma.release_held(instr)
        elif setmaxnreg.any_setmaxnreg(function.instrs()):
            ignore_setmaxnreg(function, self.context)
        elif function.max_registers and function.max_registers < RAISED_CAP:
            function.max_registers = RAISED_CAP
        else:
            raise _refusal(launch_limit(function, self.context))


def _refusal(limit: int) -> CompileError:
    return CompileError(f"an instruction needs more than the {limit} registers allowed")
