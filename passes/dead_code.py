"""Remove instructions whose results nobody needs, in generic or machine IR."""

from __future__ import annotations

from gass.ir.function import TERMINATORS, Block, Function
from gass.ir.generic import OPERATIONS
from gass.isa.effects import effects
from gass.isa.instruction import Instr
from gass.isa.operands import Operand
from gass.passes.context import Context

_ORDERINGS = frozenset({"volatile", "relaxed", "acquire", "seq_cst"})


def remove_dead_code(function: Function, context: Context | None = None) -> None:
    """Mark from the effects backwards, so that dead cycles of phis go too."""
    generic = function.state == "generic"  # then each operand is a lone register, or has none
    is_root = _generic_root if generic else _machine_root
    needed: set[Operand] = set()
    dead: dict[Instr, Block] = {}
    for block in reversed(function.blocks):
        for instr in reversed(block.instrs):
            if needed.isdisjoint(instr.defs if generic else instr.written()) and not is_root(instr):
                dead[instr] = block
            else:
                needed.update(instr.srcs if generic else instr.read())

    # Some values are used above their definitions, as through a back edge.
    definitions = {reg: instr for instr in dead for reg in instr.written()}
    pending = [reg for reg in definitions if reg in needed]
    while pending:
        source = definitions.get(pending.pop())
        if source is not None and source in dead:
            del dead[source]
            pending += source.read()
    for block in set(dead.values()):
        block.instrs = [instr for instr in block.instrs if instr not in dead]
        function.invalidate()


def _generic_root(instr: Instr) -> bool:
    operation = OPERATIONS.get(instr.op)
    if operation is None:
        return instr.op in TERMINATORS
    if operation.effect == "reads":
        return not _ORDERINGS.isdisjoint(instr.mods)
    return operation.effect != "pure"


def _machine_root(instr: Instr) -> bool:
    return not effects(instr).removable
