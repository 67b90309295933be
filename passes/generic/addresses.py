"""Bring the constant part of each address to the surface, where selection folds it into the access.

`tile + 4 * (i + 1)` becomes `4 * i + (tile + 4)`. Neighbouring accesses then share one register, and
the scheduler can tell that they don't overlap.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from gass.ir.function import Function
from gass.ir.generic import bit_width, signed, type_of
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand
from gass.isa.target import MAX_ACCESS_OFFSET
from gass.passes.analysis.uses import count_uses
from gass.passes.context import Context
from gass.passes.dead_code import remove_dead_code
from gass.passes.generic.rewriter import Rewriter, value_of
from gass.passes.generic.simplify import RULES

_ACCESSES: Final = frozenset({"load", "store", "atomic", "cas"})
_LINEAR: Final = frozenset({"add", "sub", "mul", "shl", "sext", "zext"})


def fold_addresses(function: Function, context: Context) -> None:
    _Folder(function).run()
    remove_dead_code(function)


def _address_arithmetic(function: Function) -> set[Instr]:
    """The sums and products that serve addresses alone, so that recasting them costs nothing."""
    definitions, unexplained = function.definitions(), count_uses(function)
    found: set[Instr] = set()
    pending = [instr.srcs[0] for instr in function.instrs() if instr.op in _ACCESSES]
    while pending:
        for reg in pending.pop().regs:
            unexplained[reg] -= 1
            if not unexplained[reg] and definitions[reg].op in _LINEAR:
                found.add(definitions[reg])
                pending += definitions[reg].srcs
    return found


class _Folder(Rewriter):
    """Pulls constants outwards through address arithmetic, one instruction at a time."""

    def __init__(self, function: Function) -> None:
        super().__init__(function, RULES)
        self._recast = _address_arithmetic(function)

    def visit(self, instr: Instr) -> Sequence[Operand]:
        if instr in self._recast and (parts := self._separate(instr)) is not None:
            return [self.build("add", *parts)]
        return super().visit(instr)

    def _separate(self, instr: Instr) -> tuple[Operand, int] | None:
        """The result of `instr` as a new value plus a constant, if its sources have a constant."""
        op, to = instr.op, type_of(instr.defs[0])
        x, offset = self._split(instr.srcs[0])
        if op in ("sext", "zext"):
            return self._separate_extension(instr, x, offset) if offset else None
        y = instr.srcs[1]
        if op in ("add", "sub"):
            y, other = self._split(y)
            if type(y) is Imm or not (offset or other):
                return None
            offset += other if op == "add" else -other
        elif offset and (factor := value_of(y)) is not None:
            offset = offset << factor if op == "shl" else offset * signed(factor, bit_width(to))
        else:
            return None
        return (self.build(op, x, y), offset) if abs(offset) < MAX_ACCESS_OFFSET else None

    def _separate_extension(
        self, instr: Instr, x: Operand, offset: int
    ) -> tuple[Operand, int] | None:
        """Only a sum that cannot wrap is the same when it is done in the wider type."""
        inner, to = self.made_by(instr.srcs[0], "add"), type_of(instr.defs[0])
        assert inner is not None
        if instr.op == "zext" and "nuw" in inner.mods and offset > 0:
            return self.build("zext", x, to=to), offset
        if "nsw" in inner.mods and (instr.op == "sext" or "nneg" in instr.mods):
            return self.build("sext", x, to=to), offset
        return None

    def _split(self, value: Operand) -> tuple[Operand, int]:
        inner = self.made_by(value, "add")
        if inner is None or (raw := value_of(inner.srcs[1])) is None:
            return value, 0
        offset = signed(raw, bit_width(type_of(value)))
        return (inner.srcs[0], offset) if abs(offset) < MAX_ACCESS_OFFSET else (value, 0)
