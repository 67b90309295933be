"""PTX's literals and constant expressions.

Integers have 64 bits and wrap. They are signed or unsigned much as in C, but `~` and `%` always
work on unsigned ones, and `?:` leaves its choice's type alone, as ptxas does.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Final

from gass.float_bits import float_value
from gass.frontend.ptx.lexer import Tokens
from gass.frontend.ptx.use import FloatLiteral
from gass.ir.generic import bit_width, signed
from gass.isa.operands import Imm
from gass.isa.target import WARP_SIZE

Constant = int | float | FloatLiteral

_MASK: Final = (1 << 64) - 1


class _Unsigned(int):
    """A `.u64`. A plain `int` is an `.s64`."""


def _wrapped(value: Any, unsigned: bool) -> int:
    return _Unsigned(value & _MASK) if unsigned else signed(value & _MASK, 64)


def _arithmetic(compute: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """`compute`, after the usual conversions. A comparison gives a signed 0 or 1."""

    def converted(a: Any, b: Any) -> Any:
        unsigned = isinstance(a, _Unsigned) or isinstance(b, _Unsigned)
        value = compute(a & _MASK, b & _MASK) if unsigned else compute(a, b)
        if isinstance(value, float):
            return value
        return _wrapped(value, unsigned and not isinstance(value, bool))

    return converted


def _quotient(a: Any, b: Any) -> Any:
    if isinstance(a, float) or isinstance(b, float):
        return a / b
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


def _negated(a: Any) -> Any:
    if isinstance(a, FloatLiteral):
        return FloatLiteral(Imm(a.bits.value ^ 1 << bit_width(a.bits.kind) - 1, a.bits.kind))
    return -a if isinstance(a, float) else _wrapped(-a, isinstance(a, _Unsigned))


def _level(*rows: tuple[str, Callable[[Any, Any], Any]]) -> dict[str, Callable[[Any, Any], Any]]:
    return {sign: _arithmetic(compute) for sign, compute in rows}


_LEVELS: Final[list[dict[str, Callable[[Any, Any], Any]]]] = [
    _level(("||", lambda a, b: bool(a or b))),
    _level(("&&", lambda a, b: bool(a and b))),
    _level(("|", operator.or_)),
    _level(("^", operator.xor)),
    _level(("&", operator.and_)),
    _level(("==", operator.eq), ("!=", operator.ne)),
    _level(("<", operator.lt), (">", operator.gt), ("<=", operator.le), (">=", operator.ge)),
    {
        "<<": lambda a, b: _wrapped(a << (b & 63), isinstance(a, _Unsigned)),
        ">>": lambda a, b: _wrapped(a >> (b & 63), isinstance(a, _Unsigned)),
    },
    _level(("+", operator.add), ("-", operator.sub)),
    _level(("*", operator.mul), ("/", _quotient))
    | {"%": lambda a, b: _Unsigned((a & _MASK) % (b & _MASK))},
]
_BINARY: Final = {sign: (n, do) for n, level in enumerate(_LEVELS) for sign, do in level.items()}
_UNARY: Final[dict[str, Callable[[Any], Any]]] = {
    "-": _negated,
    "+": lambda a: a,
    "~": lambda a: _wrapped(~a, True),
    "!": lambda a: int(not a & _MASK),
}
_ENDS: Final = frozenset(",;]}")
_CASTS: Final = {".s64": False, ".u64": True}


def widened(value: int) -> int:
    """An integer for a `.b128`, whose upper half it leaves zero."""
    return value & _MASK


def read_count(tokens: Tokens) -> int:
    """One integer literal, in any base. Declarations and directives take no expressions."""
    try:
        value = _literal(tokens.peek())
    except ValueError:
        value = 0.0
    if not isinstance(value, int):
        raise tokens.unexpected("a number")
    tokens.next()
    return int(value)


def read_integer(tokens: Tokens) -> int:
    """An expression, as a signed offset."""
    value = read_constant(tokens)
    if not isinstance(value, int):
        raise tokens.error("expected an integer")
    return _wrapped(value, False)


def read_constant(tokens: Tokens) -> Constant:
    try:
        if tokens.peek_second() in _ENDS and tokens.peek().isdigit():  # most are this plain
            value: Constant = _literal(tokens.next())
        else:
            value = _conditional(tokens)
    except (TypeError, ValueError, ArithmeticError, RecursionError):
        raise tokens.error("this constant is malformed") from None
    return int(value) if isinstance(value, int) else value


def _conditional(tokens: Tokens) -> Any:
    value = _binary(tokens, 0)
    if not tokens.accept("?"):
        return value
    yes = _conditional(tokens)
    tokens.expect(":")
    no = _conditional(tokens)
    return yes if value & _MASK else no


def _binary(tokens: Tokens, least: int) -> Any:
    value = _unary(tokens)
    while tokens.peek() in _BINARY and _BINARY[tokens.peek()][0] >= least:
        level, compute = _BINARY[tokens.next()]
        value = compute(_numeric(value), _numeric(_binary(tokens, level + 1)))
    return value


def _numeric(value: Any) -> Any:
    """A double's bits count as its value. A single's may not stand in an expression."""
    if not isinstance(value, FloatLiteral):
        return value
    if value.bits.kind != "f64":
        raise TypeError
    return float_value(value.bits.value, "f64")


def _unary(tokens: Tokens) -> Any:
    token = tokens.next()
    if token in _UNARY:
        return _UNARY[token](_unary(tokens))
    if token == "(":
        if tokens.peek() in _CASTS:
            unsigned = _CASTS[tokens.next()]
            tokens.expect(")")
            return _wrapped(_unary(tokens), unsigned)
        value = _conditional(tokens)
        tokens.expect(")")
        return value
    if not (token.lstrip(".")[:1].isdigit() or token == "WARP_SZ"):
        raise tokens.error(f"expected an operand, not '{token}'")
    return _literal(token)


@lru_cache(maxsize=4096)
def _literal(token: str) -> Constant:
    if token == "WARP_SZ":
        return WARP_SIZE
    text = token.removesuffix("U").lower()
    if text.isdigit():
        value = int(text, 8 if text[0] == "0" else 10)
    elif text[:2] in ("0x", "0b"):
        value = int(text, 0)
    elif (text[:2], len(text)) in (("0f", 10), ("0d", 18)):
        return FloatLiteral(Imm(int(text[2:], 16), "f32" if text[1] == "f" else "f64"))
    else:
        return float(text)
    return _Unsigned(value & _MASK) if token[-1] == "U" or value >> 63 else value
