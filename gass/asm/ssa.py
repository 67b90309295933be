"""Turn virtual registers, which may be assigned many times, into SSA values for the allocator."""

from __future__ import annotations

from collections.abc import Callable

from gass.ir.cfg import DominatorTree
from gass.ir.function import UNDEF, Block, Function
from gass.ir.ssa import SourceBlock, SSAConstruction
from gass.isa.instruction import Instr
from gass.isa.operands import Operand, Reg

Unassigned = Callable[[Instr, Reg], Exception]
"""The error for an instruction that reads a register which nothing can have written."""


def construct_ssa(function: Function, unassigned: Unassigned) -> None:
    """Every block must be reachable. Physical registers are left alone."""
    tree = DominatorTree(function.blocks[0], Block.successors)
    blocks = {block: SourceBlock[Reg](block) for block in tree.order}
    for block, source in blocks.items():
        source.predecessors = [(blocks[before], before) for before in tree.predecessors[block]]
    assigned = dict.fromkeys(r for block in tree.order for i in block.instrs for r in i.written())

    unwritten = function.new_reg("")
    ssa = SSAConstruction(function, blocks[tree.order[0]], lambda _: unwritten)
    reads = [
        (instr, _rename(instr, blocks[block], ssa, function))
        for block in tree.preorder
        for instr in block.instrs
    ]
    phis, values = ssa.finish(list(blocks.values()))
    names = {old: new for old, new in values.items() if type(new) is Reg}

    for instr, read in reads:
        for variable, value in read.items():
            if names.get(value, value) is unwritten:
                raise unassigned(instr, variable)
        instr.rename_uses(names)
        instr.keep = _with_undef(instr.keep, unwritten)
        if not any(kept.regs and kept.regs[0].virtual for kept in instr.keep):
            instr.keep = []
    rank = {variable: at for at, variable in enumerate(assigned)}
    for value, phi in sorted(phis.items(), key=lambda item: -rank.get(item[1].variable, 0)):
        sources = _with_undef(phi.operands(), unwritten)
        phi.block.first.instrs.insert(0, Instr("phi", defs=[value], srcs=sources))


def _rename(
    instr: Instr, block: SourceBlock[Reg], ssa: SSAConstruction[Reg], function: Function
) -> dict[Reg, Reg]:
    """Gives the value of each register that the instruction reads."""

    def value_of(reg: Reg) -> Reg:
        return ssa.read(reg, block).regs[0] if reg.virtual else reg

    read = {reg: value_of(reg) for reg in instr.read()}
    instr.rename_uses(read)
    if instr.guard is not None:  # the old values may show through
        instr.keep = [value_of(reg) for reg in instr.written()]
    fresh = {reg: function.new_reg(reg.kind) for reg in instr.written() if reg.virtual}
    instr.rename_defs(fresh)
    block.values.update(fresh)
    return read


def _with_undef(operands: list[Operand], unwritten: Reg) -> list[Operand]:
    return [UNDEF if operand is unwritten else operand for operand in operands]
