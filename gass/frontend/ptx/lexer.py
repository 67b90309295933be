"""PTX's tokens, and the constant expressions that they make.

Tokens are bare strings. Only an error needs a position, and finds it by scanning again.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from itertools import islice
from typing import Any, Final

from gass.errors import SourceError
from gass.frontend.ptx.use import FloatLiteral
from gass.isa.operands import Imm
from gass.limits import DIGITS

END: Final = "the end of the text"

_COMMENT = re.compile(r'"[^"\n]*"|(//.*|/\*(?s:.*?)\*/)')
_LONG_NUMBER = re.compile(rf"(?<![0-9a-fA-F])[0-9a-fA-F]{{{DIGITS + 1}}}")
_TOKEN = re.compile(
    r"""  [A-Za-z_$%][\w$]*(?:\.\w+(?:::\w+)*)*       # a name, or an opcode with its modifiers
        | [,;\[\]{}()]
        | \.(?:loc|file)[ \t].*                       # these end with their line
        | \.section\s[^{]*\{[^}]*\}                   # debug data
        | 0[xXfFdDbB][0-9A-Fa-f]+U? | (?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?U?
        | \.\w+(?:::\w+)* | "[^"\n]*" | << | >> | [<>=!]= | && | \|\| | \S""",
    re.VERBOSE,
)


def _quotient(a: Any, b: Any) -> Any:
    if isinstance(a, float) or isinstance(b, float):
        return a / b
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


_LEVELS: Final[list[dict[str, Callable[[Any, Any], Any]]]] = [
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    {"<<": lambda a, b: a << (b & 63), ">>": lambda a, b: a >> (b & 63)},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _quotient, "%": operator.mod},
]
_BINARY: Final = {sign: (n, do) for n, level in enumerate(_LEVELS) for sign, do in level.items()}
_UNARY: Final[dict[str, Callable[[Any], Any]]] = {
    "-": operator.neg,
    "+": operator.pos,
    "~": operator.invert,
    "!": operator.not_,
}


def is_name(token: str) -> bool:
    return (token[0].isalpha() or token[0] in "_$%") and token is not END


class Tokens:
    """A cursor on one source."""

    def __init__(self, text: str, source: int = 0) -> None:
        self.source = source
        self._text = _COMMENT.sub(lambda m: re.sub(".", " ", m[0]) if m[1] else m[0], text)
        self._tokens: list[str] = [*_TOKEN.findall(self._text), END]
        self.at = 0
        if max(map(len, self._tokens)) > DIGITS:
            for at, token in enumerate(self._tokens):
                if _LONG_NUMBER.search(token):
                    raise self.error(f"a number may have at most {DIGITS} digits", at)

    def error(self, message: str, token: int | None = None) -> SourceError:
        """An error at a token: by default, the last one taken."""
        index = max(self.at - 1, 0) if token is None else token
        found = next(islice(_TOKEN.finditer(self._text), index, None), None)
        offset = found.start() if found else len(self._text.rstrip())
        line, column = self._text.count("\n", 0, offset), offset - self._text.rfind("\n", 0, offset)
        return SourceError(message, self.source, line + 1, column)

    def peek(self) -> str:
        return self._tokens[self.at]

    def next(self) -> str:
        token = self._tokens[self.at]
        if token is END:
            raise self.error("the text ends too soon", self.at)
        self.at += 1
        return token

    def accept(self, token: str) -> bool:
        found = self._tokens[self.at] == token
        self.at += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(f"'{token}'")

    def unexpected(self, wanted: str) -> SourceError:
        found = self.peek()
        return self.error(f"expected {wanted}, not {END if found is END else repr(found)}", self.at)

    def name(self) -> str:
        if not is_name(self.peek()):
            raise self.unexpected("a name")
        return self.next()

    def skip_statement(self) -> None:
        while self.next() != ";":
            pass

    # Constant expressions

    def count(self) -> int:
        if not self.peek().isdecimal():
            raise self.unexpected("a number")
        return int(self.next())

    def integer(self) -> int:
        value = self.constant()
        if not isinstance(value, int):
            raise self.error("expected an integer")
        return value

    def constant(self) -> int | float | FloatLiteral:
        try:
            value: int | float | FloatLiteral = self._binary(0)
            if self.accept("?"):
                yes = self.constant()
                self.expect(":")
                no = self.constant()
                value = yes if value else no
        except (TypeError, ValueError, ArithmeticError, RecursionError):
            raise self.error("this constant is malformed") from None
        return value

    def _binary(self, least: int) -> Any:
        value = self._primary()
        while self.peek() in _BINARY and _BINARY[self.peek()][0] >= least:
            level, compute = _BINARY[self.next()]
            other = self._binary(level + 1)
            if isinstance(value, FloatLiteral) or isinstance(other, FloatLiteral):
                raise TypeError
            value = compute(value, other)
        return value

    def _primary(self) -> Any:
        token = self.next()
        if token in _UNARY:
            value = self._primary()
            if token == "-" and isinstance(value, FloatLiteral):
                bits = value.bits
                return FloatLiteral(Imm(bits.value ^ 1 << int(bits.kind[1:]) - 1, bits.kind))
            return _UNARY[token](value)
        if token == "(":
            value = self.constant()
            self.expect(")")
            return value
        if token == "WARP_SZ":
            return 32
        if not token.lstrip(".")[:1].isdigit():
            raise self.error(f"expected an operand, not '{token}'")
        return _number(token.lower().removesuffix("u"))


def _number(text: str) -> int | float | FloatLiteral:
    if (text[:2], len(text)) in (("0f", 10), ("0d", 18)):
        return FloatLiteral(Imm(int(text[2:], 16), "f32" if text[1] == "f" else "f64"))
    if text[:2] in ("0x", "0b"):
        return int(text, 0)
    return int(text, 8 if text[0] == "0" else 10) if text.isdigit() else float(text)
