"""Spill uniform values into ordinary registers, when their own file is too small for them.

A uniform register may be written only where the whole warp is together, so it cannot be reloaded
just anywhere. An instruction that is itself uniform shows that it can be there. Any other must be
able to read the ordinary register instead. A value with a user that allows neither stays as it is.
"""

from __future__ import annotations

from typing import Final

from gass.ir.function import Function
from gass.isa import tma
from gass.isa.codec import Codec
from gass.isa.instruction import Instr
from gass.isa.operands import PT, URZ, Reg
from gass.passes.regalloc.files import UNIFORM_FILES
from gass.passes.regalloc.prepare import insert_after_definitions

_ORDINARY_FILE: Final = {"UR": "R", "UP": "P"}


def demote_uniform_values(function: Function, file: str, codec: Codec) -> None:
    """Leave each value that allows it in `file` only just after its definition and before a use."""
    homes = {
        value: function.new_reg(_ORDINARY_FILE[file])
        for instr in function.instrs()
        for value in instr.written()
        if value.virtual and value.kind == file and instr.op != "phi"
    }
    for user in function.instrs():
        for value in user.read():
            if value in homes and not (_is_uniform(user) or _takes(user, value, homes, codec)):
                del homes[value]
    stores = {value: [Instr("copy", (), [home], [value])] for value, home in homes.items()}
    for block in function.blocks:
        instrs, block.instrs = block.instrs, []
        for user in instrs:
            names = {value: homes[value] for value in user.read() if value in homes}
            for value, home in names.items() if _is_uniform(user) else ():
                names[value] = function.new_reg(file)
                block.instrs.append(_reload(names[value], home))
            user.rename_uses(names)
            block.instrs.append(user)
        insert_after_definitions(block, stores)


def _is_uniform(instr: Instr) -> bool:
    writes_uniform = any(reg.kind in UNIFORM_FILES for reg in instr.written())
    return instr.opcode.is_wgmma or (writes_uniform and instr.op != "phi")


def _takes(user: Instr, value: Reg, homes: dict[Reg, Reg], codec: Codec) -> bool:
    """Whether `user` can read the value from its ordinary register."""
    if user.op in ("copy", "branch") or tma.is_tma(user):
        return True
    trial = user.copy()
    trial.rename_uses({value: homes[value]})
    return codec.accepts(trial)


def _reload(to: Reg, home: Reg) -> Instr:
    if to.kind == "UR":
        return Instr("R2UR", (), [PT, to], [home])
    return Instr("VOTEU", ("ANY",), [URZ, to], [home])
