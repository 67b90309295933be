"""wgmma, the warpgroup's asynchronous matrix multiply, and the instructions that order it.

A wgmma runs in the background, and owns its accumulator and any factor in registers until it is
waited for. The last one of a *group* names the counter `gsb0`, and a wait lets only so many groups
stay in flight. A fence comes between any other access to those registers and the wgmma.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final

from gass.isa.instruction import Instr
from gass.isa.operands import RZ, UPT, URZ, Imm, Name, Reg, negated, ref
from gass.isa.queries import number

COUNTER: Final = Name("gsb0")
MOST_GROUPS: Final = 7
"""The greatest number that a wait can leave in flight."""
LOWEST_REGISTER: Final = 24
"""ptxas gives a wgmma no register below this one. The hardware accepts them."""


def fence() -> Instr:
    return Instr("WARPGROUP", ("ARRIVE",))


def wait(groups: int) -> Instr:
    return Instr("WARPGROUP", ("DEPBAR", "LE"), srcs=[COUNTER, Imm(min(groups, MOST_GROUPS))])


def empty_wgmma() -> Instr:
    """A wgmma that does nothing but close a group."""
    nothing = ref([RZ] * 2)
    sources = [ref([URZ] * 4), nothing, negated(UPT), COUNTER]
    return Instr("HGMMA", ("64x8x16", "F16"), [nothing], sources)


def any_wgmma(instrs: Iterable[Instr]) -> bool:
    return any(instr.opcode.is_wgmma for instr in instrs)


def is_fence(instr: Instr) -> bool:
    return instr.opcode.is_wgmma_sync and instr.mods[0] == "ARRIVE"


def groups_left(instr: Instr) -> int | None:
    """If it is a wait, how many groups may still be in flight after it."""
    if not instr.opcode.is_wgmma_sync or is_fence(instr):
        return None
    return number(instr, "count")


def closes_group(instr: Instr) -> bool:
    return instr.opcode.is_wgmma and instr.srcs[-1] == COUNTER


def descriptor_position(mma: Instr) -> int:
    """The sources are A if it is in registers, the descriptors, the addend, and a predicate."""
    return len(mma.srcs) - closes_group(mma) - 3


def register_factor(mma: Instr) -> list[Reg]:
    """The registers that hold A, unless it is in shared memory."""
    return [*mma.srcs[0].regs] if descriptor_position(mma) else []


def owned(mma: Instr) -> list[Reg]:
    return mma.written() + register_factor(mma)
