"""Finish the reductions that only part of a warp runs.

REDUX writes a uniform register, which all lanes share. Until now, such a reduction has named an
ordinary one. Its result goes there through the uniform register that it is declared to clobber.
"""

from __future__ import annotations

from gass.ir.function import Function
from gass.isa.constraints import is_divergent_reduction, scratch_uniform_register
from gass.isa.instruction import Instr
from gass.isa.operands import Reg
from gass.passes.context import Context


def lower_reductions(function: Function, context: Context) -> None:
    divergent = set(filter(is_divergent_reduction, function.instrs()))
    through_uniform_register(function, divergent, scratch_uniform_register(context.target))


def through_uniform_register(function: Function, reductions: set[Instr], scratch: Reg) -> None:
    for block in function.blocks if reductions else ():
        instrs, block.instrs = block.instrs, []
        for instr in instrs:
            block.instrs.append(instr)
            if instr in reductions:
                block.instrs.append(Instr("MOV", defs=instr.defs, srcs=[scratch]))
                instr.defs = [scratch]
