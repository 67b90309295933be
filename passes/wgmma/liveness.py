"""Keep a warpgroup multiplication's registers allocated until it is waited for.

It goes on reading its factor, and writing results that nobody may want, long after it issues. So
the wait becomes a user of those values. Where the wait is in another block, phis carry them there,
undefined on the paths that don't come from the multiplication.

For the scheduler's sake, the fence before it becomes a user of its inputs too, and whatever reads
its results gets a note. A kernel that uses mbarriers has a schedule of its own, which takes other
warps into account: there the arithmetic stays between the same multiplications, waits and barriers.
"""

from __future__ import annotations

from gass.ir.function import UNDEF, Block, Function, phi_sources
from gass.isa import tma, wgmma
from gass.isa.instruction import Instr
from gass.isa.operands import Operand, Reg
from gass.passes.analysis.uses import count_uses
from gass.passes.analysis.wgmma_ranges import Flight, flights
from gass.passes.context import Context


def extend_wgmma_liveness(function: Function, context: Context) -> None:
    if not (found := list(flights(function))):
        return
    uses, predecessors = count_uses(function), function.predecessors()
    phis: dict[Block, list[Instr]] = {}
    for flight in found:
        unused = [reg for reg in flight.product.written() if not uses[reg]]
        for value in dict.fromkeys(wgmma.register_factor(flight.product) + unused):
            for block, phi in _hold(function, flight, value, predecessors).items():
                phis.setdefault(block, []).append(phi)
    for block, added in phis.items():
        block.instrs[:0] = added
    for block in dict.fromkeys(flight.first.block for flight in found):
        _fence_inputs(block)
    _note_readers(function, found)
    if tma.is_pipelined(function.instrs()):
        for instr in function.instrs():
            if instr.op in wgmma.PRODUCTS or instr.op in ("WARPGROUP", "BAR"):
                instr.notes = {**instr.notes, wgmma.LANDMARK: 1}


def _fence_inputs(block: Block) -> None:
    fence: Instr | None = None
    later: set[Reg] = set()
    for instr in block.instrs:
        if wgmma.is_fence(instr):
            fence, later = instr, set()
        elif fence and instr.op in wgmma.PRODUCTS:
            inputs = [reg for kept in instr.keep for reg in kept.regs if reg.virtual]
            inputs += wgmma.register_factor(instr)
            fence.srcs += [reg for reg in inputs if reg not in later]
        later.update(instr.written())


def _note_readers(function: Function, found: list[Flight]) -> None:
    users: dict[Reg, list[Instr]] = {}
    for instr in function.instrs():
        for reg in instr.read():
            users.setdefault(reg, []).append(instr)
    pending = [flight.product for flight in found]
    seen = set(pending)
    while pending:
        for user in (user for reg in pending.pop().written() for user in users.get(reg, ())):
            if user.op == "phi" and user not in seen:
                pending.append(user)
            elif user not in seen:
                user.notes = {**user.notes, wgmma.AFTER_WAIT: 1}
            seen.add(user)


def _hold(
    function: Function, flight: Flight, value: Reg, predecessors: dict[Block, list[Block]]
) -> dict[Block, Instr]:
    """Make each wait use `value`. Gives the phis that this needs."""
    names = {block: function.new_reg("R") for block in flight.later}
    leaving: dict[Block, Operand] = {}
    for stretch in reversed(flight.stretches()):
        name = value if stretch is flight.first else names[stretch.block]
        if stretch.landed:
            stretch.block.instrs[stretch.end].srcs.append(name)
        else:
            leaving[stretch.block] = name
    return {
        block: Instr(
            "phi", (), [name], phi_sources({p: leaving.get(p, UNDEF) for p in predecessors[block]})
        )
        for block, name in names.items()
    }
