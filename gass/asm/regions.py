"""Hand the regions that the author marked to the compiler's scheduler."""

from __future__ import annotations

from gass.ir.function import Block, Function
from gass.isa.timing import timing_for
from gass.passes.context import Context
from gass.passes.schedule.list_scheduler import list_schedule
from gass.passes.schedule.region import regions_of
from gass.passes.schedule.schedule import schedule


def schedule_virtual(function: Function, marked: list[Block], context: Context) -> None:
    """The scheduler weighs registers over the whole kernel. Only marked blocks keep its work."""
    if not marked:
        return
    written = {block: list(block.instrs) for block in function.blocks if block not in marked}
    function.invalidate()
    schedule(function, context)
    for block, instrs in written.items():
        block.instrs = instrs
    function.register_goal = None
    function.invalidate()


def schedule_physical(function: Function, marked: list[Block], context: Context) -> None:
    """The registers are already chosen, so no order can run out of them."""
    for block in marked:
        for region in regions_of(block, (), timing_for(context.target)):
            region.apply(list_schedule(region, [*range(len(region.graph.instrs))]).order)
    function.invalidate()
