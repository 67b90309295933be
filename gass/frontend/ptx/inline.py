"""LLVM's inline assembly: a PTX body whose operands are registers declared by constraints."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Final

from gass.errors import CompileError, SourceError
from gass.frontend.emitter import Emitter, width_of
from gass.frontend.ptx.body import CARRY, READS_CARRY, Translator
from gass.frontend.ptx.lexer import END, Tokens
from gass.frontend.ptx.parser import Parser
from gass.frontend.ptx.syntax import Instruction, Register, Routine, Storage
from gass.frontend.ptx.use import Address, fitted
from gass.ir.generic import is_integer, signed
from gass.isa.operands import Imm, Operand

_CONSTRAINTS: Final = {
    **{"b": "i1", "c": "i16", "h": "i16", "r": "i32", "l": "i64", "N": "i64", "q": "i128"},
    **{"f": "f32", "d": "f64"},
}
_ESCAPE = re.compile(r"\$(?:(\d+)|\{(\d+)(?::\w+)?\}|\{:(\w+)\}|([$()|]))")
_ESCAPED: Final = {"$": "$", "(": "{", ")": "}", "|": "|", "uid": "0", "comment": "//"}


@dataclass(frozen=True, slots=True)
class _Outside:
    """Inline assembly can name the module's variables, but cannot call its functions."""

    find: Callable[[str], Address | None]

    def variable(self, name: Storage | str) -> Address | None:
        if isinstance(name, Storage):
            raise CompileError(f"inline assembly cannot declare {name.space} memory")
        return self.find(name)

    def function(self, name: str, caller: Routine) -> Routine | None:
        return None


def translate(
    e: Emitter,
    text: str,
    constraints: str,
    inputs: Sequence[Operand],
    find_variable: Callable[[str], Address | None],
    fmad: bool = True,
) -> list[Operand]:
    """Emit the assembly, and give its outputs."""
    codes = [code for code in "".join(constraints.split()).split(",") if code and code[0] != "~"]
    outputs = len(codes) - len(inputs)
    # An immediate is pasted into the text, since it may stand anywhere: even in an opcode.
    codes[outputs:] = [_pasted(code, value) for code, value in zip(codes[outputs:], inputs)]
    try:
        routine, operands = _parsed(text, tuple(codes))
        translator = Translator(e, _Outside(find_variable), fmad)
        registers = translator.registers
        for register, value in zip(operands[outputs:], inputs):
            if register:
                registers.write(register, fitted(e, value, register.kind))
        carrying = _carry_instructions(routine)
        if carrying and e.carry:
            registers.write(CARRY, e.carry)
        elif carrying and carrying[0].partition(".")[0] in READS_CARRY:
            raise CompileError(f"nothing in its basic block sets the carry for '{carrying[0]}'")
        translator.run(routine)
    except SourceError as error:
        raise CompileError(f"inline assembly, {error}") from None
    wanted = [register for register in operands[:outputs] if register] + [CARRY] * bool(carrying)
    results = registers.finish([registers.read(register) for register in wanted])
    if carrying:
        e.carry = results.pop()
    return results


def _carry_instructions(routine: Routine) -> list[str]:
    names = (statement.name for statement in routine.body if isinstance(statement, Instruction))
    return [name for name in names if ".cc" in name or name[:4] in READS_CARRY]


def _pasted(code: str, value: Operand) -> str:
    if code not in ("n", "i"):
        return code
    if not isinstance(value, Imm):
        raise CompileError(f"the operand for the constraint '{code}' is not a constant")
    if is_integer(value.kind):
        return f"#{signed(value.value, max(width_of(value), 2))}"
    return f"#0d{value.value:016X}" if value.kind == "f64" else f"#0f{value.value:08X}"


@lru_cache(maxsize=512)
def _parsed(text: str, codes: tuple[str, ...]) -> tuple[Routine, list[Register | None]]:
    """The body, and each operand's register. A code is a constraint, or `#` and an immediate."""
    operands: list[Register | None] = []
    for code in codes:
        letter = code.lstrip("=&")
        if code.isdigit() and int(code) < len(operands):  # an input tied to an output
            operands.append(operands[int(code)])
        elif letter in _CONSTRAINTS or code[0] == "#":
            operands.append(None if code[0] == "#" else Register(_CONSTRAINTS[letter]))
        else:
            raise CompileError(f"the inline assembly constraint '{code}' is not supported")

    def substitute(match: re.Match[str]) -> str:
        if not (number := match[1] or match[2]):
            return _ESCAPED.get(match[3] or match[4], "")
        if int(number) >= len(codes):
            raise CompileError(f"inline assembly has no operand ${number}")
        return f"${number}" if operands[int(number)] else codes[int(number)][1:]

    tokens = Tokens(_ESCAPE.sub(substitute, text))
    parser = Parser(tokens, {f"${index}": register for index, register in enumerate(operands)})
    return Routine("", tokens, is_kernel=True, body=parser.statements(END)), operands
