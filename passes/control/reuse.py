"""Flag the sources that the operand collector should keep for a coming instruction.

The register file has two banks, by parity, and each supplies one operand a cycle: a three-source
instruction runs at full rate only if one source comes from the reuse cache. The cache has an entry
for each operand slot and bank, which the next read of that slot and bank takes or displaces.

Writes do not reach the cache. So a source is flagged only if that next read is in the same run, is
of the same register, and comes before any write to it. Nothing is then ever left in the cache.
"""

from __future__ import annotations

from typing import Final

from gass.isa.codec import Codec
from gass.isa.operands import Reg
from gass.passes.control.runs import Run, Step

_PATIENCE: Final = 8  # cycles after which another warp has most likely taken the cache


def assign_reuse(runs: list[Run], codec: Codec) -> None:
    for run in runs:
        _flag_run(run, codec)


def _flag_run(run: Run, codec: Codec) -> None:
    last_read: dict[int, tuple[tuple[Reg, ...], Step, int]] = {}  # by slot and bank
    written: dict[Reg, int] = {}
    now = 0
    for step in run.steps:
        if step.unit.reuses:
            for slot, source in zip(codec.slots(step.instr), step.instr.srcs):
                regs = source.regs
                if not slot or not regs or regs[0].fixed or regs[0].kind != "R":
                    continue
                entry = 2 * slot + (regs[0].index & 1)
                if entry in last_read and last_read[entry][0] == regs:
                    _, earlier, then = last_read[entry]
                    if now - then <= _PATIENCE and _can_hand_over(earlier, then, step, regs, written):
                        earlier.control.reuse |= slot
                last_read[entry] = regs, step, now
                if len(regs) > 1:
                    last_read.pop(entry ^ 1, None)
                elif entry ^ 1 in last_read and len(last_read[entry ^ 1][0]) > 1:
                    del last_read[entry ^ 1]
        elif step.unit.pipe != "uniform" and not step.unit.kind == "memory" or step.unit.pipe == "branch":
            last_read.clear()
        if step.control.yields:
            last_read.clear()
        for reg, _ in step.writes:
            written[reg] = now
        now += step.control.stall


def _can_hand_over(
    earlier: Step, then: int, later: Step, regs: tuple[Reg, ...], written: dict[Reg, int]
) -> bool:
    if earlier.pinned or earlier.unit.pipe != later.unit.pipe and "tensor" in (earlier.unit.pipe, later.unit.pipe):
        return False
    if (guard := earlier.instr.guard) is not None:
        if guard != later.instr.guard:
            return False  # the lanes that it skips may have had a load in flight
        regs += guard.regs
    return all(written.get(reg, -1) < then for reg in regs)
