"""The kinds of field that an instruction word is made of.

A `Choice` holds a modifier. Every other field holds one operand, and answers three questions about
it: is it of my shape (`admits`, which virtual registers can pass), what are its bits (`encode`),
and which operand do these bits mean (`decode`). Calling a field gives a copy with some attributes
changed, so the table writes `A(neg=72)`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from gass.isa.instruction import INSTRUCTION_BYTES
from gass.isa.operands import FILE_SIZES, Const, Imm, Label, Name, Operand, Reg, physical, ref

Mods = tuple[str, ...]
Width = int | Callable[[Mods], int]
"""How many registers an operand spans, which may depend on the instruction's modifiers."""
Overlap = Literal["any", "exact", "none"]
"""How a result may share registers with a source: freely, only by being the same, or not at all."""


class Misfit(Exception):
    """The operand has no encoding in a field, or the field's bits have no meaning."""


def ones(at: int, size: int) -> int:
    return ((1 << size) - 1) << at


def signed(value: int, size: int) -> int:
    return value - (value >> (size - 1) << size)


def natural_alignment(count: int) -> int:
    """The least power of two that holds `count` registers."""
    return 1 << (count - 1).bit_length()


def _bit(at: int | None) -> int:
    return 0 if at is None else 1 << at


class Choice:
    """Spellings, such as "RZ", "STRONG.GPU" or "", each with its bits in place.

    A spelling that ends in "@90" exists from sm_90 on.
    """

    def __init__(self, values: Mapping[str, int]) -> None:
        self.values = values
        self.names = {bits: name for name, bits in values.items()}
        self.mask = 0
        for bits in values.values():
            self.mask |= bits

    def on(self, sm: int) -> Choice:
        split = [(*name.partition("@"), bits) for name, bits in self.values.items()]
        return Choice({name: bits for name, _, since, bits in split if sm >= int(since or 0)})

    def __or__(self, other: Choice) -> Choice:
        """One spelling from either, for modifiers that exclude each other."""
        return Choice({**self.values, **other.values})


def choice(at: int, names: str) -> Choice:
    """A field from bit `at` up, with its values in order: "-" is unspelled, and "?" unused."""
    numbered = enumerate(names.split())
    return Choice({name.lstrip("-"): value << at for value, name in numbered if name != "?"})


def flag(name: str, at: int) -> Choice:
    return Choice({"": 0, name: 1 << at})


def flags(**bits: int) -> Choice:
    """Any subset of these flags, in this order."""
    values = {"": 0}
    for name, at in bits.items():
        values |= {f"{old}.{name}".lstrip("."): was | 1 << at for old, was in values.items()}
    return Choice(values)


def always(name: str, at: int = 0, value: int = 1) -> Choice:
    """A modifier that every instruction of the form has. With no `at`, the opcode implies it."""
    return Choice({name: value << at if at else 0})


NO_CHOICE = Choice({"": 0})


@dataclass(frozen=True, kw_only=True)
class Field:
    default: Operand | None = None
    """The operand that the text leaves out."""
    role: str = ""
    """Its part in a larger piece of text: see `printer`."""

    def __call__(self, **changes: Any) -> Self:
        assert changes.keys() <= vars(self).keys(), changes
        copy = object.__new__(type(self))  # five times as quick as `replace`, which import feels
        vars(copy).update(vars(self), **changes)
        return copy

    def sized(self, mods: Mods) -> Field:
        """This field as it is in an instruction with these modifiers."""
        return self

    @property
    def mask(self) -> int:
        raise NotImplementedError

    def admits(self, operand: Operand) -> bool:
        raise NotImplementedError

    def encode(self, operand: Operand) -> int:
        raise NotImplementedError

    def decode(self, bits: int) -> Operand:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Value(Field):
    """What registers and constants share: a width, and the bits of the operand's modifiers."""

    width: Width = 1
    neg: int | None = None
    abs: int | None = None
    select: Choice = NO_CHOICE
    sign: str = "-"
    """How the text spells `neg`."""
    suffix: str = ""
    """Text that always follows the operand, such as ".64" or ".ROW"."""

    def sized(self, mods: Mods) -> Field:
        return self(width=self.width(mods)) if callable(self.width) else self

    @property
    def count(self) -> int:
        assert isinstance(self.width, int), "ask a sized field"
        return self.width

    @property
    def mask(self) -> int:
        return _bit(self.neg) | _bit(self.abs) | self.select.mask

    def admits(self, operand: Operand) -> bool:
        return (
            (self.neg is not None or not operand.neg)
            and (self.abs is not None or not operand.abs)
            and operand.select in self.select.values
        )

    def encode(self, operand: Operand) -> int:
        signs = operand.neg * _bit(self.neg) | operand.abs * _bit(self.abs)
        return signs | self.select.values[operand.select]

    def _modifiers(self, bits: int) -> tuple[bool, bool, str]:
        select = self.select.names.get(bits & self.select.mask)
        if select is None:
            raise Misfit("unknown selector")
        return bool(bits & _bit(self.neg)), bool(bits & _bit(self.abs)), select


@dataclass(frozen=True)
class Register(Value):
    """A register of `file`, or an aligned tuple named by its first register."""

    file: str
    at: int
    slot: int = 0
    """Its bit in `Control.reuse`."""
    zero: bool = True
    """Whether it may be the file's constant register. If not, another form covers that."""
    flip: int = 0
    """The index is stored exclusive-ored with this, so that all-zero bits can mean PT."""
    max_alignment: int = 16
    """A tuple has its natural alignment, up to this."""
    skew: int = 0
    """The register is this many past the stored index, and so is its alignment."""
    overlap: Overlap = "any"

    @property
    def alignment(self) -> int:
        return min(self.max_alignment, natural_alignment(self.count))

    @property
    def _index_mask(self) -> int:
        return ones(self.at, 4 if self.file == "B" else FILE_SIZES[self.file].bit_length())

    @property
    def mask(self) -> int:
        return self._index_mask | super().mask

    def admits(self, operand: Operand) -> bool:
        regs = operand.regs
        return (
            len(regs) == self.width
            and all(reg.kind == self.file for reg in regs)
            and (self.zero or not regs[0].fixed)
            and super().admits(operand)
        )

    def encode(self, operand: Operand) -> int:
        first = operand.regs[0]
        if any(reg.virtual for reg in operand.regs):
            raise Misfit("a virtual register has no encoding")
        if operand.regs != self.tuple_from(first.index).regs:
            raise Misfit(f"{', '.join(map(repr, operand.regs))} are not consecutive")
        return (first.index - self.skew ^ self.flip) << self.at | super().encode(operand)

    def decode(self, bits: int) -> Operand:
        """Even a misaligned tuple has a meaning, so that the codec can say what is wrong."""
        operand = self._run_from(((bits & self._index_mask) >> self.at ^ self.flip) + self.skew)
        return ref(operand.regs, *self._modifiers(bits))

    def tuple_from(self, index: int) -> Operand:
        operand = self._run_from(index)
        self.check_alignment(operand.regs[0])
        return operand

    def check_alignment(self, first: Reg) -> None:
        if (first.index - self.skew) % self.alignment and not first.fixed:
            rule = (
                f"they start at a multiple of {self.alignment}" + f", plus {self.skew}" * self.skew
            )
            raise Misfit(f"{first} is misaligned for {self.count} registers: {rule}")

    def _run_from(self, index: int) -> Operand:
        first, count = physical(self.file, index), self.count
        if first.fixed and self.zero:
            return ref([first] * count)
        if not self.skew <= index <= FILE_SIZES[self.file] - count:
            raise Misfit(f"{first} is out of range" + f" for {count} registers" * (count > 1))
        return ref(physical(self.file, index + i) for i in range(count))


@dataclass(frozen=True)
class Constant(Value):
    """`c[bank][offset]`. The offset is 16 bits, which wrap when an index register is added."""

    bytewise: bool = False
    """Loads take any offset. Arithmetic needs one that is aligned to the operand."""

    @property
    def mask(self) -> int:
        return ones(38, 21) | super().mask

    def admits(self, operand: Operand) -> bool:
        return type(operand) is Const and super().admits(operand)

    def encode(self, operand: Operand) -> int:
        assert isinstance(operand, Const)
        self._check(operand.bank, operand.offset)
        return operand.bank << 54 | operand.offset << 38 | super().encode(operand)

    def decode(self, bits: int) -> Operand:
        bank, offset = bits >> 54 & 0x1F, bits >> 38 & 0xFFFF
        self._check(bank, offset)
        return Const(bank, offset, *self._modifiers(bits))

    def _check(self, bank: int, offset: int) -> None:
        if not (0 <= bank < 32 and 0 <= offset <= 0xFFFF):
            raise Misfit(f"c[{bank:#x}][{offset:#x}] is out of range")
        if not self.bytewise and offset % (4 * self.count):
            raise Misfit(f"c[{bank:#x}][{offset:#x}] is misaligned")


@dataclass(frozen=True)
class Number(Field):
    """An immediate of `size` bits: the lowest `low` of them at `low_at`, and the rest at `at`."""

    at: int
    size: int
    style: str = "hex"
    """How the text spells it: see `numbers`. Only an "offset" is a signed operand."""
    low_at: int = 0
    low: int = 0
    least: int = 0
    unsigned_alone: bool = False
    """nvdisasm prints this offset unsigned when no register is added to it."""

    @property
    def mask(self) -> int:
        return ones(self.low_at, self.low) | ones(self.at, self.size - self.low)

    def admits(self, operand: Operand) -> bool:
        return type(operand) is Imm

    def encode(self, operand: Operand) -> int:
        assert isinstance(operand, Imm)
        return self.pack(operand.value)

    def decode(self, bits: int) -> Operand:
        return Imm(self.unpack(bits))

    def pack(self, value: int) -> int:
        half = 1 << (self.size - 1)
        least, limit = (-half, half) if self.style == "offset" else (self.least, 2 * half)
        if not least <= value < limit:
            raise Misfit(f"{value:#x} is outside {least:#x} to {limit - 1:#x}")
        value &= ones(0, self.size)
        return (value & ones(0, self.low)) << self.low_at | value >> self.low << self.at

    def unpack(self, bits: int) -> int:
        high = bits >> self.at & ones(0, self.size - self.low)
        value = high << self.low | bits >> self.low_at & ones(0, self.low)
        if value < self.least:
            raise Misfit("another form covers this value")
        return signed(value, self.size) if self.style == "offset" else value


@dataclass(frozen=True)
class Distance(Number):
    """A label, stored as its distance from the next instruction in units of four bytes."""

    style: str = "offset"
    bare: bool = False
    """nvdisasm prints the distance, not the place, so an immediate may stand for the label."""

    def admits(self, operand: Operand) -> bool:
        return isinstance(operand, Label) or (self.bare and type(operand) is Imm)

    def reach(self, operand: Operand, address: int) -> int:
        """The bits that lead to `operand` from the instruction at `address`."""
        if isinstance(operand, Label):
            distance = operand.address - address - INSTRUCTION_BYTES
            if operand.address == -1:
                raise Misfit(f"label {operand.name} has no address")
        else:
            assert isinstance(operand, Imm)
            distance = operand.value
        if distance % 4:
            raise Misfit(f"the distance {distance:#x} is misaligned")
        return self.pack(distance // 4)

    def place(self, bits: int, address: int) -> int:
        return address + INSTRUCTION_BYTES + 4 * self.unpack(bits)


@dataclass(frozen=True)
class Named(Field):
    """One of a list of names."""

    names: Choice

    @property
    def mask(self) -> int:
        return self.names.mask

    def admits(self, operand: Operand) -> bool:
        return isinstance(operand, Name) and operand.name in self.names.values

    def encode(self, operand: Operand) -> int:
        assert isinstance(operand, Name)
        return self.names.values[operand.name]

    def decode(self, bits: int) -> Operand:
        if bits not in self.names.names:
            raise Misfit("unknown name")
        return Name(self.names.names[bits])


@dataclass(frozen=True)
class Implied(Field):
    """An operand that the form implies, and so has no bits."""

    operand: Operand

    @property
    def mask(self) -> int:
        return 0

    def admits(self, operand: Operand) -> bool:
        return operand == self.operand

    def encode(self, operand: Operand) -> int:
        return 0

    def decode(self, bits: int) -> Operand:
        return self.operand
