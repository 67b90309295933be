"""The first half of parsing: an instruction's operands as a flat list of atoms.

The text alone doesn't say how wide `R4` is or what `1` means, so atoms leave that open. Compound
pieces are taken apart in the order of their operands: an address gives a base, a uniform register
and an offset, and its descriptor moves to the end.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Final

from gass.isa.cursor import Cursor, ParseError
from gass.isa.fields import Misfit
from gass.isa.numbers import parse_integer
from gass.isa.operands import (
    CONSTANT_NAMES,
    FILE_SIZES,
    Const,
    Imm,
    Label,
    Name,
    Operand,
    physical,
    ref,
)

Resolver = Callable[[str], Operand | None]

_NUMBER: Final = r"[-+]?(?:0[xX][0-9a-fA-F]+|\d+\.?\d*(?:[eE][-+]?\d+)?|INF|[QS]NAN)(?![\w$])"
_NAME: Final = r"[%$.A-Za-z_][\w$]*(?:\[\d+(?::\d+)?\])?"
_MACHINE_NAME: Final = r"(?:SR_[\w.]+|SRZ|U?PR|SB\d|gsb0|[123]D|Rpc\.\w+)(?![\w$])"
_TEXTURE_NAME: Final = r"CUBE|ARRAY_(?:[12]D|CUBE)|TEX_HEADER_\w+"
_SUFFIXES: Final = r"(?<=\S)(?:\.\w+)+"
_CONSTANT_REGISTERS: Final = {
    name: physical(file, FILE_SIZES[file]) for file, name in CONSTANT_NAMES.items()
}


@dataclass(frozen=True)
class Atom:
    column: int
    value: Operand | str | None
    """An unmodified operand, a number's text, or None for an absent part of an address."""
    role: str = ""
    sign: str = ""
    abs: bool = False
    suffixes: tuple[str, ...] = ()


class Scanner(Cursor):
    def __init__(self, text: str, resolve: Resolver | None) -> None:
        super().__init__(text)
        self._resolve = resolve or (lambda name: None)

    @property
    def column(self) -> int:
        """Where the next token starts."""
        return len(self.text) - len(self.text[self.at :].lstrip()) + 1

    def integer(self) -> int:
        column = self.column
        return self._integer(Atom(column, self.expect(_NUMBER, "a number")))

    def finished(self) -> bool:
        self.take(r";(?=\s*$)")
        return self.column > len(self.text)

    def operands(self) -> list[Atom]:
        atoms: list[Atom] = []
        descriptors: list[Atom] = []
        while not self.finished():
            if atoms:
                self.take(",")  # nvdisasm has none before a label that is added to a register
            if self.take(r"desc\["):
                descriptor = self._bracketed("descriptor")
                in_front = self.text.startswith("[", self.at)
                descriptors.append(descriptor if in_front else replace(descriptor, role="desc"))
                if not in_front:
                    continue
            atoms += self._address() if self.take(r"\[") else self.operand()
        return atoms + descriptors

    def operand(self) -> list[Atom]:
        """One operand: an atom, and a second for the index register of a constant."""
        column = self.column
        if number := self.take(_NUMBER):
            return [Atom(column, number)]
        sign, bar = self.take(r"[-~!]"), self.take(r"\|")
        atom, *index = self._core()
        dotted = self.take(_SUFFIXES)
        if bar:
            self.expect(r"\|", "'|'")
        suffixes = tuple((dotted + self.take(_SUFFIXES)).split(".")[1:])
        return [replace(atom, column=column, sign=sign, abs=bool(bar), suffixes=suffixes), *index]

    def _core(self) -> list[Atom]:
        column = self.column
        if self.take(r"c\["):
            return self._constant(column)
        if self.take(r"gdesc\["):
            return [self._bracketed("gdesc")]
        if self.take(r"`\("):
            name = self.expect(r"[^)\s]+", "a label")
            self.expect(r"\)", "')'")
            place = int(name, 16) if re.fullmatch(r"-?0x[0-9a-f]+", name) else None
            known = self._resolve(name) if place is None else Label(name, place)
            return [Atom(column, known or Label(name))]
        if self.take(r"\{"):
            return [Atom(column, self._braced())]
        if name := self.take(_MACHINE_NAME):
            return [Atom(column, Name(name))]
        value = self._named(self.expect(_NAME, "an operand"), column)
        if isinstance(value, Const) and self.take(r"\+"):
            value = Const(value.bank, value.offset + self.integer())
        return [Atom(column, str(value.value) if isinstance(value, Imm) else value)]

    def _named(self, name: str, column: int) -> Operand:
        if found := re.fullmatch(r"(U?[RP]|B)(\d{1,9})", name):
            if int(found[2]) >= FILE_SIZES[found[1]]:
                raise ParseError(f"there is no register {name}", column)
            return physical(found[1], int(found[2]))
        value = _CONSTANT_REGISTERS.get(name) or self._resolve(name)
        if value is None and re.fullmatch(_TEXTURE_NAME, name):  # a symbol may have such a name
            return Name(name)
        if value is None:
            raise ParseError(f"unknown name '{name}'", column)
        return value

    def _bracketed(self, role: str) -> Atom:
        atom = self.operand()[0]
        self.expect(r"\]", "']'")
        return replace(atom, role=role)

    def _braced(self) -> Operand | str:
        """A tuple of registers, or a set of numbers, which stands for the mask of those bits."""
        items = self._separated(",", r"\}", "'}'")
        if all(isinstance(item.value, str) for item in items):
            numbers = {self._integer(item) for item in items}
            if not numbers <= set(range(32)):
                raise ParseError("a set holds numbers from 0 to 31", items[0].column)
            return str(sum(1 << number for number in numbers))
        for item in items:
            if not _file(item) or item != Atom(item.column, item.value):
                raise ParseError("expected a plain register", item.column)
        return ref(reg for i in items if isinstance(i.value, Operand) for reg in i.value.regs)

    def _separated(self, separator: str, end: str, what: str) -> list[Atom]:
        items = self.operand()
        while self.take(separator):
            items += self.operand()
        self.expect(end, what)
        return items

    def _sum(self) -> tuple[list[Atom], Atom]:
        """The registers of `a+b+...]`, and its numbers added up."""
        terms = self._separated(r"\+", r"\]", "']'")
        numbers = [term for term in terms if isinstance(term.value, str)]
        total = str(sum(map(self._integer, numbers)))
        registers = [term for term in terms if not isinstance(term.value, str)]
        return registers, Atom((numbers or terms)[0].column, total, "offset")

    def _constant(self, column: int) -> list[Atom]:
        bank = self.integer()
        self.expect(r"\]\s*\[", "']['")
        registers, total = self._sum()
        offset = self._integer(total)
        constant = Const(bank, offset + 0x10000 if -0x8000 <= offset < 0 else offset)
        return [Atom(column, constant), *(replace(atom, role="index") for atom in registers)]

    def _address(self) -> list[Atom]:
        column = self.column
        registers, offset = self._sum()
        parts = {"R": Atom(column, None, "base"), "UR": Atom(column, None, "uniform")}
        for atom in registers:
            absent = parts.get(_file(atom))
            if absent is None or absent.value is not None:
                reason = "an address is at most a register, a uniform register and an offset"
                raise ParseError(reason, atom.column)
            parts[_file(atom)] = replace(atom, role=absent.role)
        return [*parts.values(), offset if registers else replace(offset, role="absolute")]

    def _integer(self, atom: Atom) -> int:
        assert isinstance(atom.value, str)
        try:
            return parse_integer(atom.value)
        except Misfit as misfit:
            raise ParseError(str(misfit), atom.column) from None


def _file(atom: Atom) -> str:
    return atom.value.regs[0].kind if isinstance(atom.value, Operand) and atom.value.regs else ""
