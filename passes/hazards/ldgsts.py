"""Keep an asynchronous copy from overtaking the accesses to shared memory before it.

A copy reaches shared memory by another path than LDS and STS do. If it hits in the L1 cache, it can
land before an earlier store to the same bytes. No scoreboard says when a store is done, so three
loads that never run go in between, as in ptxas's code. A barrier needs them too, since it stands
for other warps' accesses. From sm_90 on, so does the start of a kernel.
"""

from __future__ import annotations

from typing import Final

from gass.ir.function import Block, Function
from gass.isa.effects import effects
from gass.isa.instruction import Instr
from gass.isa.operands import PT, RZ, URZ, Imm, negated
from gass.passes.context import Context

_SPACER_LOADS: Final = 3


def fix_ldgsts_hazard(function: Function, context: Context) -> None:
    if not any(instr.opcode.is_async_copy for instr in function.instrs()):
        return
    exposed = _blocks_after_accesses(function, at_entry=context.target.ldgsts_hazard_at_entry)
    for block in function.blocks:
        needed, instrs = block in exposed, []
        for instr in block.instrs:
            if needed and instr.opcode.is_async_copy and instr.control is None:
                instrs += [_spacer() for _ in range(_SPACER_LOADS)]
            needed = _exposed_after(instr, needed)
            instrs.append(instr)
        block.instrs = instrs


def _spacer() -> Instr:
    return Instr("LDS", (), [RZ], [RZ, URZ, Imm(0)], negated(PT))


def _exposed_after(instr: Instr, before: bool) -> bool:
    if instr.opcode.is_async_copy:
        return False
    if instr.opcode.harmless_to_ldgsts:
        return before
    does = effects(instr)
    return before or "shared" in does.reads | does.writes


def _blocks_after_accesses(function: Function, at_entry: bool) -> set[Block]:
    """Those that some path enters with an access behind it, and no copy since."""
    exposed = set(function.blocks[:at_entry])
    pending = list(function.blocks)
    while pending:
        block = pending.pop()
        state = block in exposed
        for instr in block.instrs:
            state = _exposed_after(instr, state)
        if state:
            pending += (new := [after for after in block.successors() if after not in exposed])
            exposed.update(new)
    return exposed
