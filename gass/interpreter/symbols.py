"""Addresses for the variables that `place-variables` has not placed yet."""

from __future__ import annotations

from typing import Final, NamedTuple

from gass.cubin.image import ADDRESS_BYTES, Image
from gass.interpreter.choices import Choices
from gass.ir.function import Function, Module, Symbol, Variable
from gass.isa.operands import Const, Imm
from gass.isa.target import ADDRESS_BANK, Target
from gass.sim.memory import STACK_TOP

PARAMETERS: Final = "<parameters>"
"""A global variable of the interpreter's, which gives the kernel's parameters a generic address."""

_ALIGNMENT: Final = 16

Address = Imm | Const


class Layout(NamedTuple):
    symbols: dict[str, Address]
    shared_bytes: int
    frame_bytes: int


def place_symbols(function: Function, module: Module, image: Image, choices: Choices) -> Layout:
    """`image` places the global and constant variables. A seed puts gaps between the others."""
    symbols: dict[str, Address] = {
        name: Const(ADDRESS_BANK, slot * ADDRESS_BYTES) for slot, name in enumerate(image.addresses)
    }
    symbols |= {name: Imm(offset) for name, offset in image.constant_offsets.items()}
    gap = choices.seed * _ALIGNMENT
    used = {s.name for instr in function.instrs() for s in instr.srcs if type(s) is Symbol}

    shared = [v for v in module.variables.values() if v.space == "shared" and v.name in used]
    start = module.target.shared_start
    end = start + function.shared_bytes + (gap if shared else 0)
    for variable in (variable for variable in shared if not variable.dynamic):
        symbols[variable.name] = Imm(end := end + -end % variable.align)
        end += variable.size + gap
    if dynamic := [variable for variable in shared if variable.dynamic]:
        end += -end % max(_ALIGNMENT, *(variable.align for variable in dynamic))
        symbols |= {variable.name: Imm(end) for variable in dynamic}

    bottom = STACK_TOP - (gap if function.stack or function.frame_bytes else 0)
    for variable in function.stack:
        symbols[variable.name] = Imm(bottom := bottom - variable.size & -variable.align)
        bottom -= gap
    return Layout(symbols, end - start, STACK_TOP - (bottom & -_ALIGNMENT) + function.frame_bytes)


def parameter_copy(function: Function, target: Target) -> Variable | None:
    """Room for the bank of parameters, if the function takes their generic address."""
    casts = (i for i in function.instrs() if i.op in ("to_generic", "from_generic", "in_space"))
    if all(instr.mods[0] != "param" for instr in casts):
        return None
    size = max((param.offset + param.size for param in function.params), default=0)
    return Variable(PARAMETERS, "global", target.params_at + size + -size % 4, _ALIGNMENT)
