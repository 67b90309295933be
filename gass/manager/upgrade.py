"""Restate what version 1 of MIR left to the passes after register allocation.

There, a TMA instruction had the modifier WORDS and a flat list of words, a wgmma's wait or fence
held values as extra sources, and a call took its operands from any registers. Unlike the steps of
`gass.ir.text.migration`, this needs valid IR, and some of the allocator.
"""

from __future__ import annotations

from collections.abc import Container
from typing import Final

from gass.errors import CompileError
from gass.integers import round_up
from gass.ir.function import Function
from gass.ir.properties import Property
from gass.isa import tma, wgmma
from gass.isa.attributes import ELECTED, TRAMPOLINE
from gass.isa.constraints import (
    call_constraints,
    hold,
    is_divergent_reduction,
    scratch_uniform_register,
)
from gass.isa.instruction import Instr
from gass.isa.moves import machine_move
from gass.isa.operands import PT, RZ, STACK_POINTER, Imm, Operand, Reg, physical
from gass.isa.target import Target
from gass.passes.analysis.driver_calls import has_returning_calls, is_returning_call
from gass.passes.analysis.liveness import Liveness
from gass.passes.convergence.reductions import through_uniform_register
from gass.passes.regalloc.files import MEMORY, WORD_BYTES
from gass.passes.regalloc.moves import Mover

# Version 1's allocator left these to TMA instructions.
_TMA_WORDS: Final = tuple(physical("UR", index) for index in range(54, 63))
_TMA_GUARD: Final = physical("UP", 6)
_TEMPORARY: Final = physical("R", 0)
_STACK_ALIGNMENT: Final = 16


def upgrade_version_1(function: Function, target: Target, done: Container[Property]) -> None:
    if function.state == "generic":
        return
    for block in function.blocks:
        block.instrs = [new for old in block.instrs for new in _upgraded(old, function, target)]
    if function.state == "physical" and Property.CALLS_LOWERED not in done:
        if any(instr.opcode.is_call for instr in function.instrs()):
            _shift_uniform_registers(function, target, Property.TRAMPOLINES_BUILT in done)
            _follow_convention(function, target)
        _spare_scratch_register(function, target)


def _upgraded(instr: Instr, function: Function, target: Target) -> list[Instr]:
    if instr.opcode.is_wgmma_sync:
        count = 0 if wgmma.is_fence(instr) else 2
        instr.srcs, held = instr.srcs[:count], instr.srcs[count:]
        if function.state == "machine":
            hold(instr, (reg for operand in held for reg in operand.regs))
    if instr.mods[-1:] != ("WORDS",):
        return [instr]
    code, words, guard = [], [], instr.guard
    for word, reserved in zip(instr.srcs, _TMA_WORDS):
        if function.state == "physical":
            code.append(_move(reserved, Imm(0) if word is RZ else word, target))
            code[-1].guard = guard if code[-1].opcode.moves_to_uniform else None
            word = reserved
        elif type(word) is not Reg:
            code.append(_move(value := function.new_reg("R"), word, target))
            word = value
        words.append(word)
    if function.state == "physical" and guard is not None:
        code[:0] = [] if instr.has(ELECTED) else [_move(_TMA_GUARD, guard, target)]
        guard = None if instr.has(ELECTED) else _TMA_GUARD
    built = tma.build(instr.name.removesuffix(".WORDS"), words)
    built.guard, built.notes = guard, instr.notes
    return [*code, built]


def _move(to: Reg, source: Operand, target: Target) -> Instr:
    if move := machine_move(to, source, target):
        return move
    raise CompileError(f"{source} cannot be an operand of a TMA instruction")


def _uniform_registers(function: Function) -> set[Reg]:
    return {r for i in function.instrs() for r in (*i.written(), *i.read()) if r.kind == "UR"}


def _spare_scratch_register(function: Function, target: Target) -> None:
    """If it is taken, a divergent reduction goes through another that nothing uses."""
    used = _uniform_registers(function)
    spare = next((reg for reg in target.registers("UR") if reg not in used), None)
    if spare and scratch_uniform_register(target) in used:
        reductions = filter(is_divergent_reduction, function.instrs())
        through_uniform_register(function, {i for i in reductions if not i.has(TRAMPOLINE)}, spare)


def _shift_uniform_registers(function: Function, target: Target, may_take_last: bool) -> None:
    """Move them all above the callee's. A kernel that a call can only end may do without."""
    shift, end = target.abi.scratch_uniform_registers, target.file_sizes["UR"] - 1 + may_take_last
    used = _uniform_registers(function)
    names = {reg: physical("UR", reg.index + shift) for reg in used if reg.index < shift}
    if all(new.index < end and new not in used for new in names.values()):
        for instr in function.instrs():
            instr.rename_defs(names)
            instr.rename_uses(names)
    elif has_returning_calls(function):
        raise CompileError("too many uniform registers are in use for a call to the driver")


def _follow_convention(function: Function, target: Target) -> None:
    """Each call pushes the live registers that it clobbers, just below the kernel's own frame."""
    deepest = 0
    for block, live_out in Liveness(function).live_out.items():
        live, backwards = set(live_out), list[Instr]()
        for instr in reversed(block.instrs):
            live.difference_update(() if instr.guard else instr.written())
            saved = set(live) if is_returning_call(instr) else set()
            live.update(instr.read())
            code, pushed = _call(instr, saved, target) if instr.opcode.is_call else ([instr], 0)
            backwards += reversed(code)
            deepest = max(deepest, pushed)
        block.instrs = backwards[::-1]
    function.frame_bytes += deepest


def _call(call: Instr, live: set[Reg], target: Target) -> tuple[list[Instr], int]:
    """The code in the call's place, and how many bytes it pushes."""
    if any(reg.kind == "UP" for reg in live):
        raise CompileError("a uniform predicate cannot be kept across a call to the driver")
    convention = call_constraints(call, target)
    saved = [reg for reg in convention.clobbers if reg in live and reg.kind != "UR"]
    slots = {reg: physical(MEMORY, index) for index, reg in enumerate(saved)}
    pushed = round_up(len(saved) * WORD_BYTES, _STACK_ALIGNMENT)
    move = Mover(target, -pushed, len(saved)).sequence
    registers = [reg for reg in saved if reg.kind == "R"]
    before = move({slots[reg]: reg for reg in registers})
    before += move(dict(zip(convention.fixed_sources, call.srcs)))
    after = _move_stack_pointer(pushed)
    for predicate in (reg for reg in saved if reg.kind == "P"):
        before += move({_TEMPORARY: predicate}) + move({slots[predicate]: _TEMPORARY})
        after += move({_TEMPORARY: slots[predicate]}) + move({predicate: _TEMPORARY})
    results = zip(call.defs, convention.fixed_results)
    after += move({to.regs[0]: source for to, source in results if to is not RZ})
    after += move({reg: slots[reg] for reg in registers})
    call.defs, call.srcs = [*convention.fixed_results], [*convention.fixed_sources]
    return [*before, *_move_stack_pointer(-pushed), call, *after], pushed


def _move_stack_pointer(by: int) -> list[Instr]:
    sources = [STACK_POINTER, Imm(by & 0xFFFFFFFF), RZ]
    return [Instr("IADD3", (), [STACK_POINTER, PT, PT], sources)] if by else []
