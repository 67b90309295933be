"""Merge chains of logic into single instructions.

LOP3 and PLOP3 compute any function of three inputs, and a comparison can AND or OR its result with
another predicate for nothing.
"""

from __future__ import annotations

from collections import Counter
from typing import Final

from gass.ir.function import Block, Function
from gass.isa.instruction import Instr
from gass.isa.logic import INPUTS, TRUE, A, B, apply_table
from gass.isa.operands import NOT_PT, PT, RZ, Imm, Operand, Reg, modified, negated
from gass.isa.queries import number, result, set_source, source
from gass.isa.rewrites import inverse_relation
from gass.passes.analysis.uses import DefUse
from gass.passes.context import Context
from gass.passes.machine.predication import is_scalar_compare

_INPUT_ROLES: Final = ("a", "b", "c")

# The two-input tables that a comparison can finish: (operation, invert the first, the second).
_FINISHES: Final = {
    table & TRUE: (name, invert_a, invert_b)
    for invert_a in (False, True)
    for invert_b in (False, True)
    for a, b in [(~A if invert_a else A, ~B if invert_b else B)]
    for name, table in (("AND", a & b), ("OR", a | b))
}

Logic = tuple[list[Operand], int]
"""Distinct, unmodified inputs, and the truth table over them."""


def combine_logic(function: Function, context: Context) -> None:
    """Runs before operand legalisation, since it moves immediates from one place to another."""
    _combine(function, words=True)


def combine_predicates(function: Function, context: Context) -> None:
    _combine(function, words=False)


def _combine(function: Function, words: bool) -> None:
    """Merge logic on predicates, and on `words` too if asked."""
    counts = function.analysis(DefUse).counts
    uses = counts.copy()  # as if each absorbed instruction were gone
    exact = counts.copy()
    for block in function.blocks:
        local: dict[Operand, Instr] = {}  # this block's unguarded logic and comparisons
        changed = False
        for at, instr in enumerate(block.instrs):
            opcode = instr.opcode
            is_logic = opcode.is_predicate_lut or (words and opcode.is_lut)
            if not (is_logic or opcode.compares) or instr.guard is not None:
                continue
            if is_logic and _is_plain_logic(instr) and not local.keys().isdisjoint(instr.read()):
                inputs, _ = _logic(instr)
                alone = {s: local[s] for s in inputs if s in local and uses[s.regs[0]] == 1}
                merged = _finish_comparison(instr, alone) or _merge_tables(instr, alone, local)
                if merged:
                    uses.subtract(instr.read())
                    uses.update(reg for reg in merged.read() if reg in instr.read())
                    exact.subtract(instr.read())
                    exact.update(merged.read())
                    block.instrs[at] = instr = merged
                    changed = True
            if len(written := instr.written()) == 1:
                local[written[0]] = instr
        if changed:
            _remove_unused(block, local, exact)
            function.invalidate()


def _remove_unused(block: Block, local: dict[Operand, Instr], uses: Counter[Reg]) -> None:
    """Only the block's own logic can have been absorbed, so there is no need to look further."""
    unused = set()
    for instr in reversed(local.values()):
        if not uses[instr.written()[0]]:
            unused.add(instr)
            uses.subtract(instr.read())
    block.instrs = [instr for instr in block.instrs if instr not in unused]


def _is_plain_logic(logic: Instr) -> bool:
    """Whether one table on three ordinary inputs says all that it does."""
    if logic.opcode.is_uniform:
        return False
    if logic.opcode.is_lut:
        return source(logic, "predicate") == NOT_PT
    return result(logic, "value2") is PT


def _logic(instr: Instr, expand: dict[Operand, Instr] | None = None) -> Logic:
    """What `instr` computes, looking through `expand`. The table holds for up to three inputs."""
    inputs: list[Operand] = []

    def table_of(operand: Operand, nested: bool) -> int:
        if operand.neg:
            return table_of(negated(operand), nested) ^ TRUE
        if operand is RZ or operand is PT:
            return TRUE * (operand is PT)
        if isinstance(operand, Imm) and operand.value in (0, 0xFFFFFFFF):
            return TRUE * (operand.value != 0)
        if expand and not nested and operand in expand:
            return result_of(expand[operand], nested=True)
        if operand not in inputs:
            inputs.append(operand)
        return INPUTS[inputs.index(operand)] if len(inputs) <= 3 else 0

    def result_of(logic: Instr, nested: bool) -> int:
        tables = (table_of(source(logic, role), nested) for role in _INPUT_ROLES)
        return apply_table(number(logic, "table"), *tables)

    return inputs, result_of(instr, nested=False)


def _merge_tables(
    instr: Instr, alone: dict[Operand, Instr], local: dict[Operand, Instr]
) -> Instr | None:
    """Absorb the logic that feeds only `instr`, and any plain NOT, while three inputs suffice."""
    absorbed: dict[Operand, Instr] = {}
    for value in 2 * _logic(instr)[0]:  # twice, since absorbing one can make room for another
        inner = local.get(value)
        if inner is None or inner.op != instr.op or not _is_plain_logic(inner):
            continue
        if value in alone or len(_logic(inner)[0]) == 1:
            inputs, _ = _logic(instr, absorbed | {value: inner})
            if len(inputs) <= 3 and sum(type(i) is not Reg or i.kind == "UR" for i in inputs) <= 1:
                absorbed[value] = inner
    if not absorbed:
        return None
    inputs, table = _logic(instr, absorbed)
    merged = instr.copy()
    unused = RZ if instr.opcode.is_lut else PT
    for role, operand in zip(_INPUT_ROLES, [*inputs, unused, unused, unused]):
        set_source(merged, role, operand)
    set_source(merged, "table", Imm(table))
    return merged


def _finish_comparison(instr: Instr, alone: dict[Operand, Instr]) -> Instr | None:
    """(a < b) & p as one comparison, in the place of the PLOP3."""
    inputs, table = _logic(instr)
    if not instr.opcode.is_predicate_lut or len(inputs) != 2:
        return None
    for first, other, swapped in ((inputs[1], inputs[0], True), (inputs[0], inputs[1], False)):
        compare = alone.get(first)
        finish = _FINISHES.get(apply_table(table, B, A, 0) if swapped else table)
        if not (compare and finish and is_scalar_compare(compare) and result(compare) is first):
            continue
        name, invert, invert_other = finish
        relation = inverse_relation(compare) if invert else compare.mods[0]
        if source(compare, "predicate") is not PT or "AND" not in compare.mods or relation is None:
            continue
        merged = compare.copy()
        merged.mods = (relation, *(name if mod == "AND" else mod for mod in compare.mods[1:]))
        merged.defs[merged.opcode.result_at["value"]] = result(instr)
        set_source(merged, "predicate", modified(other, invert_other))
        if invert and "EX" in compare.mods:  # the low words' verdict flips with the relation
            set_source(merged, "low_result", negated(source(compare, "low_result")))
        return merged
    return None
