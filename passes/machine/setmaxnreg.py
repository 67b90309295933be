"""Prepare a kernel whose warps change their register count as they run (PTX's `setmaxnreg`).

It starts with exactly as many registers as it may have, since the block's pool holds only what its
warps release. Each release is made the first thing in a block, so that every block has one limit.

The counts are only a matter of speed, so they are ignored where they cannot be kept, as by ptxas:
if nothing bounds the count to start from, or if the driver's functions would have to run with them.
"""

from __future__ import annotations

from gass.errors import CompileError
from gass.ir.function import Block, Function
from gass.isa import setmaxnreg
from gass.isa.instruction import Instr
from gass.isa.moves import machine_move
from gass.isa.operands import Imm
from gass.isa.queries import result
from gass.passes.analysis.budget import counts_at_entry, launch_limit
from gass.passes.analysis.driver_calls import has_returning_calls
from gass.passes.context import Context


def delimit_register_counts(function: Function, context: Context) -> None:
    if not setmaxnreg.any_setmaxnreg(function.instrs()):
        return
    has_cap = function.max_registers or context.max_registers
    has_bounds = function.required_threads or function.max_threads
    if not (has_cap or has_bounds) or has_returning_calls(function):
        ignore_setmaxnreg(function, context)
        return
    start = launch_limit(function, context) // setmaxnreg.STEP * setmaxnreg.STEP
    function.blocks = [new for old in function.blocks for new in _cut(function, old)]
    for block, counts in counts_at_entry(function, start).items():
        for instr in block.instrs:
            if not (wanted := setmaxnreg.new_count(instr)):
                continue
            most, least = max(counts), min(counts - {wanted}, default=0)
            if setmaxnreg.is_release(instr) and wanted > most:
                raise CompileError(f"setmaxnreg.dec cannot raise {most} registers to {wanted}")
            if not setmaxnreg.is_release(instr) and wanted < least:
                if has_cap or least != start:
                    raise CompileError(f"setmaxnreg.inc cannot lower {least} registers to {wanted}")
                ignore_setmaxnreg(
                    function, context
                )  # the bounds give each warp more than it claims
                return
    function.max_registers = start


def ignore_setmaxnreg(function: Function, context: Context) -> None:
    """Release no registers, and take each claim as granted."""
    for block in function.blocks:
        block.instrs = [instr for instr in block.instrs if not setmaxnreg.is_release(instr)]
        for at, claim in enumerate(block.instrs):
            if setmaxnreg.new_count(claim):
                granted = machine_move(result(claim, "predicate").regs[0], Imm(1), context.target)
                assert granted is not None
                block.instrs[at] = granted


def _cut(function: Function, block: Block) -> list[Block]:
    successors, instrs, block.instrs = block.successors(), block.instrs, []
    blocks = [block]
    for instr in instrs:
        if setmaxnreg.is_release(instr):
            before = blocks[-1].instrs
            blocks.append(function.new_block())
            if before and before[-1].opcode.is_warp_sync:
                blocks[-1].instrs.append(before.pop())
            before.append(Instr("jump", srcs=[blocks[-1]]))
        blocks[-1].instrs.append(instr)
    for successor in successors:
        successor.rename_predecessor(block, blocks[-1])
    return blocks
