"""The one rule for rematerialisation: which values can be computed again instead of being kept.

Each client adds its own measure of cost. The spiller repeats only a copy, `machine.rematerialise`
a short chain that starts from constants, and `wgmma.descriptors` what the uniform datapath can do.
"""

from __future__ import annotations

from typing import Final

from gass.isa.effects import PURE, effects
from gass.isa.instruction import Instr
from gass.isa.operands import Const, Name, Operand, Reg
from gass.isa.queries import access_bytes, result, source

_FIXED_SPECIALS: Final = ("SR_TID", "SR_CTAID", "SR_LANEID")
_WORD_BYTES: Final = 4


def is_rematerialisable(instr: Instr) -> bool:
    """Whether it gives the same results wherever its sources are at hand, and does nothing else."""
    if instr.guard is not None or instr.op == "phi" or effects(instr) is not PURE:
        return False
    return all(src.name.startswith(_FIXED_SPECIALS) for src in instr.srcs if type(src) is Name)


def copy_sources(instr: Instr) -> dict[Reg, Operand]:
    """If it is rematerialisable and only copies: for each result, the word that it is a copy of."""
    opcode = instr.opcode
    if not (opcode.is_move or opcode.is_constant_load or instr.op == "copy"):
        return {}
    results = result(instr).regs
    if not (is_rematerialisable(instr) and all(reg.virtual for reg in results)):
        return {}
    if not opcode.is_constant_load:
        return {results[0]: source(instr, "a")} if len(results) == 1 else {}
    first = source(instr, "constant")
    if instr.read() or not isinstance(first, Const) or access_bytes(instr) < _WORD_BYTES:
        return {}
    return {r: Const(first.bank, first.offset + _WORD_BYTES * at) for at, r in enumerate(results)}
