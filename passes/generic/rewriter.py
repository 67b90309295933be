"""The engine under the generic optimisations: value numbering, with rules applied on the way.

Blocks are rebuilt in dominator order, so an instruction's sources are final by the time it is seen.
Each pure instruction is folded if its sources are constant, offered to the rules for its operation,
and replaced by an equal one that dominates it. What a rule builds takes the same way in.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Final

from gass.ir.edit import replace_uses
from gass.ir.evaluate import evaluate
from gass.ir.function import UNDEF, Block, Function
from gass.ir.generic import OPERATIONS, bit_width, type_of
from gass.isa.instruction import NO_NOTES, Instr
from gass.isa.operands import Imm, Operand, Reg
from gass.passes.analysis.dominators import Dominators

Rule = Callable[["Rewriter", Instr], "Operand | Sequence[Operand] | None"]
"""Gives what to use for the instruction's results, or None to leave it be."""

_PURE: Final = frozenset(op for op, row in OPERATIONS.items() if row.effect == "pure")
_COMMUTATIVE: Final = frozenset(op for op, row in OPERATIONS.items() if row.commutes)
_UNCHANGING_SPACES: Final = ("param", "constant")
_MAX_DEPTH: Final = 8


class Rewriter:
    def __init__(self, function: Function, rules: Mapping[str, Sequence[Rule]]) -> None:
        self.function = function
        self._rules = rules
        self._tree = Dominators(function)
        self._block = function.blocks[0]
        self._definitions: dict[Operand, Instr] = {}
        self._replaced: dict[Reg, Operand] = {}
        self._known: dict[Hashable, tuple[Block, Instr]] = {}
        self._notes = NO_NOTES
        self._depth = 0

    def run(self) -> None:
        replaced = self._replaced
        for block in self._tree.preorder:
            self._block = block
            instrs, block.instrs = block.instrs, []
            for instr in instrs:
                instr.srcs = [replaced.get(s, s) if type(s) is Reg else s for s in instr.srcs]
                self._notes = {"line": instr.notes["line"]} if "line" in instr.notes else NO_NOTES
                results = self.visit(instr)
                if results is not instr.defs:
                    replaced.update(zip(instr.written(), results))
        replace_uses(self.function, replaced)  # in phis, which come before their sources

    def visit(self, instr: Instr) -> Sequence[Operand]:
        """Put `instr`, or something better, at the end of the block. Gives its results."""
        op, srcs = instr.op, instr.srcs
        if op in _COMMUTATIVE and type(srcs[0]) is Imm:
            srcs[0], srcs[1] = srcs[1], srcs[0]
        if op in _PURE and srcs and type(srcs[0]) is Imm and (folded := _fold(instr)) is not None:
            return folded
        if op in self._rules and (rewritten := self._apply_rules(instr)) is not None:
            return rewritten
        if is_movable(instr):
            key = _key(instr)
            home, twin = self._known.get(key, (None, instr))
            if home is not None and self._tree.dominates(home, self._block):
                return twin.defs
            self._known[key] = self._block, instr
        self._block.instrs.append(instr)
        for result in instr.defs:
            self._definitions[result] = instr
        return instr.defs

    def _apply_rules(self, instr: Instr) -> Sequence[Operand] | None:
        if self._depth == _MAX_DEPTH:
            return None
        self._depth += 1
        results = (rule(self, instr) for rule in self._rules[instr.op])
        found = next((result for result in results if result is not None), None)
        self._depth -= 1
        return [found] if isinstance(found, Operand) else found

    def build(self, name: str, *sources: Operand | int, to: str = "") -> Operand:
        """A new value. Its type is `to`, or else the first source's, as is a plain number's."""
        first = sources[0]
        assert isinstance(first, Operand)
        op, *mods = name.split(".")
        srcs = [s if isinstance(s, Operand) else constant(s, type_of(first)) for s in sources]
        result = self.function.new_reg(to or type_of(first))
        return self.visit(Instr(op, tuple(mods), [result], srcs, notes=self._notes))[0]

    def current(self, value: Operand) -> Operand:
        """What stands for a value of the original function, if that has been visited."""
        return self._replaced.get(value, value) if type(value) is Reg else value

    def made_by(self, value: Operand, *ops: str) -> Instr | None:
        """The instruction that defines `value`, if it is one of `ops`."""
        instr = self._definitions.get(value) if type(value) is Reg else None
        return instr if instr is not None and instr.op in ops else None


def is_movable(instr: Instr) -> bool:
    """Whether its results depend on its sources alone."""
    return instr.op in _PURE or (instr.op == "load" and instr.mods[0] in _UNCHANGING_SPACES)


def can_speculate(instr: Instr) -> bool:
    """Whether it may run where the program would not run it. A computed address may be bad."""
    return is_movable(instr) and not (instr.op == "load" and instr.read())


def constant(value: int, type_: str) -> Imm:
    return Imm(value & ((1 << bit_width(type_)) - 1), type_)


def value_of(operand: Operand) -> int | None:
    """The bits of an immediate."""
    return operand.value if type(operand) is Imm else None


def _fold(instr: Instr) -> list[Operand] | None:
    values = [src.value for src in instr.srcs if type(src) is Imm]
    if len(values) < len(instr.srcs) or (results := evaluate(instr, values)) is None:
        return None
    return [Imm(value, type_of(result)) for value, result in zip(results, instr.defs)]


def _key(instr: Instr) -> Hashable:
    srcs = instr.srcs
    if UNDEF in srcs[:1]:
        return instr
    if instr.op in _COMMUTATIVE and type(a := srcs[0]) is Reg and type(b := srcs[1]) is Reg:
        srcs = srcs if a.index < b.index else [b, a, *srcs[2:]]
    types = type_of(instr.defs[0]), len(instr.defs)
    return instr.op, instr.mods, types, instr.notes.get("bank"), *srcs
