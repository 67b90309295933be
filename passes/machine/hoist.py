"""Loop-invariant code motion (LICM): move arithmetic out of loops, as far as registers allow.

Selection makes invariants that no earlier pass could see: constants in registers, halves of wide
values, parts of addresses. Each one that is hoisted holds a register throughout the loop.
"""

from __future__ import annotations

from typing import Final

from gass.ir.function import Block, Function
from gass.isa.effects import PURE, effects
from gass.isa.instruction import Instr
from gass.isa.operands import Reg
from gass.passes.analysis.blocking import FULL_MASK, warp_syncs
from gass.passes.analysis.budget import block_limits
from gass.passes.analysis.liveness import Liveness
from gass.passes.analysis.loops import Loop, Loops
from gass.passes.context import Context

_SPARE_REGISTERS: Final = 10
"""Registers left free for the scheduler and the allocator."""
_CHEAP_REGISTER_COUNT: Final = 40
"""A register count that costs little occupancy."""
_MAX_LIVE_PREDICATES: Final = 4
"""Hoisting stops when this many predicates are live in the loop."""


def hoist_invariants(function: Function, context: Context) -> None:
    loops = function.analysis(Loops)
    if not loops.loops:
        return
    liveness, frequencies = function.analysis(Liveness), loops.frequencies()
    limits = block_limits(function, context)
    peaks = {file: {b: liveness.peak(b, file) for b in loops.innermost} for file in ("R", "P")}
    for loop in loops.loops:
        preheader = loop.preheader
        peak = {file: max(peaks[file][block] for block in loop.blocks) for file in peaks}
        wanted = max(_CHEAP_REGISTER_COUNT, peak["R"] * 5 // 4 + _SPARE_REGISTERS)
        ceiling = min(limits[loop.header], wanted) - _SPARE_REGISTERS
        room = {"R": ceiling - peak["R"], "P": _MAX_LIVE_PREDICATES - peak["P"]}
        before = dict(room)
        hot = [block for block in loop.blocks if frequencies[block] > frequencies[preheader]]
        hoisted = _choose(loop, hot, room, _broadcasts(loop.header))
        for block in loop.blocks:
            block.instrs = [instr for instr in block.instrs if instr not in hoisted]
            for file in peaks:
                peaks[file][block] += before[file] - room[file]
        for instr in reversed(hoisted):
            gather = [Instr("WARPSYNC", srcs=[FULL_MASK])] if instr.opcode.is_shuffle else []
            preheader.instrs[-1:-1] = [*gather, instr]
            function.invalidate()


def _broadcasts(header: Block) -> set[Instr]:
    """Shuffles that may leave the loop, since its wgmma shows that the whole
    warp enters together. That is how a program tells that a descriptor is uniform."""
    if not any(instr.opcode.is_wgmma for instr in header.instrs):
        return set()
    shuffles = (sync.collective for sync in warp_syncs(header) if sync.full)
    return {instr for instr in shuffles if instr.opcode.is_shuffle and instr.guard is None}


def _choose(
    loop: Loop, hot: list[Block], room: dict[str, int], broadcasts: set[Instr]
) -> dict[Instr, None]:
    """The instructions to hoist, last first. Takes what they cost out of `room`."""
    varying = {reg for block in loop.blocks for instr in block.instrs for reg in instr.written()}
    invariant: dict[Instr, None] = {}
    for instr in (instr for block in hot for instr in block.instrs):
        movable = instr.opcode.is_machine and instr.guard is None and effects(instr) is PURE
        if (movable or instr in broadcasts) and varying.isdisjoint(instr.read()):
            written = instr.written()
            if all(reg.kind in room for reg in written):
                invariant[instr] = None
                varying.difference_update(written)

    needed_inside: set[Reg] = {
        reg for block in loop.blocks for i in block.instrs if i not in invariant for reg in i.read()
    }
    needed_outside: set[Reg] = set()
    hoisted: dict[Instr, None] = {}
    for instr in reversed(invariant):
        held = [reg.kind for reg in instr.written() if reg in needed_inside]
        fits = all(held.count(file) <= room[file] for file in held)
        if fits or not needed_outside.isdisjoint(instr.written()):
            hoisted[instr] = None
            needed_outside.update(instr.read())
            for file in held:
                room[file] -= 1
        else:
            needed_inside.update(instr.read())
    return hoisted
