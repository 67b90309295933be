"""The operands of an instruction, shared by the encoder, the IR and the simulator.

Operands are flat and immutable. Each lists the registers that it names in `regs`, so a pass finds
every use and definition without knowing the kinds of operand.

Operands are interned: building one that exists gives that very object. So they are compared and
hashed by identity, which is quick. The tables keep no operand alive for long after its last use.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from operator import index as as_integer
from threading import Lock
from typing import ClassVar, Final, cast
from weakref import WeakValueDictionary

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

    __slots__ = ("fixed", "index", "kind", "refs", "regs", "virtual")

    def __init__(self, kind: str, index: int, virtual: bool) -> None:
        self.kind = kind
        self.index = index
        self.virtual = virtual
        self.fixed = not virtual and kind in CONSTANT_NAMES and index == FILE_SIZES[kind]
        """True for RZ, PT, URZ and UPT, which carry no dependence."""
        self.regs = (self,)
        self.refs: dict[tuple[object, ...], Ref] | None = None if virtual else {}
        """The interned `Ref`s filed under this register, which last as long as it does."""

    def __reduce__(self) -> tuple[object, ...]:
        where = self.kind, self.index
        return (Reg, (*where, True)) if self.virtual else (physical, where)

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


class Interned(Operand):
    """An operand that is a record of the fields in `__match_args__`."""

    __slots__ = ("_anchor",)
    __match_args__: ClassVar[tuple[str, ...]] = ()
    _anchor: set[Interned]

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"an operand is immutable: make a new {type(self).__name__}")

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), tuple(getattr(self, name) for name in self.__match_args__)

    def __repr__(self) -> str:
        fields = (f"{name}={getattr(self, name)!r}" for name in self.__match_args__)
        return f"{type(self).__name__}({', '.join(fields)})"


_RECENT_OPERANDS: Final = 4096
_recent: Final[dict[object, Interned]] = {}
"""The quick way to those that were asked for lately. A key is the class and the fields."""
_anchors: Final[WeakValueDictionary[object, set[Interned]]] = WeakValueDictionary()
"""All that exist. A class that mypyc compiles takes no weak references, but a set does: each
operand keeps one alive that holds only itself."""
_anchors_lock: Final = Lock()


def intern(blank: Interned, fields: tuple[object, ...]) -> Interned:
    """The operand of `blank`'s class with these fields. If there is none, `blank` becomes it."""
    key = type(blank), *fields
    with _anchors_lock:
        if (anchor := _anchors.get(key)) is None:
            anchor = _anchors[key] = {blank}
            _fill(blank, fields)
            object.__setattr__(blank, "_anchor", anchor)
        if len(_recent) >= _RECENT_OPERANDS:
            _recent.clear()
        operand = _recent[key] = next(iter(anchor))
    return operand


def _fill(blank: Interned, fields: tuple[object, ...]) -> None:
    for name, value in zip(type(blank).__match_args__, fields):
        object.__setattr__(blank, name, value)


class Ref(Interned):
    """A register with modifiers, or a tuple of registers, low word first. Build it with `ref`.

    A physical tuple is consecutive and aligned; a wide zero is the zero register repeated.
    """

    __slots__ = ("abs", "neg", "regs", "select")
    __match_args__: ClassVar = ("regs", "neg", "abs", "select")

    def __new__(
        cls, regs: tuple[Reg, ...], neg: bool = False, abs: bool = False, select: str = ""
    ) -> Ref:
        owner = RZ  # the shortest-lived of the registers
        for reg in regs:
            if not reg.fixed:
                owner = reg
                if reg.virtual:
                    break
        if owner.refs is None:
            owner.refs = {}
        fields = regs, bool(neg), bool(abs), select
        if (known := owner.refs.get(fields)) is not None:
            return known
        made = super().__new__(cls)
        _fill(made, fields)
        return owner.refs.setdefault(fields, made)


def ref(regs: Iterable[Reg], neg: bool = False, abs: bool = False, select: str = "") -> Operand:
    """The canonical operand for `regs`: a lone, unmodified register stands for itself."""
    regs = tuple(regs)
    if len(regs) == 1 and not (neg or abs or select):
        return regs[0]
    return Ref(regs, neg, abs, select)


NOT_PT: Final = Ref((PT,), neg=True)


class Imm(Interned):
    """An immediate, as raw unsigned bits. Only a memory offset is a signed number.

    Generic IR gives it a type in `kind`. In a machine instruction, a 64-bit float immediate is the
    32 high bits that the encoding holds.
    """

    __slots__ = ("kind", "value")
    __match_args__: ClassVar = ("value", "kind")
    value: int
    kind: str

    def __new__(cls, value: int, kind: str = "") -> Imm:
        bits = as_integer(value)
        found = _recent.get((cls, bits, kind)) or intern(super().__new__(cls), (bits, kind))
        return cast(Imm, found)


def distinct_zero(kind: str) -> Imm:
    """A second zero of a type, which does not equal `Imm(0, kind)`: a marker for a front end."""
    zero = Imm(0, f"distinct {kind}")  # interned under a type that nothing else asks for
    _fill(zero, (0, kind))
    return zero


class Const(Interned):
    """`c[bank][offset]`, as wide as its position. An index register is a separate operand."""

    __slots__ = ("abs", "bank", "neg", "offset", "select")
    __match_args__: ClassVar = ("bank", "offset", "neg", "abs", "select")
    bank: int
    offset: int

    def __new__(
        cls, bank: int, offset: int, neg: bool = False, abs: bool = False, select: str = ""
    ) -> Const:
        fields = as_integer(bank), as_integer(offset), bool(neg), bool(abs), select
        return cast(Const, _recent.get((cls, *fields)) or intern(super().__new__(cls), fields))


class Name(Interned):
    """A piece of the machine that goes by its name, such as `SR_TID.X`, `SB0` or `PR`."""

    __slots__ = ("name",)
    __match_args__: ClassVar = ("name",)
    name: str

    def __new__(cls, name: str) -> Name:
        return cast(Name, _recent.get((cls, name)) or intern(super().__new__(cls), (name,)))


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
