"""Reassociate address arithmetic so that little of it is left to do at each access.

An address is a sum of scaled terms. Its constant part goes last, where selection folds it into the
access: `tile + 4 * (i + 1)` becomes `4 * i + (tile + 4)`. Neighbouring accesses then share a
register, and the scheduler can tell that they don't overlap. The other terms go in order of how
deep in loops they change, so that the start of the sum can leave the loop.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Final

from gass.ir.edit import simplify_cfg
from gass.ir.function import Function
from gass.ir.generic import bit_width, signed, type_of
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand, Reg
from gass.isa.target import MAX_ACCESS_OFFSET
from gass.passes.analysis.loops import Loops
from gass.passes.analysis.uses import DefUse
from gass.passes.context import Context
from gass.passes.dead_code import remove_dead_code
from gass.passes.generic.rewriter import Rewriter, is_movable, value_of
from gass.passes.generic.simplify import RULES

_ADDRESSES: Final = {
    **dict.fromkeys(("load", "store", "atomic", "cas", "ldmatrix", "stmatrix"), 1),
    **dict.fromkeys(("mbarrier_inval", "mbarrier_arrive", "mbarrier_test"), 1),
    "copy_async": 2,
}
"""How many of an operation's first sources are addresses."""
_LINEAR: Final = frozenset({"add", "sub", "mul", "shl", "sext", "zext"})
_MAX_TERMS: Final = 6


def fold_addresses(function: Function, context: Context) -> None:
    simplify_cfg(function)
    _Separator(function).run()
    remove_dead_code(function)
    _Sorter(function).run()
    remove_dead_code(function)


def base_and_offset(address: Operand, definitions: Mapping[Reg, Instr]) -> tuple[Operand, int]:
    """The two parts of a folded address. A constant one has the base 0."""
    if type(address) is Imm:
        return Imm(0, address.kind), address.value
    inner = definitions[address.regs[0]]
    if inner.op == "add" and type(offset := inner.srcs[1]) is Imm:
        return inner.srcs[0], signed(offset.value, bit_width(offset.kind))
    return address, 0


def _address_arithmetic(function: Function) -> set[Instr]:
    """The sums and products that serve addresses alone, so that recasting them costs nothing."""
    chains = function.analysis(DefUse)
    definitions, unexplained = chains.definitions, dict(chains.counts)
    found: set[Instr] = set()
    pending = [
        source
        for block in function.blocks
        for instr in block.instrs
        if instr.op in _ADDRESSES
        for source in instr.srcs[: _ADDRESSES[instr.op]]
    ]
    while pending:
        for reg in pending.pop().regs:
            unexplained[reg] -= 1
            if not unexplained[reg] and definitions[reg].op in _LINEAR:
                found.add(definitions[reg])
                pending += definitions[reg].srcs
    return found


class _Separator(Rewriter):
    """Pulls constants outwards through address arithmetic, one instruction at a time."""

    def __init__(self, function: Function) -> None:
        super().__init__(function, RULES)
        self.chosen = _address_arithmetic(function)

    def recast(self, instr: Instr) -> Sequence[Operand]:
        if (parts := self._separate(instr)) is not None:
            return [self.build("add", *parts)]
        return self.visit(instr)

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


class _Sorter(Rewriter):
    """Flattens each sum into terms `value << shift`, and adds them up again in a better order."""

    def __init__(self, function: Function) -> None:
        super().__init__(function, RULES)
        self._uses = function.analysis(DefUse).counts
        self._depths = _depths_of_change(function)
        self._terms: dict[Operand, list[tuple[Operand, int]]] = {}
        self._sums: dict[Instr, list[tuple[Operand, int]]] = {}
        recast = _address_arithmetic(function)
        for block in self._tree.order:
            for instr in block.instrs:
                if instr in recast:
                    self._flatten(instr)
        self.chosen = self._sums

    def _flatten(self, instr: Instr) -> None:
        if instr.op == "shl" and (shift := value_of(instr.srcs[1])) is not None:
            terms = [(value, by + shift) for value, by in self._terms_of(instr.srcs[0])]
        elif instr.op == "add" and type(instr.srcs[1]) is not Imm:
            terms = self._terms_of(instr.srcs[0]) + self._terms_of(instr.srcs[1])
            if 2 < len(terms) <= _MAX_TERMS:
                self._sums[instr] = terms
        else:
            return
        if len(terms) <= _MAX_TERMS and (len(terms) == 1 or self._uses[instr.written()[0]] == 1):
            self._terms[instr.defs[0]] = terms

    def _terms_of(self, value: Operand) -> list[tuple[Operand, int]]:
        return self._terms.get(value) or [(value, 0)]

    def recast(self, instr: Instr) -> Sequence[Operand]:
        total = None
        for value, shift in sorted(self._sums[instr], key=self._rank):
            term = self.build("shl", self.current(value), Imm(shift, "i32"))
            total = term if total is None else self.build("add", total, term)
        assert total is not None
        return [total]

    def _rank(self, term: tuple[Operand, int]) -> tuple[int, bool, int]:
        """Scaling is free in any term but the first. Of equals, the most shared goes first."""
        value, shift = term
        uses = self._uses[value] if type(value) is Reg else 0
        return self._depths.get(value, 0), shift > 0, -uses


def _depths_of_change(function: Function) -> dict[Operand, int]:
    """For each value, the depth of the innermost loop in which it varies, if any."""
    loops = function.analysis(Loops)
    depths: dict[Operand, int] = {}
    for block in loops.dominators.order:
        here = loops.depth(block)
        for instr in block.instrs if here else ():
            depth = here
            if is_movable(instr):
                depth = min(here, max((depths.get(reg, 0) for reg in instr.read()), default=0))
            depths.update(dict.fromkeys(instr.defs, depth))
    return depths
