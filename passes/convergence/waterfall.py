"""Waterfall loops: run, lane by lane, an instruction that serves only one of them at a time.

    again:  p = ELECT
            @p the instruction
            branch p, done, again

Selection has marked where more than one lane may come. A TMA instruction whose guard is itself the
election is marked too, since the lanes need not vote on it.
"""

from __future__ import annotations

from gass.ir.function import Block, Function
from gass.isa import tma
from gass.isa.attributes import ELECTED, WATERFALL
from gass.isa.instruction import Instr
from gass.isa.operands import PT, URZ, Operand
from gass.isa.queries import result, source
from gass.passes.analysis.uniformity import Uniformity
from gass.passes.analysis.uses import DefUse
from gass.passes.context import Context


def serialise_lanes(function: Function, context: Context) -> None:
    if serial := {instr for instr in function.instrs() if instr.has(WATERFALL)}:
        uniformity = function.analysis(Uniformity)
        blocks = function.analysis(DefUse).blocks
        for instr in serial.copy():
            instr.discard(WATERFALL)
            uniform = all(uniformity.is_uniform_in(reg, blocks[instr]) for reg in instr.read())
            if tma.is_idempotent(instr) and uniform:
                serial.remove(instr)
        function.blocks = [new for old in function.blocks for new in _cut(function, old, serial)]
    for block in function.blocks:
        _mark_elected(block)


def _cut(function: Function, block: Block, serial: set[Instr]) -> list[Block]:
    successors, instrs, block.instrs = block.successors(), block.instrs, []
    blocks = [block]
    for instr in instrs:
        if instr not in serial:
            blocks[-1].instrs.append(instr)
            continue
        again, done, instr.guard = function.new_block(), function.new_block(), function.new_reg("P")
        blocks[-1].instrs.append(Instr("jump", srcs=[again]))
        election = Instr("ELECT", (), [instr.guard, URZ], [PT])
        again.instrs = [
            election,
            instr,
            Instr("branch", ("likely",), (), [instr.guard, done, again]),
        ]
        blocks += [again, done]
    for successor in successors:
        successor.rename_predecessor(block, blocks[-1])
    return blocks


def _mark_elected(block: Block) -> None:
    leaders: set[Operand | None] = set()
    for instr in block.instrs:
        opcode = instr.opcode
        if opcode.is_elect and instr.guard is None and source(instr, "mask") is PT:
            leaders.add(result(instr, "predicate"))
        elif opcode.is_transfer or opcode.yields:  # other lanes may be active now
            leaders.clear()
        elif instr.guard in leaders and tma.is_tma(instr):
            instr.mark(ELECTED)
