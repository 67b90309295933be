"""The oracle's text without the type `bfloat`, for which LLVM's x86 code is often wrong.

A bfloat is kept as an i16. Whatever computes with one does so in a float, of which it is the high
half, and rounds the result. A float has over twice the digits, so rounding twice does no harm.
"""

from __future__ import annotations

import re
import struct
from itertools import count
from typing import Final

_MOVES: Final = re.compile(
    r"(%\S+ = )?(alloca|load|store|select|freeze|bitcast|(insert|extract)element|shufflevector) "
)
_TYPE: Final = r"<\d x bfloat>|bfloat"
_NUMBER: Final = r"-?\d+\.\d+"
_VALUE: Final = rf"%[\w.]+|(?:bitcast|splat) \([^()]*\)|<bfloat [^<>]*>|{_NUMBER}"
_OPERANDS: Final = re.compile(rf"({_TYPE}) ({_VALUE})(?:, ({_VALUE}))?")
_RESULT: Final = re.compile(
    rf" to ({_TYPE})$|^(?:call|fneg|fadd|fsub|fmul|fdiv|frem) (?:contract )?({_TYPE}) "
)
_NO_CAST: Final = re.compile(r"^(?:fpext|fptrunc)(?= (<\d x float>|float) .* to \1$)")


def without_bfloats(text: str) -> str:
    lines = text.split("\n")
    return "\n".join(_lowered(line) if "bfloat" in line else line for line in lines)


def _as_bits(text: str) -> str:
    def bits(match: re.Match[str]) -> str:
        return f"i16 {struct.unpack('<2H', struct.pack('<f', float(match[1])))[1]}"

    return re.sub(rf"bfloat ({_NUMBER})", bits, text).replace("bfloat", "i16")


def _lowered(line: str) -> str:
    if _MOVES.match(line):
        return _as_bits(line)
    name, _, code = line.partition(" = ")
    lines: list[str] = []
    numbers = count()

    def emit(step: str) -> str:
        lines.append(f"{(made := f'{name}.{next(numbers)}')} = {step}")
        return made

    def widen(match: re.Match[str]) -> str:
        type_, *values = filter(None, match.groups())
        word, wide = _like(type_, "i32"), _like(type_, "float")
        for at, value in enumerate(values):
            low = emit(f"zext {_as_bits(f'{type_} {value}')} to {word}")
            high = emit(f"shl {word} {low}, {_each(type_, 16)}")
            values[at] = emit(f"bitcast {word} {high} to {wide}")
        return f"{wide} {', '.join(values)}"

    result = _RESULT.search(code)
    code = _NO_CAST.sub("bitcast", _OPERANDS.sub(widen, code).replace("bfloat", "float"))
    if result:
        type_, exact = result[1] or result[2], emit(code)
        word, wide = _like(type_, "i32"), _like(type_, "float")
        bits = emit(f"bitcast {wide} {exact} to {word}")
        kept = emit(f"lshr {word} {bits}, {_each(type_, 16)}")
        parity = emit(f"and {word} {kept}, {_each(type_, 1)}")
        half = emit(f"add {word} {parity}, {_each(type_, 0x7FFF)}")
        raised = emit(f"add {word} {bits}, {half}")
        rounded = emit(f"lshr {word} {raised}, {_each(type_, 16)}")
        is_nan = f"{_like(type_, 'i1')} {emit(f'fcmp uno {wide} {exact}, {exact}')}"
        chosen = emit(f"select {is_nan}, {word} {_each(type_, 0x7FFF)}, {word} {rounded}")
        code = f"trunc {word} {chosen} to {_like(type_, 'i16')}"
    return "\n".join([*lines, f"{name} = {code}"])


def _like(type_: str, lane: str) -> str:
    return type_.replace("bfloat", lane)


def _each(type_: str, number: int) -> str:
    return str(number) if type_ == "bfloat" else f"splat (i32 {number})"
