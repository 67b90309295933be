"""Give each command its operands in uniform registers: see `gass.isa.tma`.

The allocator has left those registers alone, so any lane may fill them, even while others stand on
another path. A command has no guard of each lane's own: the lanes vote on it.

Two more things are done here as ptxas does them. Nothing overlaps a release of registers. And the
invalidation of an mbarrier is waited for, since its bytes may be put to any use next.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from gass.ir.function import Function
from gass.isa import setmaxnreg, tma
from gass.isa.instruction import Control, Instr
from gass.isa.operands import RZ, URZ, Imm, Operand, Reg, ref
from gass.isa.target import Target
from gass.isa.timing import matches
from gass.passes.context import Context
from gass.passes.regalloc.moves import machine_move

_SCOREBOARD: Final = 1


def lower_tma(function: Function, context: Context) -> None:
    for block in function.blocks:
        if tma.any_tma(block.instrs):
            block.instrs = list(_lowered(block.instrs, context.target))
        if any(instr.op in ("USETMAXREG", "SYNCS") for instr in block.instrs):
            block.instrs = [new for instr in block.instrs for new in _isolated(instr)]


def _isolated(instr: Instr) -> list[Instr]:
    releases = setmaxnreg.is_release(instr)
    if instr.control or not (releases or matches(instr, "SYNCS.CCTL")):
        return [instr]
    instr.control = Control(stall=0 if releases else 3, yields=releases, write=_SCOREBOARD)
    before = Instr("NOP", control=Control(stall=15, yields=True))
    return [before, instr, Instr("NOP", control=Control(stall=1, wait=1 << _SCOREBOARD))]


def _lowered(instrs: list[Instr], target: Target) -> Iterator[Instr]:
    held: dict[Reg, tuple[Operand, Operand | None]] = {}
    """What each of the reserved registers is a copy of, and under which guard it was made."""
    for instr in instrs:
        if not tma.is_tma(instr):
            changed = set(instr.written())
            held = {
                to: (word, guard)
                for to, (word, guard) in held.items()
                if changed.isdisjoint((*word.regs, *(guard.regs if guard else ())))
                and instr.op not in ("BSYNC", "WARPSYNC", "YIELD", "NANOSLEEP", "CALL", "BAR")
            }
            yield instr
            continue
        guard = None
        if instr.guard is not None and tma.ELECTED not in instr.notes:
            guard = tma.GUARD
            if held.get(guard) != (instr.guard, None):
                held[guard] = instr.guard, None
                yield Instr("VOTEU", ("ANY",), [URZ, guard], [instr.guard], notes=instr.notes)
        for to, word in zip(tma.OPERANDS, instr.srcs):
            move = machine_move(to, Imm(0) if word is RZ else word, target)
            assert move is not None
            move.guard, move.notes = instr.guard if move.op == "R2UR" else None, instr.notes
            if held.get(to) != (word, move.guard):
                held[to] = word, move.guard
                yield move
        if instr.op == "SYNCS":  # earlier accesses to the same bytes took another path to them
            yield Instr("FENCE", ("VIEW", "ASYNC", "S"), notes=instr.notes)
        results = [ref([URZ] * 2)] if instr.op == "SYNCS" else []
        yield Instr(instr.op, instr.mods[:-1], results, _sources(instr), guard, notes=instr.notes)


def _sources(command: Instr) -> list[Operand]:
    def at(*regs: Reg) -> list[Operand]:
        return [RZ, ref(regs), Imm(0)]

    low, high, *rest = tma.OPERANDS[: len(command.srcs)]
    if command.op == "SYNCS":
        return [*at(*rest), ref([low, high])]
    if command.op == "UTMACCTL":
        return at(low, high)
    if command.op != "UBLKCP":
        return [*at(*rest), *at(low, high)]
    near, far = at(*rest[:-1]), at(low, high)
    return [*near, *far, rest[-1]] if command.mods[0] == "S" else [*far, *near, rest[-1]]
