"""Turn registers that may be assigned many times into SSA values, for the allocator.

This is Cytron's construction, pruned by liveness: a register gets a phi wherever two of its
assignments meet and it is still to be read, and a walk down the dominator tree renames the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from gass.ir.cfg import DominatorTree
from gass.ir.function import UNDEF, Block, Function
from gass.isa.instruction import Instr
from gass.isa.operands import Operand, Reg

Unassigned = Callable[[Instr, Reg], Exception]
"""The error for an instruction that reads a register which nothing can have written."""


def construct_ssa(function: Function, unassigned: Unassigned) -> None:
    """Every block must be reachable. Physical registers are left alone."""
    tree = DominatorTree(function.blocks[0], Block.successors)
    phis = _place_phis(tree)
    at_end: dict[Block, dict[Reg, Reg]] = {}
    for block in tree.preorder:
        current = at_end[block] = dict(at_end.get(tree.parent[block], ()))
        for variable, phi in phis[block].items():
            current[variable] = function.new_reg(variable.kind)
            phi.defs = [current[variable]]
        for instr in block.instrs:
            _rename(instr, current, function, unassigned)
    for block in tree.order:
        for variable, phi in phis[block].items():
            for source in tree.predecessors[block]:
                phi.srcs += [source, at_end[source].get(variable, UNDEF)]
        block.instrs[:0] = phis[block].values()


def _rename(
    instr: Instr, current: dict[Reg, Reg], function: Function, unassigned: Unassigned
) -> None:
    for reg in instr.read():
        if reg.virtual and reg not in current:
            raise unassigned(instr, reg)
    instr.rename_uses(current)
    written = instr.written()
    if instr.guard is not None and any(reg in current for reg in written):
        instr.keep = [_kept(reg, current) for reg in written]
    fresh = {reg: function.new_reg(reg.kind) for reg in written if reg.virtual}
    instr.rename_defs(fresh)
    current |= fresh


def _kept(reg: Reg, current: Mapping[Reg, Reg]) -> Operand:
    return current.get(reg, UNDEF) if reg.virtual else reg


def _place_phis(tree: DominatorTree[Block]) -> dict[Block, dict[Reg, Instr]]:
    assigned: dict[Reg, dict[Block, None]] = {}
    for block in tree.order:
        for instr in block.instrs:
            for reg in instr.written():
                if reg.virtual:
                    assigned.setdefault(reg, {})[block] = None

    live, frontiers = _live_on_entry(tree), tree.frontiers()
    phis: dict[Block, dict[Reg, Instr]] = {block: {} for block in tree.order}
    for variable, blocks in assigned.items():
        work = list(blocks)
        while work:
            for join in frontiers[work.pop()]:
                if variable in live[join] and variable not in phis[join]:
                    phis[join][variable] = Instr("phi")
                    work.append(join)
    return phis


def _live_on_entry(tree: DominatorTree[Block]) -> dict[Block, set[Reg]]:
    """A guarded write does not end a register's life, since the old value may show through."""
    live: dict[Block, set[Reg]] = {block: set() for block in tree.order}
    killed: dict[Block, set[Reg]] = {block: set() for block in tree.order}
    for block in tree.order:
        for instr in block.instrs:
            live[block].update(reg for reg in instr.read() if reg not in killed[block])
            if instr.guard is None:
                killed[block].update(instr.written())
    work = list(tree.order)
    while work:
        block = work.pop()
        for source in tree.predecessors[block]:
            if grown := live[block] - killed[source] - live[source]:
                live[source] |= grown
                work.append(source)
    return live
