"""Remove instructions whose results nobody needs, in generic or machine IR."""

from __future__ import annotations

from gass.ir.function import TERMINATORS, Function
from gass.ir.generic import OPERATIONS
from gass.isa.effects import effects
from gass.isa.instruction import Instr
from gass.passes.context import Context

_ORDERINGS = frozenset({"volatile", "relaxed", "acquire", "seq_cst"})


def remove_dead_code(function: Function, context: Context | None = None) -> None:
    """Mark from the effects backwards, so that dead cycles of phis go too."""
    is_root = _generic_root if function.state == "generic" else _machine_root
    definitions = function.definitions()
    pending = [instr for instr in function.instrs() if is_root(instr)]
    live = set(pending)
    while pending:
        for reg in pending.pop().read():
            source = definitions.get(reg)
            if source is not None and source not in live:
                live.add(source)
                pending.append(source)
    for block in function.blocks:
        block.instrs = [instr for instr in block.instrs if instr in live]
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
