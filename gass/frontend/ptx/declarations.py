"""Parses declarations of registers, variables and parameters, and their initial values."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Final

from gass.float_bits import float_value
from gass.frontend.emitter import constant
from gass.frontend.ptx.constants import Constant, read_constant, read_count, read_integer, widened
from gass.frontend.ptx.lexer import Tokens, is_directive, is_name
from gass.frontend.ptx.scopes import Scopes
from gass.frontend.ptx.syntax import InitialAddress, Register, Storage, Term
from gass.frontend.ptx.use import KINDS, FloatLiteral
from gass.ir.generic import bit_width, is_integer
from gass.limits import DATA_BYTES, VALUE_SCALARS

_SPACES: Final = {
    **{f".{name}": name for name in ("reg", "global", "shared", "local", "param")},
    ".const": "constant",
}
STARTS: Final = frozenset({*_SPACES, ".align", ".attribute", ".tex"})
"""The words that can start a declaration."""
_OPAQUE: Final = (".tex", ".texref", ".samplerref", ".surfref")
_BYTE_MASKS: Final = {0xFF << 8 * byte: byte for byte in range(8)}


@dataclass(slots=True)
class _Type:
    """All that stands before the first name."""

    linkage: str = ""
    space: str = ""
    kind: str = ""
    lanes: int = 1
    align: int = 1
    managed: bool = False


class Declarations:
    def __init__(self, tokens: Tokens, scopes: Scopes) -> None:
        self._tokens, self._scopes = tokens, scopes
        self.held_functions: list[str] = []
        """The names in initial values that are not those of variables."""

    def statement(self, linkage: str = "") -> list[Term]:
        """Declare all up to the semicolon."""
        type_, declared = self._type(linkage), []
        more = self._tokens.peek() != ";"
        while more:
            declared += self._declarator(type_)
            more = self._tokens.accept(",")
        self._tokens.expect(";")
        return declared

    def parameters(self) -> list[Term]:
        """A list in parentheses, if there is one. A prototype's may repeat a name."""
        tokens, parameters = self._tokens, []
        if tokens.accept("(") and not tokens.accept(")"):
            while True:
                start, type_ = tokens.at, self._type()
                if type_.space not in ("param", "reg"):
                    raise tokens.error("a parameter must be .param or .reg", start)
                parameters.append(self._single(tokens.name(), type_, may_repeat=True))
                if not tokens.accept(","):
                    break
            tokens.expect(")")
        return parameters

    def _type(self, linkage: str = "") -> _Type:
        tokens, type_ = self._tokens, _Type(linkage)
        while not type_.kind and is_directive(word := tokens.peek()):
            tokens.next()
            if word == ".align":
                type_.align = max(type_.align, self._alignment())
            elif word == ".attribute":
                type_.managed |= "managed" in self.attributes("managed")
            elif word in (".v2", ".v4"):
                type_.lanes = int(word[2])
            elif word in _SPACES and not type_.space:
                type_.space = _SPACES[word]
            elif word[1:] in KINDS:
                type_.kind = KINDS[word[1:]]
            elif word in _OPAQUE:
                raise tokens.error(f"textures and surfaces are not supported ('{word}')")
            else:
                raise tokens.error(f"'{word}' is not supported in a declaration")
        if not type_.space or not type_.kind:
            raise tokens.unexpected("a type" if type_.space else "a state space")
        if type_.managed and type_.space != "global":
            raise tokens.error("only a .global variable can be managed")
        if type_.space == "param":
            self._pointee()
        return type_

    def _pointee(self) -> None:
        """After a parameter's type come hints about what it points to, even with no `.ptr`."""
        tokens = self._tokens
        if tokens.accept(".ptr") and tokens.peek() in _SPACES:
            tokens.next()
        if tokens.accept(".align"):
            self._alignment()

    def _alignment(self) -> int:
        if (align := read_count(self._tokens)).bit_count() != 1:
            raise self._tokens.error("an alignment must be a power of two")
        return align

    def attributes(self, *known: str) -> list[str]:
        """The list after `.attribute`."""
        tokens = self._tokens
        found: list[str] = []
        tokens.expect("(")
        while not found or tokens.accept(","):
            if (word := tokens.next())[1:] not in known:
                raise tokens.error(f"the attribute '{word}' is not supported")
            found.append(word[1:])
        tokens.expect(")")
        return found

    def _declarator(self, type_: _Type) -> list[Term]:
        tokens, name = self._tokens, self._tokens.name()
        if not tokens.accept("<"):
            return [self._single(name, type_)]
        count = read_count(tokens)
        tokens.expect(">")
        self._scopes.declare_range(name, count, partial(self._make, type_, []))
        if type_.space == "reg":
            return []
        if count > VALUE_SCALARS:
            raise tokens.error(f"a range may have at most {VALUE_SCALARS} variables")
        return [self._scopes.lookup(f"{name}{number}") for number in range(count)]

    def _single(self, name: str, type_: _Type, may_repeat: bool = False) -> Term:
        tokens, named_at, extents = self._tokens, self._tokens.at - 1, []
        while type_.space != "reg" and tokens.accept("["):
            extents.append(0 if tokens.peek() == "]" else max(read_integer(tokens), 0))
            tokens.expect("]")
        declared = self._make(type_, extents, name)
        earlier = self._scopes.declare(name, declared)
        if earlier is not declared and not (
            may_repeat or any(map(_is_external, (earlier, declared)))
        ):
            raise tokens.error(f"'{name}' is defined twice", named_at)
        if tokens.accept("="):
            initialisable = type_.space in ("global", "constant") and type_.linkage != ".extern"
            if not (initialisable and isinstance(declared, Storage)):
                raise tokens.error(f"'{name}' cannot have an initial value")
            data = declared.data = bytearray()
            self._initialiser(declared, data, extents + [type_.lanes] * (type_.lanes > 1))
            declared.size = len(data)
        return declared

    def _make(self, type_: _Type, extents: list[int], name: str) -> Term:
        if type_.space == "reg":
            if type_.lanes == 1:
                return Register(type_.kind)
            return [Register(type_.kind) for _ in range(type_.lanes)]
        storage = Storage(name, type_.space, type_.kind, linkage=type_.linkage)
        element = type_.lanes * storage.scalar_bytes
        storage.size, storage.align = element * math.prod(extents), max(type_.align, element)
        storage.managed, storage.source = type_.managed, self._tokens.source
        return storage

    # Initial values

    def _initialiser(self, storage: Storage, data: bytearray, extents: list[int]) -> None:
        """As in C, what a pair of braces leaves out is zero."""
        tokens, size = self._tokens, storage.scalar_bytes
        if not extents:
            data += self._initial_bits(storage, len(data)).to_bytes(size, "little")
            return
        end = len(data) + size * math.prod(extents)
        if end > DATA_BYTES:
            raise tokens.error(f"'{storage.name}' has over {DATA_BYTES} bytes of initial values")
        tokens.expect("{")
        while not tokens.accept("}"):
            self._initialiser(storage, data, extents[1:] if tokens.peek() == "{" else [])
            if tokens.peek() != "}":
                tokens.expect(",")
        if extents[0] and len(data) > end:
            raise tokens.error(f"too many initial values for '{storage.name}'")
        data += bytes(max(end - len(data), 0))

    def _initial_bits(self, storage: Storage, at: int) -> int:
        tokens = self._tokens
        if is_name(tokens.peek()):
            if storage.kind not in ("i32", "i64"):
                raise tokens.error("an address needs 32 or 64 bits", tokens.at)
            self._initial_address(storage, at, range(storage.scalar_bytes))
            return 0
        value = read_constant(tokens)
        if not tokens.accept("("):
            return self._bits(value, storage.kind)
        # `0xFF00(x)` is the second byte of x.
        if not isinstance(value, int) or value not in _BYTE_MASKS:
            raise tokens.error("a mask must pick one whole byte", tokens.at - 2)
        byte, bits = _BYTE_MASKS[value], 0
        if is_name(tokens.peek()):
            self._initial_address(storage, at, range(byte, byte + 1))
        else:
            bits = read_integer(tokens) >> 8 * byte & 0xFF
        tokens.expect(")")
        return bits

    def _bits(self, value: Constant, kind: str) -> int:
        if isinstance(value, FloatLiteral):
            if bit_width(value.bits.kind) == bit_width(kind):
                return value.bits.value
            value = float_value(value.bits.value, value.bits.kind)
        if isinstance(value, float) and is_integer(kind):
            if kind not in ("i32", "i64"):
                raise self._tokens.error("expected an integer")
            kind = kind.replace("i", "f")
        return constant(
            widened(value) if kind == "i128" and isinstance(value, int) else value, kind
        ).value

    def _initial_address(self, storage: Storage, at: int, wanted: range) -> None:
        tokens = self._tokens
        name = tokens.name()
        if generic := name == "generic" and tokens.accept("("):
            name = tokens.name()
            tokens.expect(")")
        pointee = found if isinstance(found := self._scopes.lookup(name), Storage) else name
        if isinstance(pointee, str):
            self.held_functions.append(name)
        elif pointee.space not in ("global", "constant"):
            raise tokens.error(f"the address of '{name}' cannot be an initial value")
        addend = read_integer(tokens) if tokens.peek() in ("+", "-") else 0
        storage.addresses.append(InitialAddress(at, pointee, addend, generic, wanted))


def _is_external(term: Term) -> bool:
    return isinstance(term, Storage) and term.linkage == ".extern"
