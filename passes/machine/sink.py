"""Move arithmetic down to where it is needed: out of a loop, or to the end of one.

A value that only the code after a loop uses need not be computed on every trip. And a counter's
next value is best computed last: while both it and the old one are live, the loop needs a copy.
"""

from __future__ import annotations

from gass.ir.edit import simplify_cfg, split_edge
from gass.ir.function import Block, Function, incoming
from gass.isa.effects import PURE, effects
from gass.isa.instruction import Instr
from gass.isa.operands import PT, RZ, Imm, Reg
from gass.passes.analysis.loops import Loop, Loops
from gass.passes.context import Context

Users = dict[Reg, list[tuple[Block, Instr]]]


def sink_values(function: Function, context: Context) -> None:
    loops = Loops(function)
    if not loops.loops:
        return
    users: Users = {}
    for block in function.blocks:
        for instr in block.instrs:
            for reg in instr.read():
                users.setdefault(reg, []).append((block, instr))
    definitions = function.definitions()
    after: dict[Block, Block] = {}
    for loop in loops.loops:
        if len(loop.latches) == 1:
            counters = _counters(loop, definitions)
            _sink_steps(loop, counters, users)
            if not loop.children and (landing := _sink_results(function, loop, counters, users)):
                after[loop.latches[0]] = landing
    if after:
        function.blocks = [b for block in function.blocks for b in (block, after.get(block)) if b]
        simplify_cfg(function)


def _counters(loop: Loop, definitions: dict[Reg, Instr]) -> dict[Reg, Instr]:
    """The header's phis that change by a constant, each with the instruction that does it."""
    found = {}
    for phi in loop.header.phis():
        (value,), following = phi.written(), incoming(phi)[loop.latches[0]]
        step = definitions.get(following) if type(following) is Reg else None
        plain = step and step.name == "IADD3" and step.guard is None and step.defs[1:] == [PT, PT]
        if step and plain and step.srcs[::2] == [value, RZ] and type(step.srcs[1]) is Imm:
            found[value] = step
    return found


def _sink_steps(loop: Loop, counters: dict[Reg, Instr], users: Users) -> None:
    latch = loop.latches[0]
    for step in counters.values():
        if all(b is loop.header and i.op == "phi" for b, i in users[step.written()[0]]):
            for block in loop.blocks:
                block.instrs = [instr for instr in block.instrs if instr is not step]
            latch.instrs.insert(-1, step)


def _sink_results(
    function: Function, loop: Loop, counters: dict[Reg, Instr], users: Users
) -> Block | None:
    """Move what only later code uses from the latch to a new block on its exit, which is given."""
    latch, exits = loop.latches[0], loop.exits()
    if len(exits) != 1 or exits[0][0] is not latch:
        return None
    # Any other phi's old value would have to outlive its new one.
    stale = {phi.written()[0] for phi in loop.header.phis()}.difference(counters)
    sunk: dict[Instr, None] = {}
    for instr in reversed(latch.instrs):
        if instr.op.islower() or instr.guard is not None or effects(instr) is not PURE:
            continue
        readers = (user for reg in instr.written() for user in users.get(reg, ()))
        later = all(block not in loop or user in sunk for block, user in readers)
        if later and stale.isdisjoint(instr.read()):
            sunk[instr] = None
    if not sunk:
        return None

    latch.instrs = [instr for instr in latch.instrs if instr not in sunk]
    landing = split_edge(function, *exits[0])
    code, restored = [], {}
    for counter in dict.fromkeys(reg for instr in sunk for reg in instr.read() if reg in counters):
        step, restored[counter] = counters[counter], function.new_reg("R")
        amount = step.srcs[1]
        assert isinstance(amount, Imm)
        sources = [step.defs[0], Imm(-amount.value & 0xFFFFFFFF), RZ]
        code.append(Instr("IADD3", (), [restored[counter], PT, PT], sources))
    for instr in reversed(sunk):
        instr.rename_uses(restored)
        code.append(instr)
    landing.instrs[:0] = code
    return landing
