"""Global value numbering (GVN): reuse a value that a dominating instruction has computed."""

from __future__ import annotations

from collections.abc import Hashable

from gass.ir.function import Block, Function
from gass.isa.effects import PURE, effects
from gass.isa.instruction import Instr
from gass.isa.operands import Reg
from gass.passes.analysis.dominators import Dominators
from gass.passes.context import Context


def number_values(function: Function, context: Context) -> None:
    tree = function.analysis(Dominators)
    known: dict[Hashable, tuple[Block, Instr]] = {}
    same: dict[Reg, Reg] = {}
    stale = same.keys()
    for block in tree.preorder:
        kept = []
        for instr in block.instrs:
            if not stale.isdisjoint(instr.read()):
                instr.rename_uses(same)
            if not instr.opcode.is_machine or instr.guard is not None or effects(instr) is not PURE:
                kept.append(instr)
                continue
            shape = tuple([reg.virtual for result in instr.defs for reg in result.regs])
            key = instr.op, instr.mods, shape, *instr.srcs
            defined_in, twin = known.get(key, (None, instr))
            if (
                defined_in is not None
                and tree.dominates(defined_in, block)
                and _worth_keeping(twin, defined_in is block)
            ):
                same.update(zip(instr.written(), twin.written()))
            else:
                known[key] = block, instr
                kept.append(instr)
        block.instrs = kept
    for block in function.blocks:
        for phi in block.phis():
            phi.rename_uses(same)
    function.invalidate()


def _worth_keeping(twin: Instr, same_block: bool) -> bool:
    """Predicates are scarce, and constants cheap: neither is held from one block to the next."""
    opcode = twin.opcode
    constant = (opcode.is_move or opcode.is_constant_load) and not (
        opcode.is_uniform or twin.read()
    )
    return same_block or not (constant or any(reg.kind == "P" for reg in twin.written()))
