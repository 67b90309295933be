"""A function as the interpreter runs it: one list of instructions, on numbered registers.

Virtual registers get the numbers after the real ones, so the simulator's operations work on them as
they are. A generic value takes one predicate, or as many 32-bit registers as it needs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gass.ir.function import UNDEF, Block
from gass.ir.generic import bit_width
from gass.isa.instruction import INSTRUCTION_BYTES, Instr
from gass.isa.operands import FILE_SIZES, PT, Label, Operand, Reg, with_regs


@dataclass(frozen=True, slots=True)
class Value(Operand):
    """A generic value's registers, low word first. Bits above its type's width mean nothing."""

    regs: tuple[Reg, ...] = ()
    kind: str = "i32"


class Code:
    def __init__(self, entry: Block, follows_ptx: bool) -> None:
        self.follows_ptx = follows_ptx
        """Whether lanes meet as PTX says, or else as the IR's own barriers make them."""
        self.instrs: list[Instr] = []
        self.origins: list[tuple[Block, Instr]] = []
        """What each instruction stands for."""
        self.origin = entry, entry.instrs[0]
        self.files = {file: FILE_SIZES[file] + 1 for file in ("R", "P", "UR", "UP")}
        """How many registers each file has. The zero register's number stays unused."""
        self._names: dict[object, Reg] = {}
        self._values: dict[Reg, Value] = {}

    def append(self, instr: Instr) -> None:
        self.instrs.append(instr)
        self.origins.append(self.origin)

    def emit(
        self, name: str, defs: Sequence[Operand] = (), *srcs: Operand, guard: Operand | None = None
    ) -> None:
        self.append(spell(name, defs, *srcs, guard=guard))

    def move(self, pairs: Sequence[tuple[Operand, Operand]], guard: Operand | None = None) -> None:
        """Give each destination its source, all at once. The two may be in different files."""
        words = [
            (reg, self._word(reg, source, at))
            for to, source in pairs
            for at, reg in enumerate(to.regs)
        ]
        if words:
            defs, srcs = zip(*words)
            self.emit("move", defs, *srcs, guard=guard)

    def _word(self, to: Reg, source: Operand, at: int) -> Operand:
        if source == UNDEF:
            return self.scratch(to.kind, UNDEF)  # which nothing writes
        return source.regs[at] if len(source.regs) > 1 else source

    def jump(self, target: Label, guard: Operand | None = None) -> None:
        self.emit("BRA", (), PT, target, guard=guard)

    def place(self, label: Label) -> None:
        label.address = len(self.instrs) * INSTRUCTION_BYTES

    def new_reg(self, file: str) -> Reg:
        self.files[file] += 1
        return Reg(file, self.files[file] - 1, virtual=False)

    def new_value(self, kind: str) -> Value:
        if kind == "i1":
            return Value((self.new_reg("P"),), kind)
        return Value(tuple(self.new_reg("R") for _ in range(0, bit_width(kind), 32)), kind)

    def scratch(self, file: str, name: object) -> Reg:
        """The register that goes by this name."""
        if (file, name) not in self._names:
            self._names[file, name] = self.new_reg(file)
        return self._names[file, name]

    def value(self, reg: Reg) -> Value:
        if reg not in self._values:
            self._values[reg] = self.new_value(reg.kind)
        return self._values[reg]

    def renamed(self, operand: Operand) -> Operand:
        """A machine operand, on numbered registers."""
        if not operand.regs:
            return operand
        regs = (self.scratch(reg.kind, reg) if reg.virtual else reg for reg in operand.regs)
        return with_regs(operand, regs)


def spell(
    name: str, defs: Sequence[Operand] = (), *srcs: Operand, guard: Operand | None = None
) -> Instr:
    """An instruction from its dotted name, in which empty modifiers are dropped."""
    op, *mods = filter(None, name.split("."))
    return Instr(op, tuple(mods), defs, srcs, guard)
