"""The instructions that copy a word or a predicate, within a register file or between two."""

from __future__ import annotations

from typing import Final

from gass.isa.instruction import Instr
from gass.isa.logic import INPUTS
from gass.isa.operands import (
    NOT_PT,
    PT,
    RZ,
    STACK_POINTER,
    UPT,
    URZ,
    Const,
    Imm,
    Operand,
    Reg,
    negated,
)
from gass.isa.target import DRIVER_BANK, Target

_PREDICATE_FILES: Final = ("P", "UP")
_A, _B, _C = INPUTS


def is_ordinary_move(instr: Instr) -> bool:
    return instr.opcode.is_move and not instr.opcode.is_uniform


def machine_move(to: Reg, source: Operand, target: Target) -> Instr | None:
    """The instruction that copies a register or a constant, if the machine has one."""
    file = source.regs[0].kind if source.regs else ""
    if to.kind in _PREDICATE_FILES:
        return _predicate_move(to, source, file)
    if isinstance(source, Imm):
        zero = RZ if to.kind == "R" else URZ
        source = Imm(source.value & 0xFFFFFFFF) if source.value else zero
    if isinstance(source, Const) and to.kind == "UR":
        return Instr("ULDC", (), [to], [source])
    if isinstance(source, Const) and not target.alu_reads_constants:
        return Instr("LDC", (), [to], [source, RZ])
    if (to.kind, file) == ("R", "P"):
        return Instr("SEL", (), [to], [RZ, Imm(1), negated(source)])
    if (to.kind, file) == ("UR", "R"):
        return Instr("R2UR", (), [PT, to], [source])
    if file in ("", "R", "UR"):
        return Instr("MOV" if to.kind == "R" else "UMOV", (), [to], [source])
    return None


def _predicate_move(to: Reg, source: Operand, file: str) -> Instr | None:
    op, true = ("PLOP3", PT) if to.kind == "P" else ("UPLOP3", UPT)
    if isinstance(source, Imm):
        operand, table = true, 0xFF if source.value else 0
    elif file == to.kind or file == "UP":
        operand, table = source.regs[0], _C ^ 0xFF if source.neg else _C
    elif (to.kind, file) == ("P", "R"):
        return Instr("ISETP", ("NE", "U32", "AND"), [to, PT], [source, RZ, PT])
    elif source.regs == (PT,):
        operand, table = true, 0 if source.neg else 0xFF
    elif file == "P":
        return Instr("VOTEU", ("ANY",), [URZ, to], [source])
    else:
        return None
    return Instr(op, ("LUT",), [to, true], [true, true, operand, Imm(table), Imm(0)])


def load_stack_pointer(target: Target) -> Instr:
    """Give the stack pointer the value that the driver starts each thread with."""
    load = machine_move(STACK_POINTER, Const(DRIVER_BANK, target.stack_pointer_at), target)
    assert load is not None
    return load


def exclusive_or(to: Reg, other: Reg, target: Target) -> Instr:
    """`to ^= other`. Three of these swap two registers."""
    prefix = "U" if to.kind.startswith("U") else ""
    constant = target.zero_register(to.kind)
    operands = [to, other, constant, Imm(_A ^ _B)]
    if to.kind in _PREDICATE_FILES:
        return Instr(prefix + "PLOP3", ("LUT",), [to, constant], [*operands, Imm(0)])
    true, false = (UPT, negated(UPT)) if prefix else (PT, NOT_PT)
    return Instr(prefix + "LOP3", ("LUT",), [true, to], [*operands, false])
