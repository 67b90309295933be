"""Give each command its operands in uniform registers: see `gass.isa.tma`.

The allocator has left those registers alone, so any lane may fill them, even while others stand on
another path. A command has no guard of each lane's own: the lanes vote on it.
"""

from __future__ import annotations

from collections.abc import Iterator

from gass.ir.function import Function
from gass.isa import tma
from gass.isa.attributes import ELECTED
from gass.isa.instruction import Instr
from gass.isa.moves import machine_move
from gass.isa.operands import RZ, URZ, Imm, Operand, Reg, ref
from gass.isa.target import Target
from gass.passes.context import Context


def lower_tma(function: Function, context: Context) -> None:
    for block in function.blocks:
        if tma.any_tma(block.instrs):
            block.instrs = list(_lowered(block.instrs, context.target))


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
        if instr.guard is not None and not instr.has(ELECTED):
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
