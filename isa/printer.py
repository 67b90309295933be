"""An instruction as nvdisasm prints it.

Operands are printed in order, less those that have their field's default. A field's role joins it
to its neighbours: "base", "uniform" and "offset" make an address, a "descriptor" goes before the
last address, an "index" goes inside the constant before it, "gdesc" and "desc" are bracketed, and
"joined" follows with no comma. A "hidden descriptor" is shown that way only if it has a selector;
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
            pieces.append(_address(pairs[index : index + 3], complete))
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
            if field.role != "joined":
                pieces.append(text)
            elif text != "0x0" or field.default is None:
                pieces[-1] += f" {text}"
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
    shifts = factor and factor.bit_count() == 1 and factor not in (1 << 16, 1 << 31)
    return ("SHL",) if shifts and not adds else ()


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
        value = operand.value
        return format_number(value, field, complete) if isinstance(field, Number) else hex(value)
    if not isinstance(field, Register):
        return _registers(operand)
    text = _registers(operand)
    if field.role in ("gdesc", "desc"):
        text = f"{field.role}[{text}]"
    if not field.slot:
        return _signs(text + _select(operand), field, operand) + field.suffix
    reused = ".reuse" * bool(reuse & field.slot)
    return _signs(text, field, operand) + reused + _select(operand) + field.suffix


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
    if index is not None and not (index is RZ and constant.offset):
        offset = _registers(index) + f"+{offset}" * bool(constant.offset)
    gap = " " if field.select.mask or field.suffix else ""
    text = f"c[{constant.bank:#x}]{gap}[{offset}]{_select(constant)}"
    return _signs(text, field, constant) + field.suffix


def _address(pairs: Sequence[tuple[Field, Operand]], complete: bool) -> str:
    (base_field, base), (uniform_field, uniform), (offset_field, offset) = pairs
    assert isinstance(offset, Imm)
    terms = [_registers(uniform)] if isinstance(uniform_field, Register) else []
    text = _operand(base_field, base)
    # A zero base can go unprinted, and then loses its suffix.
    needed = (complete and text != "RZ") or (base.select and terms)
    if needed or base_field.default is None or not base.regs[0].fixed:
        terms.insert(0, text)
    elif not (terms or offset.value):
        terms.append("RZ")
    if isinstance(offset_field, Number) and offset.value:
        unsigned = offset_field.unsigned_alone and not terms
        terms.append(hex(offset.value % (1 << offset_field.size) if unsigned else offset.value))
    return f"[{'+'.join(terms)}]"
