"""Fence the setting up of an mbarrier, which takes the TMA's path to shared memory.

Earlier accesses to the same bytes took the ordinary path, and must not be overtaken.
"""

from __future__ import annotations

from gass.ir.function import Function
from gass.isa import tma
from gass.isa.instruction import Instr
from gass.passes.context import Context


def lower_tma(function: Function, context: Context) -> None:
    for block in function.blocks if context.target.has_mbarrier_tx else ():
        instrs, block.instrs = block.instrs, []
        for instr in instrs:
            if tma.initialises_mbarrier(instr):
                block.instrs.append(Instr("FENCE", ("VIEW", "ASYNC", "S"), notes=instr.notes))
            block.instrs.append(instr)
