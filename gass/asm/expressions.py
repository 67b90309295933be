"""Integer expressions. They are parsed as Python's but never run: only these operators apply."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Final

from gass.asm.source import Line

_MAX_LENGTH: Final = 200
_MAX_BITS: Final = 128

_UNARY: Final[dict[type, Callable[[int], int]]] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
}
_BINARY: Final[dict[type, Callable[[int, int], int]]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,  # `//` would start a comment
    ast.Mod: operator.mod,
    ast.LShift: lambda value, amount: value << min(amount, _MAX_BITS + 1),
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
# No strings, calls on attributes or numbers run into words: Python's parser warns about some.
_TOKENS: Final = re.compile(
    r"(?:(?:0[xX][0-9a-fA-F_]+|0[bB][01_]+|[0-9_]+|[A-Za-z]\w*|_\w+)\b|[-+*/%<>=!&|^~() \t])*+",
    re.ASCII,
)


class _Refused(Exception):
    """The arguments are the reason, and the index of the cause in the expression."""


def evaluate(line: Line, start: int, end: int, names: Mapping[str, int]) -> int:
    """The value of the expression in `line.text[start:end]`."""
    text = line.text[start:end].lstrip()
    try:
        return _value(_parse(text), names)
    except _Refused as refused:
        message, at = refused.args
        raise line.error(message, end - len(text) + at) from None


@lru_cache(maxsize=4096)
def _parse(text: str) -> ast.expr:
    if len(text) > _MAX_LENGTH:
        raise _Refused(f"an expression may have at most {_MAX_LENGTH} characters", 0)
    known = _TOKENS.match(text)
    if known and known.end() < len(text):
        raise _Refused("expected an integer expression", known.end())
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, MemoryError) as error:
        at = max((getattr(error, "offset", 0) or 0) - 1, 0)
        raise _Refused("expected an integer expression", at) from None


def _value(node: ast.expr, names: Mapping[str, int]) -> int:
    try:
        value = _compute(node, names)
    except (ZeroDivisionError, ValueError):
        raise _Refused("a division by zero, or a negative shift", node.col_offset) from None
    if value.bit_length() > _MAX_BITS:
        raise _Refused(f"this value has more than {_MAX_BITS} bits", node.col_offset)
    return int(value)


def _compute(node: ast.expr, names: Mapping[str, int]) -> int:
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name):
            if name not in names:
                raise _Refused(f"'{name}' is not a constant", node.col_offset)
            return names[name]
        case ast.UnaryOp(op, operand):
            return _UNARY[type(op)](_value(operand, names))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _BINARY:
            return _BINARY[type(op)](_value(left, names), _value(right, names))
        case ast.BoolOp(op, operands):
            decide = all if isinstance(op, ast.And) else any
            return decide(_value(operand, names) for operand in operands)
        case ast.IfExp(test, then, otherwise):
            return _value(then if _value(test, names) else otherwise, names)
    raise _Refused("only integers, constants and operators are allowed here", node.col_offset)
