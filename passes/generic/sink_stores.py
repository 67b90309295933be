"""Store once after a loop, instead of to the same address on every trip.

A generator that keeps its state in memory is the usual case. LLVM gives up as soon as the loop has
any other access through a generic pointer; here the spaces are known.
"""

from __future__ import annotations

from gass.ir.function import Function
from gass.ir.generic import OPERATIONS
from gass.isa.instruction import Instr
from gass.isa.operands import Reg
from gass.passes.analysis.loops import Loop, Loops
from gass.passes.context import Context
from gass.passes.generic.rewriter import is_movable
from gass.passes.loop_form import canonicalise_loops


def sink_stores(function: Function, context: Context) -> None:
    loops = function.analysis(Loops)
    changed = False
    for loop in loops.loops:
        if (after := loop.latch_exit()) and (stores := _final_stores(loop, loops)):
            for block in loop.blocks:
                block.instrs = [instr for instr in block.instrs if instr not in stores]
            top = len(after.phis())
            after.instrs[top:top] = stores
            changed = True
    if changed:
        function.invalidate()
        canonicalise_loops(function)


def _final_stores(loop: Loop, loops: Loops) -> list[Instr]:
    """The loop's global stores, in order, if only those of the last trip can matter."""
    varying: set[Reg] = {r for block in loop.blocks for i in block.instrs for r in i.written()}
    stores = []
    for block in loop.blocks:
        always = loops.dominators.dominates(block, loop.latch)
        every_trip = always and loops.innermost[block] is loop
        for instr in block.instrs:
            if is_movable(instr):
                if varying.isdisjoint(instr.read()):
                    varying.difference_update(instr.written())
            elif instr.op == "store" and instr.mods == ("global",):
                if not (every_trip and varying.isdisjoint(instr.srcs[0].regs)):
                    return []
                stores.append(instr)
            elif instr.op in OPERATIONS and not _is_elsewhere(instr):
                return []
    return stores


def _is_elsewhere(instr: Instr) -> bool:
    """Whether it can neither see a global store, nor let another thread count on seeing it."""
    if instr.op not in ("load", "store"):
        return False
    return instr.mods[0] == "local" or instr.mods in (("global", "invariant"), ("shared",))
