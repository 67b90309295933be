"""Code sinking: move arithmetic down to where it is needed: out of a loop, or to the end of one.

A value that only the code after a loop uses need not be computed on every trip. And a counter's
next value is best computed last: while both it and the old one are live, the loop needs a copy.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gass.ir.edit import replace_uses
from gass.ir.function import Block, Function, incoming
from gass.isa.effects import PURE, effects
from gass.isa.instruction import Instr
from gass.isa.operands import PT, RZ, Imm, Operand, Reg
from gass.isa.queries import number, result, source
from gass.passes.analysis.loops import Loop, Loops
from gass.passes.analysis.uses import DefUse
from gass.passes.context import Context
from gass.passes.loop_form import canonicalise_loops

Users = Mapping[Reg, Sequence[Instr]]
Places = Mapping[Instr, Block]
"""Where each instruction was before the pass."""


def sink_values(function: Function, context: Context) -> None:
    loops = function.analysis(Loops)
    if not loops.loops:
        return
    chains = function.analysis(DefUse)
    definitions, users, places = chains.definitions, chains.users, chains.blocks
    exit_phis: dict[Reg, Operand] = {}
    for loop in loops.loops:
        counters = _counters(loop, definitions)
        _sink_steps(function, loop, counters, users, places)
        if not loop.children and (after := loop.latch_exit()):
            exit_phis |= _sink_results(function, loop, after, counters, users, places)
    if exit_phis:
        replace_uses(function, exit_phis)
        canonicalise_loops(function)


def _counters(loop: Loop, definitions: Mapping[Reg, Instr]) -> dict[Reg, Instr]:
    """The header's phis that change by a constant, each with the instruction that does it."""
    found = {}
    for phi in loop.header.phis():
        (value,), following = phi.written(), incoming(phi)[loop.latch]
        step = definitions.get(following) if type(following) is Reg else None
        if step and _adds_constant(step, value):
            found[value] = step
    return found


def _adds_constant(instr: Instr, value: Reg) -> bool:
    if not instr.opcode.is_add or instr.opcode.is_uniform or instr.mods or instr.guard is not None:
        return False
    a, b, c = (source(instr, role) for role in "abc")
    return a is value and type(b) is Imm and c is RZ and instr.written() == [result(instr)]


def _sink_steps(
    function: Function, loop: Loop, counters: dict[Reg, Instr], users: Users, places: Places
) -> None:
    for step in counters.values():
        only_phis = all(
            places[i] is loop.header and i.op == "phi" for i in users[step.written()[0]]
        )
        if only_phis and loop.latch.instrs[-2:-1] != [step]:
            for block in loop.blocks:
                block.instrs = [instr for instr in block.instrs if instr is not step]
            loop.latch.instrs.insert(-1, step)
            function.invalidate()


def _sink_results(
    function: Function,
    loop: Loop,
    after: Block,
    counters: dict[Reg, Instr],
    users: Users,
    places: Places,
) -> dict[Reg, Operand]:
    """Move what only later code uses to the exit. Gives what stands for the phis that go."""
    # Any other phi's old value would have to outlive its new one.
    stale = {phi.written()[0] for phi in loop.header.phis()}.difference(counters)
    sunk: dict[Instr, None] = {}
    for instr in reversed(loop.latch.instrs):
        if not instr.opcode.is_machine or instr.guard is not None or effects(instr) is not PURE:
            continue
        readers = [user for reg in instr.written() for user in users.get(reg, ())]
        later = readers and all(places[user] is after or user in sunk for user in readers)
        # Lanes that stay in the loop would overwrite a uniform register.
        private = all(reg.kind in ("R", "P") for reg in instr.read())
        if later and private and stale.isdisjoint(instr.read()):
            sunk[instr] = None
    if not sunk:
        return {}

    function.invalidate()
    loop.latch.instrs = [instr for instr in loop.latch.instrs if instr not in sunk]
    code, restored = [], {}
    for counter in dict.fromkeys(reg for instr in sunk for reg in instr.read() if reg in counters):
        step, restored[counter] = counters[counter], function.new_reg("R")
        sources = [result(step), Imm(-number(step, "b") & 0xFFFFFFFF), RZ]
        code.append(Instr("IADD3", (), [restored[counter], PT, PT], sources))
    for instr in reversed(sunk):
        instr.rename_uses(restored)
        code.append(instr)
    moved = {reg for instr in sunk for reg in instr.written()}
    phis = after.phis()
    closing = [phi for phi in phis if not moved.isdisjoint(phi.read())]
    after.instrs[: len(phis)] = [*(phi for phi in phis if phi not in closing), *code]
    return {phi.written()[0]: phi.srcs[1] for phi in closing}
