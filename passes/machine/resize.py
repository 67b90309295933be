"""Prepare a kernel whose warps change their register count as they run (PTX's `setmaxnreg`).

It starts with exactly as many registers as it may have, since the block's pool holds only what its
warps release. Each release is made the first thing in a block, so that every block has one limit.
"""

from __future__ import annotations

from gass.errors import CompileError
from gass.ir.function import Block, Function
from gass.isa import resizing
from gass.isa.instruction import Instr
from gass.passes.analysis.driver_calls import has_returning_calls
from gass.passes.context import Context
from gass.passes.regalloc.budget import counts_at_entry, launch_limit


def delimit_register_counts(function: Function, context: Context) -> None:
    if not resizing.any_resize(function.instrs()):
        return
    caps = function.max_registers, context.max_registers
    if not any((*caps, function.required_threads, function.max_threads)):
        raise CompileError("setmaxnreg needs a count to start from: give maxnreg or launch bounds")
    if has_returning_calls(function):
        raise CompileError("a kernel with setmaxnreg cannot call printf, malloc or free")
    function.max_registers = launch_limit(function, context) // resizing.STEP * resizing.STEP
    function.blocks = [new for old in function.blocks for new in _cut(function, old)]
    for block, counts in counts_at_entry(function, function.max_registers).items():
        for instr in block.instrs:
            if wanted := resizing.new_count(instr):
                _check(instr, wanted, counts)


def _check(instr: Instr, wanted: int, counts: frozenset[int]) -> None:
    if resizing.is_release(instr) and wanted > max(counts):
        raise CompileError(f"setmaxnreg.dec cannot raise {max(counts)} registers to {wanted}")
    if not resizing.is_release(instr) and wanted < (least := min(counts - {wanted}, default=0)):
        raise CompileError(f"setmaxnreg.inc cannot lower {least} registers to {wanted}")


def _cut(function: Function, block: Block) -> list[Block]:
    successors, instrs, block.instrs = block.successors(), block.instrs, []
    blocks = [block]
    for instr in instrs:
        if resizing.is_release(instr):
            before = blocks[-1].instrs
            blocks.append(function.new_block())
            if before and before[-1].op == "WARPSYNC":
                blocks[-1].instrs.append(before.pop())
            before.append(Instr("jump", srcs=[blocks[-1]]))
        blocks[-1].instrs.append(instr)
    for successor in successors:
        successor.rename_predecessor(block, blocks[-1])
    return blocks
