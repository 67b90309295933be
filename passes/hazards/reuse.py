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
from gass.passes.hazards.blocks import Run, Step

PATIENCE: Final = 16  # cycles after which another warp has surely taken the cache
SHARING: Final = {"alu", "fma", "wide"}  # the kinds of unit that hand operands to each other
_SLOT_A, _SLOT_B, _SLOT_C = 1, 2, 4

_Read = tuple[tuple[Reg, ...], Step, int]
"""An operand, who read it, and when."""


def assign_reuse(runs: list[Run], codec: Codec) -> None:
    for run in runs:
        _flag_run(run, codec)


def _flag_run(run: Run, codec: Codec) -> None:
    caches: dict[str, dict[int, _Read]] = {}  # by collector, then by slot and bank
    written: dict[Reg, int] = {}
    now = 0
    for step in run.steps:
        if step.unit.reuses:
            cache = caches.setdefault(step.unit.collector, {})
            for slot, source in zip(codec.slots(step.instr), step.instr.srcs):
                regs = source.regs
                if not slot or not regs or regs[0].fixed or regs[0].kind != "R":
                    continue
                entry = 2 * slot + (regs[0].index & 1)
                last = cache.get(entry)
                if last and last[0] == regs and _can_hand_over(last, step, now, written):
                    last[1].control.reuse |= slot & _usable_slots(step)
                cache[entry] = regs, step, now
                # A wide operand lies in both banks.
                if entry ^ 1 in cache and len(regs) + len(cache[entry ^ 1][0]) > 2:
                    del cache[entry ^ 1]
        if step.control.yields or step.unit.pipe == "branch":
            caches.clear()
        for reg, _ in step.writes:
            written[reg] = now
        now += step.control.stall


def _usable_slots(step: Step) -> int:
    """Those that ptxas is seen to flag."""
    if step.unit.collector == "tensor":
        return _SLOT_B if step.unit.variable else _SLOT_A | _SLOT_B
    return _SLOT_A | _SLOT_B | _SLOT_C


def _can_hand_over(last: _Read, later: Step, now: int, written: dict[Reg, int]) -> bool:
    regs, earlier, then = last
    if earlier.pinned or now - then > PATIENCE:
        return False
    if earlier.unit is not later.unit and not {earlier.unit.kind, later.unit.kind} <= SHARING:
        return False
    if (guard := earlier.instr.guard) is not None:
        if guard != later.instr.guard:
            return False  # the lanes that it skips may have had a load in flight
        regs += guard.regs
    return all(written.get(reg, -1) < then for reg in regs)
