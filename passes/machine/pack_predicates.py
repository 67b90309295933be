"""Keep a loop's many unchanging predicates as the bits of one register.

A tiled kernel has a mask for each of its accesses, and the loop needs more than there are predicate
registers. The allocator would spill some, but too late for the scheduler: with none free, each
access would wait for its own guard. Here each bit is tested where it is needed, as early as the
scheduler likes.
"""

from __future__ import annotations

from typing import Final

from gass.ir.function import Block, Function
from gass.isa.instruction import Instr
from gass.isa.logic import INPUTS
from gass.isa.operands import NOT_PT, PT, RZ, Imm, Reg, negated
from gass.passes.analysis.liveness import Liveness
from gass.passes.analysis.loops import Loop, Loops
from gass.passes.context import Context
from gass.passes.loop_form import canonicalise_loops

_MIN_PREDICATES: Final = 4
_MAX_INSTRS_PER_PREDICATE: Final = 32
"""With this many instructions to each predicate, the waits are hidden, and the tests only cost."""
_WORD_BITS: Final = 32
_AND: Final = Imm(INPUTS[0] & INPUTS[1])
_OR: Final = Imm(INPUTS[0] | INPUTS[1])


def pack_predicates(function: Function, context: Context) -> None:
    loops = function.analysis(Loops)
    innermost = [] if loops.irreducible else [loop for loop in loops.loops if not loop.children]
    if all(len(_invariant_predicates(loop)) < _MIN_PREDICATES for loop in innermost):
        return
    liveness = function.analysis(Liveness)
    available = context.target.file_sizes["P"]
    packed: set[Reg] = set()
    for loop in innermost:
        unpacked = _invariant_predicates(loop) - packed
        values = [reg for reg in liveness.live_in[loop.header] if reg in unpacked][:_WORD_BITS]
        if len(values) < _MIN_PREDICATES:
            continue
        size = sum(len(block.instrs) for block in loop.blocks)
        short = size < _MAX_INSTRS_PER_PREDICATE * len(values)
        if short and max(liveness.peak(block, "P") for block in loop.blocks) > available:
            packed.update(values)
            word = _pack(function, loop.preheader, values)
            bits = {value: Imm(1 << at) for at, value in enumerate(values)}
            for block in loops.dominators.order:
                if loops.dominators.dominates(loop.header, block):
                    _unpack(function, block, word, bits)
    if packed:
        function.invalidate()
        canonicalise_loops(function)


def _invariant_predicates(loop: Loop) -> set[Reg]:
    """Those that the loop reads and does not write."""
    instrs = [instr for block in loop.blocks for instr in block.instrs]
    used = {reg for instr in instrs for reg in instr.read() if reg.kind == "P"}
    return used.difference(*(instr.written() for instr in instrs))


def _pack(function: Function, block: Block, values: list[Reg]) -> Reg:
    word = RZ
    for at, value in enumerate(values):
        bit, grown = function.new_reg("R"), function.new_reg("R")
        block.instrs[-1:-1] = [
            Instr("SEL", (), [bit], [RZ, Imm(1 << at), negated(value)]),
            Instr("LOP3", ("LUT",), [PT, grown], [bit, word, RZ, _OR, NOT_PT]),
        ]
        word = grown
    return word


def _unpack(function: Function, block: Block, word: Reg, bits: dict[Reg, Imm]) -> None:
    """Test a bit just before the block's first use of it."""
    names: dict[Reg, Reg] = {}
    instrs, block.instrs = block.instrs, []
    for instr in instrs:
        for reg in instr.read() if instr.op != "phi" else ():
            if reg in bits and reg not in names:
                names[reg] = function.new_reg("P")
                sources = [word, bits[reg], RZ, _AND, NOT_PT]
                block.instrs.append(Instr("LOP3", ("LUT",), [names[reg], RZ], sources))
        if names:
            instr.rename_uses(names)
        block.instrs.append(instr)
