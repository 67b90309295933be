"""Constants as bits, and the module's variables, each read when it is first named."""

from __future__ import annotations

from typing import Final, cast

from gass.errors import CompileError
from gass.float_bits import float_bits, float_value
from gass.frontend.calls import function_pointer, undefined_pointer
from gass.frontend.emitter import address_type
from gass.frontend.llvm.layout import Type
from gass.frontend.llvm.parser import Source
from gass.frontend.llvm.syntax import Statement, Value, plain_name, unescaped
from gass.ir.function import AddressByte, Module, Space, Symbol, Variable
from gass.ir.generic import bit_width, is_integer
from gass.limits import DATA_BYTES, require_within

UNDEFINED: Final = frozenset({"undef", "poison"})
BLANK: Final = UNDEFINED | {"zeroinitializer", "null", "false"}


def literal_bits(text: str, kind: str) -> int:
    if text in BLANK or text == "true":
        return int(text == "true")
    if is_integer(kind):
        return int(text) & ((1 << bit_width(kind)) - 1)
    if not text.startswith("0x"):
        return float_bits(float(text), kind)
    if text[2] in "HR":
        return int(text[3:], 16)
    bits = int(text, 16)  # a float is written as the double of the same value
    if kind == "f64":
        return bits
    if bits >> 52 & 0x7FF == 0x7FF:
        return bits >> 63 << 31 | 0xFF << 23 | bits >> 29 & 0x7FFFFF
    return float_bits(float_value(bits, "f64"), kind)


def literal_index(value: Value) -> int | None:
    """The signed value of an integer literal, or of a vector of one literal."""
    form = value.form
    if isinstance(form, list):
        return literal_index(form[0]) if all(lane == form[0] for lane in form) else None
    if not isinstance(form, str) or form[0] in "%@":
        return None
    return 0 if form in BLANK else -1 if form == "true" else int(form)


def element_offset(subject: Type, indices: list[Value]) -> tuple[int, list[tuple[Value, int]]]:
    """A `getelementptr`'s offset: a constant, and each other index with its stride."""
    offset, scaled = 0, []
    current = Type("array", members=[subject])
    for index in indices:
        known = literal_index(index)
        current, step = current.member(known or 0)
        offset += step
        if known is None and current.size:
            scaled.append((index, current.size))
    return offset, scaled


class Variables:
    def __init__(self, source: Source, module: Module) -> None:
        self._source = source
        self._module = module
        self._known: dict[str, Variable] = {}
        self._unfilled: list[tuple[Variable, Value]] = []
        self.read_only: set[str] = set()

    def symbol(self, name: str) -> tuple[Symbol, str]:
        """The address of `@name`, and the space that it is in."""
        variable = self._declare(name)
        while self._unfilled:
            self._fill(*self._unfilled.pop())
        return Symbol(variable.name, address_type(variable.space)), variable.space

    def pointer_to(self, function: str) -> int:
        if function in self._source.positions:
            return function_pointer(self._source.positions[function])
        if self._source.defines_function(function):
            plain = plain_name(function)
            raise CompileError(f"the address of the kernel '{plain}' is not supported")
        return undefined_pointer(plain_name(function))

    def _declare(self, name: str) -> Variable:
        if name in self._known:
            return self._known[name]
        plain = plain_name(name)
        try:
            found = self._source.variable(name)
        except CompileError as error:
            raise CompileError(f"the variable '{plain}': {error}") from None
        if found.space not in ("global", "shared", "constant"):
            raise CompileError(f"the variable '{plain}' is in the {found.space} space")
        variable = Variable(plain, cast(Space, found.space), found.type.size, found.align)
        if found.initialiser is None:
            if found.space != "shared":
                raise CompileError(f"the variable '{plain}' is declared but never defined")
            variable.size, variable.dynamic = 0, True
        elif not (isinstance(found.initialiser.form, str) and found.initialiser.form in BLANK):
            if found.space == "shared":
                raise CompileError(f"the shared variable '{plain}' cannot have an initial value")
            self._unfilled.append((variable, found.initialiser))
        variable.managed = name in self._source.managed
        if variable.managed and found.space != "global":
            raise CompileError(f"the managed variable '{plain}' is in the {found.space} space")
        if found.constant:
            self.read_only.add(name)
        self._known[name] = self._module.variables[plain] = variable
        return variable

    def _fill(self, variable: Variable, initialiser: Value) -> None:
        require_within(variable.size, DATA_BYTES, f"bytes in '{variable.name}'")
        data = bytearray(variable.size)
        pending = [(0, initialiser)]
        while pending:
            at, value = pending.pop()
            type_, form = value
            if isinstance(form, list):
                if type_.form == "vector" and bit_width(type_.kind) % 8:
                    raise CompileError(f"'{variable.name}' holds a vector of {type_.kind}")
                pending += [(at + type_.member(n)[1], member) for n, member in enumerate(form)]
            elif isinstance(form, Statement) or form[0] == "@":
                target, addend, space = self._address(value, variable.name)
                if not target:
                    data[at : at + type_.size] = addend.to_bytes(type_.size, "little", signed=True)
                elif space == self._module.variables[target].space == "constant":
                    variable.address_bytes += [
                        AddressByte(at + n, target, addend, n, False) for n in range(type_.size)
                    ]
                elif type_.kind == "i64" and space in ("generic", "global"):
                    variable.pointers.append((at, target, addend))
                else:
                    raise CompileError(f"'{variable.name}' holds an address that is not generic")
            elif form[:2] == 'c"':
                data[at : at + type_.size] = unescaped(form[1:])
            elif form not in BLANK:
                bits = literal_bits(form, type_.kind)
                data[at : at + type_.size] = bits.to_bytes(type_.size, "little")
        variable.data = bytes(data)
        variable.pointers.sort()
        variable.address_bytes.sort()

    def _address(self, value: Value, holder: str) -> tuple[str, int, str]:
        """A constant address, as a variable (or none), an addend, and the address's space."""
        addend, space = 0, value.type.space
        while isinstance(expression := value.form, Statement):
            value, *rest = expression.operands
            space = space or value.type.space
            if expression.opcode == "getelementptr":
                offset, scaled = element_offset(expression.subject, rest)
                step = None if scaled else offset
            elif expression.opcode == "add":
                step = literal_index(rest[0])
            else:
                step = None if rest or expression.opcode == "trunc" else 0
            if step is None:
                raise CompileError(f"the initial value of '{holder}' uses '{expression.opcode}'")
            addend += step
        if (number := literal_index(value)) is not None:
            return "", addend + number, space
        if not self._source.defines_variable(name := str(value.form)):
            return "", addend + self.pointer_to(name), space
        if (pointee := self._declare(name)).space == "shared":
            raise CompileError(f"'{holder}' holds the address of a shared variable")
        return pointee.name, addend, space
