"""An instruction as nvdisasm prints it.

Operands are printed in order, less those that have their field's default. A field's role joins it
to its neighbours: "base", "uniform" and "offset" make an address, a "descriptor" goes before the
last address, an "index" goes inside the constant before it, "gdesc" is bracketed, and "joined"
follows with no comma. A "hidden descriptor" is shown that way only if it has a selector;
otherwise only the complete text has it, as a last operand.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from gass.isa.fields import Constant, Distance, Field, Number, Register, Value, signed
from gass.isa.instruction import INSTRUCTION_BYTES, Instr
from gass.isa.layout import Layout
from gass.isa.numbers import format_number
from gass.isa.operands import RZ, Const, Imm, Label, Name, Operand

IMAD_ALIASES: Final = ("MOV", "SHL", "IADD")


def format_instr(instr: Instr, layout: Layout, complete: bool, address: int | None) -> str:
    control = instr.control
    reuse = control.reuse if control and (complete or not control.yields) else 0
    pairs = list(zip(layout.fields, instr.defs + instr.srcs))
    pieces: list[str] = []
    for index, (field, operand) in enumerate(pairs):
        if field.role == "base":
            pieces.append(_address(pairs[index : index + 3]))
        elif field.role.endswith("descriptor"):
            if field.role == "hidden descriptor" and not operand.select:
                pieces += [f"desc[{_registers(operand)}]"] * complete
            else:
                at = max(i for i, piece in enumerate(pieces) if piece.startswith("["))
                pieces[at] = f"desc[{_registers(operand)}]{pieces[at]}"
        elif isinstance(field, Constant):
            indexed = index + 1 < len(pairs) and pairs[index + 1][0].role == "index"
            pieces.append(_constant(field, operand, pairs[index + 1][1] if indexed else None))
        elif field.role in ("uniform", "offset", "index") or _omitted(pairs, index, complete):
            continue
        else:
            text = _operand(field, operand, reuse, complete, address)
            pieces.append(f"{pieces.pop()} {text}" if field.role == "joined" else text)
    guard = f"@{_operand(layout.guard, instr.guard)} " if instr.guard else ""
    name = ".".join((instr.op, *alias_of(instr), *instr.mods))
    return f"{guard}{name} {', '.join(pieces)}".rstrip()


def _omitted(pairs: Sequence[tuple[Field, Operand]], index: int, complete: bool) -> bool:
    field, operand = pairs[index]
    if operand != field.default:
        return False
    # Of two predicates that may both be left out, nvdisasm doesn't show which one is there.
    following = pairs[index + 1 : index + 2] if complete else ()
    return not any(after.default == operand != value for after, value in following)


def alias_of(instr: Instr) -> tuple[str, ...]:
    """nvdisasm names the IMADs that merely move, shift or add."""
    if instr.op != "IMAD" or instr.mods not in ((), ("U32",)):
        return ()
    a, b, c = instr.srcs
    if "UR" in (reg.kind for reg in b.regs + c.regs):
        return ()
    factor = b.value if isinstance(b, Imm) else None
    adds = c.regs != (RZ,)
    if a is RZ or b is RZ or factor == 0 or (factor == 1 and not adds):
        return ("MOV",)
    if factor == 1:
        return ("IADD",)
    return ("SHL",) if factor and factor.bit_count() == 1 and not adds else ()


def _operand(
    field: Field,
    operand: Operand,
    reuse: int = 0,
    complete: bool = False,
    address: int | None = None,
) -> str:
    if isinstance(operand, Label):
        return _label(field, operand, None if complete else address)
    if isinstance(operand, Name):
        return operand.name
    if isinstance(operand, Imm):
        assert isinstance(field, Number)
        return format_number(operand.value, field, complete)
    if not isinstance(field, Register):
        return _registers(operand)
    text = _registers(operand)
    text = _signs(f"gdesc[{text}]" if field.role == "gdesc" else text, field, operand)
    return text + ".reuse" * bool(reuse & field.slot) + _select(operand) + field.suffix


def _registers(operand: Operand) -> str:
    regs = operand.regs
    if len(regs) > 1 and any(reg.virtual for reg in regs):
        return "{" + ", ".join(map(repr, regs)) + "}"
    return repr(regs[0])


def _signs(text: str, field: Value, operand: Operand) -> str:
    return field.sign * operand.neg + (f"|{text}|" if operand.abs else text)


def _select(operand: Operand) -> str:
    return "." + operand.select if operand.select else ""


def _label(field: Field, label: Label, address: int | None) -> str:
    bare = isinstance(field, Distance) and field.bare
    if bare and address is not None:
        return hex(label.address - address - INSTRUCTION_BYTES)
    return label.name if label.name == hex(label.address) and not bare else f"`({label.name})"


def _constant(field: Constant, constant: Operand, index: Operand | None) -> str:
    assert isinstance(constant, Const)
    offset = hex(signed(constant.offset, 16))
    if index is not None and not (index.regs[0].fixed and constant.offset):
        offset = _registers(index) + f"+{offset}" * bool(constant.offset)
    return _signs(f"c[{constant.bank:#x}][{offset}]", field, constant) + _select(constant)


def _address(pairs: Sequence[tuple[Field, Operand]]) -> str:
    (base_field, base), (uniform_field, uniform), (offset_field, offset) = pairs
    assert isinstance(base_field, Register) and isinstance(offset_field, Number)
    assert isinstance(offset, Imm)
    terms, value = [], offset.value
    if isinstance(uniform_field, Register):
        terms.append(_registers(uniform))
    if not base.regs[0].fixed or base.select or not (terms or value):
        terms.insert(0, _operand(base_field, base))
    if value:
        terms.append(hex(value if terms else value % (1 << offset_field.size)))
    return f"[{'+'.join(terms)}]"
