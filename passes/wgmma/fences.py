"""Make warpgroup multiplications safe in the registers that they were given.

The allocator is only asked to leave those alone while a multiplication is in flight. Where it has
had to copy, spill or reuse one after all, the multiplication is waited for first: just before the
intruder if that is on a straight way to a wait, and otherwise at once. An extra group is harmless
to later waits, since it is complete before they count it.

Then each multiplication gets a fence, if its registers have been touched since the last one.
"""

from __future__ import annotations

from gass.ir.function import Block, Function
from gass.isa import wgmma
from gass.isa.instruction import Instr
from gass.isa.operands import Reg
from gass.isa.timing import Timing
from gass.passes.analysis.wgmma_ranges import Flight, Stretch, flights
from gass.passes.context import Context
from gass.passes.hazards.blocks import Run, Step


def insert_wgmma_fences(function: Function, context: Context) -> None:
    if not any(i.op in wgmma.PRODUCTS or i.op == "WARPGROUP" for i in function.instrs()):
        return
    for instr in function.instrs():
        if instr.op == "WARPGROUP":
            wgmma.release_held(instr)
        elif instr.op in wgmma.PRODUCTS and instr.guard is not None:
            instr.srcs[wgmma.descriptor_position(instr) + 1], instr.guard = instr.defs[0], None
    for flight in flights(function):
        _protect(flight)
    for block in function.blocks:
        _add_fences(block)


def _protect(flight: Flight) -> None:
    found = [(stretch, _intruder(flight.product, stretch)) for stretch in flight.stretches()]
    intruders = [(stretch, at) for stretch, at in found if at is not None]
    if all(_can_wait_at(stretch, at, flight) for stretch, at in intruders):
        for stretch, at in intruders:
            stretch.block.instrs.insert(at, wgmma.wait(0))
        return
    if not wgmma.closes_group(flight.product):
        flight.product.srcs.append(wgmma.COUNTER)
    flight.first.block.instrs.insert(flight.first.start, wgmma.wait(0))


def _intruder(product: Instr, stretch: Stretch) -> int | None:
    """The first instruction that touches what `product` owns, other than to go on accumulating."""
    sums, owned = set(product.written()), set(wgmma.owned(product))
    for at in range(stretch.start, stretch.end):
        instr = stretch.block.instrs[at]
        if instr.op == product.op and (instr.mods, instr.defs) == (product.mods, product.defs):
            if not sums.isdisjoint(wgmma.register_factor(instr)):
                return at
        elif not (sums.isdisjoint(instr.read()) and owned.isdisjoint(instr.written())):
            return at
    return None


def _can_wait_at(stretch: Stretch, at: int, flight: Flight) -> bool:
    """Whether the group has been closed by then, and no branch comes before the program's wait."""
    before = stretch.block.instrs[stretch.start : at]
    if not (stretch.age or any(map(wgmma.closes_group, before))):
        return False
    following = stretch.block.successors()
    return stretch.landed or (len(following) == 1 and flight.later[following[0]].landed)


def _add_fences(block: Block) -> None:
    """The program's own fences move down to the next multiplication, where they cover most."""
    touched: set[Reg] | None = None  # None: a fence is due whatever has been touched
    instrs: list[Instr] = []
    for instr in block.instrs:
        if wgmma.is_fence(instr):
            touched = None
            continue
        if instr.op in wgmma.PRODUCTS:
            if touched is None or not touched.isdisjoint(wgmma.owned(instr)):
                instrs.append(wgmma.fence())
                touched = set()
        elif wgmma.groups_left(instr) == 0:
            touched = None
        elif touched is not None:
            touched.update(instr.read(), instr.written())
        instrs.append(instr)
    block.instrs = instrs


def widen_fences(runs: list[Run], timing: Timing) -> None:
    """Let each fence wait for the registers of the multiplications that follow it."""
    for run in runs:
        fence: Step | None = None
        for step in run.steps:
            if step.instr.op == "WARPGROUP":
                fence = step if wgmma.is_fence(step.instr) and not step.pinned else fence
            elif fence and step.instr.op in wgmma.PRODUCTS:
                owned = wgmma.owned(step.instr)
                reads = timing.reads(Instr("WARPGROUP", srcs=owned))
                fence.reads = list(dict.fromkeys([*fence.reads, *reads]))
                # Once all four warps have arrived, results may come before this one gets further.
                writes = timing.writes(Instr("WARPGROUP", defs=step.instr.defs))
                fence.writes = list(dict.fromkeys([*fence.writes, *writes]))
