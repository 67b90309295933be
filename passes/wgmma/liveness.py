"""Keep a wgmma's registers allocated until it is waited for.

It goes on reading its factor, and writing results that nobody may want, long after it issues. So
the wait holds those values. Where the wait is in another block, phis carry them there, undefined on
the paths that don't come from the wgmma.

For the scheduler's sake, the fence before it holds its inputs too, and whatever reads its results
is marked. A kernel that uses mbarriers has a schedule of its own, which takes other warps into
account: there the arithmetic stays between the same wgmmas, waits and barriers.
"""

from __future__ import annotations

from gass.ir.function import UNDEF, Block, Function, phi_sources
from gass.isa import tma, wgmma
from gass.isa.attributes import AFTER_WGMMA_WAIT, SCHEDULING_BARRIER
from gass.isa.constraints import hold
from gass.isa.instruction import Instr
from gass.isa.operands import Operand, Reg
from gass.passes.analysis.uses import DefUse
from gass.passes.analysis.wgmma_ranges import WgmmaRange, wgmma_ranges
from gass.passes.context import Context


def extend_wgmma_liveness(function: Function, context: Context) -> None:
    if not (found := list(wgmma_ranges(function))):
        return
    uses, predecessors = function.analysis(DefUse).counts, function.predecessors()
    phis: dict[Block, list[Instr]] = {}
    for extent in found:
        unused = [reg for reg in extent.mma.written() if not uses[reg]]
        for value in dict.fromkeys(wgmma.register_factor(extent.mma) + unused):
            for block, phi in _hold_until_waits(function, extent, value, predecessors).items():
                phis.setdefault(block, []).append(phi)
    for block, added in phis.items():
        block.instrs[:0] = added
    for block in dict.fromkeys(extent.first.block for extent in found):
        _fence_inputs(block)
    _mark_readers(function, found)
    if tma.is_pipelined(function.instrs()):
        for instr in function.instrs():
            if instr.opcode.is_wgmma or instr.opcode.is_wgmma_sync or instr.opcode.is_barrier:
                instr.mark(SCHEDULING_BARRIER)


def _fence_inputs(block: Block) -> None:
    fence: Instr | None = None
    later: set[Reg] = set()
    for instr in block.instrs:
        if wgmma.is_fence(instr):
            fence, later = instr, set()
        elif fence and instr.opcode.is_wgmma:
            inputs = [reg for kept in instr.keep for reg in kept.regs if reg.virtual]
            inputs += wgmma.register_factor(instr)
            hold(fence, (reg for reg in inputs if reg not in later))
        later.update(instr.written())


def _mark_readers(function: Function, found: list[WgmmaRange]) -> None:
    function.invalidate()
    users = function.analysis(DefUse).users
    pending = [extent.mma for extent in found]
    seen = set(pending)
    while pending:
        for user in (user for reg in pending.pop().written() for user in users.get(reg, ())):
            if user.op == "phi" and user not in seen:
                pending.append(user)
            elif user not in seen:
                user.mark(AFTER_WGMMA_WAIT)
            seen.add(user)


def _hold_until_waits(
    function: Function, extent: WgmmaRange, value: Reg, predecessors: dict[Block, list[Block]]
) -> dict[Block, Instr]:
    """Make each wait hold `value`. Gives the phis that this needs."""
    names = {block: function.new_reg("R") for block in extent.later}
    leaving: dict[Block, Operand] = {}
    for segment in reversed(extent.segments()):
        name = value if segment is extent.first else names[segment.block]
        if segment.ends_in_wait:
            hold(segment.block.instrs[segment.end], [name])
        else:
            leaving[segment.block] = name
    return {
        block: Instr(
            "phi", (), [name], phi_sources({p: leaving.get(p, UNDEF) for p in predecessors[block]})
        )
        for block, name in names.items()
    }
