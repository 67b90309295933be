"""Commands: the instructions that a warp issues once, from uniform registers, whichever lanes ask.

They are the bulk and tensor copies, and the setting up of an mbarrier. A program may give one in
any lane, with operands of that lane's own. So until registers are allocated, a command has the
modifier WORDS, and lists its operands word by word, each a register of any file, a number or a
constant. `passes.lower.tma` then moves them to uniform registers that nothing else uses.

    UTMALDG     tensor map (2), shared address, mbarrier, coordinates
    UTMASTG     tensor map (2), shared address, coordinates
    UBLKCP.S.G  global address (2), shared address, mbarrier, size in 16 bytes
    UBLKCP.G.S  global address (2), shared address, size in 16 bytes
    UTMACCTL    tensor map (2)
    SYNCS.EXCH  the new state (2), mbarrier
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final

from gass.isa.instruction import Instr
from gass.isa.operands import physical

WORDS: Final = "WORDS"
OPERANDS: Final = tuple(physical("UR", index) for index in range(54, 63))
"""Where the words go. A tensor copy needs all but the first two to start at a multiple of 8."""
GUARD: Final = physical("UP", 6)

IN_TURN: Final = "in_turn"
"""The note on an instruction that several lanes may reach at once, but must run one by one."""
ELECTED: Final = "elected"
"""The note on a command whose guard holds in exactly one of the active lanes."""


def is_tma(instr: Instr) -> bool:
    return instr.mods[-1:] == (WORDS,)


def any_tma(instrs: Iterable[Instr]) -> bool:
    return any(map(is_tma, instrs))


def is_repeatable(command: Instr) -> bool:
    """Whether giving it twice with the same operands is no different from giving it once."""
    return command.op in ("SYNCS", "UTMACCTL") and is_tma(command)


def is_pipelined(instrs: Iterable[Instr]) -> bool:
    """Whether warps hand work to one another, or to the copy engine, through mbarriers."""
    return any(instr.op in ("SYNCS", "USETMAXREG") or is_tma(instr) for instr in instrs)
