"""Share a block's integer work between the ALU pipe and the multiplier's.

Each takes a warp's instruction every other cycle, so code that keeps to one runs at half speed.
A sum, a left shift and a move can each be one multiply-add. (So could a right shift, but IMAD.HI
costs an H100 more than the ALU gains.)
"""

from __future__ import annotations

from collections import defaultdict

from gass.ir.function import Function
from gass.isa.codec import Codec, codec_for
from gass.isa.instruction import Instr
from gass.isa.rewrites import on_multiplier
from gass.isa.timing import timing_for
from gass.passes.context import Context


def balance_pipes(function: Function, context: Context) -> None:
    timing, codec = timing_for(context.target), codec_for(context.target)
    step = timing.units["imad"].issue
    for block in function.blocks:
        loads: defaultdict[str, int] = defaultdict(int)
        for instr in block.instrs:
            unit = timing.unit(instr)
            loads[unit.pipe] += unit.issue
        # Full-rate floats run on the multiplier's pipe, and on one more like it.
        alone = (loads["alu"] - loads["fma"]) // (2 * step)
        with_floats = (2 * loads["alu"] - loads["fma"] - 2 * loads["fp32"]) // (3 * step)
        if (surplus := min(alone, with_floats)) <= 0:
            continue
        twins = [(at, twin) for at, i in enumerate(block.instrs) if (twin := _twin(i, codec))]
        count = min(len(twins), surplus)
        for index in range(count):
            at, twin = twins[index * len(twins) // count]
            block.instrs[at] = twin
    function.invalidate()


def _twin(instr: Instr, codec: Codec) -> Instr | None:
    if instr.opcode.is_move and not instr.read():
        return None  # a constant stays a move, which the allocator knows how to rematerialise
    twin = on_multiplier(instr)
    return twin if twin and codec.has(twin.op) and codec.accepts(twin) else None
