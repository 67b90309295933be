"""The pieces of the text format that the disassembler and the assembler must agree on."""

from __future__ import annotations

import json
import re
from typing import Final

from gass.isa.instruction import SCOREBOARDS, Control

VERSION: Final = 1
"""Of the text format. Every file states it in its `.sass` line."""

SYMBOL: Final = re.compile(r"[A-Za-z_$.][\w$.]*", re.ASCII)
PREDEFINED: Final = {"SM": "sm", "SHARED_START": "shared_start"}
"""The constants that every file has, each with the field of the target that gives its value."""


def spell_symbol(name: str) -> str:
    """A kernel's or a variable's name, in quotes if it needs them."""
    plain = SYMBOL.fullmatch(name) and name.partition(".")[0] not in PREDEFINED
    return name if plain else json.dumps(name)


def spell_control(control: Control) -> str:
    """All of a control code but its reuse flags, which are spelled on their operands."""
    words = [f"stall={control.stall:<2}"]
    if control.yields:
        words.append("yield")
    if control.wait:
        waited = (str(board) for board in range(SCOREBOARDS) if control.wait >> board & 1)
        words.append(f"wait={','.join(waited)}")
    if control.read is not None:
        words.append(f"read={control.read}")
    if control.write is not None:
        words.append(f"write={control.write}")
    return " ".join(words)
