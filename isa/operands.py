"""The operands of an instruction, shared by the encoder, the IR and the simulator.

Operands are flat and immutable. Each lists the registers that it names in `regs`, so a pass finds
every use and definition without knowing the kinds of operand.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Final

# Register files, and the index in each that reads as zero (or true) and ignores writes.
# B holds convergence barriers, and has no such register.
FILE_SIZES: Final = {"R": 255, "P": 7, "UR": 63, "UP": 7, "B": 16}
CONSTANT_NAMES: Final = {"R": "RZ", "P": "PT", "UR": "URZ", "UP": "UPT"}


class Operand:
    """`neg` is whichever negation the operand's position has: `-x`, `~x` (in .X forms) or `!p`.

    `abs` applies before `neg`. `select` picks parts of a register, spelled as in SASS: `H0_H0`.
    """

    __slots__ = ()
    regs: tuple[Reg, ...] = ()
    neg: bool = False
    abs: bool = False
    select: str = ""


class Reg(Operand):
    """One register, compared by identity. It is also the operand that names it unmodified.

    A physical register comes from `physical`. A virtual one, from `Function.new_reg`, is an SSA
    value. `kind` is a register file, or in generic IR a type such as "i64".
    """

    __slots__ = ("fixed", "index", "kind", "regs", "virtual")

    def __init__(self, kind: str, index: int, virtual: bool) -> None:
        self.kind = kind
        self.index = index
        self.virtual = virtual
        self.fixed = not virtual and kind in CONSTANT_NAMES and index == FILE_SIZES[kind]
        """True for RZ, PT, URZ and UPT, which carry no dependence."""
        self.regs = (self,)

    def __repr__(self) -> str:
        if self.virtual:
            return f"%{self.index}"
        return CONSTANT_NAMES[self.kind] if self.fixed else f"{self.kind}{self.index}"


@cache
def physical(file: str, index: int) -> Reg:
    return Reg(file, index, virtual=False)


RZ: Final = physical("R", 255)
PT: Final = physical("P", 7)
URZ: Final = physical("UR", 63)
UPT: Final = physical("UP", 7)
STACK_POINTER: Final = physical("R", 1)


@dataclass(frozen=True, slots=True)
class Ref(Operand):
    """A register with modifiers, or a tuple of registers, low word first. Build it with `ref`.

    A physical tuple is consecutive and aligned; a wide zero is the zero register repeated.
    """

    regs: tuple[Reg, ...]
    neg: bool = False
    abs: bool = False
    select: str = ""


def ref(regs: Iterable[Reg], neg: bool = False, abs: bool = False, select: str = "") -> Operand:
    """The canonical operand for `regs`: a lone, unmodified register stands for itself."""
    regs = tuple(regs)
    if len(regs) == 1 and not (neg or abs or select):
        return regs[0]
    return Ref(regs, neg, abs, select)


NOT_PT: Final = Ref((PT,), neg=True)


@dataclass(frozen=True, slots=True)
class Imm(Operand):
    """An immediate, as raw unsigned bits. Only a memory offset is a signed number.

    Generic IR gives it a type in `kind`. In a machine instruction, a 64-bit float immediate is the
    32 high bits that the encoding holds.
    """

    value: int
    kind: str = ""


@dataclass(frozen=True, slots=True)
class Const(Operand):
    """`c[bank][offset]`, as wide as its position. An index register is a separate operand."""

    bank: int
    offset: int
    neg: bool = False
    abs: bool = False
    select: str = ""


@dataclass(frozen=True, slots=True)
class Name(Operand):
    """A piece of the machine that goes by its name, such as `SR_TID.X`, `SB0` or `PR`."""

    name: str


class Label(Operand):
    """A place in the code, compared by identity. `address` is its byte offset, once known."""

    __slots__ = ("address", "name")

    def __init__(self, name: str, address: int = -1) -> None:
        self.name = name
        self.address = address

    def __repr__(self) -> str:
        return self.name


def modified(operand: Operand, neg: bool, abs: bool = False, select: str = "") -> Operand:
    """A register or constant operand with its modifiers replaced by these."""
    if isinstance(operand, Const):
        return Const(operand.bank, operand.offset, neg, abs, select)
    assert operand.regs, f"{operand} takes no modifiers"
    return ref(operand.regs, neg, abs, select)


def negated(operand: Operand) -> Operand:
    return modified(operand, not operand.neg, operand.abs, operand.select)


def with_regs(operand: Operand, regs: Iterable[Reg]) -> Operand:
    """`operand`'s modifiers on other registers."""
    return ref(regs, operand.neg, operand.abs, operand.select)
