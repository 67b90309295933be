"""Reads the text form of tile programs, plain or lowered, which `str(program)` writes."""

from __future__ import annotations

import re
from typing import Any, Final

from gass.errors import CompileError, SourceError
from gass.tile.check import LOWERED, check_op, check_program, check_tensor, check_type, need
from gass.tile.ir import (
    TEXT_VERSION,
    Block,
    InQueue,
    InWarps,
    Op,
    Part,
    Program,
    Queue,
    Tensor,
    Type,
    Value,
)

_ATTRS: Final = r"(?:\[(?P<attrs>[^\]]*)\])?\s*"
_HEADER: Final = re.compile(rf"program\s+(?P<name>[A-Za-z]\w*)\s*\((?P<tensors>.*)\)\s*{_ATTRS}{{")
_QUEUE: Final = re.compile(r"queue\s+(?P<name>\w+)\s+depth\s+(?P<depth>\d{1,3})")
_PART: Final = re.compile(rf"part\s+(?P<type>\S+)\s*{_ATTRS}")
_OP: Final = re.compile(
    r"(?:(?P<results>%[^=]*)=\s*)?(?P<name>[a-z]\w*)\s*(?P<operands>%[%\w,\s]*)?"
    rf"{_ATTRS}(?:\((?P<params>.*)\)\s*)?(?P<opens>{{)?"
)
_TYPE: Final = re.compile(
    r"(\w+)(?:<(\d{1,12}(?:x\d{1,12})*)>)?(?:@(?:(\w+)\.(\d{1,3})|(\d{1,2})x(\d{1,2})))?", re.ASCII
)
_WORDS: Final = {"true": True, "false": False}
_NAMING: Final = ("tensor", "queue")
_MAX_NESTING: Final = 32


def parse(text: str) -> Program:
    """Read the text form. `#` starts a comment. A mistake raises an error with its line."""
    need(isinstance(text, str), f"expected a tile program's text, not {type(text).__name__}")
    parser = _Parser(text)
    try:
        return parser.program()
    except CompileError as error:
        raise SourceError(str(error), line=parser.number) from None


class _Parser:
    def __init__(self, text: str) -> None:
        lines = (line.partition("#")[0].strip() for line in text.lstrip("\ufeff").splitlines())
        self._lines = ((number, line) for number, line in enumerate(lines, 1) if line)
        self.number = 1

    def _next(self) -> str:
        self.number, line = next(self._lines, (self.number, ""))
        need(line, "the text ends before the program does")
        return line

    def program(self) -> Program:
        first = self._next().split()
        need(
            len(first) == 2 and first[0] == "tile",
            f"a tile program starts with `tile {TEXT_VERSION}`",
        )
        need(
            first[1] == str(TEXT_VERSION), f"this gass reads version {TEXT_VERSION}, not {first[1]}"
        )
        head = _match(_HEADER, self._next(), "`program name(tensors) {`")
        self._program = program = Program(head["name"], attrs=_attrs(head["attrs"]))
        for name, kind in _declarations(head["tensors"]):
            need(name not in program.tensors, f"two tensors are named '{name}'")
            program.tensors[name] = Tensor(name, kind.element, kind.shape)
            check_tensor(program.tensors[name])
        self._lowered = bool(program.attrs)
        self._block(program.body, {}, 0)
        need(not program.body.yields, "a program yields nothing")
        if not self._lowered:
            check_program(program)
        self.number, rest = next(self._lines, (self.number, ""))
        need(not rest, "there is more after the program")
        return program

    def _block(self, block: Block, scope: dict[str, Value], depth: int) -> None:
        need(depth < _MAX_NESTING, "the bodies are nested too deeply")
        while (line := self._next()) != "}":
            need(not block.yields, "`yield` must come last")
            if not (self._lowered and self._queue_line(line)):
                self._op(line, block, scope, depth)

    def _queue_line(self, line: str) -> bool:
        queues = self._program.queues
        if queue := _QUEUE.fullmatch(line):
            queues[queue["name"]] = Queue([], int(queue["depth"]))
        elif queues and (part := _PART.fullmatch(line)):
            kind, layout = _type(part["type"]), _attrs(part["attrs"])
            need(layout.keys() <= {"transposed", "swizzle", "by_thread"}, "unknown attribute")
            [*queues.values()][-1].parts.append(Part(kind.element, kind.shape, **layout))
        else:
            return False
        return True

    def _op(self, line: str, block: Block, scope: dict[str, Value], depth: int) -> None:
        found, number = _match(_OP, line, "an operation"), self.number
        names = _items(found["operands"])
        for name in names:
            need(name in scope, f"{name} is not defined here")
        op = Op(found["name"], [scope[name] for name in names], [], _attrs(found["attrs"]))
        if op.name == "yield":
            block.yields = op.operands
            return
        if found["opens"]:
            inner = dict(scope)
            op.body = Block(_define(found["params"], inner))
            self._block(op.body, inner, depth + 1)
        last, self.number = self.number, number
        op.results = _define(found["results"], scope)
        try:
            if self._lowered and op.name in LOWERED:
                for value in op.results:
                    check_type(value.type)
            elif not self._lowered:
                check_op(op, self._program)
        except CompileError as error:
            raise CompileError(f"in '{self._program.name}', {op.name}: {error}") from None
        block.ops.append(op)
        self.number = last


def _match(pattern: re.Pattern[str], text: str, wanted: str) -> re.Match[str]:
    found = pattern.fullmatch(text)
    need(found, f"expected {wanted}, not {text[:60]!r}")
    assert found
    return found


def _items(text: str | None) -> list[str]:
    return [item.strip() for item in text.split(",")] if text and text.strip() else []


def _type(text: str) -> Type:
    element, shape, queue, part, down, across = _match(_TYPE, text, "a type").groups()
    place = InQueue(queue, int(part)) if queue else down and InWarps(int(down), int(across))
    return Type(element, tuple(map(int, shape.split("x"))) if shape else (), place or None)


def _declarations(text: str | None) -> list[tuple[str, Type]]:
    pairs = (item.partition(":") for item in _items(text))
    return [(name.strip(), _type(kind.strip())) for name, _, kind in pairs]


def _define(text: str | None, scope: dict[str, Value]) -> list[Value]:
    values = []
    for name, kind in _declarations(text):
        need(re.fullmatch(r"%\w+", name), f"{name!r} is not a value's name")
        need(name not in scope, f"{name} is defined twice")
        scope[name] = Value(kind)
        values.append(scope[name])
    return values


def _attrs(text: str | None) -> dict[str, Any]:
    pairs = [[side.strip() for side in item.split("=")] for item in _items(text)]
    need(all(len(pair) == 2 for pair in pairs), "attributes are written `[name=value, ...]`")
    return {key: word if key in _NAMING else _literal(word) for key, word in pairs}


def _literal(word: str) -> Any:
    for convert in (_WORDS.__getitem__, int, float):
        try:
            return convert(word)
        except (KeyError, ValueError):
            continue
    return word
