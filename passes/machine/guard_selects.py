"""Turn `p ? f(x) : y` into `@p f(x)`, keeping y: the guard does the SEL's work for nothing.

The low half of a 64-bit sum also gives a carry. It takes the guard if the high half, which alone
reads that carry, has taken the same one further on.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container
from typing import NamedTuple

from gass.ir.function import UNDEF, Block, Function
from gass.isa.effects import PURE, effects
from gass.isa.instruction import Instr
from gass.isa.operands import Operand, Reg, negated
from gass.isa.queries import source
from gass.passes.analysis.liveness import Liveness
from gass.passes.analysis.uses import DefUse
from gass.passes.context import Context


def guard_selects(function: Function, context: Context) -> None:
    uses = function.analysis(DefUse).counts
    choices = {block: found for block in function.blocks if (found := _choices(block, uses))}
    if not choices:
        return
    kept = {choice.old for found in choices.values() for choice in found}
    live_out = Liveness(function, only=kept).live_out
    for block, found in choices.items():
        _guard(block, found, live_out[block])
    function.invalidate()


class _Choice(NamedTuple):
    """`select` gives the first result of `definition` where `guard` holds, and else `old`."""

    select: Instr
    definition: Instr
    old: Reg
    guard: Operand


def _choices(block: Block, uses: Counter[Reg]) -> list[_Choice]:
    """The selects that alone use a result from this block, last first."""
    selects = [instr for instr in block.instrs if instr.opcode.is_select and instr.guard is None]
    if not selects:
        return []
    local = {written[0]: instr for instr in block.instrs if (written := instr.written())}
    found = []
    for instr in reversed(selects):
        x, y, test = source(instr, "a"), source(instr, "b"), source(instr, "predicate")
        if type(x) is not Reg or type(y) is not Reg or test.regs[0].kind != "P":
            continue
        for new, old, guard in ((x, y, test), (y, x, negated(test))):
            definition = local.get(new)
            if definition is None or old.kind != "R" or not _is_guardable(definition):
                continue
            if all(uses[reg] == 1 for reg in definition.written()):
                found.append(_Choice(instr, definition, old, guard))
    return found


def _guard(block: Block, choices: list[_Choice], live_out: Container[Reg]) -> None:
    last_reader = {reg: instr for instr in block.instrs for reg in instr.read()}
    replaced: dict[Instr, list[Instr]] = {}
    read_under: dict[Reg, Operand] = {}
    for select, definition, old, guard in choices:
        # If `old` lived on, keeping it would take a copy, and nothing would be gained.
        if select in replaced or old in live_out or last_reader.get(old) is not select:
            continue
        new, *carries = definition.written()
        if all(read_under.get(carry) == guard for carry in carries):
            guarded = definition.copy()
            guarded.rename_defs({new: select.written()[0]})
            guarded.guard, guarded.keep = guard, [old, *[UNDEF] * len(carries)]
            replaced[definition], replaced[select] = [], [guarded]
            read_under |= dict.fromkeys(definition.read(), guard)
    block.instrs = [new for old in block.instrs for new in replaced.get(old, (old,))]


def _is_guardable(instr: Instr) -> bool:
    opcode = instr.opcode
    if instr.guard is not None or not opcode.is_machine or effects(instr) is not PURE:
        return False
    kinds = [reg.kind for reg in instr.written()]
    return not opcode.is_select and kinds in (["R"], ["R", "P"])
