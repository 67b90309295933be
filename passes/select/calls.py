"""The rule for calling one of the driver's functions."""

from __future__ import annotations

from typing import Final

from gass.isa.abi import NORETURN
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand
from gass.passes.select.selector import ZERO, Selector, Words, rule, word_count

_LEAST_FRAME: Final = 16


@rule("call")
def _call(s: Selector, instr: Instr) -> Words:
    words: list[Operand] = []
    for source in instr.srcs:
        words += [ZERO] * (len(words) % word_count(source))  # a pair starts at an even register
        words += s.words(source)
    words = [Imm(word.value) if type(word) is Imm else word for word in words]
    if "noreturn" in instr.mods:
        return s.emit_for("", ".".join(("CALL", *NORETURN)), *words)
    # A kernel with a frame has a stack pointer.
    s.function.frame_bytes = max(s.function.frame_bytes, _LEAST_FRAME)
    return s.emit_for("R " * sum(map(word_count, instr.defs)), "CALL", *words)
