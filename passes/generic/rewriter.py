"""The engine of the generic optimisations: global value numbering (GVN), with peephole rules.

Blocks are rebuilt in dominator order, so an instruction's sources are final by the time it is seen.
Each pure instruction is folded if its sources are constant, offered to the rules for its operation,
and replaced by an equal one that dominates it. What a rule builds takes the same way in.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import Final

from gass.ir.builder import constant
from gass.ir.evaluate import evaluate
from gass.ir.function import Block, Function, Undefined
from gass.ir.generic import OPERATIONS, type_of
from gass.isa.attributes import BANK
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand, Reg
from gass.passes.analysis.dominators import Dominators

Rule = Callable[["Rewriter", Instr], "Operand | Sequence[Operand] | None"]
"""Gives what to use for the instruction's results, or None to leave it be."""

_PURE: Final = frozenset(op for op, row in OPERATIONS.items() if row.effect == "pure")
HAVE_EFFECTS: Final = frozenset(OPERATIONS) - _PURE
_COMMUTATIVE: Final = frozenset(op for op, row in OPERATIONS.items() if row.commutes)
_UNCHANGING_SPACES: Final = ("param", "constant")
_MAX_RULE_DEPTH: Final = 8


class Rules:
    """By operation. Most rules want a constant second source, and are offered nothing else."""

    def __init__(self, rows: Mapping[str, Sequence[Rule]], need_constant: Container[Rule]) -> None:
        self.with_constant = rows
        others = {
            op: [rule for rule in row if rule not in need_constant] for op, row in rows.items()
        }
        self.without_constant = {op: row for op, row in others.items() if row}


class Rewriter:
    def __init__(self, function: Function, rules: Rules) -> None:
        self.function = function
        self._rules = rules
        self._tree = function.analysis(Dominators)
        self._block = function.blocks[0]
        self._original = self._block.terminator
        """The instruction that is being visited, as the function had it."""
        self._definitions: dict[Operand, Instr] = {}
        self._replaced: dict[Operand, Operand] = {}
        self._known: dict[Hashable, tuple[Block, Instr]] = {}
        self._depth = 0
        self.chosen: Container[Instr] = ()
        """The instructions that a subclass wants to `recast`."""

    def run(self) -> None:
        replaced, chosen, visit = self._replaced, self.chosen, self.visit
        stale = replaced.keys()
        for block in self._tree.preorder:
            self._block = block
            instrs, block.instrs = block.instrs, []
            for instr in instrs:
                if not stale.isdisjoint(instr.srcs):
                    instr.srcs = [replaced.get(source, source) for source in instr.srcs]
                self._original = instr
                results = self.recast(instr) if instr in chosen else visit(instr)
                if results is not instr.defs:
                    replaced.update(zip(instr.defs, results))
        for block in self._tree.preorder if replaced else ():
            for phi in block.phis():  # only these come before their sources
                phi.srcs = [replaced.get(source, source) for source in phi.srcs]
        self.function.invalidate()

    def recast(self, instr: Instr) -> Sequence[Operand]:
        return self.visit(instr)

    def visit(self, instr: Instr) -> Sequence[Operand]:
        """Put `instr`, or something better, at the end of the block. Gives its results."""
        op, srcs, defs = instr.op, instr.srcs, instr.defs
        if srcs and type(srcs[0]) is Imm and op in _PURE:
            if op in _COMMUTATIVE:
                srcs[0], srcs[1] = srcs[1], srcs[0]
            if (folded := _fold(instr)) is not None:
                return folded
        if len(srcs) > 1 and type(srcs[1]) is Imm:
            rules = self._rules.with_constant.get(op)
        else:
            rules = self._rules.without_constant.get(op)
        if rules and self._depth < _MAX_RULE_DEPTH:
            self._depth += 1
            for rule in rules:
                if (found := rule(self, instr)) is not None:
                    self._depth -= 1
                    return [found] if isinstance(found, Operand) else found
            self._depth -= 1
        block = self._block
        if op in _PURE or (op == "load" and is_movable(instr)):
            key = _key(instr)
            known = self._known.get(key)
            if known is not None and self._tree.dominates(known[0], block):
                return known[1].defs
            self._known[key] = block, instr
        block.instrs.append(instr)
        for result in defs:
            self._definitions[result] = instr
        return defs

    def build(self, name: str, *sources: Operand | int, to: str = "") -> Operand:
        """A new value. Its type is `to`, or else the first source's, as is a plain number's."""
        first = sources[0]
        assert isinstance(first, Operand)
        op, *mods = name.split(".")
        srcs = [constant(source, type_of(first)) for source in sources]
        result = self.function.new_reg(to or type_of(first))
        notes = self._original.location_notes()
        return self.visit(Instr(op, tuple(mods), [result], srcs, notes=notes))[0]

    def current(self, value: Operand) -> Operand:
        """What stands for a value of the original function, if that has been visited."""
        return self._replaced.get(value, value)

    def made_by(self, value: Operand, *ops: str) -> Instr | None:
        """The instruction that defines `value`, if it is one of `ops`."""
        instr = self._definitions.get(value)
        return instr if instr is not None and instr.op in ops else None


def is_movable(instr: Instr) -> bool:
    """Whether its results depend on its sources alone."""
    return instr.op in _PURE or (instr.op == "load" and instr.mods[0] in _UNCHANGING_SPACES)


def can_speculate(instr: Instr) -> bool:
    """Whether it may run where the program would not run it. A computed address may be bad."""
    return is_movable(instr) and not (instr.op == "load" and instr.read())


def value_of(operand: Operand) -> int | None:
    """The bits of an immediate."""
    return operand.value if type(operand) is Imm else None


def _fold(instr: Instr) -> list[Operand] | None:
    values = [src.value for src in instr.srcs if type(src) is Imm]
    if len(values) < len(instr.srcs) or (results := evaluate(instr, values)) is None:
        return None
    return [Imm(value, type_of(result)) for value, result in zip(results, instr.defs)]


def _key(instr: Instr) -> Hashable:
    op, srcs, type_ = instr.op, instr.srcs, type_of(instr.defs[0])
    if op in _COMMUTATIVE:
        a, b = srcs[0], srcs[1]
        if type(a) is Reg and type(b) is Reg and b.index < a.index:
            return op, instr.mods, type_, b, a, *srcs[2:]
    elif op == "load":
        return op, instr.mods, type_, len(instr.defs), instr.get(BANK), *srcs
    elif srcs and type(srcs[0]) is Undefined:
        return instr
    return op, instr.mods, type_, *srcs
