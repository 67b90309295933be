"""Make wgmmas safe in the registers that they were given.

The allocator is only asked to leave those alone while a wgmma is in flight. Where it has had to
copy, spill or reuse one after all, the wgmma is waited for first: just before the conflict if that
is on a straight way to a wait, and otherwise at once. An extra group is harmless to later waits,
since it is complete before they count it.

Then each wgmma gets a fence, if its registers have been touched since the last one.
"""

from __future__ import annotations

from gass.ir.function import Block, Function
from gass.isa import wgmma
from gass.isa.constraints import release
from gass.isa.instruction import Instr
from gass.isa.operands import Reg
from gass.passes.analysis.wgmma_ranges import Segment, WgmmaRange, wgmma_ranges
from gass.passes.context import Context


def insert_wgmma_fences(function: Function, context: Context) -> None:
    if not any(i.opcode.is_wgmma or i.opcode.is_wgmma_sync for i in function.instrs()):
        return
    for instr in function.instrs():
        if instr.opcode.is_wgmma_sync:
            release(instr)
        elif instr.opcode.is_wgmma and instr.guard is not None:
            instr.srcs[wgmma.descriptor_position(instr) + 1], instr.guard = instr.defs[0], None
    for extent in wgmma_ranges(function):
        _protect(extent)
    for block in function.blocks:
        _add_fences(block)


def _protect(extent: WgmmaRange) -> None:
    found = [(segment, _first_conflict(extent.mma, segment)) for segment in extent.segments()]
    conflicts = [(segment, at) for segment, at in found if at is not None]
    if all(_can_wait_at(segment, at, extent) for segment, at in conflicts):
        for segment, at in conflicts:
            segment.block.instrs.insert(at, wgmma.wait(0))
        return
    if not wgmma.closes_group(extent.mma):
        extent.mma.srcs.append(wgmma.COUNTER)
    extent.first.block.instrs.insert(extent.first.start, wgmma.wait(0))


def _first_conflict(mma: Instr, segment: Segment) -> int | None:
    """The first instruction that touches what `mma` owns, other than to go on accumulating."""
    sums, owned = set(mma.written()), set(wgmma.owned(mma))
    for at in range(segment.start, segment.end):
        instr = segment.block.instrs[at]
        if instr.op == mma.op and (instr.mods, instr.defs) == (mma.mods, mma.defs):
            if not sums.isdisjoint(wgmma.register_factor(instr)):
                return at
        elif not (sums.isdisjoint(instr.read()) and owned.isdisjoint(instr.written())):
            return at
    return None


def _can_wait_at(segment: Segment, at: int, extent: WgmmaRange) -> bool:
    """Whether the group has been closed by then, and no branch comes before the program's wait."""
    before = segment.block.instrs[segment.start : at]
    if not (segment.age or any(map(wgmma.closes_group, before))):
        return False
    following = segment.block.successors()
    return segment.ends_in_wait or (len(following) == 1 and extent.later[following[0]].ends_in_wait)


def _add_fences(block: Block) -> None:
    """The program's own fences move down to the next wgmma, where they cover most."""
    touched: set[Reg] | None = None  # None: a fence is due whatever has been touched
    instrs: list[Instr] = []
    for instr in block.instrs:
        if wgmma.is_fence(instr):
            touched = None
            continue
        if instr.opcode.is_wgmma:
            if touched is None or not touched.isdisjoint(wgmma.owned(instr)):
                instrs.append(wgmma.fence())
                touched = set()
        elif wgmma.groups_left(instr) == 0:
            touched = None
        elif touched is not None:
            touched.update(instr.read(), instr.written())
        instrs.append(instr)
    block.instrs = instrs
