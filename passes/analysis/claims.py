"""When checking is on, note on each instruction what `Uniformity` says of it: `gass.ir.claims`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Final

from gass.ir import claims
from gass.ir.function import UNDEF, Function
from gass.isa.instruction import Instr
from gass.isa.operands import Operand, Reg
from gass.passes.analysis.uniformity import Uniformity

_ACCESSES: Final = ("LD", "ST", "ATOM", "RED")
"""How the operations begin whose sources get claims. Later passes may commute those of others."""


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
            together &= throughout or instr.op != "WARPSYNC"
            guard = instr.srcs[0] if instr.op == "branch" else instr.guard
            sources = instr.srcs if instr.op.startswith(_ACCESSES) else ()
            found = {
                claims.CONVERGED: together or _needs_whole_warp(instr),
                claims.UNIFORM_GUARD: guard is not None and is_uniform(guard),
                claims.UNIFORM_DEFS: _mask(instr.defs, is_uniform),
                claims.UNIFORM_SRCS: _mask(sources, is_uniform),
            }
            instr.notes = {**instr.notes, **{key: int(x) for key, x in found.items() if x}}


def pass_on_claims(terminator: Instr, lowered: Instr) -> None:
    """Give a terminator's claims to the first instruction that replaces it."""
    kept = [claims.CONVERGED, *([claims.UNIFORM_GUARD] if lowered.guard else [])]
    if found := {key: 1 for key in kept if key in terminator.notes}:
        lowered.notes = {**lowered.notes, **found}


def _mask(operands: Sequence[Operand], holds: Callable[[Operand], bool]) -> int:
    return sum(holds(operand) << at for at, operand in enumerate(operands))


def _needs_whole_warp(instr: Instr) -> bool:
    """A uniform register is the whole warp's. A REDUX of some lanes is yet to be given its own."""
    return instr.op != "REDUX" and any(reg.kind in ("UR", "UP") for reg in instr.written())


def _perhaps_undefined(function: Function) -> set[Reg]:
    """An undefined value may be called uniform, yet each lane's register holds its own junk."""
    users: dict[Reg, list[Instr]] = defaultdict(list)
    pending = []
    for instr in function.instrs():
        for reg in instr.read():
            users[reg].append(instr)
        if UNDEF in (*instr.srcs, *instr.keep) or (instr.guard is not None and not instr.keep):
            pending += instr.written()
    found: set[Reg] = set()
    while pending:
        if (reg := pending.pop()) not in found:
            found.add(reg)
            pending += [result for user in users[reg] for result in user.written()]
    return found
