"""Share a block's integer work between the ALU pipe and the multiplier's.

Each takes a warp's instruction every other cycle, so code that keeps to one runs at half speed.
Sums, shifts, rotations and moves can all be written as multiplications. The cheapest rewrites go
first, and only while the ALU is the block's busiest resource.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Final

from gass.ir.function import Function
from gass.isa.codec import codec_for
from gass.isa.instruction import Instr
from gass.isa.operands import NOT_PT, PT, RZ, Imm, Operand, ref
from gass.isa.timing import Timing, timing_for
from gass.passes.analysis.loops import Loops
from gass.passes.context import Context

_WIDE_ZERO: Final = ref([RZ, RZ])
_ISSUE_MARGIN: Final = 1.1
_LONG_BLOCK: Final = 64
"""The slower rewrites lengthen chains, which only a block with much else to do can afford."""


def _like(instr: Instr, name: str, *sources: Operand) -> Instr:
    op, *mods = name.split(".")
    defs = [instr.defs[0], PT] if "HI" in mods else instr.defs[:1]
    return Instr(op, tuple(mods), defs, sources, instr.guard, instr.keep, instr.notes)


def _sum(function: Function, instr: Instr) -> list[Instr]:
    terms = [term for term in instr.srcs[:3] if term is not RZ]
    terms.sort(key=lambda term: term.neg or not term.regs or term.regs[0].kind != "R")
    if len(terms) != 2 or instr.defs[1:] != [PT, PT]:
        return []
    x, y = terms
    if "X" in instr.mods:
        return [_like(instr, "IMAD.X", x, Imm(1), y, instr.srcs[3])] * (instr.srcs[4] == NOT_PT)
    if y.regs and y.regs[0].kind == "R":
        return [_like(instr, "IMAD", x, Imm(1), y)]
    return [_like(instr, "VIADD", x, y)]


def _scaled_sum(function: Function, instr: Instr) -> list[Instr]:
    if instr.mods or instr.defs[1] is not PT or not isinstance(amount := instr.srcs[2], Imm):
        return []
    return [_like(instr, "IMAD", instr.srcs[0], Imm(1 << amount.value), instr.srcs[1])]


def _shift(function: Function, instr: Instr) -> list[Instr]:
    low, amount, high = instr.srcs
    if not isinstance(amount, Imm) or not 0 < amount.value < 32:
        return []
    left, right = Imm(1 << amount.value), Imm(1 << 32 - amount.value)
    if instr.mods == ("L", "U32"):
        return [_like(instr, "IMAD.U32", low, left, RZ)]
    if instr.mods == ("R", "U32", "HI"):
        return [_like(instr, "IMAD.HI.U32", high, right, _WIDE_ZERO)]
    if instr.mods == ("L", "W", "U32", "HI") and instr.guard is None:
        spilt = _like(instr, "IMAD.HI.U32", low, left, _WIDE_ZERO)
        spilt.defs[0] = function.new_reg("R")
        return [spilt, _like(instr, "IMAD", high, left, spilt.defs[0])]
    return []


def _move(function: Function, instr: Instr) -> list[Instr]:
    # A constant stays a MOV, which the allocator knows how to repeat.
    return [_like(instr, "IMAD.U32", RZ, RZ, instr.srcs[0])] if instr.read() else []


_REWRITES: Final[dict[str, Callable[[Function, Instr], list[Instr]]]] = {
    "IADD3": _sum,
    "LEA": _scaled_sum,
    "SHF": _shift,
    "MOV": _move,
}


def balance_pipes(function: Function, context: Context) -> None:
    timing, codec, loops = timing_for(context.target), codec_for(context.target), Loops(function)
    cheapest = timing.units["imad"].issue
    for block in function.blocks:
        loads = _loads(block.instrs, timing)
        if loads["alu"] <= _busiest_other(loads):
            continue
        by_cost: dict[int, dict[Instr, list[Instr]]] = {}
        for instr in block.instrs:
            code = _REWRITES[instr.op](function, instr) if instr.op in _REWRITES else []
            if code and all(codec.has(new.op) and codec.accepts(new) for new in code):
                by_cost.setdefault(_loads(code, timing)["fma"], {})[instr] = code
        roomy = len(block.instrs) >= _LONG_BLOCK and loops.depth(block) > 0
        chosen: dict[Instr, list[Instr]] = {}
        for cost in sorted(cost for cost in by_cost if roomy or cost == cheapest):
            chosen |= _take(by_cost[cost], loads, timing)
        block.instrs = [new for instr in block.instrs for new in chosen.get(instr, (instr,))]


def _loads(instrs: list[Instr], timing: Timing) -> Counter[str]:
    """Cycles on each pipe, and at the issue port."""
    loads = Counter({"issue": len(instrs)})
    for instr in instrs:
        unit = timing.unit(instr)
        loads[unit.pipe] += unit.issue
    return loads


def _busiest_other(loads: Counter[str]) -> float:
    """Full-rate floats run on the multiplier's pipe and on one more like it."""
    return max(loads["fma"], loads["fma"] / 2 + loads["fp32"])


def _take(
    options: dict[Instr, list[Instr]], loads: Counter[str], timing: Timing
) -> dict[Instr, list[Instr]]:
    """As many of these equally costly rewrites as help, spread evenly. Updates `loads`."""
    rewrites = list(options.items())
    change = _loads(rewrites[0][1], timing)
    change.subtract(_loads([rewrites[0][0]], timing))
    count = 0
    while count < len(rewrites):
        after = loads + change
        # A rewrite in two instructions must also earn its issue slot.
        other = max(_busiest_other(after), after["issue"] * _ISSUE_MARGIN * (change["issue"] > 0))
        if other > after["alu"]:
            break
        loads.update(change)
        count += 1
    return dict(rewrites[index * len(rewrites) // count] for index in range(count))
