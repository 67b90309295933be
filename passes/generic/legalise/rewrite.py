"""The walk that the steps share: replace instructions by code, which may have blocks of its own."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from itertools import chain
from typing import Final

from gass.ir.builder import Builder
from gass.ir.edit import replace_uses
from gass.ir.floats import FORMATS, PAIRS
from gass.ir.function import Function
from gass.isa.instruction import Instr
from gass.isa.operands import Operand, Reg
from gass.passes.analysis.honoured import require_honoured, watch

Results = Sequence[Operand] | Operand | None
"""What stands for an instruction's results. None keeps the instruction."""
Rule = Callable[[Builder, Instr], Results]

_USUAL_TYPES: Final = frozenset({"", "i1", "i32", "i64", *FORMATS, *PAIRS})


def rewrite(function: Function, ops: Container[str], rule: Rule) -> None:
    """Offer `rule` each instruction that is one of `ops`."""
    chosen = [instr for block in function.blocks for instr in block.instrs if instr.op in ops]
    rewrite_chosen(function, chosen, rule)


def rewrite_chosen(
    function: Function,
    chosen: Iterable[Instr],
    rule: Rule,
    replaced: dict[Reg, Operand] | None = None,
) -> None:
    """Offer `rule` each of these instructions. What it emits is not offered again.

    Uses are renamed at the end, so the order of the blocks does not matter. A rule may ask for
    more renaming by adding to `replaced`.
    """
    if not (offered := set(chosen)):
        return
    replaced = {} if replaced is None else replaced
    blocks, function.blocks = function.blocks, []
    b = Builder(function, blocks[0])
    moved = []
    for block in blocks:
        b.start(block)
        if offered.isdisjoint(block.instrs):
            continue
        instrs, block.instrs = block.instrs, []
        for instr in instrs:
            results = None
            if instr in offered:
                b.locate(instr)
                results = _apply(rule, b, instr)
            if results is None:
                b.block.instrs.append(instr)
            else:
                values = [results] if isinstance(results, Operand) else results
                replaced.update(zip(instr.written(), values))
        if b.block is not block:
            moved.append((block, b.block))
    for first, last in moved:
        for successor in last.successors():
            successor.rename_predecessor(first, last)
    replace_uses(function, replaced)
    function.invalidate()


def _apply(rule: Rule, b: Builder, instr: Instr) -> Results:
    if not watch(instr):
        return rule(b, instr)
    block, blocks = b.block, b.function.blocks
    old_instrs, old_blocks = len(block.instrs), len(blocks)
    results = rule(b, instr)
    emitted = chain(block.instrs[old_instrs:], *(new.instrs for new in blocks[old_blocks:]))
    require_honoured(instr, [instr] if results is None else emitted)
    return results


def rewrite_by_table(function: Function, rules: dict[str, Rule]) -> None:
    rewrite(function, rules, lambda b, instr: rules[instr.op](b, instr))


def with_unusual_types(function: Function) -> list[Instr]:
    """The instructions that have an operand of a type that no register holds as it is."""
    found = []
    for block in function.blocks:
        for instr in block.instrs:
            for operand in instr.defs + instr.srcs:
                if getattr(operand, "kind", "") not in _USUAL_TYPES:
                    found.append(instr)
                    break
    return found


def named(op: str, *mods: str) -> str:
    """An operation's name for the builder. It ignores empty modifiers."""
    return ".".join((op, *mods))
