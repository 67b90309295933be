"""Parses the text that LLVM prints.

LLVM has verified that text and prints it one way only, an instruction to a line, so this parser
checks little. Commas carry no information there, and are dropped with the white space. Only
kernels are parsed at once; types, variables and metadata wait until something names them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Final

from gass.errors import CompileError
from gass.frontend.llvm.attributes import require_known_keywords
from gass.frontend.llvm.layout import VOID, Layout, Type
from gass.frontend.llvm.locations import Locations
from gass.frontend.llvm.masking import NAME, Mask
from gass.frontend.llvm.metadata import nvvm_annotations
from gass.frontend.llvm.syntax import (
    Argument,
    Attributes,
    Definition,
    Global,
    Statement,
    Value,
    unescaped,
)

_TOKEN = re.compile(r'[%@!c$]?"[^"]*"|[^\s,()\[\]{}<>="]+|[()\[\]{}<>]')
_NAMED_LINE = re.compile(rf"^([%@!]{NAME}|attributes #\d+) = (.*)", re.MULTILINE)
_HEADER = re.compile(rf'^define( (?:"[^"]*"|[^@"\n])*+)(@{NAME})(.*)\{{$', re.MULTILINE)
_KERNEL = re.compile(r"(?: \w+)* ptx_kernel ")
_KEPT_DATA = re.compile(
    r"(?!private |extern\w+ |appending |available_externally )(?:\w+ )*?"
    r"(?:addrspace\((?![35]\))\d+\) (?:\w+ )?)?(?:global|constant) "
)
_EXPORTED_ALIAS = re.compile(rf"(?!private |internal )(?:\w+ )*?(?:alias|ifunc) .*(@{NAME})")
_GLOBAL_NAME = re.compile(rf'(@{NAME})(\(?)|"[^"]*"')
_LABEL = re.compile(NAME)
_ARGUMENT_LABEL = re.compile(r'("[^"]*")|/\*.*?\*/')
_END: Final = "\n"

_BINARY: Final = (
    *("add", "sub", "mul", "udiv", "sdiv", "urem", "srem", "and", "or", "xor"),
    *("shl", "lshr", "ashr", "fadd", "fsub", "fmul", "fdiv", "frem"),
)
_CASTS: Final = (
    *("trunc", "zext", "sext", "fptrunc", "fpext", "fptoui", "fptosi", "uitofp", "sitofp"),
    *("ptrtoint", "ptrtoaddr", "inttoptr", "bitcast", "addrspacecast"),
)
_EXPRESSIONS: Final = frozenset({*_BINARY, *_CASTS, "getelementptr"})
_VALUE_WORDS: Final = _EXPRESSIONS | {
    *("true", "false", "null", "undef", "poison", "zeroinitializer", "splat", "asm"),
    *("blockaddress", "none"),
}
_TYPE_START = re.compile(
    r"[%<\[{]|(i\d+|ptr|half|bfloat|float|double|void|label|metadata|token|target|\w*fp\d+)$"
)


class Source:
    """A printed module."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._lines: dict[str, str] = dict(_NAMED_LINE.findall(text))
        self._headers = {match[2]: match for match in _HEADER.finditer(text)}
        layout = re.search(r'^target datalayout = "(.*)"', text, re.MULTILINE)
        self.layout = Layout(layout[1] if layout else "")
        self.locations = Locations(self._lines.__getitem__)
        self.types: dict[object, Type] = {"void": VOID, "label": VOID, "metadata": VOID}
        self.keywords: dict[str, bool] = {_END: False}
        """For each word met so far, whether it is something other than the start of a type."""

    def kernels(self) -> Iterator[str]:
        return (name for name, header in self._headers.items() if _KERNEL.match(header[1]))

    def host_symbols(self) -> Iterator[str]:
        """The variables that the host may look up, and any other names for them or for kernels."""
        for name, line in self._lines.items():
            if name[0] != "@" or name.startswith("@llvm."):
                continue
            alias = _EXPORTED_ALIAS.match(line)
            if _KEPT_DATA.match(line) or (alias and alias[1] not in self.positions):
                yield name

    @cached_property
    def managed(self) -> set[str]:
        mask = Mask()
        metadata = mask.hide(self._text[self._text.find("\n!nvvm.annotations = ") :])
        return {name for name, key in nvvm_annotations(metadata, mask) if key == "managed"}

    @cached_property
    def positions(self) -> dict[str, int]:
        """Of the functions other than kernels."""
        names = (name for name, header in self._headers.items() if not _KERNEL.match(header[1]))
        return {name: position for position, name in enumerate(names)}

    @cached_property
    def address_taken(self) -> list[str]:
        """The functions that are named other than to be called."""
        named = {name for name, called in _GLOBAL_NAME.findall(self._text) if not called}
        return [name for name in self.positions if name in named]

    def signature(self, name: str) -> tuple[Type, list[Argument]]:
        header = self._headers[name]
        before = _Parser(self, header[1])
        before.keywords()
        return before.type(), _Parser(self, header[3]).arguments()

    def defines_function(self, name: str) -> bool:
        return name in self._headers

    def defines_variable(self, name: str) -> bool:
        return name in self._lines

    def line(self, name: str) -> str:
        """What follows `name =` at the top level."""
        return self._lines[name]

    def variable(self, name: str) -> Global:
        return _Parser(self, self._lines[name]).variable()

    def function(self, name: str) -> Definition:
        header = self._headers[name]
        groups = (self._lines[f"attributes {n}"] for n in _TOKEN.findall(header[3]) if n[0] == "#")
        attributes = dict(re.findall(r'"([^"]*)"(?:="([^"]*)")?', " ".join(groups)))
        definition = Definition(name, _Parser(self, header[3]).arguments(), attributes)
        body = self._text[header.end() + 1 : self._text.index("\n}", header.end())]
        # An entry block without a name takes the number after the last unnamed argument's.
        label = f"%{sum(argument.name[1:].isdigit() for argument in definition.arguments)}"
        lines = iter(body.split("\n"))
        for line in lines:
            if line[:2] != "  ":
                if named := _LABEL.match(line):
                    label = "%" + named[0]
            elif line[2] != " ":  # debug records are indented further
                if "/* " in line:  # LLVM labels some constant arguments
                    line = _ARGUMENT_LABEL.sub(r"\1", line)
                if line[-1] == "[":
                    while not (case := next(lines)).startswith("  ]"):
                        line += case
                    line += case
                definition.blocks.setdefault(label, []).append(_Parser(self, line).statement())
        return definition


class _Parser:
    """A cursor on the tokens of one line."""

    __slots__ = ("at", "source", "tokens")

    def __init__(self, source: Source, line: str) -> None:
        self.source = source
        self.tokens: list[str] = _TOKEN.findall(line)
        self.tokens.append(_END)
        self.at = 0

    def next(self) -> str:
        self.at += 1
        return self.tokens[self.at - 1]

    def accept(self, token: str) -> bool:
        found = self.tokens[self.at] == token
        self.at += found
        return found

    def skip_parentheses(self) -> None:
        depth = int(self.accept("("))
        while depth:
            token = self.next()
            depth += (token == "(") - (token == ")")

    def keywords(self) -> list[str]:
        """The words up to the next type, less anything in parentheses."""
        words: list[str] = []
        known = self.source.keywords
        while True:
            word = self.tokens[self.at]
            if word not in known:
                known[word] = word != "(" and not _TYPE_START.match(word)
            if not known[word]:
                return words
            require_known_keywords([word])
            words.append(word)
            self.at += 1
            if word not in ("inbounds", "nuw", "nsw", "nusw"):  # these precede an expression's "("
                self.skip_parentheses()

    # Types

    def type(self) -> Type:
        token, types, layout = self.next(), self.source.types, self.source.layout
        if token == "ptr" and self.tokens[self.at] == "addrspace":
            token += self.tokens[self.at + 2]
            self.at += 4
        if token in types:
            return types[token]
        if token == "{" or (token == "<" and self.accept("{")):
            return self.struct(token)
        if token in "<[":
            if not (count := self.next()).isdigit():
                raise CompileError("scalable vectors are not supported")
            self.at += 1
            element = self.type()
            self.at += 1
            key, make = (token, count, element), layout.vector if token == "<" else layout.array
            return types.get(key) or types.setdefault(key, make(element, int(count)))
        if token[0] == "%":
            body = self.source.line(token).removeprefix("type ")
            made = VOID if body == "opaque" else _Parser(self.source, body).type()
        else:
            made = (
                layout.pointer(int(token[3:] or 0)) if token[:3] == "ptr" else layout.scalar(token)
            )
        types[token] = made
        return made

    def struct(self, opener: str) -> Type:
        """A tensor instruction's long result type is repeated for each field that is taken out.

        So a struct with none inside it is also known by its spelling.
        """
        types, packed, end = self.source.types, opener == "<", self.tokens.index("}", self.at)
        spelling = (opener, *self.tokens[self.at : end])
        if spelling in types:
            self.at = end + 1 + packed
            return types[spelling]
        fields = []
        while not self.accept("}"):
            fields.append(self.type())
        self.at += packed
        key = (opener, *fields)
        made = types.get(key) or types.setdefault(key, self.source.layout.struct(fields, packed))
        if "{" not in spelling[1:]:
            types[spelling] = made
        return made

    # Values

    def typed(self) -> Value:
        return self.value(self.type())

    def value(self, type_: Type) -> Value:
        token = self.next()
        if token[0] == "%":
            return Value(type_, token)
        if token in "<[{":
            packed = token == "<" and self.accept("{")
            members = []
            while self.tokens[self.at] not in ">]}":
                members.append(self.typed())
            self.at += 1 + packed
            return Value(type_, members)
        if token == "splat":
            self.at += 1
            lane = self.typed()
            self.at += 1
            return Value(type_, [lane] * type_.count)
        if token in _EXPRESSIONS:
            return Value(type_, self.expression(token, type_))
        if token == "blockaddress":
            raise CompileError("the address of a label is not supported")
        return Value(type_, token)

    def expression(self, opcode: str, type_: Type) -> Statement:
        made = Statement(opcode, self.keywords(), type_)
        self.at += 1
        if opcode == "getelementptr":
            made.subject = self.type()
        made.operands = operands = []
        while not self.accept(")"):
            if self.accept("to"):
                self.type()
            else:
                operands.append(self.typed())
        return made

    def attributes(self) -> Attributes:
        """What stands between an argument's type and its value."""
        found: Attributes = {}
        while True:
            word = self.tokens[self.at]
            if (
                not (word[0].isalpha() or word[0] == '"')
                or word in _VALUE_WORDS
                or word[:2] == 'c"'
            ):
                require_known_keywords(found)
                return found
            self.at += 1
            found[word] = int(self.next()) if word == "align" else None
            if word == "alignstack":
                found[word] = int(self.tokens[self.at + 1])
            if word == "byval":
                self.at += 1
                found[word] = self.type()
                self.at += 1
            self.skip_parentheses()

    # Top-level lines

    def arguments(self) -> list[Argument]:
        self.at += 1
        arguments = []
        while not self.accept(")"):
            type_, attributes = self.type(), self.attributes()
            arguments.append(Argument(self.next(), type_, attributes))
        return arguments

    def variable(self) -> Global:
        tokens = self.tokens
        if "alias" in tokens or "ifunc" in tokens:
            raise CompileError("aliases are not supported")
        words = self.keywords()
        number = int(tokens[tokens.index("addrspace") + 2]) if "addrspace" in words else 1
        type_ = self.type()
        initialiser = None if {"external", "extern_weak"} & {*words} else self.value(type_)
        require_known_keywords(tokens[self.at :])
        constant = "constant" in words and "externally_initialized" not in words
        space = self.source.layout.pointer(number).space
        return Global(space, type_, self.alignment(type_.align), constant, initialiser)

    def alignment(self, default: int = 1) -> int:
        rest = self.tokens[self.at :]
        return int(rest[rest.index("align") + 1]) if "align" in rest else default

    # Instructions

    def statement(self) -> Statement:
        tokens = self.tokens
        metadata = {}
        while len(tokens) > 3 and tokens[-2][0] == "!" and tokens[-3][0] == "!":
            metadata[tokens[-3]] = tokens[-2]
            del tokens[-3:-1]
        result = self.next() if tokens[0][0] == "%" else ""
        opcode = self.next()
        if opcode in ("tail", "musttail", "notail"):
            opcode = self.next()
        if opcode not in _INSTRUCTIONS:
            raise CompileError(f"the instruction '{opcode}' is not supported")
        flags = [] if opcode == "fence" else self.keywords()
        made = Statement(opcode, flags, result=result, metadata=metadata)
        _INSTRUCTIONS[opcode](self, made)
        return made

    def binary(self, made: Statement) -> None:
        made.type = self.type()
        made.operands = [self.value(made.type), self.value(made.type)]

    def compare(self, made: Statement) -> None:
        self.binary(made)
        made.type = self.shaped_like(made.type, self.source.layout.scalar("i1"))

    def shaped_like(self, shape: Type, lane: Type) -> Type:
        return self.source.layout.vector(lane, shape.count) if shape.form == "vector" else lane

    def cast(self, made: Statement) -> None:
        made.operands = [self.typed()]
        self.at += 1
        made.type = self.type()

    def listed(self, made: Statement) -> None:
        """Operands to the end of the line. The result is like the first, or a select's last."""
        made.operands = operands = []
        while self.tokens[self.at] != _END:
            if self.tokens[self.at].isdigit():
                made.indices = [*made.indices, int(self.next())]
            else:
                operands.append(self.typed())
        if operands:
            made.type = operands[-1 if made.opcode == "select" else 0].type

    def extract(self, made: Statement) -> None:
        self.listed(made)
        for index in made.indices or [0]:
            made.type = made.type.member(index)[0]

    def shuffle(self, made: Statement) -> None:
        self.listed(made)
        made.type = self.shaped_like(made.operands[2].type, made.type.members[0])

    def element_pointer(self, made: Statement) -> None:
        made.subject = self.type()
        self.listed(made)
        for index in made.operands:
            if made.type.form == "scalar":
                made.type = self.shaped_like(index.type, made.type)

    def alloca(self, made: Statement) -> None:
        made.subject = self.type()
        if self.tokens[self.at] != "align":
            made.operands = [self.typed()]
        made.align = self.alignment()
        made.type = self.source.layout.pointer(5 if "addrspace" in self.tokens[self.at :] else 0)

    def access(self, made: Statement) -> None:
        if made.opcode == "load":
            made.type = self.type()
        made.operands = [self.typed() for _ in range(_ACCESS_OPERANDS[made.opcode])]
        if made.opcode == "atomicrmw":
            made.type = made.operands[1].type
        made.align = self.alignment()
        made.flags += self.tokens[self.at : -1]
        require_known_keywords(made.flags)

    def phi(self, made: Statement) -> None:
        made.type = self.type()
        made.operands, made.labels = operands, labels = [], []
        while self.accept("["):
            operands.append(self.value(made.type))
            labels.append(self.next())
            self.at += 1

    def branch(self, made: Statement) -> None:
        made.operands, made.labels = operands, labels = [], []
        while self.tokens[self.at] != _END:
            if self.accept("label"):
                labels.append(self.next())
            elif not (self.accept("[") or self.accept("]")):
                operands.append(self.typed())

    def call(self, made: Statement) -> None:
        made.type = self.type()
        self.skip_parentheses()  # the parameters of a variadic function
        if self.accept("asm"):
            while self.tokens[self.at][0] != '"':
                made.flags.append(self.next())
            require_known_keywords(made.flags)
            text, constraints = (unescaped(self.next()).decode(errors="replace") for _ in range(2))
            made.asm = text, constraints
        else:
            made.pointer = self.value(self.source.layout.pointer(0))
            made.callee = form if isinstance(form := made.pointer.form, str) else "%"
        self.at += 1
        made.operands, made.attributes = operands, all_attributes = [], []
        aligns = []
        while not self.accept(")"):
            if self.accept("metadata"):
                self.at += 1
                continue
            type_, attributes = self.type(), self.attributes()
            if type_.space:
                aligns.append(align if isinstance(align := attributes.get("align"), int) else 1)
            operands.append(self.value(type_))
            all_attributes.append(attributes)
        made.align = min(aligns, default=1)

    def returned(self, made: Statement) -> None:
        made.operands = [] if self.accept("void") else [self.typed()]

    def nothing(self, made: Statement) -> None:
        pass


_ACCESS_OPERANDS: Final = {"load": 1, "store": 2, "atomicrmw": 2, "cmpxchg": 3, "fence": 0}
_INSTRUCTIONS: Final[dict[str, Callable[[_Parser, Statement], None]]] = {
    **dict.fromkeys(_BINARY, _Parser.binary),
    **dict.fromkeys(_CASTS, _Parser.cast),
    **dict.fromkeys(_ACCESS_OPERANDS, _Parser.access),
    **dict.fromkeys(["icmp", "fcmp"], _Parser.compare),
    **dict.fromkeys(["fneg", "freeze", "select", "insertelement", "insertvalue"], _Parser.listed),
    **dict.fromkeys(["extractelement", "extractvalue"], _Parser.extract),
    **dict.fromkeys(["br", "switch"], _Parser.branch),
    "ret": _Parser.returned,
    "unreachable": _Parser.nothing,
    "shufflevector": _Parser.shuffle,
    "getelementptr": _Parser.element_pointer,
    "alloca": _Parser.alloca,
    "phi": _Parser.phi,
    "call": _Parser.call,
}
