"""Finish the reductions that only part of a warp runs.

REDUX writes a uniform register, which all lanes share. Until now, such a reduction has named an
ordinary one. Its result goes there through a uniform register that nothing else uses.
"""

from __future__ import annotations

from gass.errors import CompileError
from gass.ir.function import Function
from gass.isa.instruction import Instr
from gass.isa.operands import FILE_SIZES, STACK_POINTER, Reg, physical
from gass.isa.queries import result
from gass.passes.context import Context


def first_unused(function: Function, file: str) -> int:
    """The index from which on no register of this file is in use."""
    used = (reg for instr in function.instrs() for reg in (*instr.written(), *instr.read()))
    return 1 + max((reg.index for reg in (STACK_POINTER, *used) if reg.kind == file), default=-1)


def spare_uniform_register(function: Function) -> Reg:
    """One that nothing uses, of which the allocator leaves a few: the next, or else the last."""
    used = {reg for instr in function.instrs() for reg in (*instr.written(), *instr.read())}
    indices = first_unused(function, "UR"), *reversed(range(FILE_SIZES["UR"]))
    spares = (physical("UR", index) for index in indices)
    if spare := next((reg for reg in spares if not reg.fixed and reg not in used), None):
        return spare
    raise CompileError("no uniform register is left for a reduction in divergent code")


def lower_reductions(function: Function, context: Context) -> None:
    private = {
        i for i in function.instrs() if i.opcode.is_warp_reduction and result(i).regs[0].kind == "R"
    }
    if not private:
        return
    spare = spare_uniform_register(function)
    for block in function.blocks:
        instrs, block.instrs = block.instrs, []
        for instr in instrs:
            block.instrs.append(instr)
            if instr in private:
                block.instrs.append(Instr("MOV", defs=instr.defs, srcs=[spare]))
                instr.defs = [spare]
