"""Instructions that must wait for earlier ones, though they share no register.

A *signal* is an OPCODE or an OPCODE.MODIFIER that some row's `ordered_after` lists. That maps a
modifier, or "" for any, to the signals to wait for. The first entry that matches counts.
"""

from __future__ import annotations

from functools import cache
from typing import Final

from gass.isa.instruction import Instr
from gass.isa.opcodes import OPCODES, STRONG_READS

_SIGNALS: Final = sorted(
    {signal for row in OPCODES.values() for each in row.ordered_after.values() for signal in each}
)
ACQUIRING: Final = (*STRONG_READS, "LDS", "ATOMS", "SYNCS.PHASECHK", "UCGABAR_WAIT")
"""What a flush may belong to. It belongs to the latest: a strong load before that was relaxed."""


def awaited_signals(instr: Instr) -> tuple[str, ...]:
    for modifier, signals in instr.opcode.ordered_after.items():
        if not modifier or modifier in instr.mods:
            return signals
    return ()


def raised_signals(instr: Instr) -> tuple[str, ...]:
    return _raised(instr.op, instr.mods)


@cache
def _raised(op: str, mods: tuple[str, ...]) -> tuple[str, ...]:
    spellings = {op, *(f"{op}.{mod}" for mod in mods)}
    return tuple(signal for signal in _SIGNALS if signal in spellings)
