"""Hand the regions that the author marked to the compiler's scheduler, which works on SSA."""

from __future__ import annotations

from collections.abc import Sequence

from gass.ir.function import Block, Function
from gass.isa.instruction import Instr
from gass.isa.operands import FILE_SIZES, Reg
from gass.isa.timing import timing_for
from gass.passes.analysis.dependences import DependenceGraph
from gass.passes.context import Context
from gass.passes.schedule.list_scheduler import list_schedule
from gass.passes.schedule.region import regions_of
from gass.passes.schedule.schedule import schedule


def schedule_virtual(function: Function, marked: list[Block], context: Context) -> None:
    """The scheduler weighs registers over the whole kernel. Only marked blocks keep its work."""
    if not marked:
        return
    written = {block: list(block.instrs) for block in function.blocks if block not in marked}
    schedule(function, context)
    for block, instrs in written.items():
        block.instrs = instrs
    function.register_goal = None


def schedule_physical(function: Function, marked: list[Block], context: Context) -> None:
    """Schedule a copy in which each write makes a new value, and overwrites keep their order."""
    for block in marked:
        twin = function.new_block()
        twin.instrs = [*_as_values(block.instrs[:-1], function), Instr("exit")]
        for region in regions_of(twin, set(), timing_for(context.target)):
            count = len(region.graph.instrs)
            place = slice(region.start, region.start + count)
            instrs = block.instrs[place]
            _order_overwrites(instrs, region.graph)
            # The registers are already chosen, so no order can run out of them.
            region.limits = {file: size * (count + 1) for file, size in FILE_SIZES.items()}
            block.instrs[place] = [instrs[n] for n in list_schedule(region, [*range(count)]).order]


def _as_values(instrs: Sequence[Instr], function: Function) -> list[Instr]:
    current: dict[Reg, Reg] = {}
    copies = [instr.copy() for instr in instrs]
    for copy in copies:
        current |= {reg: function.new_reg(reg.kind) for reg in copy.read() if reg not in current}
        copy.rename_uses(current)
        current |= {reg: function.new_reg(reg.kind) for reg in copy.written()}
        copy.rename_defs(current)
    return copies


def _order_overwrites(instrs: Sequence[Instr], graph: DependenceGraph) -> None:
    users: dict[Reg, list[int]] = {}  # the latest writer, and the readers since
    for node, instr in enumerate(instrs):
        for reg in instr.read():
            users.setdefault(reg, []).append(node)
        for reg in instr.written():
            for earlier in users.get(reg, ()):
                if earlier != node:
                    graph.add_edge(earlier, node)
            users[reg] = [node]
