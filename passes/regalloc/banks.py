"""Which values should sit in different register banks.

There are two banks, even and odd, and each delivers one operand a cycle. An instruction that issues
every cycle therefore wants its two operands in different banks; a slower one suffers only when
three share a bank. An operand that the previous instruction of the pipe read in the same position
comes from the reuse cache, and does not count.
"""

from __future__ import annotations

from itertools import combinations
from typing import Final

from gass.ir.function import Function
from gass.isa.operands import Reg
from gass.isa.timing import Timing
from gass.passes.regalloc.ranges import Frequencies

Rivals = dict[Reg, list[tuple[Reg, float]]]
"""For each value: others, with the cycles lost if they share its bank."""

_COST_PER_PAIR: Final = {(1, 2): 1.0, (1, 3): 0.4, (2, 3): 0.25}
"""By the instruction's issue interval and the number of operands that it fetches."""


def find_rivals(function: Function, frequencies: Frequencies, timing: Timing) -> Rivals:
    rivals: Rivals = {}
    for block in function.blocks:
        previous: dict[str, list[tuple[Reg, ...]]] = {}
        for instr in block.instrs:
            unit = timing.unit(instr)
            if not unit.reuses or unit.issue > 2:
                continue
            cached = previous.get(unit.pipe, ())
            current = previous[unit.pipe] = [source.regs for source in instr.srcs]
            fetched: list[Reg] = []
            for slot, regs in enumerate(current):
                if len(regs) != 1 or (slot < len(cached) and cached[slot] == regs):
                    continue
                if regs[0].virtual and regs[0].kind == "R" and regs[0] not in fetched:
                    fetched += regs
            if cost := _COST_PER_PAIR.get((unit.issue, len(fetched))):
                cost *= frequencies[block]
                for one, other in combinations(fetched, 2):
                    rivals.setdefault(one, []).append((other, cost))
                    rivals.setdefault(other, []).append((one, cost))
    return rivals
