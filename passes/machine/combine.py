"""Merge chains of logic into single instructions.

LOP3 and PLOP3 compute any function of three inputs, and a comparison can AND or OR its result with
another predicate for nothing.
"""

from __future__ import annotations

from typing import Final

from gass.ir.function import Function
from gass.isa.instruction import Instr
from gass.isa.logic import INPUTS, TRUE, A, B, apply_table
from gass.isa.operands import NOT_PT, PT, RZ, Imm, Operand, Reg, modified, negated
from gass.passes.analysis.uses import count_uses
from gass.passes.context import Context
from gass.passes.dead_code import remove_dead_code

_OPPOSITES: Final = {"EQ": "NE", "LT": "GE", "GT": "LE"}
_INTEGER_INVERSE: Final = _OPPOSITES | {b: a for a, b in _OPPOSITES.items()}
_FLOAT_INVERSE: Final = {
    "NUM": "NAN",
    "NAN": "NUM",
    **{a: f"{b}U" for a, b in _INTEGER_INVERSE.items()},
    **{f"{a}U": b for a, b in _INTEGER_INVERSE.items()},
}
_INVERSES: Final = {"ISETP": _INTEGER_INVERSE, "FSETP": _FLOAT_INVERSE, "DSETP": _FLOAT_INVERSE}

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
    if _combine(function, ("LOP3", "PLOP3")):
        remove_dead_code(function)


def combine_predicates(function: Function, context: Context) -> None:
    """Leaves what it absorbs for the pass `remove-dead-code`, which comes next."""
    _combine(function, ("PLOP3",))


def _combine(function: Function, ops: tuple[str, ...]) -> bool:
    """Tells whether anything was merged."""
    uses, changed = count_uses(function), False
    for block in function.blocks:
        local: dict[Operand, Instr] = {}  # this block's unguarded logic and comparisons
        for at, instr in enumerate(block.instrs):
            if (instr.op not in ops and instr.op not in _INVERSES) or instr.guard is not None:
                continue
            if (
                instr.op in ops
                and _is_plain_logic(instr)
                and not local.keys().isdisjoint(instr.read())
            ):
                inputs, _ = _logic(instr)
                alone = {s: local[s] for s in inputs if s in local and uses[s.regs[0]] == 1}
                merged = _finish_comparison(instr, alone) or _merge_tables(instr, alone, local)
                if merged:
                    uses.subtract(instr.read())
                    uses.update(reg for reg in merged.read() if reg in instr.read())
                    block.instrs[at] = instr = merged
                    changed = True
            if len(written := instr.written()) == 1:
                local[written[0]] = instr
    return changed


def _is_plain_logic(instr: Instr) -> bool:
    if instr.op == "LOP3":
        return instr.srcs[4] == NOT_PT
    return instr.op == "PLOP3" and instr.defs[1] is PT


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
        table = logic.srcs[3]
        assert isinstance(table, Imm)
        return apply_table(table.value, *(table_of(source, nested) for source in logic.srcs[:3]))

    return inputs, result_of(instr, nested=False)


def _merge_tables(
    instr: Instr, alone: dict[Operand, Instr], local: dict[Operand, Instr]
) -> Instr | None:
    """Absorb the logic that feeds only `instr`, and any plain NOT, while three inputs suffice."""
    absorbed: dict[Operand, Instr] = {}
    for source in 2 * _logic(instr)[0]:  # twice, since absorbing one can make room for another
        inner = local.get(source)
        if inner is None or inner.op != instr.op or not _is_plain_logic(inner):
            continue
        if source in alone or len(_logic(inner)[0]) == 1:
            inputs, _ = _logic(instr, absorbed | {source: inner})
            if len(inputs) <= 3 and sum(type(i) is not Reg or i.kind == "UR" for i in inputs) <= 1:
                absorbed[source] = inner
    if not absorbed:
        return None
    inputs, table = _logic(instr, absorbed)
    merged = instr.copy()
    merged.srcs[:4] = [*inputs, *[RZ if instr.op == "LOP3" else PT] * (3 - len(inputs)), Imm(table)]
    return merged


def _finish_comparison(instr: Instr, alone: dict[Operand, Instr]) -> Instr | None:
    """(a < b) & p as one comparison, in the place of the PLOP3."""
    inputs, table = _logic(instr)
    if instr.op != "PLOP3" or len(inputs) != 2:
        return None
    for first, other, swapped in ((inputs[1], inputs[0], True), (inputs[0], inputs[1], False)):
        compare = alone.get(first)
        finish = _FINISHES.get(apply_table(table, B, A, 0) if swapped else table)
        if not (compare and finish and compare.op in _INVERSES and compare.defs[0] is first):
            continue
        name, invert, invert_other = finish
        relation = _INVERSES[compare.op].get(compare.mods[0]) if invert else compare.mods[0]
        if compare.srcs[2] is not PT or "AND" not in compare.mods or relation is None:
            continue
        merged = compare.copy()
        merged.mods = (relation, *(name if mod == "AND" else mod for mod in compare.mods[1:]))
        merged.defs[0], merged.srcs[2] = instr.defs[0], modified(other, invert_other)
        if invert and "EX" in compare.mods:  # the low words' verdict flips with the relation
            merged.srcs[3] = negated(compare.srcs[3])
        return merged
    return None
