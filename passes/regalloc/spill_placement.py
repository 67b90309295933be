"""Spill placement: move reloads up and stores down, as far as there are registers to spare.

The spiller puts a reload just before its use and a store just after its definition. That takes the
fewest registers, but each would stall for the full latency of the instruction before it.
"""

from __future__ import annotations

from typing import Final

from gass.ir.function import Block, Function
from gass.isa.instruction import Instr
from gass.isa.operands import Const, Reg
from gass.passes.analysis.liveness import Liveness
from gass.passes.regalloc.files import MEMORY

# How many instructions to move by, at most.
_LOAD_LEAD: Final = 32
_LONG_LEAD: Final = 12  # for a constant load, and for a predicate that may be a guard
_MOVE_LEAD: Final = 3
_STORE_LAG: Final = 8


def slide_spill_code(
    function: Function, original: set[Instr], file: str, limits: dict[Block, int]
) -> None:
    live_out = Liveness(function).live_out
    for block in function.blocks:
        if any(instr.op == "copy" and instr not in original for instr in block.instrs):
            live = {value for value in live_out[block] if value.kind == file}
            for upwards in (True, False):
                needs = _pressure(block, set(live), file)
                _slide(block, needs, original, file, limits[block], upwards)


def _pressure(block: Block, live: set[Reg], file: str) -> list[int]:
    """The registers that each instruction needs: the more of those live before it and after it."""
    needs = []
    for instr in reversed(block.instrs):
        after = len(live)
        for value in instr.written():
            if value in live:
                live.remove(value)
            elif value.kind == file:  # a dead result takes a register too
                after += 1
        for value in instr.read() if instr.op != "phi" else ():
            if value.kind == file and value.virtual:
                live.add(value)
        needs.append(max(after, len(live)))
    return needs[::-1]


def _reach(copy: Instr, file: str, upwards: bool) -> int:
    source = copy.srcs[0]
    if copy.defs[0].regs[0].kind != file:
        is_store = source.regs and source.regs[0].kind == file
        return _STORE_LAG if is_store and not upwards else 0
    if not upwards:
        return 0
    if source.regs and source.regs[0].kind == MEMORY:
        return _LOAD_LEAD
    return _LONG_LEAD if isinstance(source, Const) or file == "P" else _MOVE_LEAD


def _slide(
    block: Block, needs: list[int], original: set[Instr], file: str, limit: int, upwards: bool
) -> None:
    instrs = block.instrs
    step = -1 if upwards else 1
    first, last = len(block.phis()), len(instrs) - 2
    position: dict[Instr, float] = {instr: at for at, instr in enumerate(instrs)}
    for start, copy in enumerate(instrs):
        if copy.op != "copy" or copy in original:
            continue
        width = len(copy.defs[0].regs)
        linked = set(copy.read() if upwards else copy.written())
        at = start
        for _ in range(_reach(copy, file, upwards)):
            if not first <= at + step <= last or needs[at + step] + width > limit:
                break
            passed = instrs[at + step]
            if not linked.isdisjoint(passed.written() if upwards else passed.read()):
                break
            at += step
            needs[at] += width
            position[copy] = at + step / 2
    instrs.sort(key=position.__getitem__)
