"""Share a block's integer work between the ALU pipe and the multiplier's.

Each takes a warp's instruction every other cycle, so code that keeps to one runs at half speed.
A two-term sum, a left shift and a move can all be written as a multiply-add.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Final

from gass.ir.function import Function
from gass.isa.codec import codec_for
from gass.isa.instruction import Instr
from gass.isa.operands import NOT_PT, PT, RZ, Imm, Operand
from gass.isa.timing import timing_for
from gass.passes.context import Context

Spelling = tuple[tuple[str, ...], list[Operand]]
"""The modifiers and sources of an IMAD."""


def _sum(instr: Instr) -> Spelling | None:
    terms = sorted((term for term in instr.srcs[:3] if term is not RZ), key=lambda term: term.neg)
    if len(terms) != 2 or instr.defs[1:] != [PT, PT] or not all(term.regs for term in terms):
        return None
    if "X" not in instr.mods:
        return (), [terms[0], Imm(1), terms[1]]
    return (
        (("X",), [terms[0], Imm(1), terms[1], instr.srcs[3]]) if instr.srcs[4] == NOT_PT else None
    )


def _scaled_sum(instr: Instr) -> Spelling | None:
    if instr.mods or instr.defs[1] is not PT or not isinstance(amount := instr.srcs[2], Imm):
        return None
    return (), [instr.srcs[0], Imm(1 << amount.value), instr.srcs[1]]


def _left_shift(instr: Instr) -> Spelling | None:
    amount = instr.srcs[1]
    if instr.mods != ("L", "U32") or not isinstance(amount, Imm) or amount.value >= 32:
        return None
    return ("U32",), [instr.srcs[0], Imm(1 << amount.value), RZ]


def _move(instr: Instr) -> Spelling | None:
    # A constant stays a MOV, which the allocator knows how to repeat.
    return (("U32",), [RZ, RZ, instr.srcs[0]]) if instr.read() else None


_AS_MULTIPLY_ADD: Final[dict[str, Callable[[Instr], Spelling | None]]] = {
    "IADD3": _sum,
    "LEA": _scaled_sum,
    "SHF": _left_shift,
    "MOV": _move,
}


def balance_pipes(function: Function, context: Context) -> None:
    timing, codec = timing_for(context.target), codec_for(context.target)
    alu, multiplier = timing.units["alu"], timing.units["imad"]
    for block in function.blocks:
        loads: Counter[str] = Counter()
        twins = []
        for at, instr in enumerate(block.instrs):
            unit = timing.unit(instr)
            loads[unit.pipe] += unit.issue
            if instr.op in _AS_MULTIPLY_ADD and (spelling := _AS_MULTIPLY_ADD[instr.op](instr)):
                mods, srcs = spelling
                twin = Instr(
                    "IMAD", mods, instr.defs[:1], srcs, instr.guard, instr.keep, instr.notes
                )
                if codec.accepts(twin):
                    twins.append((at, twin))
        # Full-rate floats borrow the multiplier's pipe for half of their work.
        excess = loads[alu.pipe] - loads[multiplier.pipe] - loads["fp32"]
        wanted = min(len(twins), excess // (alu.issue + multiplier.issue))
        for index in range(wanted):
            at, twin = twins[index * len(twins) // wanted]
            block.instrs[at] = twin
