"""Convergence trampolines: let lanes that wait at different collectives meet at one instruction.

Collectives whose lanes may have to meet share a trampoline, a little subroutine of plain branches.
A site moves its operands and its own number into registers that are free at every site, and jumps.
The trampoline syncs, runs the collective, and branches back by number. But first a site tests with
BRA.DIV whether the lanes that it needs are all there already, as they nearly always are, and if so
runs its own instruction.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import Final

from gass.ir.function import Block, Function
from gass.isa import queries
from gass.isa.attributes import TRAMPOLINE
from gass.isa.codec import codec_for
from gass.isa.constraints import scratch_uniform_register
from gass.isa.instruction import Instr
from gass.isa.operands import (
    PT,
    RZ,
    STACK_POINTER,
    Imm,
    Operand,
    Reg,
    negated,
    physical,
    ref,
)
from gass.isa.target import Target
from gass.passes.analysis.blocking import FULL_MASK
from gass.passes.analysis.liveness import Liveness
from gass.passes.context import Context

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
    leave: Block
    """Jumps to the trampoline, once it has been filled in."""
    resume: Block


def build_trampolines(function: Function, context: Context) -> None:
    if not any(instr.has(TRAMPOLINE) for instr in function.instrs()):
        return
    registers = _free_registers(function, context.target)
    scratch = scratch_uniform_register(context.target)
    for sites in _cut_out_sites(function, registers, scratch, context).values():
        function.blocks += _trampoline(function, sites, registers)


def _free_registers(function: Function, target: Target) -> _Registers:
    """The lowest that hold nothing at any site. At worst, those that the allocator had to leave."""
    busy = {STACK_POINTER}
    for block, live_out in function.analysis(Liveness).live_out.items():
        live, at_site = set(live_out), False
        for instr in reversed(block.instrs):
            if at_site or instr.has(TRAMPOLINE):
                busy.update(live, instr.written(), instr.read())
                at_site = not (instr.has(TRAMPOLINE) and instr.opcode.is_warp_sync)
            live.difference_update(() if instr.guard else instr.written())
            live.update(instr.read())
    free = [reg for reg in target.registers("R") if reg not in busy]
    pair = next((a, b) for a, b in pairwise(free) if a.index % 2 == 0 and b.index == a.index + 1)
    third, mask, site, scratch_value, *_ = (reg for reg in free if reg not in pair)
    return _Registers([*pair, third], mask, site, scratch_value)


def _branch_if_missing(mask: Operand, scratch: Reg, target: Block, context: Context) -> list[Instr]:
    """Go to `target` unless the lanes in `mask` are active."""
    branch = Instr("BRA", ("DIV",), srcs=[PT, scratch, target])
    if not codec_for(context.target).accepts(branch):  # then it tests for the whole warp
        return [Instr("BRA", ("DIV",), srcs=[PT, target])]
    if type(mask) is Imm:
        return [Instr("UMOV", (), [scratch], [mask]), branch]
    return [Instr("REDUX", ("OR",), [scratch], [mask]), branch]


def _cut_out_sites(
    function: Function, registers: _Registers, scratch: Reg, context: Context
) -> dict[int | str | None, list[_Site]]:
    sites: dict[int | str | None, list[_Site]] = defaultdict(list)
    blocks: list[Block] = []
    for block in function.blocks:
        instrs, block.instrs = block.instrs, []
        blocks.append(block)
        for instr in instrs:
            code = blocks[-1].instrs
            if not instr.has(TRAMPOLINE):
                code.append(instr)
            elif instr.opcode.is_warp_sync:
                leave, exclusive = function.new_block(), "EXCLUSIVE" in instr.mods
                mask = queries.source(instr, "mask") if instr.srcs else FULL_MASK
                (code if mask.regs else leave.instrs).append(_move(registers.mask, mask))
                mask = registers.mask if mask.regs else mask
                test = [] if exclusive else _branch_if_missing(mask, scratch, leave, context)
            else:
                direct, resume = function.new_block(), function.new_block()
                direct.instrs = [instr, Instr("jump", srcs=[resume])]
                code += [*test, Instr("jump", srcs=[direct if test else leave])]
                blocks += [direct, resume] if test else [resume]
                sites[instr.get(TRAMPOLINE)].append(_Site(instr, leave, resume))
    function.blocks = blocks
    return sites


def _trampoline(function: Function, sites: list[_Site], registers: _Registers) -> list[Block]:
    entry = function.new_block()
    mods = ("EXCLUSIVE",) if sites[0].collective.opcode.is_warp_reduction else ()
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
    if collective.opcode.is_barrier:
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


def _shared_collective(collectives: list[Instr], registers: _Registers) -> list[Instr]:
    """The collective on the trampoline's registers. Predicates go through the scratch one."""
    model = collectives[0]
    shared = Instr(model.op, model.mods, notes=TRAMPOLINE.add({}, model.get(TRAMPOLINE) or 0))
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
