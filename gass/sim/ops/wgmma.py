"""wgmma, whose operands lie in shared memory behind descriptors.

Each warp of the four computes its own 16 rows at once, but the result reaches its registers only
when its group is waited for. Until then only another wgmma can see it.
"""

from __future__ import annotations

from typing import Final

import numpy as np

from gass.isa.tensor_maps import CHUNK
from gass.sim.binding import Action, Binding, Builder, join_words
from gass.sim.faults import unmodelled
from gass.sim.floats import Array
from gass.sim.lanes import Lanes
from gass.sim.machine import WARPGROUP, PendingWgmma
from gass.sim.ops.control import Cohort, Transfer
from gass.sim.ops.matrix import (
    Accumulator,
    Element,
    fragment,
    input_types,
    product,
    registers_of,
    take_shape,
)

_WARPGROUP: Final = 4
_SWIZZLE_BYTES: Final = (16, 128, 64, 32)
"""The width of a line in shared memory, by a descriptor's top two bits."""


def _shared_matrix(
    b: Binding, lanes: Lanes, descriptors: Array, rows: Array, element: Element, transposed: bool
) -> Array:
    """For each warp, 32 bytes of these rows of the matrix that its descriptor describes."""
    size = np.dtype(element.storage).itemsize
    fields = descriptors.view(np.int64)[lanes.firsts, None, None]
    start, leading, stride = ((fields >> at & 0x3FFF) << 4 for at in (0, 16, 32))
    width = np.take(_SWIZZLE_BYTES, fields >> 62 & 3)
    row, column = rows[..., None], np.arange(32 // size)

    # Memory holds blocks of 8 lines of `width` bytes. A line is part of a row, or if `transposed`,
    # of a column.
    line, byte = (column, row * size) if transposed else (row, column * size)
    across, down = leading, stride
    if transposed:
        across, down = np.where(width == 16, (stride, leading), (leading, stride))
    addresses = start + line // 8 * down + byte // width * across + line % 8 * width + byte % width
    addresses ^= ((addresses >> 7) - (fields >> 49 & 7) & width // 16 - 1) << 4

    memory, groups = b.machine.memory, b.machine.wgmma_groups[lanes.warps]
    owners = Lanes(np.repeat(lanes.ids[lanes.firsts], addresses[0].size), distinct=False)
    places = memory.locate("shared", owners, addresses.ravel(), size)
    step, grid = CHUNK // size, places.reshape(addresses.shape)
    chunks = grid[:, ::step] if transposed else grid[..., ::step]
    memory.watch().start_reading("wgmmas", lanes.warps, groups, chunks)
    return element.decode(memory.read(places, size).view(element.storage)).reshape(addresses.shape)


def _multiply(b: Binding) -> Action:
    machine, columns = b.machine, np.arange(int(take_shape(b, r"64x(\d+)x\d+")[1]))
    accumulator, (a_type, b_type) = Accumulator(b, 16), input_types(b)
    at = int(b.srcs[0].regs[0].kind == "R")  # A in registers comes before the descriptors
    flags = set(filter(None, b.srcs[at].select.split(".")))
    if unknown := flags - {"negA", "negB", "tnspA", "tnspB"}:
        raise unmodelled(f"the selector .{min(unknown)} on {b.op}")
    sign = -1 if ("negA" in flags) ^ ("negB" in flags) ^ b.srcs[0].neg else 1
    words, accumulates = [b.register(reg) for reg in b.srcs[at].regs], b.predicate(b.srcs[at + 2])
    addend, closes_group = registers_of(b, at + 1), len(b.srcs) > at + 3
    source, result = b.srcs[at + 1].regs[0].index, b.defs[0].regs[0].index
    b.row(b.defs[0].regs[-1])  # checks that the kernel has that many registers

    def shared_a(lanes: Lanes) -> Array:
        quarter = lanes.warps % machine.launch.block_warps % _WARPGROUP
        descriptors = join_words(words[0](lanes), words[1](lanes))
        rows = quarter[:, None] * 16 + np.arange(16)
        return _shared_matrix(b, lanes, descriptors, rows, a_type, "tnspA" in flags)

    left = fragment(b, 0, a_type, 16) if at else shared_a

    def multiply(lanes: Lanes) -> None:
        lanes.require_whole_warps()
        if closes_group:
            machine.wake(WARPGROUP)
        if b.discards(b.defs):  # it is there only to close a group
            machine.wgmma_groups[lanes.warps] += closes_group
            return
        descriptors = join_words(words[2](lanes), words[3](lanes))
        right = _shared_matrix(b, lanes, descriptors, columns, b_type, "tnspB" in flags)
        warps, before = lanes.warps.tolist(), addend(lanes)
        for warp, row in zip(warps, before):
            if (earlier := machine.wgmmas.get((warp, source))) and len(earlier.words) == len(row):
                row[:] = earlier.words
        kept = np.where(accumulates(lanes)[lanes.firsts, None, None], accumulator.values(before), 0)
        for warp, row in zip(warps, accumulator.words(sign * product(left(lanes), right) + kept)):
            machine.wgmmas[warp, result] = PendingWgmma(machine.wgmma_groups[warp], row)
        machine.wgmma_groups[lanes.warps] += closes_group

    return multiply


def synchronise(b: Binding) -> Transfer:
    """WARPGROUP. A group cannot end before all four warps have issued it."""
    if b.flag("ARRIVE"):
        return lambda cohort: b.next
    b.allow(("DEPBAR", "LE"))
    machine, left_pending = b.machine, b.immediate(1)

    def wait(cohort: Cohort) -> int | None:
        if not (lanes := cohort.active()):
            return b.next
        warps, groups = lanes.warps, machine.wgmma_groups
        ready = groups[machine.warpgroups(warps)].min(axis=1) >= groups[warps] - left_pending
        machine.complete_wgmmas(warps[ready], left_pending)
        if ready.all():
            return b.next
        for number in warps[~ready].tolist():
            machine.park(number, WARPGROUP)
        for warp in cohort.warps:
            warp.pc = b.address if warp.number in machine.parked else b.next
        return None

    return wait


OPERATIONS: Final[dict[str, Builder]] = dict.fromkeys(("HGMMA", "IGMMA", "QGMMA"), _multiply)
