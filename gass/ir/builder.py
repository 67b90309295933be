"""Emit generic IR, so that code which builds arithmetic reads like the arithmetic.

    b = Builder(function, block)
    index = b.add(b.shl(row, 4), 1)
    wide = b.emit("zext.nneg", index, to="i64")
    (root,) = b.if_else(b.fcmp("olt", x, 0.0), lambda: [b.fneg(x)], lambda: [x])

An operation is named as the text form spells it, modifiers and all. Its signature in
`gass.ir.generic` gives the result's type, and turns Python numbers into immediates: an int is raw
bits, wrapped to the width, and a float is a value. The builder neither folds nor shares.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import ClassVar

from gass.ir.floats import FORMATS, PAIRS
from gass.ir.function import Block, Function, phi_sources
from gass.ir.generic import OPERATIONS, bit_width, type_of
from gass.isa.attributes import NO_NOTES, Notes
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand, Reg

Value = Operand | int | float
Arm = Callable[[], Sequence[Operand]]


def constant(value: Value, type_: str) -> Operand:
    """A number as an immediate of this type. An operand stays as it is."""
    if isinstance(value, Operand):
        return value
    if isinstance(value, int):
        return Imm(value & ((1 << bit_width(type_)) - 1), type_)
    if type_ in PAIRS:
        return Imm(FORMATS[PAIRS[type_]].encode(value) * 0x10001, type_)
    return Imm(FORMATS[type_].encode(value), type_)


@cache
def _parse(name: str) -> tuple[str, tuple[str, ...], str, tuple[str, ...]]:
    """The operation, its modifiers, and its signature's first result and its sources."""
    op, *mods = name.split(".")
    results, sources = (side.split() for side in OPERATIONS[op].signature.split("="))
    return op, tuple(mod for mod in mods if mod), "".join(results[:1]), tuple(sources)


def _operation(name: str) -> Callable[..., Reg]:
    def method(self: Builder, *sources: Value) -> Reg:
        return self.emit(name, *sources)

    return method


class Builder:
    """Appends instructions to `block`, and the blocks that it starts to `function.blocks`."""

    block: Block

    def __init__(self, function: Function, block: Block | None = None) -> None:
        """With no block given, start a new one."""
        self.function = function
        self.notes: Notes = NO_NOTES
        """The notes of each instruction that is given none of its own."""
        if block is None:
            self.start(function.new_block())
        else:
            self.block = block

    def locate(self, instr: Instr) -> None:
        """Give what is emitted from now on the source location of `instr`."""
        self.notes = instr.location_notes()

    # Instructions

    def append(self, instr: Instr) -> None:
        self.block.instrs.append(instr)

    def emit(self, name: str, *sources: Value, to: str = "", notes: Notes | None = None) -> Reg:
        """An operation with one result. `to` is its type, where the sources do not settle it."""
        op, mods, result, pattern = _parse(name)
        common = to if result == "T" else ""
        for source, expected in zip(sources, pattern):
            if expected == "T" and hasattr(source, "kind"):
                common = source.kind
                break
        reg = self.function.new_reg(to or (common if result == "T" else result))
        assert reg.kind not in ("", "U", "A"), f"{name} needs a result type"
        srcs = _typed(sources, pattern, common)
        self.append(Instr(op, mods, (reg,), srcs, notes=self.notes if notes is None else notes))
        return reg

    def emit_many(
        self, name: str, types: Iterable[str], *sources: Value, notes: Notes | None = None
    ) -> list[Reg]:
        """An operation with results of these types: several, or none."""
        op, mods, _, pattern = _parse(name)
        regs = [self.function.new_reg(type_) for type_ in types]
        srcs = _typed(sources, pattern, "")
        self.append(Instr(op, mods, regs, srcs, notes=self.notes if notes is None else notes))
        return regs

    def effect(self, name: str, *sources: Value, notes: Notes | None = None) -> None:
        """An operation with no result, such as a store or a barrier."""
        self.emit_many(name, (), *sources, notes=notes)

    add: ClassVar = _operation("add")
    sub: ClassVar = _operation("sub")
    mul: ClassVar = _operation("mul")
    umulhi: ClassVar = _operation("umulhi")
    smulhi: ClassVar = _operation("smulhi")
    and_: ClassVar = _operation("and")
    or_: ClassVar = _operation("or")
    xor: ClassVar = _operation("xor")
    shl: ClassVar = _operation("shl")
    lshr: ClassVar = _operation("lshr")
    ashr: ClassVar = _operation("ashr")
    select: ClassVar = _operation("select")
    fadd: ClassVar = _operation("fadd")
    fsub: ClassVar = _operation("fsub")
    fmul: ClassVar = _operation("fmul")
    fma: ClassVar = _operation("fma")
    fneg: ClassVar = _operation("fneg")
    fabs: ClassVar = _operation("fabs")

    def not_(self, x: Operand) -> Reg:
        return self.xor(x, -1)

    def neg(self, x: Operand) -> Reg:
        return self.sub(0, x)

    def icmp(self, condition: str, x: Value, y: Value) -> Reg:
        return self.emit(f"icmp.{condition}", x, y)

    def fcmp(self, condition: str, x: Value, y: Value) -> Reg:
        return self.emit(f"fcmp.{condition}", x, y)

    def bitcast(self, x: Operand, to: str) -> Operand:
        return x if type_of(x) == to else self.emit("bitcast", x, to=to)

    def resize(self, x: Operand, to: str, signed: bool = False) -> Operand:
        """An integer truncated or extended to another integer type."""
        have, want = bit_width(type_of(x)), bit_width(to)
        if have == want:
            return x
        return self.emit("trunc" if want < have else "sext" if signed else "zext", x, to=to)

    def pack(self, to: str, *parts: Value) -> Reg:
        """Equal parts joined into one value, low part first."""
        part = f"i{bit_width(to) // len(parts)}"
        return self.emit("pack", *(constant(value, part) for value in parts), to=to)

    def unpack(self, x: Operand, part: str = "i32") -> list[Reg]:
        """A value cut into equal parts, low part first."""
        return self.emit_many("unpack", [part] * (bit_width(type_of(x)) // bit_width(part)), x)

    # Control flow

    def start(self, block: Block) -> None:
        """Put a new block after the others, and go on in it."""
        self.function.blocks.append(block)
        self.block = block

    def jump(self, target: Block) -> None:
        self.append(Instr("jump", srcs=(target,)))

    def branch(self, condition: Operand, if_true: Block, if_false: Block, hint: str = "") -> None:
        """`hint` is "likely", "unlikely", "uniform" or nothing."""
        if if_true is if_false:
            self.jump(if_true)
        else:
            self.append(
                Instr("branch", (hint,) if hint else (), (), (condition, if_true, if_false))
            )

    def exit(self) -> None:
        self.append(Instr("exit"))

    def phi(self, values: dict[Block, Operand]) -> Reg:
        """A phi in a block that holds nothing but phis so far."""
        kind = next(value.kind for value in values.values() if hasattr(value, "kind"))
        reg = self.function.new_reg(kind)
        self.append(Instr("phi", (), (reg,), phi_sources(values)))
        return reg

    def if_else(self, condition: Operand, then: Arm, otherwise: Arm, hint: str = "") -> list[Reg]:
        """Run one of two arms. Each emits its code and gives its values, which are merged."""
        first, second, join = (self.function.new_block() for _ in range(3))
        self.branch(condition, first, second, hint)
        results = {}
        for block, arm in ((first, then), (second, otherwise)):
            self.start(block)
            values = arm()
            results[self.block] = values
            self.jump(join)
        self.start(join)
        return [self.phi(dict(zip(results, pair))) for pair in zip(*results.values())]

    def if_then(
        self, condition: Operand, then: Arm, otherwise: Sequence[Operand] = (), hint: str = ""
    ) -> list[Reg]:
        """Run an arm or skip it. Its values replace the ready-made ones in `otherwise`."""
        head, body, join = self.block, self.function.new_block(), self.function.new_block()
        self.branch(condition, body, join, hint)
        self.start(body)
        values = then()
        tail = self.block
        self.jump(join)
        self.start(join)
        return [self.phi({head: old, tail: new}) for old, new in zip(otherwise, values)]

    def loop(
        self, initial: Sequence[Operand], body: Callable[..., Sequence[Operand]]
    ) -> Sequence[Operand]:
        """A do-while loop. `body(*state)` gives (again, *next state). Gives the last state."""
        before, header, after = self.block, self.function.new_block(), self.function.new_block()
        self.jump(header)
        self.start(header)
        again, *state = body(*(self.phi({before: value}) for value in initial))
        for phi, value in zip(header.phis(), state):
            phi.srcs += (self.block, value)
        self.branch(again, header, after)
        self.start(after)
        return state


def _typed(sources: Sequence[Value], pattern: tuple[str, ...], common: str) -> list[Operand]:
    """The sources, with each number made an immediate of the type that its position has."""
    return [
        source
        if isinstance(source, Operand)
        else constant(source, common if pattern[index] == "T" else pattern[index])
        for index, source in enumerate(sources)
    ]
