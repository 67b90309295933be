"""Let lanes that wait at different collectives meet, by sending them through one instruction.

Each set of rivals gets a funnel, a little subroutine of plain branches. A site moves its operands
and its own number into registers that lie above the allocator's, and jumps. The funnel syncs, runs
the collective, and branches back by number. A site whose mask is the full warp first tests with
BRA.DIV whether everyone is already there, and then runs its own instruction at full speed.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Final

from gass.ir.function import Block, Function
from gass.isa.codec import codec_for
from gass.isa.instruction import Instr
from gass.isa.operands import (
    PT,
    RZ,
    Imm,
    Operand,
    Reg,
    negated,
    physical,
    ref,
)
from gass.passes.analysis.waits import FULL_MASK
from gass.passes.context import Context
from gass.passes.control.reductions import first_unused
from gass.passes.machine.warp_syncs import FUNNEL, FUNNEL_REGISTERS

_SCRATCH: Final = physical("P", 0)


@dataclass(frozen=True, slots=True)
class _Registers:
    operands: list[Reg]
    """Sources on the way in and results on the way out. The first two are an aligned pair."""
    mask: Reg
    site: Reg
    scratch_value: Reg
    """What the scratch predicate held at the site."""


@dataclass(frozen=True, slots=True)
class _Site:
    collective: Instr
    exclusive: bool
    leave: Block
    """Jumps to the funnel, once it has been filled in."""
    resume: Block


def build_funnels(function: Function, context: Context) -> None:
    if not any(FUNNEL in instr.notes for instr in function.instrs()):
        return
    assert function.max_registers is not None
    function.max_registers += FUNNEL_REGISTERS
    first = (first_unused(function, "R") + 1) & ~1
    *operands, mask, site, scratch_value = (physical("R", first + i) for i in range(6))
    registers = _Registers(operands, mask, site, scratch_value)
    test = _test_for_missing_lanes(function, context)
    for sites in _cut_out_sites(function, registers, test).values():
        function.blocks += _funnel(function, sites, registers)


def _test_for_missing_lanes(function: Function, context: Context) -> list[Instr]:
    """Code that ends in a BRA.DIV, still without its label. Empty if no register is left for it."""
    mask = physical("UR", first_unused(function, "UR"))
    if not codec_for(context.target).accepts(Instr("BRA", ("DIV",), srcs=[PT, mask, Block("")])):
        return [Instr("BRA", ("DIV",), srcs=[PT])]
    test = [Instr("UMOV", defs=[mask], srcs=[FULL_MASK]), Instr("BRA", ("DIV",), srcs=[PT, mask])]
    return [] if mask.fixed else test


def _cut_out_sites(
    function: Function, registers: _Registers, test: list[Instr]
) -> dict[int | str, list[_Site]]:
    sites: dict[int | str, list[_Site]] = defaultdict(list)
    blocks: list[Block] = []
    for block in function.blocks:
        instrs, block.instrs = block.instrs, []
        blocks.append(block)
        full = exclusive = False
        for instr in instrs:
            code = blocks[-1].instrs
            if FUNNEL not in instr.notes:
                code.append(instr)
            elif instr.op == "WARPSYNC":
                full, exclusive = instr.srcs in ([], [FULL_MASK]), "EXCLUSIVE" in instr.mods
                mask = FULL_MASK if full else instr.srcs[0]
                full = full and bool(test)
                code += [] if full else [_move(registers.mask, mask)]
            else:
                leave, resume = function.new_block(), function.new_block()
                if full:
                    whole = function.new_block()
                    whole.instrs = [instr, Instr("jump", srcs=[resume])]
                    leave.instrs.append(_move(registers.mask, FULL_MASK))
                    code += [step.copy() for step in test]
                    code[-1].srcs.append(leave)
                    code.append(Instr("jump", srcs=[whole]))
                    blocks.append(whole)
                else:
                    code.append(Instr("jump", srcs=[leave]))
                blocks.append(resume)
                sites[instr.notes[FUNNEL]].append(_Site(instr, exclusive, leave, resume))
    function.blocks = blocks
    return sites


def _funnel(function: Function, sites: list[_Site], registers: _Registers) -> list[Block]:
    entry = function.new_block()
    mods = ("EXCLUSIVE",) if any(site.exclusive for site in sites) else ()
    entry.instrs = [Instr("WARPSYNC", mods, srcs=[registers.mask])]
    entry.instrs += _shared_collective([site.collective for site in sites], registers)
    blocks, returns = [entry], []
    for number, site in enumerate(sites):
        site.leave.instrs += [
            *_pass_sources(site.collective, registers),
            _move(registers.scratch_value, _SCRATCH),
            _move(registers.site, Imm(number)),
            Instr("jump", srcs=[entry]),
        ]
        back = function.new_block()
        back.instrs = [
            _move(_SCRATCH, registers.scratch_value),
            *_take_results(site.collective, registers),
            Instr("jump", srcs=[site.resume]),
        ]
        returns.append(back)
    for number, back in enumerate(returns[:-1]):
        other = function.new_block()
        test = Instr(
            "ISETP", ("EQ", "U32", "AND"), [_SCRATCH, PT], [registers.site, Imm(number), PT]
        )
        blocks[-1].instrs += [test, Instr("branch", srcs=[_SCRATCH, back, other])]
        blocks.append(other)
    blocks[-1].instrs.append(Instr("jump", srcs=[returns[-1]]))
    return [*(site.leave for site in sites), *blocks, *reversed(returns)]


def _carriers(collective: Instr, registers: _Registers) -> list[tuple[Reg, ...]]:
    """For each source, the registers that bring it. A barrier has its number and count in one."""
    operands = registers.operands
    if collective.op == "BAR":
        return [(operands[_is_predicate(s)],) if s.regs else () for s in collective.srcs]
    free = iter(operands)
    return [tuple(next(free) for _ in source.regs or (source,)) for source in collective.srcs]


def _pass_sources(collective: Instr, registers: _Registers) -> list[Instr]:
    return [
        _move(carrier, part)
        for source, carriers in zip(collective.srcs, _carriers(collective, registers))
        for carrier, part in zip(carriers, source.regs if len(source.regs) > 1 else (source,))
    ]


def _take_results(collective: Instr, registers: _Registers) -> list[Instr]:
    pairs = zip(collective.defs, registers.operands)
    return [_move(result.regs[0], reg) for result, reg in pairs if not result.regs[0].fixed]


def _shared_collective(rivals: list[Instr], registers: _Registers) -> list[Instr]:
    """The collective on the funnel's registers. Predicates come and go through the scratch one."""
    model = rivals[0]
    shared = Instr(model.op, model.mods)
    before: list[Instr] = []
    after: list[Instr] = []
    for source, carriers in zip(model.srcs, _carriers(model, registers)):
        if _is_predicate(source):
            before.append(_move(_SCRATCH, carriers[0]))
            shared.srcs.append(_SCRATCH)
        else:
            shared.srcs.append(ref(carriers) if carriers else source)
    for result, reg in zip(model.defs, registers.operands):
        target = _SCRATCH if _is_predicate(result) else reg
        shared.defs.append(target)
        after += [] if target is reg else [_move(reg, target)]
    return [*before, shared, *after]


def _is_predicate(operand: Operand) -> bool:
    return any(reg.kind == "P" for reg in operand.regs)


def _move(target: Reg, source: Operand) -> Instr:
    if target.kind == "P":
        return Instr("ISETP", ("NE", "U32", "AND"), [target, PT], [source, RZ, PT])
    if _is_predicate(source):
        return Instr("SEL", defs=[target], srcs=[RZ, Imm(1), negated(source)])
    return Instr("MOV", defs=[target], srcs=[source])
