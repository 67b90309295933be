"""Promote each integer of an awkward width to the i32, or the multiple of 64 bits, that holds it.

Values keep their names and change their types. Most operations don't care what is in the upper
bits. The others get their sources extended, unless `Extensions` shows that they already are.

An i1 stays a predicate. For anything but logic it is widened to 0 or 1, and the result is tested.
"""

from __future__ import annotations

from typing import Final

from gass.errors import CompileError
from gass.ir.builder import Builder, constant
from gass.ir.function import Function
from gass.ir.generic import OPERATIONS, bit_width, is_integer, signed, type_of
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand, Reg
from gass.passes.context import Context
from gass.passes.generic.legalise.extensions import (
    ANY,
    NEEDS,
    SIGN,
    ZERO,
    Extensions,
    comparison_needs,
    container,
)
from gass.passes.generic.legalise.rewrite import Results, named, rewrite_chosen, with_unusual_types

_MOVES: Final = frozenset({"phi", "copy", "select"})
_RESIZES: Final = frozenset({"zext", "sext", "trunc"})
_ARITHMETIC: Final = frozenset({"add", "sub", "mul", "shl", "and", "or", "xor", *NEEDS}) - {"match"}
_ON_PREDICATES: Final = {
    **dict.fromkeys(["add", "sub"], "xor"),
    **dict.fromkeys(["mul", "umin", "smax"], "and"),
    **dict.fromkeys(["umax", "smin"], "or"),
}
_ILLEGAL_ON_PREDICATES: Final = (_ARITHMETIC | {"icmp"}) - {"and", "or", "xor", "zext", "sext"}
_MAY_GIVE_PREDICATES: Final = frozenset({"trunc", "fptosi", "fptoui", "bitcast"})


def promote_narrow_integers(function: Function, context: Context) -> None:
    narrow: dict[Reg, int] = {}
    unusual = set(with_unusual_types(function))
    instrs = [
        instr
        for block in function.blocks
        for instr in block.instrs
        if (instr in unusual and _has_narrow_operand(instr))
        or (instr.op in _ILLEGAL_ON_PREDICATES and type_of(instr.srcs[0]) == "i1")
        or (instr.op in _MAY_GIVE_PREDICATES and type_of(instr.defs[0]) == "i1")
    ]
    if not instrs:
        return
    for instr in instrs:
        narrow.update((r, bit_width(r.kind)) for r in instr.written() if _is_narrow(r.kind))
    promoter = _Promoter(instrs, narrow)
    for reg in narrow:
        reg.kind = container(reg.kind)
    rewrite_chosen(function, instrs, promoter.promote)


def _is_narrow(type_: str) -> bool:
    return type_ not in ("i32", "i64", "") and container(type_) != type_


def _has_narrow_operand(instr: Instr) -> bool:
    return any(_is_narrow(getattr(x, "kind", "")) for x in (*instr.defs, *instr.srcs))


class _Promoter:
    b: Builder

    def __init__(self, instrs: list[Instr], narrow: dict[Reg, int]) -> None:
        self.widths = narrow
        self.extensions = Extensions(instrs, narrow)

    def promote(self, b: Builder, instr: Instr) -> Results:
        self.b, op = b, instr.op
        if op in _MOVES:
            constants = self.extensions.preferred(instr.defs[0])
            instr.srcs = [
                self._extended(x, constants) if type(x) is Imm and x.kind != "i1" else x
                for x in instr.srcs
            ]
            return None
        if op in ("load", "store"):
            return self._access(instr)
        if op in _RESIZES:
            need = ANY if op == "trunc" or "any" in instr.mods else NEEDS[op]
            return self._resized(self._extended(instr.srcs[0], need), instr.defs[0], need == SIGN)
        if op == "bitcast":
            return b.bitcast(self._as_is(instr.srcs[0]), type_of(instr.defs[0]))
        if op == "icmp":
            return self._compare(instr)
        if op in ("fptosi", "fptoui"):
            return self._from_float(instr)
        if op in _ARITHMETIC or op == "match":
            return self._arithmetic(instr)
        raise CompileError(f"unsupported operation on a narrow integer: {instr.name}")

    def _width(self, x: Operand) -> int:
        """The width that the program gave x."""
        return self.widths.get(x) or bit_width(type_of(x))  # type: ignore[call-overload]

    def _as_is(self, x: Operand) -> Operand:
        return Imm(x.value, container(x.kind)) if isinstance(x, Imm) else x

    def _extended(self, x: Operand, need: int) -> Operand:
        b, type_, bits = self.b, container(type_of(x)), self._width(x)
        if isinstance(x, Imm) and is_integer(type_):
            value = signed(x.value, bits) if need == SIGN else x.value
            return constant(value, "i32" if type_ == "i1" else type_)
        if type_ == "i1":
            return b.resize(x, "i32", need == SIGN)
        if bits == bit_width(type_) or self.extensions.of(x) & need == need:
            return x
        if need == ZERO:
            return b.and_(x, (1 << bits) - 1)
        if bits in (8, 16):  # prmt can copy a byte's sign into the bytes above it
            return b.emit("prmt", x, 0, 0x8880 if bits == 8 else 0x9910)
        spare = bit_width(type_) - bits
        return b.ashr(b.shl(x, spare), spare)

    def _resized(self, value: Operand, result: Operand, is_signed: bool = False) -> Operand:
        """`value` in the type that `result` now has."""
        if type_of(result) == "i1":
            return self.b.icmp("ne", self.b.and_(self.b.resize(value, "i32"), 1), 0)
        return self.b.resize(value, type_of(result), is_signed)

    def _arithmetic(self, instr: Instr) -> Operand:
        op, result = instr.op, instr.defs[0]
        if type_of(result) == "i1" and op in _ON_PREDICATES:
            return self.b.emit(_ON_PREDICATES[op], *instr.srcs)
        need, constants = NEEDS.get(op, ANY), self.extensions.preferred(result)
        sources = [self._extended(x, need or constants * (type(x) is Imm)) for x in instr.srcs]
        if OPERATIONS[op].signature.startswith("T"):  # the flags spoke of the narrow type
            return self._resized(self.b.emit(op, *sources), result)
        return self.b.emit(instr.name, *sources, to=type_of(result))

    def _compare(self, instr: Instr) -> Operand:
        b, (x, y), condition = self.b, instr.srcs, instr.mods[0]
        if type_of(x) == "i1" and condition in ("eq", "ne"):
            return b.xor(x, y) if condition == "ne" else b.not_(b.xor(x, y))
        have = [self.extensions.of(side) for side in (x, y) if type(side) is Reg]
        need = comparison_needs(instr) or (SIGN if have.count(SIGN) > have.count(ZERO) else ZERO)
        return b.icmp(condition, self._extended(x, need), self._extended(y, need))

    def _from_float(self, instr: Instr) -> Operand:
        b, result = self.b, instr.defs[0]
        bits = self._width(result)
        value = b.emit(instr.name, instr.srcs[0], to="i32" if bits == 1 else type_of(result))
        if instr.op == "fptoui":
            return self._resized(b.emit("umin", value, (1 << bits) - 1), result)
        limit = 1 << (bits - 1)
        return self._resized(b.emit("smax", b.emit("smin", value, limit - 1), -limit), result)

    def _access(self, instr: Instr) -> Results:
        (value,) = instr.defs or instr.srcs[1:]
        is_signed = instr.op == "load" and self.extensions.preferred(value) == SIGN
        size = f"{'s' if is_signed else 'u'}{self._width(value)}"
        name = named(instr.op, instr.mods[0], size, *instr.mods[1:])
        sources = map(self._as_is, instr.srcs)
        return self.b.emit_many(name, ["i32"] * len(instr.defs), *sources, notes=instr.notes)
