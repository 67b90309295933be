"""Instructions that must wait for earlier ones, though they share no register.

A *signal* is an OPCODE or an OPCODE.MODIFIER that some row's `ordered_after` lists. That maps a
modifier, or "" for any, to the signals to wait for. The first entry that matches counts.
"""

from __future__ import annotations

from functools import cache
from typing import Final

from gass.isa.instruction import Instr
from gass.isa.opcodes import OPCODES, STRONG_READS

_SIGNALS: Final = frozenset(
    signal for row in OPCODES.values() for each in row.ordered_after.values() for signal in each
)
_ACQUIRING: Final = frozenset({*STRONG_READS, "LDS", "ATOMS", "SYNCS.PHASECHK", "UCGABAR_WAIT"})


def awaited_signals(instr: Instr) -> tuple[str, ...]:
    for modifier, signals in instr.opcode.ordered_after.items():
        if not modifier or modifier in instr.mods:
            return signals
    return ()


def raised_signals(instr: Instr) -> tuple[str, ...]:
    return _spellings_among(_SIGNALS, instr.op, instr.mods)


def is_acquiring(instr: Instr) -> bool:
    """Whether a cache flush may belong to it. A strong load before the latest such was relaxed."""
    return bool(_spellings_among(_ACQUIRING, instr.op, instr.mods))


@cache
def _spellings_among(names: frozenset[str], op: str, mods: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in (op, *(f"{op}.{mod}" for mod in mods)) if name in names)
