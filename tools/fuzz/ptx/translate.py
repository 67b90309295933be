"""PTX as Python: each function becomes a generator that runs one thread, and yields at collectives.

It reads only what the fuzzer and nvcc write. A register is a local variable. Each other variable
and parameter is a buffer of the thread's `memory`, and has the same address in every space.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Final

from tools.fuzz.ptx.collectives import COLLECTIVES
from tools.fuzz.ptx.meanings import BITS, limits, meaning, update

_IGNORED: Final = re.compile(r"//.*|^\s*\.(version|target|address_size)\b.*", re.MULTILINE)
_STATEMENT: Final = re.compile(
    r"\s*([{}]|[\w$]+:(?!\s*\.branchtargets)|[.\w\s]*\.(?:entry|func)\b[^;{]*|[^;]*);?"
)
_HEADER: Final = re.compile(r"\.(?:entry|func)\s*(?:\((.*?)\))?\s*([\w$]+)\s*(?:\((.*?)\))?")
_VARIABLE: Final = re.compile(
    r"\.(global|const|shared|local|param)\b.*?\.([busf]\d+) ([\w$]+)(?:\[(\d+)\])?(?: ?= ?(.*))?"
)
_INSTRUCTION: Final = re.compile(r"(?:@(\S+) )?(\S+) ?(.*)")
_OPERAND: Final = re.compile(r"\{.*?\}|\(.*?\)|[^,\s][^,]*")
_NAME: Final = re.compile(r"[%\w$]+")
_WITHOUT_EFFECT: Final = frozenset({"fence", "membar", "nanosleep", "prefetch"})
POLL: Final = "poll"
"""What a thread yields to let the others run."""
SPECIAL_REGISTERS: Final = ("%tid.x", "%ntid.x", "%ctaid.x", "%nctaid.x", "%laneid")


@dataclass(frozen=True)
class Variable:
    space: str
    contents: bytes


@dataclass
class Function:
    parameters: list[str]
    """The result's is first."""
    statements: list[str] = field(default_factory=list)


def identifier(name: str) -> str:
    return "_" + name.translate({ord("%"): "R", ord("$"): "S", ord("."): "D"})


def _variable(declaration: str) -> tuple[str, Variable]:
    space, type_, name, count, values = _VARIABLE.search(declaration).groups()
    size = BITS[type_] // 8
    numbers = (_number(text) % 256**size for text in re.findall(r"-?\w+", values or ""))
    contents = b"".join(number.to_bytes(size, "little") for number in numbers)
    return name, Variable(space, contents.ljust(size * int(count or 1), b"\0"))


def _number(text: str) -> int:
    return int(text[2:], 16) if text[:2] in ("0f", "0F", "0d", "0D") else int(text.rstrip("U"), 0)


def read(text: str) -> tuple[dict[str, Variable], dict[str, Function]]:
    variables, functions = {}, {}
    scopes: list[dict[str, str]] = []  # the new names of the registers that inner ones declare
    for found in filter(None, _STATEMENT.findall(_IGNORED.sub("", text))):
        statement = " ".join(found.split())
        if statement == "{":
            scopes.append(dict(*scopes[-1:]))
        elif statement == "}":
            scopes.pop()
        elif header := _HEADER.search(statement):
            declared = ",".join(filter(None, header.group(1, 3))).split(",")
            function = Function([_variable(each)[0] for each in declared if each.strip()])
            functions[header[2]] = function
        elif scopes and not statement.startswith(".shared"):
            if len(scopes) > 1 and statement.startswith(".reg"):
                scopes[-1] |= {x: f"{x}_{len(scopes)}_" for x in _NAME.findall(statement)[2:]}
            if scopes[-1]:
                statement = _NAME.sub(lambda name: scopes[-1].get(name[0], name[0]), statement)
            function.statements.append(statement)
        else:
            variables.update([_variable(statement)])
    return variables, functions


class Translator:
    """The code names the module's variables and functions, `Exit`, and what is in `needs`."""

    def __init__(self, name: str, function: Function) -> None:
        self.name, self.function = name, function
        self.needs: dict[str, Any] = {}
        self.widths: dict[str, int] = {}
        self.labels: dict[str, int] = {}
        self.tables: dict[str, list[str]] = {}
        self.frame: dict[str, int] = {}
        self.blocks: list[list[str]] = [[]]
        for statement in function.statements:
            self._read(statement)

    def _read(self, statement: str) -> None:
        if statement.startswith(".reg"):
            type_, names = re.fullmatch(r"\.reg ?\.(\w+) (.*)", statement).groups()
            self.widths |= dict.fromkeys(re.findall(r"[%\w$]+<?", names), BITS[type_])
        elif statement.startswith((".local", ".param")):
            name, variable = _variable(statement)
            self.frame[name] = max(self.frame.get(name, 0), len(variable.contents))
        elif ".branchtargets" in statement:
            name, _, *targets = _NAME.findall(statement)
            self.tables[name] = targets
        elif statement.endswith(":"):
            self.labels[statement[:-1]] = len(self.blocks)
            self.blocks.append([])
        elif not statement.startswith(".pragma"):
            self.blocks[-1].append(statement)

    def source(self) -> str:
        parameters = ", ".join(map(identifier, self.function.parameters))
        registers = {"%", *re.findall(r"%\w+", " ".join(self.function.statements))}
        lines = [
            f"def {identifier(self.name)}(thread, {parameters}):",
            f" {' = '.join(map(identifier, registers))} = 0  # nvcc copies some that are unwritten",
            f" {', '.join(map(identifier, SPECIAL_REGISTERS))} = thread.special",
            " load, store, block = thread.load, thread.store, 0",
            *(f" {identifier(name)} = thread.allocate({n})" for name, n in self.frame.items()),
            " yield from ()",
            " for _ in thread.fuel:",
        ]
        for number, block in enumerate(self.blocks):
            lines.append(f"  if block <= {number}:")
            for statement in block:
                guard, opcode, rest = _INSTRUCTION.fullmatch(statement).groups()
                code = "; ".join(self._code(opcode, _OPERAND.findall(rest))) or "pass"
                lines.append(f"   if {self._value(guard)}: {code}" if guard else f"   {code}")
            lines.append("   pass")
        return "\n".join([*lines, "  return", " raise RuntimeError('it does not end')"])

    def _width(self, register: str) -> int:
        return self.widths.get(register) or self.widths.get(register.rstrip("0123456789") + "<", 32)

    def _value(self, operand: str, type_: str = "pred") -> str:
        if operand[0] == "!":
            return f"({self._value(operand[1:])} ^ 1)"
        (least, most), literal = limits(type_), operand[0] in "-0123456789"
        value = str(_number(operand)) if literal else identifier(operand)
        if literal or self._width(operand) > BITS[type_]:
            value = f"({value} & {most - least})"
        return f"(({value} ^ {-least}) - {-least})" if least else value

    def _assign(self, register: str, value: str) -> str:
        return f"{identifier(register)} = ({value}) & {(1 << self._width(register)) - 1}"

    def _address(self, operand: str) -> str:
        base, _, offset = operand.strip("[]").partition("+")
        return f"{identifier(base.strip())} + {offset or 0}"

    def _call(self, function: Any, operands: list[str]) -> str:
        name = f"f{id(function)}"
        self.needs[name] = function
        return f"{name}({', '.join(operands)})"

    def _code(self, opcode: str, operands: list[str]) -> Iterator[str]:
        op, *words = opcode.split(".")
        if op in ("bra", "brx"):
            targets = [self.labels[label] for label in self.tables.get(operands[-1], operands)]
            index = self._value(operands[0], "u32") if op == "brx" else 0
            yield f"block = {tuple(targets)}[{index}]; continue"
        elif op in ("ret", "exit"):
            yield "return" if op == "ret" else "raise Exit"
        elif op == "trap":
            yield "raise RuntimeError('trap')"
        elif op == "activemask":  # it is right for a thread to run alone
            yield self._assign(operands[0], f"1 << {identifier('%laneid')}")
        elif op == "call":
            names = [identifier(name) for name in _NAME.findall(" ".join(operands))]
            callee = names.pop(operands[0][0] == "(")
            yield f"yield from thread.call({callee}, {', '.join(names)})"
        elif op in ("ld", "ldu", "st", "atom", "red"):
            yield from self._access(op, words, operands)
        elif op in COLLECTIVES:
            yield from self._collective(opcode, operands)
        elif op == "cvta":
            yield self._assign(operands[0], identifier(operands[1]))
        elif op == "mov":
            yield from self._move(words[-1], *operands)
        elif "cc" in words or op in ("addc", "subc", "madc"):
            yield from self._carry(op, words, operands)
        elif op not in _WITHOUT_EFFECT:
            found = meaning(opcode)
            pairs = zip(operands[1:], found.sources, strict=True)
            value = self._call(found.compute, [self._value(*pair) for pair in pairs])
            yield self._assign(operands[0], value)

    def _move(self, type_: str, to: str, source: str) -> Iterator[str]:
        parts = _NAME.findall(to if to[0] == "{" else source)
        width = BITS[type_] // len(parts)
        if to[0] == "{":
            for at, part in enumerate(parts):
                yield self._assign(part, f"{identifier(source)} >> {width * at}")
        elif source[0] == "{":
            shifted = (f"{self._value(p, f'b{width}')} << {width * k}" for k, p in enumerate(parts))
            yield self._assign(to, " | ".join(shifted))
        else:
            yield self._assign(to, self._value(source, type_))

    def _carry(self, op: str, words: list[str], operands: list[str]) -> Iterator[str]:
        type_, bits = words[-1], BITS[words[-1]]
        terms = [self._value(operand, f"b{bits}") for operand in operands[1:]]
        if op.startswith("mad"):
            factors = [self._value(operand, type_) for operand in operands[1:3]]
            product = self._call(meaning(f"mul.{words[0]}.{type_}").compute, factors)
            terms[:2] = [f"{product} % {1 << bits}"]
        terms += ["carry"] * op.endswith("c")
        yield "total = " + (" - " if op.startswith("sub") else " + ").join(terms)
        yield self._assign(operands[0], "total")
        if "cc" in words:
            yield f"carry = total >> {bits} & 1"

    def _access(self, op: str, words: list[str], operands: list[str]) -> Iterator[str]:
        type_, size = words[-1], BITS[words[-1]] // 8
        results = [] if op in ("st", "red") else _NAME.findall(operands.pop(0))
        count = math.prod(int(word[1]) for word in words if word in ("v2", "v4"))
        yield f"at = thread.aligned({self._address(operands[0])}, {size * count})"
        if op == "st":
            for k, source in enumerate(operands[1].strip("{}").split(",")):
                yield f"store(at + {k * size}, {size}, {self._value(source.strip(), type_)})"
        elif op in ("ld", "ldu"):
            yield from [f"yield {POLL!r}, None, 0, ()"] * ("acquire" in words)
            for k, result in enumerate(results):
                yield self._assign(result, f"load(at + {k * size}, {size}, {type_[0] == 's'})")
        else:
            sources = ["old", *(self._value(operand, type_) for operand in operands[1:])]
            yield f"old = load(at, {size}, {type_[0] == 's'})"
            yield f"store(at, {size}, {self._call(update(words[-2], type_), sources)})"
            yield from (self._assign(result, "old") for result in results)

    def _collective(self, opcode: str, operands: list[str]) -> Iterator[str]:
        """Yield the opcode, the place, the lanes or the barrier, and the other operands."""
        type_ = opcode.rpartition(".")[2]
        results = operands.pop(0).split("|") if type_ in BITS else []
        which = self._value(operands.pop(0 if opcode.startswith("bar") else -1), "b32")
        read_as = type_ if opcode.startswith(("match", "redux")) else "b32"
        sources = "".join(f"{self._value(operand, read_as)}, " for operand in operands)
        self.needs[place := f"place{id(self)}_{len(self.needs)}"] = object()
        yield f"given = yield {opcode!r}, {place}, {which}, ({sources})"
        yield from (self._assign(result, f"given[{at}]") for at, result in enumerate(results))
