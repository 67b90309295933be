"""Let nothing overlap two instructions, as ptxas does not, by giving them fixed control codes.

One is a release of registers. The other invalidates an mbarrier, whose bytes may be put to any use
next.
"""

from __future__ import annotations

from typing import Final

from gass.ir.function import Function
from gass.isa import setmaxnreg
from gass.isa.instruction import MAX_STALL, Control, Instr
from gass.isa.queries import invalidates_mbarrier
from gass.passes.context import Context

_SCOREBOARD: Final = 1
_INVALIDATION_STALL: Final = 3


def isolate_instructions(function: Function, context: Context) -> None:
    for block in function.blocks:
        if any(i.opcode.is_setmaxnreg or i.opcode.is_mbarrier for i in block.instrs):
            block.instrs = [new for instr in block.instrs for new in _isolated(instr)]


def _isolated(instr: Instr) -> list[Instr]:
    releases = setmaxnreg.is_release(instr)
    if instr.control or not (releases or invalidates_mbarrier(instr)):
        return [instr]
    stall = 0 if releases else _INVALIDATION_STALL
    instr.control = Control(stall=stall, yields=releases, write=_SCOREBOARD)
    before = Instr("NOP", control=Control(stall=MAX_STALL, yields=True))
    return [before, instr, Instr("NOP", control=Control(stall=1, wait=1 << _SCOREBOARD))]
