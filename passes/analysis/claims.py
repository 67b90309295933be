"""When checking is on, note on each instruction what `Uniformity` says of it: `gass.ir.claims`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gass.ir import claims
from gass.ir.function import UNDEF, Function
from gass.isa.attributes import CONVERGED, UNIFORM_DEFS, UNIFORM_GUARD, UNIFORM_SRCS
from gass.isa.instruction import Instr
from gass.isa.operands import Operand, Reg
from gass.isa.queries import source
from gass.passes.analysis.uniformity import Uniformity
from gass.passes.analysis.uses import DefUse


def note_claims(function: Function, uniformity: Uniformity) -> None:
    if not claims.checking():
        return
    undefined = _perhaps_undefined(function)

    def is_uniform(operand: Operand) -> bool:
        values = [reg for reg in operand.regs if reg.virtual]
        return bool(values) and all(uniformity.is_uniform(v) and v not in undefined for v in values)

    for block in function.blocks:
        together, throughout = uniformity.enters_together(block), uniformity.converged(block)
        for instr in block.instrs:
            opcode = instr.opcode
            together &= throughout or not opcode.is_warp_sync
            guard = source(instr, "predicate") if instr.op == "branch" else instr.guard
            if together or _needs_whole_warp(instr):
                instr.mark(CONVERGED)
            if guard is not None and is_uniform(guard):
                instr.mark(UNIFORM_GUARD)
            if results := _mask(instr.defs, is_uniform):
                instr.set(UNIFORM_DEFS, results)
            keeps_order = opcode.space or opcode.is_warp_reduction  # later passes commute others
            if keeps_order and (sources := _mask(instr.srcs, is_uniform)):
                instr.set(UNIFORM_SRCS, sources)
    function.invalidate()


def pass_on_claims(terminator: Instr, lowered: Instr) -> None:
    """Give a terminator's claims to the first instruction that replaces it."""
    if terminator.has(CONVERGED):
        lowered.mark(CONVERGED)
    if lowered.guard and terminator.has(UNIFORM_GUARD):
        lowered.mark(UNIFORM_GUARD)


def _mask(operands: Sequence[Operand], holds: Callable[[Operand], bool]) -> int:
    return sum(holds(operand) << at for at, operand in enumerate(operands))


def _needs_whole_warp(instr: Instr) -> bool:
    """A uniform register is the whole warp's. A REDUX of some lanes is yet to be given its own."""
    writes_uniform = any(reg.kind in ("UR", "UP") for reg in instr.written())
    return writes_uniform and not instr.opcode.is_warp_reduction


def _perhaps_undefined(function: Function) -> set[Reg]:
    """An undefined value may be called uniform, yet each lane's register holds its own junk."""
    users = function.analysis(DefUse).users
    pending = []
    for instr in function.instrs():
        if UNDEF in (*instr.srcs, *instr.keep) or (instr.guard is not None and not instr.keep):
            pending += instr.written()
    found: set[Reg] = set()
    while pending:
        if (reg := pending.pop()) not in found:
            found.add(reg)
            pending += [result for user in users.get(reg, ()) for result in user.written()]
    return found
