"""Make the code of a branch's arm run under a predicate, staying in SSA.

Pure instructions are speculated: they run in all lanes, and only their results need choosing.
The others get a guard. A phi becomes a guarded definition that keeps the other arm's value where
that is possible, since that costs no instruction, and otherwise a SEL or a PLOP3.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import product
from typing import Final

from gass.ir.function import UNDEF, Function
from gass.isa.effects import PURE, effects
from gass.isa.instruction import Instr
from gass.isa.operands import NOT_PT, PT, RZ, Imm, Operand, Reg, negated
from gass.isa.queries import result, set_source, source
from gass.passes.analysis.uses import DefUse

_CONSTANTS: Final[dict[Operand, Operand]] = {RZ: Imm(0), NOT_PT: Imm(0), PT: Imm(1)}


class Predicator:
    """What all the arms of a function share: its definitions, and ways to choose between values."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.definitions = dict(function.analysis(DefUse).definitions)

    def define(self, code: list[Instr], kind: str, instr: Instr) -> Reg:
        """Append `instr` to `code`, with a new value as its first result."""
        reg = self.function.new_reg(kind)
        instr.defs.insert(0, reg)
        self.definitions[reg] = instr
        code.append(instr)
        return reg

    def constant(self, value: Operand) -> Operand:
        """The immediate that `value` is known to hold, or else `value` itself."""
        instr = self.definitions.get(value) if type(value) is Reg else None
        if instr and instr.op == "copy" and instr.guard is None and not instr.read():
            value = source(instr, "a")
        if type(value) is Imm:
            return Imm(value.value)
        return _CONSTANTS.get(value, value)

    def is_constant(self, value: Operand) -> bool:
        return type(self.constant(value)) is Imm

    def logic(self, code: list[Instr], rule: Callable[..., int], *inputs: Operand) -> Reg:
        """A PLOP3 that applies `rule` to three predicates, any of them negated or constant."""
        known = [self.constant(operand) for operand in inputs]
        flips = [not k.value if type(k) is Imm else k.neg for k in known]
        table = 0
        for row, bits in enumerate(product((0, 1), repeat=3)):
            table |= rule(*(bit ^ flip for bit, flip in zip(bits, flips))) << row
        sources = [operand.regs[0] if operand.regs else PT for operand in known]
        return self.define(
            code, "P", Instr("PLOP3", ("LUT",), [PT], [*sources, Imm(table), Imm(0)])
        )

    def select(self, code: list[Instr], kind: str, test: Operand, a: Operand, b: Operand) -> Reg:
        if kind == "P":
            return self.logic(code, lambda p, x, y: x if p else y, test, a, b)
        a, b = (RZ if (known := self.constant(x)) == Imm(0) else known for x in (a, b))
        if type(a) is not Reg:  # only the second source may be an immediate
            test, a, b = negated(test), b, a
        a = self.in_register(code, kind, a)
        b = b if type(b) is Imm else self.in_register(code, kind, b)
        return self.define(code, kind, Instr("SEL", srcs=[a, b, test]))

    def in_register(self, code: list[Instr], kind: str, value: Operand) -> Reg:
        if type(value) is Reg and value.kind == kind:
            return value
        return self.define(code, kind, Instr("copy", srcs=[value]))


class Arm:
    """The instructions that should take effect only where `test` holds."""

    def __init__(self, predicator: Predicator, test: Operand, body: list[Instr]) -> None:
        self.predicator = predicator
        self.test = test
        self.code: list[Instr] = []
        self.prologue: list[Instr] = []
        """The values that guarded definitions keep: copies of their own, to be overwritten."""
        self.definitions = {reg: instr for instr in body for reg in instr.written()}
        self._conjunctions: dict[Operand, Operand] = {PT: test}
        self._narrowed: set[Reg] = set()
        for instr in body:
            if not can_speculate(instr):
                instr.guard = self.both(instr.guard or PT)
            self.code.append(instr)

    def both(self, inner: Operand) -> Operand:
        """A predicate that holds where both the arm's test and `inner` do."""
        if inner not in self._conjunctions:
            self._conjunctions[inner] = (
                inner
                if self._narrow(inner)
                else self.predicator.logic(self.code, lambda a, b, _: a & b, self.test, inner, PT)
            )
        return self._conjunctions[inner]

    def _narrow(self, inner: Operand) -> bool:
        """Fold the test into the compare that defines `inner`. Its value only counts in the arm."""
        while inner.regs[0] not in self._narrowed:
            compare = self.definitions.get(inner.regs[0])
            if not compare or not is_scalar_compare(compare) or compare.guard is not None:
                return False
            if result(compare) is not inner.regs[0] or result(compare, "complement") is not PT:
                return False
            combiner = "OR" if inner.neg else "AND"
            other = source(compare, "predicate")
            if other is PT and "AND" in compare.mods:
                compare.mods = tuple(combiner if mod == "AND" else mod for mod in compare.mods)
                set_source(compare, "predicate", negated(self.test) if inner.neg else self.test)
                self._narrowed.add(inner.regs[0])
                self._conjunctions[inner] = inner
                return True
            if combiner not in compare.mods:
                return False
            inner = negated(other) if inner.neg else other
        return self._conjunctions.get(inner) == inner

    def keep(self, value: Operand, other: Operand) -> bool:
        """Try to make `value` equal `other` where the test fails. `other` must come first."""
        instr = self.definitions.get(value) if type(value) is Reg else None
        if instr is None or type(value) is not Reg or value.kind not in ("R", "P"):
            return False
        constant = self.predicator.constant
        results = instr.written()
        at = results.index(value)
        kept = instr.keep[at] if instr.keep else UNDEF
        if instr.guard is None:
            # A SEL takes a constant for free, and a predicate is cheaper to combine than to copy.
            if instr.op == "copy" or value.kind == "P" or self.predicator.is_constant(other):
                return False
            if any(reg.kind not in ("R", "P") for reg in results):
                return False
            instr.guard = self.test
        elif instr.guard not in self._conjunctions.values():
            return False
        elif kept is not UNDEF:
            return constant(kept) == constant(other)
        if self.predicator.is_constant(other):
            other = constant(other)
        instr.keep = instr.keep or [UNDEF] * len(results)
        instr.keep[at] = self.predicator.in_register(self.prologue, value.kind, other)
        return True


def can_speculate(instr: Instr) -> bool:
    return effects(instr) is PURE


def is_scalar_compare(instr: Instr) -> bool:
    """Whether it compares two values in each lane, and can combine the verdict with a predicate."""
    return instr.opcode.compares in ("integer", "float") and not instr.opcode.is_uniform


def merge_values(
    kind: str, arms: tuple[Arm, Arm], values: list[Operand], code: list[Instr], guards: bool
) -> Operand:
    """The value of a phi, given what each arm brings. `code` runs after both arms."""
    first, second = arms
    a, b = values
    constant = first.predicator.constant
    if constant(b) is UNDEF or constant(a) == constant(b):
        return a
    if constant(a) is UNDEF or (guards and second.keep(b, a)):
        return b
    b_comes_first = b not in second.definitions or first.predicator.is_constant(b)
    if guards and b_comes_first and first.keep(a, b):
        return a
    return first.predicator.select(code, kind, first.test, a, b)
