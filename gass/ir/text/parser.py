"""Parse the text that `printer` prints. Values may also have names, and `//` starts a comment."""

from __future__ import annotations

import json
import re
from itertools import pairwise
from typing import Final, NoReturn, cast, get_args

from gass.errors import CompileError, SourceError
from gass.ir.function import (
    UNDEF,
    AddressByte,
    Block,
    Function,
    History,
    Module,
    Parameter,
    Space,
    State,
    Symbol,
    Variable,
)
from gass.ir.text.migration import OLDEST_VERSION, migrate
from gass.ir.text.printer import (
    CONTROL_FIELDS,
    FORMAT_VERSION,
    FUNCTION_NUMBERS,
    FUNCTION_SHAPES,
    HISTORY_FLAGS,
    VARIABLE_FLAGS,
)
from gass.isa.attributes import NO_NOTES, Notes, attribute_error
from gass.isa.instruction import MAX_STALL, SCOREBOARDS, Control, Instr
from gass.isa.operands import (
    CONSTANT_NAMES,
    FILE_SIZES,
    Const,
    Imm,
    Name,
    Operand,
    Reg,
    modified,
    physical,
    ref,
)
from gass.isa.target import TARGETS
from gass.limits import DIGITS, INTEGER_BITS, VARIABLE_BYTES

_TOKEN: Final = re.compile(
    r'//.*|"(?:[^"\\]|\\.)*"|-?(?:0x[0-9a-fA-F]+|\d+)\b|%\w+|[$.]?[A-Za-z_][\w.]*|\S', re.ASCII
)
_PHYSICAL: Final = re.compile(r"(R|P|UR|UP|B)(\d+)", re.ASCII)
_KIND: Final = re.compile(r"R|P|UR|UP|B|i[1-9]\d{0,5}|b?f16(x2)?|f32|f64", re.ASCII)
_FIXED: Final = {name: physical(file, FILE_SIZES[file]) for file, name in CONSTANT_NAMES.items()}
_LARGEST_SIZE: Final = (1 << 32) - 1
_CONTROL_LIMITS: Final = dict(
    zip(
        CONTROL_FIELDS, (MAX_STALL, 1, SCOREBOARDS - 1, SCOREBOARDS - 1, (1 << SCOREBOARDS) - 1, 15)
    )
)


class _Line:
    """The tokens of one line, taken from the left."""

    def __init__(self, number: int, text: str) -> None:
        self.number = number
        self.matches = [m for m in _TOKEN.finditer(text) if not m[0].startswith("//")]
        self.tokens = [m[0] for m in self.matches]
        self.at = 0
        for at, token in enumerate(self.tokens) if len(text) > DIGITS else ():
            is_bits = token.startswith("0x") and len(token) - 2 <= INTEGER_BITS // 4
            if token[0] != '"' and not is_bits and re.search(rf"\d{{{DIGITS + 1}}}", token):
                self.fail(f"a number may have at most {DIGITS} digits", back=-at)

    def fail(self, message: str, back: int = 1) -> NoReturn:
        match = self.matches[max(0, min(self.at - back, len(self.matches) - 1))]
        raise SourceError(message, 0, self.number, match.start() + 1)

    def peek(self) -> str:
        return self.tokens[self.at] if self.at < len(self.tokens) else ""

    def take(self) -> str:
        if not (token := self.peek()):
            self.fail("the line ends too soon")
        self.at += 1
        return token

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        self.at += found
        return found

    def expect(self, *tokens: str) -> str:
        if (token := self.take()) not in tokens:
            self.fail(f"expected {' or '.join(map(repr, tokens))}, found {token!r}")
        return token

    def number_(self) -> int:
        try:
            return int(self.take(), 0)
        except ValueError:
            self.fail("expected a number")

    def bounded(self, least: int = 0, most: int = _LARGEST_SIZE) -> int:
        if not least <= (number := self.number_()) <= most:
            self.fail(f"expected a number from {least} to {most}")
        return number

    def string(self) -> str:
        token = self.take()
        try:
            return cast(str, json.loads(token if token[0] == '"' else ""))
        except ValueError:
            self.fail("expected a quoted name")

    def key(self, *known: str) -> str:
        key = self.expect(*known)
        self.expect("=")
        return key

    def kind(self) -> str:
        if not _KIND.fullmatch(kind := self.take()):
            self.fail(f"unknown type {kind!r}")
        if kind[0] == "i" and int(kind[1:]) > INTEGER_BITS:
            self.fail(f"an integer may have at most {INTEGER_BITS} bits")
        return kind

    def finish(self) -> None:
        if self.peek():
            self.fail(f"unexpected {self.peek()!r}", back=0)


def parse_module(text: str, places: dict[object, int] | None = None) -> Module:
    """`places` receives the line of each function, block and instruction."""
    numbered = enumerate(text.removeprefix("\ufeff").split("\n"), 1)
    lines = [line for number, raw in numbered if (line := _Line(number, raw)).tokens]
    if len(lines) < 2 or lines[0].tokens[:-1] != ["gass", "-", "mir"]:
        raise CompileError(f"MIR text starts with 'gass-mir {FORMAT_VERSION}' and a 'target' line")
    lines[0].at = 3
    if not OLDEST_VERSION <= (version := lines[0].number_()) <= FORMAT_VERSION:
        known = f"{OLDEST_VERSION} to {FORMAT_VERSION}"
        lines[0].fail(f"this gass reads MIR versions {known}, not {version}")
    lines[1].expect("target")
    module = Module(TARGETS[lines[1].expect(*TARGETS)], text_version=version)
    lines[1].finish()

    starts = [at for at, line in enumerate(lines) if _starts_function(line)] + [len(lines)]
    for line in lines[2 : starts[0]]:
        if line.accept("history"):
            module.history = _history(line)
            continue
        variable = _variable(line)
        if module.variables.setdefault(variable.name, variable) is not variable:
            line.fail(f"the variable {variable.name!r} is defined twice", back=line.at - 1)
    named: dict[str, Function] = {}
    for start, end in pairwise(starts):
        parser = _FunctionParser(lines[start], version, {} if places is None else places)
        if named.setdefault(parser.function.name, parser.function) is not parser.function:
            parser.header.fail("another function has this name", back=parser.header.at - 1)
        module.functions.append(parser.parse(lines[start + 1 : end]))
    migrate(module, version)
    return module


def _starts_function(line: _Line) -> bool:
    return line.peek() == "function" and line.tokens[1:] != [":"]


def _history(line: _Line) -> History:
    history = History()
    while line.peek():
        match line.key("opt", "max_registers", "stack_bytes", "passes", *HISTORY_FLAGS):
            case "opt":
                history.opt = line.bounded(0, 3)
            case "max_registers":
                history.max_registers = line.bounded()
            case "stack_bytes":
                history.stack_bytes = line.bounded()
            case "passes":
                history.passes = [name for name in line.string().split(",") if name]
            case flag:
                setattr(history, flag, bool(line.bounded(0, 1)))
    return history


def _variable(line: _Line) -> Variable:
    line.expect("variable")
    variable = Variable(line.string(), cast(Space, line.expect(*get_args(Space))), 0, 1)
    while line.peek():
        key = line.key("size", "align", "data", "pointer", "address_byte", *VARIABLE_FLAGS)
        if key == "data":
            try:
                variable.data = bytes.fromhex(line.string())
            except ValueError:
                line.fail("expected hexadecimal bytes")
        elif key == "pointer":
            variable.pointers.append(_pointer(line))
        elif key == "address_byte":
            pointer, _, byte, _ = (
                _pointer(line),
                line.expect(","),
                line.bounded(0, 7),
                line.expect(","),
            )
            variable.address_bytes.append(AddressByte(*pointer, byte, bool(line.bounded(0, 1))))
        elif key in VARIABLE_FLAGS:
            setattr(variable, key, bool(line.bounded(0, 1)))
        else:
            setattr(variable, key, line.bounded(0, VARIABLE_BYTES))
    if variable.align.bit_count() != 1:
        line.fail("an alignment must be a power of two")
    if variable.managed and variable.space != "global":
        line.fail("only a global variable can be managed")
    if len(variable.data or b"") > variable.size:
        line.fail("the data is longer than the variable")
    return variable


def _pointer(line: _Line) -> tuple[int, str, int]:
    offset, _, name, _ = line.bounded(), line.expect(","), line.string(), line.expect(",")
    return offset, name, line.number_()


class _FunctionParser:
    def __init__(self, line: _Line, version: int, places: dict[object, int]) -> None:
        self.header, self.version, self.places = line, version, places
        line.expect("function")
        self.function = Function(line.string(), cast(State, line.expect(*get_args(State))))
        places[self.function] = line.number
        self.values: dict[str, Reg] = {}
        self.blocks: dict[str, Block] = {}
        while line.peek():
            self._attribute(line)

    def _attribute(self, line: _Line) -> None:
        key = line.key("params", *FUNCTION_SHAPES, *FUNCTION_NUMBERS)
        if key == "params":
            while not self.function.params or line.accept(","):
                offset, _ = line.bounded(), line.expect(":")
                self.function.params.append(Parameter(offset, line.bounded()))
        elif key in FUNCTION_SHAPES:
            x, _, y, _ = line.bounded(1), line.expect(","), line.bounded(1), line.expect(",")
            setattr(self.function, key, (x, y, line.bounded(1)))
        else:
            setattr(self.function, key, line.bounded())

    def parse(self, lines: list[_Line]) -> Function:
        self._declare(lines)
        function, block = self.function, None
        for line in lines:
            if line.tokens[1:] == [":"]:
                block = self.blocks[line.peek()]
                function.blocks.append(block)
                self.places[block] = line.number
            elif block is None:
                function.stack.append(_variable(line))
            else:
                block.instrs.append(self._instr(line))
                self.places[block.instrs[-1]] = line.number
        if block is None:
            self.header.fail("a function needs a block")
        return function

    def _declare(self, lines: list[_Line]) -> None:
        """Find the blocks and values first, since a use may come before its definition."""
        kinds: dict[str, str] = {}
        for line in lines:
            tokens = line.tokens
            if tokens[1:] == [":"]:
                if tokens[0] in self.blocks:
                    line.fail(f"block {tokens[0]} is defined twice")
                self.blocks[tokens[0]] = Block(tokens[0])
            kinds |= {a: c for a, b, c in zip(tokens, tokens[1:], tokens[2:]) if a[0] + b == "%:"}
        function = self.function
        function.reg_count = max((int(n[1:]) + 1 for n in kinds if _is_numbered(n)), default=0)
        numbers = (name[1:] for name in self.blocks if _is_numbered(name))
        function.block_count = max((int(number) + 1 for number in numbers), default=0)
        for name, kind in kinds.items():
            numbered = _is_numbered(name)
            self.values[name] = (
                Reg(kind, int(name[1:]), True) if numbered else function.new_reg(kind)
            )

    def _instr(self, line: _Line) -> Instr:
        guard = self._operand(line) if line.accept("@") else None
        head = line.tokens[: min(_find(line.tokens, "{"), _find(line.tokens, "<"))]
        defs = []
        if "=" in head:
            defs = self._operands(line)
            line.expect("=")
        op, *mods = line.take().split(".")
        if not op.isidentifier():
            line.fail("expected an operation")
        has_sources = line.peek() not in ("", "keep", "{", "<") or line.peek() in self.blocks
        srcs = self._operands(line) if has_sources else []
        keep = self._operands(line) if line.accept("keep") else []
        notes = self._notes(line) if line.accept("{") else NO_NOTES
        control = Control() if line.accept("<") else None
        while control is not None and not line.accept(">"):
            key = line.key(*CONTROL_FIELDS)
            value = line.bounded(0, _CONTROL_LIMITS[key])
            setattr(control, key, bool(value) if key == "yields" else value)
        line.finish()
        return Instr(op, tuple(mods), defs, srcs, guard, keep, notes, control)

    def _notes(self, line: _Line) -> Notes:
        """An earlier version's are left for the validator, which sees them after migration."""
        notes: dict[str, int | str] = {}
        while not line.accept("}"):
            key = line.string() if line.peek().startswith('"') else line.take()
            line.expect("=")
            notes[key] = line.string() if line.peek().startswith('"') else line.number_()
            if self.version == FORMAT_VERSION and (problem := attribute_error(key, notes[key])):
                line.fail(problem)
        return notes or NO_NOTES

    def _operands(self, line: _Line) -> list[Operand]:
        operands = [self._operand(line)]
        while line.accept(","):
            operands.append(self._operand(line))
        return operands

    def _operand(self, line: _Line) -> Operand:
        token = line.peek()
        if token.lstrip("-")[:1].isdigit():
            return Imm(line.number_(), line.kind() if line.accept(":") else "")
        if token in self.blocks and line.tokens[line.at + 1 : line.at + 2] != ["["]:
            return self.blocks[line.take()]
        if token.startswith("$"):
            return Name(line.take()[1:])
        if line.accept("undef"):
            return UNDEF
        if line.accept("&"):
            name, _ = line.string(), line.expect(":")
            return Symbol(name, line.kind())
        neg = line.accept("-") or line.accept("!")
        absolute = line.accept("|")
        core = self._unmodified(line)
        if absolute:
            line.expect("|")
        select = line.take()[1:] if line.peek().startswith(".") else ""
        return modified(core, neg, absolute, select)

    def _unmodified(self, line: _Line) -> Operand:
        if line.accept("c"):
            _, bank, _, _ = line.expect("["), line.number_(), line.expect("]"), line.expect("[")
            offset, _ = line.number_(), line.expect("]")
            return Const(bank, offset)
        if not line.accept("("):
            return self._reg(line)
        regs = [self._reg(line)]
        while not line.accept(")"):
            regs.append(self._reg(line))
        return ref(regs)

    def _reg(self, line: _Line) -> Reg:
        name, dot, select = line.take().partition(".")
        if dot:  # R4.H0_H0 came as one token: put the selector back
            line.tokens.insert(line.at, dot + select)
            line.matches.insert(line.at, line.matches[line.at - 1])
        if name in self.values:
            if line.accept(":"):
                line.kind()
            return self.values[name]
        if name in _FIXED:
            return _FIXED[name]
        if (match := _PHYSICAL.fullmatch(name)) and int(match[2]) < FILE_SIZES[match[1]]:
            return physical(match[1], int(match[2]))
        line.fail(f"{name!r} is not a value, a register or a block")


def _is_numbered(name: str) -> bool:
    return name.isascii() and name[1:].isdigit()


def _find(tokens: list[str], token: str) -> int:
    return tokens.index(token) if token in tokens else len(tokens)
