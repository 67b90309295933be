"""USETMAXREG: a warp gives registers to its block's pool, or tries to take some from it."""

from __future__ import annotations

from typing import Final

import numpy as np

from gass.isa.target import RESERVED_REGISTERS, WARP_SIZE
from gass.sim.binding import Action, Binding, Builder
from gass.sim.lanes import Lanes
from gass.sim.machine import REGISTER_POOL
from gass.sim.memory import junk


def _set_register_count(b: Binding) -> Action:
    b.allow(["CTAPOOL"])
    machine, count, claims = (
        b.machine,
        b.immediate(0),
        b.one_of(("DEALLOC", "TRY_ALLOC")) != "DEALLOC",
    )
    counts, writes = machine.register_counts, [b.writer(result) for result in b.defs]
    by_block = counts.reshape(-1, machine.launch.block_warps)
    verb = "claim" if claims else "release down to"

    def set_register_count(lanes: Lanes) -> None:
        held = counts[lanes.warp]
        wrong = held > count if claims else held < count
        lanes.forbid(wrong, f"a warp that has {{}} registers cannot {verb} {count}", held)
        for warp in lanes.warps.tolist():
            block = by_block[warp // by_block.shape[1]]
            if block.sum() + count - counts[warp] > machine.launch.registers * len(block):
                machine.park(warp, REGISTER_POOL)
                continue
            counts[warp], threads = count, slice(warp * WARP_SIZE, (warp + 1) * WARP_SIZE)
            lost = machine.files["R"][count - RESERVED_REGISTERS :, threads]
            lost[:] = junk(4 * lost.size).view(np.uint32).reshape(lost.shape)
        if not claims:
            machine.wake(REGISTER_POOL)
        for write in writes:
            write(lanes, counts[lanes.warp] == count)

    return set_register_count


OPERATIONS: Final[dict[str, Builder]] = {"USETMAXREG": _set_register_count}
