"""Decide what becomes of the WARPSYNC that selection puts before every collective.

It goes if its lanes are known to be together, and is otherwise spelled for the target. But a
WARPSYNC gathers only the lanes that come to that very instruction, and a program may have lanes
meet at different ones. Such cross-site collectives (`passes.analysis.meetings`) are marked here,
and `passes.convergence.trampolines` later sends them through one shared instruction.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from gass.ir.function import Block, Function
from gass.isa.attributes import TRAMPOLINE
from gass.isa.codec import codec_for
from gass.isa.instruction import Instr
from gass.isa.operands import Operand
from gass.passes.analysis.blocking import FULL_MASK
from gass.passes.analysis.meetings import kind_of
from gass.passes.analysis.uniformity import Uniformity
from gass.passes.context import Context
from gass.passes.convergence.lane_groups import group_barrier, separate_groups


def full_sync(context: Context) -> Instr:
    whole = Instr("WARPSYNC", ("ALL",))
    return (
        whole if codec_for(context.target).accepts(whole) else Instr("WARPSYNC", srcs=[FULL_MASK])
    )


def settle_warp_syncs(function: Function, context: Context, uniformity: Uniformity) -> None:
    numbers: dict[Hashable, int] = {}
    trampolines = {
        sync: numbers.setdefault(kind_of(sync.collective), len(numbers))
        for sync in uniformity.cross_site
    }
    partial = uniformity.divergence.partial
    sites: dict[Block, list[tuple[Instr, Instr]]] = defaultdict(list)
    for block, syncs in uniformity.syncs.items():
        spelled: dict[Instr, list[Instr]] = {}
        together: Operand | None = FULL_MASK if uniformity.enters_together(block) else None
        for sync in syncs:
            mask = sync.mask
            exclusive = uniformity.is_exclusive(sync)
            needed = exclusive or together not in (FULL_MASK, mask)
            code = spelled[sync.instr] = _spell(function, context, mask) if needed else []
            if sync.collective.opcode.is_warp_reduction and (
                exclusive or block in partial or sync in trampolines
            ):
                _make_private(sync.collective)
            if not needed:
                continue
            together = None if exclusive or sync in trampolines else mask
            if sync in trampolines:
                for instr in (sync.collective, code[-1]):
                    instr.set(TRAMPOLINE, trampolines[sync])
            if exclusive:
                sites[block].append((code[-1], sync.collective))
        block.instrs = [new for instr in block.instrs for new in spelled.get(instr, (instr,))]
    _protect_unsynced_reductions(function, uniformity)
    if sites:
        separate_groups(function, sites, group_barrier(context.target))


def _protect_unsynced_reductions(function: Function, uniformity: Uniformity) -> None:
    """`aggregate-atomics` reduces over whichever lanes are active, in blocks that it found
    converged. Later passes may have left the analysis unable to show that again."""
    synced = {sync.collective for syncs in uniformity.syncs.values() for sync in syncs}
    for block in function.blocks:
        for instr in () if uniformity.converged(block) else block.instrs:
            if instr.opcode.is_warp_reduction and instr not in synced:
                _make_private(instr)


def _make_private(reduction: Instr) -> None:
    """Give a reduction an ordinary register, for `lower_reductions` to make good.

    The allocator would reuse a uniform register that lanes on another path still need.
    """
    for reg in reduction.written():
        reg.kind = "R"


def _spell(function: Function, context: Context, mask: Operand) -> list[Instr]:
    if mask is FULL_MASK:
        return [full_sync(context)]
    sync = Instr("WARPSYNC", srcs=[mask])
    if codec_for(context.target).accepts(sync):
        return [sync]
    sync.srcs = [function.new_reg("R")]
    return [Instr("copy", defs=sync.srcs, srcs=[mask]), sync]
