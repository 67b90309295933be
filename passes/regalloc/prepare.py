"""Bring machine SSA into the form that the rest of the allocator expects.

Afterwards a tuple or a kept value names only virtual registers of the right file, so that
"these must be in that place" is always a statement about values. No copy within a file is left:
coalescing puts back the few that are needed.
"""

from __future__ import annotations

from operator import attrgetter
from typing import Final

from gass.ir.edit import replace_uses
from gass.ir.function import UNDEF, Block, Function
from gass.isa.fields import natural_alignment
from gass.isa.instruction import Instr
from gass.isa.moves import machine_move
from gass.isa.operands import Operand, Ref, Reg, with_regs
from gass.isa.target import Target
from gass.passes.regalloc.files import UNIFORM_FILES
from gass.passes.regalloc.requirements import Requirements

_IS_VIRTUAL: Final = attrgetter("virtual")


def lower_computing_copies(function: Function, target: Target) -> None:
    """A guarded or negating copy makes a new value, so it becomes an ordinary instruction."""
    for instr in function.instrs():
        if instr.op != "copy" or (instr.guard is None and not instr.srcs[0].neg):
            continue
        if instr.srcs[0] is UNDEF:
            instr.srcs, instr.guard, instr.keep = instr.keep or [UNDEF], None, []
            continue
        move = machine_move(instr.defs[0].regs[0], instr.srcs[0], target)
        assert move is not None, f"no instruction performs {instr}"
        instr.op, instr.mods, instr.defs, instr.srcs = move.op, move.mods, move.defs, move.srcs


def prepare(function: Function, requirements: Requirements) -> None:
    _propagate_copies(function)
    _separate_uniform_tuples(function, requirements)
    operands = {o for instr in function.instrs() for o in instr.srcs + instr.defs if type(o) is Ref}
    unnamed = set(filter(_is_partly_virtual, operands))
    for block in function.blocks:
        instrs: list[Instr] = []
        for instr in block.instrs:
            if instr.keep or not unnamed.isdisjoint(instr.srcs + instr.defs):
                _name_operands(function, instr, instrs)
            instrs.append(instr)
        block.instrs = instrs


def _propagate_copies(function: Function) -> None:
    sources: dict[Reg, Operand] = {}
    undefined: set[Operand] = set()
    for instr in function.instrs():
        if instr.op == "copy":
            result, source = instr.defs[0].regs[0], instr.srcs[0]
            if source is UNDEF:
                undefined.add(result)
            elif type(source) is Reg and source.virtual and source.kind == result.kind:
                sources[result] = source
    if sources:
        replace_uses(function, sources)
        for block in function.blocks:
            block.instrs = [i for i in block.instrs if i.op != "copy" or i.defs[0] not in sources]
    for instr in function.instrs() if undefined else ():
        if instr.op == "phi":
            instr.srcs = [UNDEF if source in undefined else source for source in instr.srcs]
        elif instr.keep:
            instr.keep = [UNDEF if kept in undefined else kept for kept in instr.keep]


def _is_partly_virtual(operand: Operand) -> bool:
    if type(operand) is not Ref or len(operand.regs) == 1:
        return False
    return not all(map(_IS_VIRTUAL, operand.regs)) and not all(reg.fixed for reg in operand.regs)


def _name_operands(function: Function, instr: Instr, before: list[Instr]) -> None:
    """Give a value to each zero in a tuple and to each kept constant."""

    def copied(source: Operand, file: str) -> Reg:
        if type(source) is Reg and source.virtual and source.kind == file:
            return source
        before.append(Instr("copy", defs=[value := function.new_reg(file)], srcs=[source]))
        return value

    if any(map(_is_partly_virtual, instr.srcs)):
        instr.srcs = [
            with_regs(src, [copied(r, r.kind) for r in src.regs])
            if _is_partly_virtual(src)
            else src
            for src in instr.srcs
        ]
    kept = dict(zip(instr.written(), instr.keep)) if instr.keep else {}
    if any(map(_is_partly_virtual, instr.defs)):
        instr.defs = [
            with_regs(result, [r if r.virtual else function.new_reg(r.kind) for r in result.regs])
            if _is_partly_virtual(result)
            else result
            for result in instr.defs
        ]
    if kept:
        instr.keep = [
            UNDEF if kept.get(reg, UNDEF) is UNDEF else copied(kept[reg], reg.kind)
            for reg in instr.written()
        ]


def _separate_uniform_tuples(function: Function, requirements: Requirements) -> None:
    """Make sure that no uniform tuple needs a copy in a block where none may be written.

    Such a tuple claims its values. One that is claimed already, for another place, is copied just
    after its definition, and the tuple takes the copy.
    """
    partial, uses = requirements.partial_warp_values(), list[tuple[Instr, int]]()
    for block in function.blocks:
        found = [
            (instr, at)
            for instr in block.instrs
            for at, source in enumerate(instr.srcs)
            if type(source) is Ref and len(source.regs) > 1
            if source.regs[0].kind in UNIFORM_FILES and source.regs[0] not in partial
        ]
        if found and not requirements.may_write_uniform(block):
            uses += found
    if not uses:
        return
    results = (i.defs[0].regs for i in function.instrs() if i.defs and type(i.defs[0]) is Ref)
    claims = {reg: regs for regs in results if len(regs) > 1 for reg in regs}
    separated: dict[tuple[Reg, ...], tuple[Reg, ...]] = {}
    copies: dict[Reg, list[Instr]] = {}
    for instr, at in uses:
        regs = instr.srcs[at].regs
        if regs not in separated:
            separated[regs] = _claim(function, regs, claims, copies)
        instr.srcs = [*instr.srcs]
        instr.srcs[at] = with_regs(instr.srcs[at], separated[regs])
    for block in function.blocks if copies else ():
        insert_after_definitions(block, copies)


def _claim(
    function: Function,
    regs: tuple[Reg, ...],
    claims: dict[Reg, tuple[Reg, ...]],
    copies: dict[Reg, list[Instr]],
) -> tuple[Reg, ...]:
    anchor = next((reg for reg in regs if reg.virtual), None)
    owner = claims.get(regs[0], ())
    starts = range(0, len(owner), natural_alignment(len(regs)))
    if anchor is None or any(owner[start : start + len(regs)] == regs for start in starts):
        return regs
    own: list[Reg] = []
    for reg in regs:
        if reg.virtual and reg not in claims and reg not in own:
            own.append(reg)
        else:
            own.append(function.new_reg(reg.kind))
            copy = Instr("copy", defs=own[-1:], srcs=[reg])
            copies.setdefault(reg if reg.virtual else anchor, []).append(copy)
    claims.update(dict.fromkeys(own, tuple(own)))
    return tuple(own)


def insert_after_definitions(block: Block, additions: dict[Reg, list[Instr]]) -> None:
    """Put each value's additions as soon after its definition as the phis allow."""
    instrs: list[Instr] = []
    waiting: list[Instr] = []
    for instr in block.instrs:
        if waiting and instr.op != "phi":
            instrs += waiting
            waiting = []
        instrs.append(instr)
        for reg in instr.written():
            waiting += additions.get(reg, ())
    block.instrs = instrs
