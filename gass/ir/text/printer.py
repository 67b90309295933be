"""Print the IR as text."""

from __future__ import annotations

import json
from typing import Final

from gass.ir.function import Function, History, Module, Symbol, Undefined, Variable
from gass.isa.instruction import Control, Instr
from gass.isa.operands import Const, Imm, Label, Name, Operand, Reg

FORMAT_VERSION: Final = 2

FUNCTION_NUMBERS: Final = (
    "min_blocks",
    "max_registers",
    "shared_bytes",
    "frame_bytes",
    "spill_bytes",
    "register_goal",
)
FUNCTION_SHAPES: Final = ("max_threads", "required_threads")
HISTORY_FLAGS: Final = ("fmad", "inline_fmad", "relaxed_atomics")
VARIABLE_FLAGS: Final = ("dynamic", "managed")
CONTROL_FIELDS: Final = ("stall", "yields", "write", "read", "wait", "reuse")


def print_module(module: Module) -> str:
    lines = [f"gass-mir {FORMAT_VERSION}", f"target {module.target.name}"]
    if module.history != History():
        lines.append(_history(module.history))
    lines += [_variable(variable) for variable in module.variables.values()]
    return "\n".join(lines) + "\n" + "".join(f"\n{print_function(f)}" for f in module.functions)


def print_function(function: Function) -> str:
    header = [f"function {json.dumps(function.name)} {function.state}"]
    if function.params:
        header.append("params=" + ",".join(f"{p.offset}:{p.size}" for p in function.params))
    for key in FUNCTION_SHAPES:
        if shape := getattr(function, key):
            header.append(f"{key}={','.join(map(str, shape))}")
    header += [f"{key}={value}" for key in FUNCTION_NUMBERS if (value := getattr(function, key))]
    lines = [" ".join(header), *(f"  {_variable(variable)}" for variable in function.stack)]
    for block in function.blocks:
        lines.append(f"{block.name}:")
        lines += [f"  {print_instr(instr)}" for instr in block.instrs]
    return "\n".join(lines) + "\n"


def print_instr(instr: Instr) -> str:
    parts = [] if instr.guard is None else [f"@{_operand(instr.guard)}"]
    if instr.defs:
        parts += [", ".join(_operand(d, typed=True) for d in instr.defs), "="]
    parts.append(instr.name)
    if instr.srcs:
        parts.append(", ".join(map(_operand, instr.srcs)))
    if instr.keep:
        parts.append("keep " + ", ".join(map(_operand, instr.keep)))
    if instr.notes:
        parts.append("{" + " ".join(_note(*note) for note in instr.notes.items()) + "}")
    if instr.control is not None:
        parts.append(_control(instr.control))
    return " ".join(parts)


def _note(key: object, value: int | str) -> str:
    name = str(key)  # the validator also prints what is wrong
    name = name if name.isascii() and name.isidentifier() else json.dumps(name)
    return f"{name}={json.dumps(int(value) if isinstance(value, bool) else value)}"


def _history(history: History) -> str:
    text = f"history opt={history.opt}"
    if history.max_registers is not None:
        text += f" max_registers={history.max_registers}"
    if history.stack_bytes is not None:
        text += f" stack_bytes={history.stack_bytes}"
    changed = (key for key in HISTORY_FLAGS if getattr(history, key) != getattr(History(), key))
    text += "".join(f" {key}={int(getattr(history, key))}" for key in changed)
    return f"{text} passes={json.dumps(','.join(history.passes))}"


def _variable(variable: Variable) -> str:
    text = f"variable {json.dumps(variable.name)} {variable.space}"
    text += f" size={variable.size} align={variable.align}"
    text += "".join(f" {flag}=1" for flag in VARIABLE_FLAGS if getattr(variable, flag))
    if variable.data is not None:
        text += f' data="{variable.data.hex()}"'
    for offset, name, addend in variable.pointers:
        text += f" pointer={offset},{json.dumps(name)},{addend}"
    for offset, name, addend, byte, generic in variable.address_bytes:
        text += f" address_byte={offset},{json.dumps(name)},{addend},{byte},{int(generic)}"
    return text


def _control(control: Control) -> str:
    default = Control()
    changed = (k for k in CONTROL_FIELDS if getattr(control, k) != getattr(default, k))
    return "<" + " ".join(f"{key}={int(getattr(control, key))}" for key in changed) + ">"


def _reg(reg: Reg, typed: bool) -> str:
    return f"{reg!r}:{reg.kind}" if typed and reg.virtual else repr(reg)


def _operand(operand: Operand, typed: bool = False) -> str:
    match operand:
        case Imm(value, kind):
            number = str(value) if abs(value) < 256 else hex(value)
            return f"{number}:{kind}" if kind else number
        case Label():
            return operand.name
        case Name(name):
            return f"${name}"
        case Symbol(name, kind):
            return f"&{json.dumps(name)}:{kind}"
        case Undefined():
            return "undef"
        case Const(bank, offset):
            text = f"c[{bank}][{offset:#x}]"
        case _:
            text = " ".join(_reg(reg, typed) for reg in operand.regs)
            text = f"({text})" if len(operand.regs) > 1 else text
    text = f"|{text}|" if operand.abs else text
    text = f"{text}.{operand.select}" if operand.select else text
    if operand.neg:
        is_predicate = operand.regs and operand.regs[0].kind in ("P", "UP")
        return ("!" if is_predicate else "-") + text
    return text
