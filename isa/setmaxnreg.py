"""USETMAXREG, by which a warp gives registers to its block's pool, or tries to take some.

A claim may be refused, so it stands in a loop of its own, and the count holds after that loop.
"""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter
from typing import Final

from gass.isa.instruction import Instr
from gass.isa.operands import Imm
from gass.isa.queries import source

STEP: Final = 8
COUNTS: Final = range(24, 257, STEP)


def new_count(instr: Instr) -> int | None:
    count = source(instr, "count") if instr.opcode.is_setmaxnreg else None
    return count.value if isinstance(count, Imm) else None


def is_release(instr: Instr) -> bool:
    return instr.opcode.is_setmaxnreg and "DEALLOC" in instr.mods


def any_setmaxnreg(instrs: Iterable[Instr]) -> bool:
    return "USETMAXREG" in map(attrgetter("op"), instrs)  # every kernel is searched several times
