"""Share a block's integer work between the ALU pipe and the multiplier's.

Each takes a warp's instruction every other cycle, so code that keeps to one runs at half speed.
A sum, a left shift and a move can each be one multiply-add. (So could a right shift, but IMAD.HI
costs an H100 more than the ALU gains.)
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


def _like(instr: Instr, name: str, *sources: Operand) -> Instr:
    op, *mods = name.split(".")
    return Instr(op, tuple(mods), instr.defs[:1], sources, instr.guard, instr.keep, instr.notes)


def _sum(instr: Instr) -> Instr | None:
    terms = [term for term in instr.srcs[:3] if term is not RZ]
    terms.sort(key=lambda term: term.neg or not term.regs or term.regs[0].kind != "R")
    if len(terms) != 2 or instr.defs[1:] != [PT, PT]:
        return None
    x, y = terms
    if "X" in instr.mods:
        one_carry = instr.srcs[4] == NOT_PT
        return _like(instr, "IMAD.X", x, Imm(1), y, instr.srcs[3]) if one_carry else None
    if y.regs and y.regs[0].kind == "R":
        return _like(instr, "IMAD", x, Imm(1), y)
    return _like(instr, "VIADD", x, y)


def _scaled_sum(instr: Instr) -> Instr | None:
    if instr.mods or instr.defs[1] is not PT or not isinstance(amount := instr.srcs[2], Imm):
        return None
    return _like(instr, "IMAD", instr.srcs[0], Imm(1 << amount.value), instr.srcs[1])


def _left_shift(instr: Instr) -> Instr | None:
    amount = instr.srcs[1]
    if instr.mods != ("L", "U32") or not isinstance(amount, Imm) or amount.value >= 32:
        return None
    return _like(instr, "IMAD.U32", instr.srcs[0], Imm(1 << amount.value), RZ)


def _move(instr: Instr) -> Instr | None:
    # A constant stays a MOV, which the allocator knows how to repeat.
    return _like(instr, "IMAD.U32", RZ, RZ, instr.srcs[0]) if instr.read() else None


_REWRITES: Final[dict[str, Callable[[Instr], Instr | None]]] = {
    "IADD3": _sum,
    "LEA": _scaled_sum,
    "SHF": _left_shift,
    "MOV": _move,
}


def balance_pipes(function: Function, context: Context) -> None:
    timing, codec = timing_for(context.target), codec_for(context.target)
    step = timing.units["imad"].issue
    for block in function.blocks:
        loads: Counter[str] = Counter()
        twins = []
        for at, instr in enumerate(block.instrs):
            unit = timing.unit(instr)
            loads[unit.pipe] += unit.issue
            twin = _REWRITES[instr.op](instr) if instr.op in _REWRITES else None
            if twin and codec.has(twin.op) and codec.accepts(twin):
                twins.append((at, twin))
        # Full-rate floats run on the multiplier's pipe, and on one more like it.
        alone = (loads["alu"] - loads["fma"]) // (2 * step)
        with_floats = (2 * loads["alu"] - loads["fma"] - 2 * loads["fp32"]) // (3 * step)
        count = min(len(twins), alone, with_floats)
        for index in range(count):
            at, twin = twins[index * len(twins) // count]
            block.instrs[at] = twin
