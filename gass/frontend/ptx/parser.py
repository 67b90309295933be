"""Parses PTX: a module's directives, declarations in nested scopes, and instructions.

The parser knows no opcodes. An instruction is a name and some operands, and whether that means
anything is found out when it is translated.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from typing import Final

from gass.frontend.emitter import constant
from gass.frontend.floats import float_value
from gass.frontend.ptx.lexer import END, Tokens, is_name
from gass.frontend.ptx.syntax import (
    NOUNROLL,
    Free,
    Instruction,
    Label,
    Not,
    Offset,
    Register,
    Routine,
    Storage,
    Term,
)
from gass.frontend.ptx.use import KINDS, FloatLiteral
from gass.ir.generic import bit_width, is_integer
from gass.limits import DATA_BYTES

_SPACES: Final = {
    **{f".{name}": name for name in ("reg", "global", "shared", "local", "param")},
    ".const": "constant",
}
_LINKAGES: Final = (".visible", ".extern", ".weak", ".common")
_COMPONENTS: Final = ("xyzw", "rgba")
_NUMBERED = re.compile(r"(.*?)(0|[1-9]\d*)")
_SELECTED = re.compile(r"(.*)\.([bh]\d+)")  # some bytes or halves, in a video instruction


@dataclass(slots=True)
class _Scope:
    names: dict[str, Term] = field(default_factory=dict)
    ranges: dict[str, tuple[str, int]] = field(default_factory=dict)
    """For `.reg .b32 %r<9>`, the type and the count. Each register is made when first named."""


@dataclass(slots=True)
class Unit:
    """One source file."""

    routines: dict[str, Routine] = field(default_factory=dict)
    exports: dict[str, Routine | Storage] = field(default_factory=dict)
    held_functions: list[str] = field(default_factory=list)
    """The names in initial values that are not those of variables."""
    architecture: tuple[str, int] | None = None
    """What `.target` names, and its token."""


class Parser:
    def __init__(self, tokens: Tokens, names: dict[str, Term] | None = None) -> None:
        self.tokens = tokens
        self._scopes = [_Scope(names or {})]
        self._labels: list[dict[str, Label]] = [{}]
        self._line = 0
        self._unit = Unit()
        self._all_rolled = False

    # Modules

    def module(self) -> Unit:
        tokens, unit = self.tokens, self._unit
        if tokens.peek() != ".version":
            raise tokens.unexpected("'.version'")
        while tokens.peek() is not END:
            word = tokens.next()
            linkage = word if word in _LINKAGES else ""
            word = tokens.next() if linkage else word
            if word in (".entry", ".func"):
                self._define(unit, self._routine(word == ".entry"), linkage)
            elif word in _SPACES:
                for declared in self._declarations(_SPACES[word], linkage == ".extern"):
                    if isinstance(declared, Storage) and linkage not in ("", ".extern"):
                        unit.exports[declared.name] = declared
            else:
                self._module_directive(unit, word)
        return unit

    def _module_directive(self, unit: Unit, word: str) -> None:
        tokens = self.tokens
        if word == ".version":
            tokens.next()
        elif word == ".target":
            unit.architecture = tokens.name(), tokens.at - 1
            while tokens.accept(","):
                tokens.name()
        elif word == ".address_size":
            if tokens.count() != 64:
                raise tokens.error("only 64-bit addresses are supported")
        elif word == ".pragma":
            self._all_rolled |= self._says_nounroll()
        elif not word.startswith((".file", ".section", ".loc")):
            raise tokens.error(f"'{word}' is not supported here")

    def _says_nounroll(self) -> bool:
        """Read the rest of a `.pragma`."""
        found = self.tokens.peek() == '"nounroll"'
        self.tokens.skip_statement()
        return found

    def _define(self, unit: Unit, routine: Routine | None, linkage: str) -> None:
        if routine is None:
            return
        if unit.routines.setdefault(routine.name, routine) is not routine:
            raise self.tokens.error(f"'{routine.name}' is defined twice", routine.token)
        if linkage:
            unit.exports[routine.name] = routine

    def _routine(self, is_kernel: bool) -> Routine | None:
        """A kernel or a function; None if it is only declared."""
        tokens = self.tokens
        self._open_scope()
        results = self._parameters()
        routine = Routine(tokens.name(), tokens, tokens.at - 1, is_kernel, results=results)
        routine.parameters = self._parameters()
        routine.rolled = self._all_rolled
        while tokens.peek()[0] == ".":
            if (directive := tokens.next()) == ".pragma":
                routine.rolled |= self._says_nounroll()
            numbers = routine.directives[directive] = []
            while tokens.peek().isdigit():
                numbers.append(tokens.count())
                tokens.accept(",")
        defined = not tokens.accept(";")
        if defined:
            tokens.expect("{")
            self._line = 0
            routine.body = self.statements("}")
            tokens.expect("}")
        self._close_scope()
        return routine if defined else None

    def _parameters(self) -> list[Register | Storage]:
        tokens, parameters = self.tokens, []
        if tokens.accept("(") and not tokens.accept(")"):
            while True:
                if tokens.peek() not in (".param", ".reg"):
                    raise tokens.unexpected("'.param'")
                space = _SPACES[tokens.next()]
                parameters += self._declarator(space, *self._element_type())
                if not tokens.accept(","):
                    break
            tokens.expect(")")
        return parameters

    # Declarations

    def _open_scope(self) -> None:
        self._scopes.append(_Scope())
        self._labels = [*self._labels, {}]  # a new list: each `Free` keeps the one that it saw

    def _close_scope(self) -> None:
        self._scopes.pop()
        self._labels = self._labels[:-1]

    def _element_type(self) -> tuple[str, int, int]:
        """The type, the vector length and the stated alignment."""
        tokens, kind, lanes, align, pointee = self.tokens, "", 1, 1, False
        while tokens.peek()[0] == ".":
            word = tokens.next()[1:]
            if word == "align":
                stated = tokens.count()
                if stated < 1 or stated & (stated - 1):
                    raise tokens.error("an alignment must be a power of two")
                align = align if pointee else stated
            elif word in ("v2", "v4"):
                lanes = int(word[1])
            elif word in KINDS:
                kind = KINDS[word]
            elif word == "ptr" or (pointee and f".{word}" in _SPACES):
                pointee = True
            else:
                raise tokens.error(f"'.{word}' is not supported in a declaration")
        if not kind:
            raise tokens.unexpected("a type")
        return kind, lanes, align

    def _declarations(self, space: str, external: bool = False) -> list[Register | Storage]:
        element, declared = self._element_type(), []
        while True:
            declared += self._declarator(space, *element, external)
            if not self.tokens.accept(","):
                self.tokens.expect(";")
                return declared

    def _declarator(
        self, space: str, kind: str, lanes: int, align: int, external: bool = False
    ) -> list[Register | Storage]:
        tokens, name = self.tokens, self.tokens.name()
        if space == "reg":
            return [*self._registers(name, kind, lanes)]
        extents = []
        while tokens.accept("["):
            extents.append(0 if tokens.peek() == "]" else max(tokens.integer(), 0))
            tokens.expect("]")
        element = lanes * -(-bit_width(kind) // 8)
        storage = Storage(name, space, element * math.prod(extents), max(align, element), external)
        storage.source = tokens.source
        self._scopes[-1].names[name] = storage
        if tokens.accept("="):
            if space not in ("global", "constant"):
                raise tokens.error(f"'{name}' cannot have an initial value")
            storage.data = bytearray()
            self._initialiser(storage, kind, extents + [lanes] * (lanes > 1))
            storage.size = len(storage.data)
        return [storage]

    def _registers(self, name: str, kind: str, lanes: int) -> list[Register]:
        scope = self._scopes[-1]
        if self.tokens.accept("<"):
            if lanes > 1:
                raise self.tokens.error("a range of vector registers is not supported")
            scope.ranges[name] = kind, self.tokens.count()
            self.tokens.expect(">")
            return []
        registers = [Register(kind) for _ in range(lanes)]
        scope.names[name] = registers[0] if lanes == 1 else [*registers]
        for letters in _COMPONENTS if lanes > 1 else ():
            scope.names.update({f"{name}.{c}": each for c, each in zip(letters, registers)})
        return registers

    def _initialiser(self, storage: Storage, kind: str, extents: list[int]) -> None:
        tokens, data, size = self.tokens, storage.data, -(-bit_width(kind) // 8)
        assert data is not None
        if not extents:
            data += self._initial_bits(storage, kind).to_bytes(size, "little")
            return
        end = len(data) + size * math.prod(extents)
        if end > DATA_BYTES:
            raise tokens.error(f"'{storage.name}' has over {DATA_BYTES} bytes of initial values")
        tokens.expect("{")
        while not tokens.accept("}"):
            self._initialiser(storage, kind, extents[1:] if tokens.peek() == "{" else [])
            if tokens.peek() != "}":
                tokens.expect(",")
        if extents[0] and len(data) > end:
            raise tokens.error(f"too many initial values for '{storage.name}'")
        data += bytes(max(end - len(data), 0))

    def _initial_bits(self, storage: Storage, kind: str) -> int:
        tokens = self.tokens
        if is_name(tokens.peek()):
            if kind != "i64":
                raise tokens.error("an address needs 64 bits", tokens.at)
            self._initial_address(storage, noted=True)
            return 0
        value = tokens.constant()
        if tokens.accept("("):  # `0xFF00(name)` is one byte of an address
            self._initial_address(storage, noted=value == 0xFF)
            tokens.expect(")")
            return 0
        if isinstance(value, FloatLiteral):
            if bit_width(value.bits.kind) == bit_width(kind):
                return value.bits.value
            value = float_value(value.bits.value, value.bits.kind)
        if isinstance(value, float) and is_integer(kind):
            raise tokens.error("expected an integer")
        return constant(value, kind).value

    def _initial_address(self, storage: Storage, noted: bool) -> None:
        tokens = self.tokens
        generic = tokens.accept("generic") and tokens.accept("(")
        name = tokens.name()
        target = self._lookup(name)
        if generic:
            tokens.expect(")")
        elif isinstance(target, Storage) and target.space != "global":
            raise tokens.error(f"only the generic address of '{name}' can be an initial value")
        addend = tokens.integer() if tokens.peek() in "+-" else 0
        if noted:
            at = len(storage.data or b"")
            storage.pointers.append((at, target if isinstance(target, Storage) else name, addend))
            self._unit.held_functions += [] if isinstance(target, Storage) else [name]

    # Statements

    def statements(self, closer: str) -> list[Instruction | Label]:
        tokens, depth = self.tokens, 0
        body: list[Instruction | Label] = []
        while depth or tokens.peek() != closer:
            start, word = tokens.at, tokens.next()
            if word == "{":
                depth += 1
                self._open_scope()
            elif word == "}" and depth:
                depth -= 1
                self._close_scope()
            elif word == ".pragma":
                if self._says_nounroll():
                    body.append(Instruction(NOUNROLL, [], None, start, self._line))
            elif word[0] == ".":
                self._body_directive(word)
            elif word == "@":
                guard = self._term()
                body.append(self._instruction(tokens.name(), guard, start))
            elif not is_name(word):
                if word != ";":
                    raise tokens.error(f"expected an instruction, not '{word}'")
            elif tokens.accept(":"):
                body += self._label(word)
            else:
                body.append(self._instruction(word, None, start))
        return body

    def _body_directive(self, word: str) -> None:
        if word in _SPACES:
            self._declarations(_SPACES[word])
        elif location := re.match(r"\.loc\s+\d+\s+(\d+)(?:.*inlined_at\s+\d+\s+(\d+))?", word):
            self._line = int(location[2] or location[1])
        else:
            raise self.tokens.error(f"'{word}' is not supported here")

    def _label(self, name: str) -> list[Label]:
        tokens, label = self.tokens, Label()
        if self._labels[-1].setdefault(name, label) is not label:
            raise tokens.error(f"the label '{name}' is defined twice", tokens.at - 2)
        if tokens.accept(".branchtargets"):
            label.targets = self._terms(";")
        elif tokens.peek() in (".callprototype", ".calltargets"):
            tokens.skip_statement()
        else:
            return [label]
        return []

    def _instruction(self, name: str, guard: Term, start: int) -> Instruction:
        while self.tokens.peek()[0] == "." and self.tokens.peek()[1:2].isalpha():
            name += self.tokens.next()  # white space may come before a modifier
        operands = self._terms(";")
        for index, operand in enumerate(operands[:3] if name[0] == "v" else ()):
            if isinstance(operand, Free) and (selected := _SELECTED.fullmatch(operand.name)):
                operands[index] = self._lookup(selected[1])
                name += f".{'dab'[index]}={selected[2]}"
        return Instruction(name, operands, guard, start, self._line)

    def _terms(self, closer: str) -> list[Term]:
        tokens = self.tokens
        terms: list[Term] = []
        while not tokens.accept(closer):
            if terms and not tokens.accept(","):
                raise tokens.unexpected(f"',' or '{closer}'")
            terms.append(self._term())
        return terms

    def _term(self) -> Term:
        tokens, token = self.tokens, self.tokens.peek()
        if is_name(token) and token != "WARP_SZ":
            term = self._lookup(tokens.next())
            if tokens.accept("|"):
                return [term, self._lookup(tokens.name())]
            return Offset(term, tokens.integer(), False) if tokens.peek() in "+-" else term
        if tokens.accept("["):
            return self._memory()
        if tokens.accept("{"):
            return self._terms("}")
        if token in "(!":
            tokens.next()
            if token == "!" and is_name(tokens.peek()):
                return Not(self._lookup(tokens.next()))
            if token == "(" and (is_name(tokens.peek()) or tokens.peek() == ")"):
                return self._terms(")")
            tokens.at -= 1
        return tokens.constant()

    def _memory(self) -> Offset:
        inner = self._term()
        rest = self._terms("]") if self.tokens.accept(",") else []
        if not rest:
            self.tokens.expect("]")
        coordinates = [x for term in rest for x in (term if isinstance(term, list) else [term])]
        base, offset = (inner.base, inner.offset) if isinstance(inner, Offset) else (inner, 0)
        return Offset(base, offset, True, coordinates)

    def _lookup(self, name: str) -> Term:
        for scope in reversed(self._scopes):
            if name in scope.names:
                return scope.names[name]
            if scope.ranges and (numbered := _NUMBERED.fullmatch(name)):
                kind, count = scope.ranges.get(numbered[1], ("", 0))
                if int(numbered[2]) < count:
                    return scope.names.setdefault(name, Register(kind))
        return None if name == "_" else Free(name, self._labels)
