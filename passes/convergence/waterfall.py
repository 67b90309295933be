"""Let lanes take turns at an instruction that serves only one of them at a time.

    again:  p = ELECT
            @p the instruction
            branch p, done, again

Selection has noted where more than one lane may come. A command whose guard is itself the election
is noted too, since the lanes need not vote on it.
"""

from __future__ import annotations

from gass.ir.function import Block, Function
from gass.isa import tma
from gass.isa.instruction import Instr
from gass.isa.operands import PT, URZ, Operand
from gass.passes.analysis.uniformity import Uniformity
from gass.passes.context import Context


def serialise_lanes(function: Function, context: Context) -> None:
    if crowded := {instr for instr in function.instrs() if tma.IN_TURN in instr.notes}:
        uniformity = Uniformity(function)
        for instr in crowded.copy():
            instr.notes = {key: x for key, x in instr.notes.items() if key != tma.IN_TURN}
            if tma.is_repeatable(instr) and all(map(uniformity.is_uniform, instr.read())):
                crowded.remove(instr)
        function.blocks = [new for old in function.blocks for new in _cut(function, old, crowded)]
    for block in function.blocks:
        _note_elected(block)


def _cut(function: Function, block: Block, crowded: set[Instr]) -> list[Block]:
    successors, instrs, block.instrs = block.successors(), block.instrs, []
    blocks = [block]
    for instr in instrs:
        if instr not in crowded:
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


def _note_elected(block: Block) -> None:
    leaders: set[Operand | None] = set()
    for instr in block.instrs:
        if instr.op == "ELECT" and instr.guard is None and instr.srcs == [PT]:
            leaders.add(instr.defs[0])
        elif instr.op in ("EXIT", "WARPSYNC", "CALL", "NANOSLEEP"):  # other lanes may be active now
            leaders.clear()
        elif instr.guard in leaders and tma.is_tma(instr):
            instr.notes = {**instr.notes, tma.ELECTED: 1}
