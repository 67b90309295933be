"""Set every instruction's control code: the last pass before encoding.

The hardware checks no dependences. It is told, on each instruction, which scoreboards to raise and
to wait for, how long to stall, whether to yield, and which sources to keep. Each stage here builds
on the one before: a wait must not follow its scoreboard too closely, and a yield empties the reuse
cache.

An instruction that already has a control code keeps it, and what two such instructions owe each
other is their author's business.
"""

from __future__ import annotations

from gass.ir.function import Function
from gass.isa.codec import codec_for
from gass.isa.timing import timing_for
from gass.passes.context import Context
from gass.passes.hazards.blocks import basic_blocks, write_back
from gass.passes.hazards.reuse import assign_reuse
from gass.passes.hazards.scoreboards import assign_scoreboards
from gass.passes.hazards.stalls import assign_stalls


def assign_control(function: Function, context: Context, drain: bool = False) -> None:
    """With `drain`, no scoreboard that guards a register stays raised past the end of a block."""
    timing = timing_for(context.target)
    blocks = basic_blocks(function, timing)
    assign_scoreboards(blocks, timing, drain)
    assign_stalls(blocks, timing)
    assign_reuse(blocks, codec_for(context.target))
    write_back(blocks)
