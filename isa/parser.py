"""Text to an instruction: the inverse of `printer`.

The scanner turns the operands into atoms. Each layout of the mnemonic then tries to read the atoms
as its fields, supplying the operands that the text may leave out. If none can, the error comes from
the layout that got furthest.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Final

from gass.isa.cursor import ParseError
from gass.isa.fields import (
    Constant,
    Distance,
    Field,
    Implied,
    Misfit,
    Number,
    Register,
    Value,
    signed,
)
from gass.isa.instruction import Control, Instr
from gass.isa.layout import RAW, Layout
from gass.isa.numbers import parse_integer, parse_number, parts_of
from gass.isa.operands import (
    FILE_SIZES,
    PT,
    RZ,
    UPT,
    URZ,
    Const,
    Imm,
    Label,
    Operand,
    Reg,
    modified,
)
from gass.isa.printer import IMAD_ALIASES, alias_of
from gass.isa.scanner import Atom, Resolver, Scanner

if TYPE_CHECKING:
    from gass.isa.codec import Codec

__all__ = ["ParseError", "parse_instr"]


_ATOM_ROLES: Final = {
    "offset": ("offset", "absolute"),
    "descriptor": ("descriptor", "desc"),  # so that one spelling serves every target
    "hidden descriptor": ("descriptor", "desc"),
    "joined": ("",),
}
"""The atoms that a field can take, where those are not just the ones with its own role."""


class _Mismatch(Exception):
    """The atom is not the kind of operand that the field holds."""


def parse_instr(text: str, codec: Codec, resolve: Resolver | None) -> Instr:
    scanner = Scanner(text, resolve)
    guard = scanner.operand()[0] if scanner.take("@") else None
    column = scanner.column
    op, *mods = scanner.expect(r"[A-Za-z][\w.]*", "an operation").split(".")
    if op == RAW and not (mods or guard):
        word = scanner.integer()
        if word >> 128 or not scanner.finished():
            raise ParseError("a raw instruction holds one 128-bit number", column)
        return Instr(RAW, srcs=[Imm(word)])
    if not codec.has(op):
        raise ParseError(f"{codec.target.name} has no operation {op}", column)
    alias = (mods.pop(0),) if op == "IMAD" and mods and mods[0] in IMAD_ALIASES else ()
    layouts = codec.layouts(op, tuple(mods))
    if not layouts:
        raise ParseError(f"{op} has no form {'.'.join((op, *mods))} on {codec.target.name}", column)
    reader = _Reader(scanner.operands(), scanner.column)
    for layout in layouts:
        try:
            instr = reader.read(layout)
        except Misfit as misfit:
            raise ParseError(str(misfit), column) from None
        if instr:
            if alias and alias != alias_of(instr):
                raise ParseError(f"these operands do not make an IMAD.{alias[0]}", column)
            instr.guard = _guard(layout, guard) if guard else None
            return instr
    raise reader.error


def _guard(layout: Layout, atom: Atom) -> Operand | None:
    try:
        guard = _operand(layout.guard, [atom])
    except (_Mismatch, Misfit):
        raise ParseError(f"the guard must be a {layout.guard.file} register", atom.column) from None
    return None if guard in (PT, UPT) else guard


class _Reader:
    def __init__(self, atoms: list[Atom], end: int) -> None:
        self._atoms = atoms
        self._end = end
        self._furthest = (-1, False)
        self.error = ParseError("", end)

    def read(self, layout: Layout) -> Instr | None:
        found = self._match(layout.fields, 0)
        if found is None:
            return None
        operands, reuse = found
        if layout.tied:
            first, second = layout.tied
            if operands[second] is layout.fields[second].default:  # the first says what it is
                field = layout.fields[second]
                operands[second] = field.decode(layout.fields[first].encode(operands[first]))
        defs, srcs = operands[: layout.def_count], operands[layout.def_count :]
        layout.check_values(srcs)
        control = Control(reuse=reuse) if reuse else None
        return Instr(layout.form.op, layout.mods, defs, srcs, control=control)

    def _match(self, fields: Sequence[Field], at: int) -> tuple[list[Operand], int] | None:
        """The operands and reuse flags that the atoms from `at` on give to `fields`."""
        if not fields:
            if at < len(self._atoms):
                self._fail(at, "unexpected operand")
                return None
            return [], 0
        field = fields[0]
        count = parts_of(field) if isinstance(field, Number) else 1
        atoms = self._atoms[at : at + count]
        try:
            if len(atoms) < count:
                raise _Mismatch
            operand = _operand(field, atoms)
            if rest := self._match(fields[1:], at + count):
                reuse = field.slot * _reused(atoms[0]) if isinstance(field, Register) else 0
                return [operand, *rest[0]], reuse | rest[1]
        except _Mismatch:
            self._fail(at, "no form takes this operand here" if atoms else "too few operands")
        except Misfit as misfit:
            self._fail(at, str(misfit), exact=True)
        if field.default is not None and (rest := self._match(fields[1:], at)):
            return [field.default, *rest[0]], rest[1]
        return None

    def _fail(self, at: int, reason: str, exact: bool = False) -> None:
        if (at, exact) > self._furthest:
            self._furthest = at, exact
            column = self._atoms[at].column if at < len(self._atoms) else self._end
            self.error = ParseError(reason, column)


def _reused(atom: Atom) -> bool:
    return "reuse" in atom.suffixes


def _operand(field: Field, atoms: Sequence[Atom]) -> Operand:
    atom = atoms[0]
    if atom.role not in _ATOM_ROLES.get(field.role, (field.role,)):
        raise _Mismatch
    operand: Operand
    if isinstance(field, Register | Constant):
        operand = _value(field, atom)
    elif any(each.sign or each.abs or each.suffixes for each in atoms):
        raise _Mismatch
    elif isinstance(atom.value, str):
        operand = _number(field, atoms)
    else:
        operand = atom.value or (RZ if atom.role == "base" else URZ)
    if not field.admits(operand):
        raise _Mismatch
    if not isinstance(field, Distance) and not any(reg.virtual for reg in operand.regs):
        field.encode(operand)
    return operand


def _number(field: Field, atoms: Sequence[Atom]) -> Operand:
    texts = [atom.value for atom in atoms if isinstance(atom.value, str)]
    if isinstance(field, Implied) and texts:
        return Imm(parse_integer(texts[0]))
    if not isinstance(field, Number) or len(texts) < len(atoms):
        raise _Mismatch
    if isinstance(field, Distance):
        value = parse_integer(texts[0])
        return Imm(value) if field.bare else Label(hex(value), value)
    value = parse_number(texts, field)
    wraps = atoms[0].role == "absolute" and field.style == "offset" and 0 <= value < 1 << field.size
    return Imm(signed(value, field.size) if wraps else value)


def _value(field: Value, atom: Atom) -> Operand:
    """A register or constant, as wide as its field and with the atom's modifiers."""
    value, suffixes = atom.value, list(atom.suffixes)
    if suffixes[-1:] == [field.suffix[1:]]:
        suffixes.pop()
    elif field.suffix and isinstance(value, Reg | Const):
        raise _Mismatch
    if isinstance(field, Register):
        if field.slot and _reused(atom):
            suffixes.remove("reuse")
        if value is None and field.default is not None:
            value = field.tuple_from(FILE_SIZES[field.file])
        elif isinstance(value, Reg) and not value.virtual and value.kind == field.file:
            if value.fixed and not field.zero:
                raise _Mismatch
            value = field.tuple_from(value.index)
        if field.role == "hidden descriptor" and atom.role == "descriptor":
            suffixes.append("POLICY")
    if not isinstance(value, Operand) or not (value.regs or isinstance(value, Const)):
        raise _Mismatch
    if atom.sign not in ("", field.sign):
        raise _Mismatch
    return modified(value, bool(atom.sign), atom.abs, ".".join(suffixes))
