"""Reduce each line of a kernel's body to a shape and up to four operands.

A name's operand is its number in a hash table, and so is a line's shape. A literal's operand is its
value, or for a float its 32 bits.
"""

from __future__ import annotations

from typing import Final, NamedTuple

import numpy as np

from gass.bulk.jit import Array, Record, new_record, step, sweep
from gass.bulk.text.recipes import FLOAT, INTEGER, MAX_OPERANDS, NAME, Outline, OutsideSubsetError

_MAX_SHAPES: Final = 4096
_LONGEST_SHAPE: Final = 256
_EXACT_DIGITS: Final = 15
_POWERS_OF_TEN: Final = np.array([float(10**n) for n in range(23)])
"""Those that a double holds exactly, so that one product or quotient is correctly rounded."""

_NEWLINE, _SPACE, _SLASH, _SEMICOLON, _MINUS, _PLUS, _DOT, _ZERO = b"\n /;-+.0"
_E, _F, _N, _X, _OPEN, _BRACKET = b"efnx(["
_LOWER_CASE: Final = 0x20
_NOT_HEX: Final = 16
_HEX: Final = np.array(
    [int(chr(c), 16) if chr(c) in "0123456789abcdefABCDEF" else _NOT_HEX for c in range(256)]
)

_OTHER, _BLANK, _WORD, _FORBIDDEN = range(4)


def _class_of(char: str) -> int:
    if char in " \t\r":
        return _BLANK
    if char in "?~" or not (char.isascii() and char.isprintable()):
        return _FORBIDDEN
    return _WORD if char.isalnum() or char in "_$.!#" else _OTHER


_CLASSES: Final = np.array([_class_of(chr(c)) for c in range(256)], np.int8)
_STATE: Final = np.dtype(
    [
        ("at", "i8"),
        ("statements", "i8"),
        ("counts", "i8", 2),  # of names and of shapes
        ("value", "i8"),  # the last literal
        ("double", "f8", 1),
        ("single", "f4", 1),
    ],
    align=True,
)
_NAMES, _SHAPES = range(2)


class Lines(NamedTuple):
    shapes: list[str]
    names: Array
    """Each name's span of the text. The kernel's arguments come first."""
    shape_of: Array
    operands: Array
    starts: Array
    """Where each statement is in the text."""


def lex(text: bytes, outline: Outline) -> Lines:
    most = text.count(b"\n", outline.start, outline.end) + 1
    most_names = most + len(outline.arguments)  # a line defines at most one
    names, shapes = np.empty((most_names + 1, 2), np.int64), np.empty((_MAX_SHAPES, 2), np.int64)
    names[: len(outline.arguments)] = np.reshape([a[:2] for a in outline.arguments], (-1, 2))
    pool = np.empty(_MAX_SHAPES * _LONGEST_SHAPE, np.uint8)
    columns = (
        np.empty(most, np.int16),
        np.empty((most, MAX_OPERANDS), np.int64),
        np.empty(most, int),
    )
    state = new_record(_STATE)
    state["at"] = outline.start
    # The body is followed by a line end, which stops every loop in the sweep.
    body = np.frombuffer(text, np.uint8)[: outline.end + 1]
    tables = _buckets(most_names), names, _buckets(_MAX_SHAPES), shapes, pool
    if not _sweep(state, body, outline.is_llvm, len(outline.arguments), *tables, *columns):
        raise refusal(text, int(state["at"]))
    name_count, shape_count = state["counts"]
    return Lines(
        [pool[start:end].tobytes().decode() for start, end in shapes[:shape_count]],
        names[:name_count],
        *(column[: state["statements"]] for column in columns),
    )


def refusal(text: bytes, at: int) -> OutsideSubsetError:
    """The error that quotes the line around `at`."""
    start = text.rfind(b"\n", 0, at) + 1
    line = text[start : start + 200].partition(b"\n")[0].decode(errors="replace")
    number = text.count(b"\n", 0, start) + 1
    return OutsideSubsetError(f"line {number} is not in the subset: {' '.join(line.split())[:70]}")


def _buckets(entries: int) -> Array:
    return np.zeros(2 << entries.bit_length(), np.int32)


@sweep
def _sweep(
    s: Record,
    text: Array,
    is_llvm: bool,
    arguments: int,
    name_buckets: Array,
    names: Array,
    shape_buckets: Array,
    shapes: Array,
    pool: Array,
    shape_of: Array,
    operands: Array,
    starts: Array,
) -> bool:
    """False if it stopped, at `s.at`, on something that it cannot read."""
    for index in range(arguments):
        if _intern(s, _NAMES, name_buckets, names, text, names[index, 0], names[index, 1]) != index:
            return False
    kept = 0  # the pool holds the shapes so far, and after them this line's
    while s.at < len(text):
        starts[s.statements] = at = s.at
        end, count = kept, 0
        while text[at] != _NEWLINE:
            char = text[at]
            kind = _CLASSES[char]
            if char == _SEMICOLON if is_llvm else char == _SLASH and text[at + 1] == _SLASH:
                while text[at] != _NEWLINE:
                    at += 1
                break
            if kind == _BLANK:
                if end > kept and pool[end - 1] != _SPACE:
                    pool[end] = _SPACE
                    end += 1
                at += 1
                continue

            after, mark, dotted = at + 1, 0, False
            if kind == _WORD or char == NAME or char == _MINUS:  # noqa: SIM109
                while _CLASSES[text[after]] == _WORD:
                    dotted |= text[after] == _DOT
                    after += 1
            if char == NAME and after > at + 1 and (is_llvm or not dotted):
                mark, s.value = NAME, _intern(s, _NAMES, name_buckets, names, text, at, after)
                if s.value < 0:
                    return False
            elif _HEX[text[at + (char == _MINUS)]] < 10 and not _is_attribute(pool, kept, end):
                mark, after = _literal(s, text, at, is_llvm)
                if not mark or _CLASSES[text[after]] == _WORD:
                    return False
            elif kind == _FORBIDDEN or (char == NAME and not dotted):
                return False

            if end - kept + after - at >= _LONGEST_SHAPE - 1 or (mark and count == MAX_OPERANDS):
                return False
            if mark:
                operands[s.statements, count], pool[end] = s.value, mark
                count += 1
                end += 1
            else:
                for position in range(at, after):
                    pool[end] = text[position]
                    end += 1
            at = after

        end -= end > kept and pool[end - 1] == _SPACE
        if end > kept:
            known = s.counts[_SHAPES]
            shape = _intern(s, _SHAPES, shape_buckets, shapes, pool, kept, end)
            if shape < 0:
                return False
            shape_of[s.statements] = shape
            s.statements += 1
            if shape == known:
                kept = end
        s.at = at + 1
        if s.statements == len(starts):
            break
    return True


@step
def _is_attribute(pool: Array, start: int, end: int) -> bool:
    """Whether a number here belongs to the shape: `align 4`, `addrspace(1)` or `[4 x i8]`."""
    if end - start < 2:
        return False
    last = pool[end - 1]
    return bool(last == _OPEN or last == _BRACKET or (last == _SPACE and pool[end - 2] == _N))  # noqa: SIM109


@step
def _intern(
    s: Record, table: int, buckets: Array, spans: Array, text: Array, start: int, end: int
) -> int:
    """The number of the string `text[start:end]`, or -1 if it is new and the table is full."""
    digest = 0
    for at in range(start, end):
        digest = digest * 131 + text[at]
    bucket = digest * 0x1E3779B97F4A7C15 >> 32 & len(buckets) - 1
    while buckets[bucket]:
        entry: int = buckets[bucket] - 1
        other, same = spans[entry, 0], 0
        if spans[entry, 1] - other == end - start:
            while start + same < end and text[start + same] == text[other + same]:
                same += 1
            if start + same == end:
                return entry
        bucket = bucket + 1 & len(buckets) - 1
    entry = int(s.counts[table])
    if entry + 1 == len(spans):
        return -1
    spans[entry, 0], spans[entry, 1] = start, end
    buckets[bucket] = s.counts[table] = entry + 1
    return entry


@step
def _digits(text: Array, at: int, base: int, value: int) -> tuple[int, int]:
    """`value` with the digits from `at` on appended to it, and where they end."""
    while _HEX[text[at]] < base:
        value = value * base + _HEX[text[at]]
        at += 1
    return value, at


@step
def _literal(s: Record, text: Array, start: int, is_llvm: bool) -> tuple[int, int]:
    """Read a number into `s.value`. Returns its mark, or 0 if it is not understood, and its end."""
    negative = text[start] == _MINUS
    start += negative
    prefix = text[start + 1] | _LOWER_CASE if text[start] == _ZERO else 0
    if prefix == _X or prefix == _F:  # noqa: SIM109
        s.value, end = _digits(text, start + 2, 16, 0)
        length = end - start - 2
        if negative or (is_llvm and (prefix == _F or length != 16)):
            return 0, end
        if is_llvm:
            s.double.view(np.int64)[0] = s.value
            return _narrow(s), end
        if prefix == _F:
            return (FLOAT if length == 8 else 0), end
        return (INTEGER if 0 < length <= 8 else 0), end

    value, end = _digits(text, start, 10, 0)
    if text[end] != _DOT:
        s.value = -value if negative else value
        is_octal = text[start] == _ZERO and end > start + 1
        fits = end - start <= _EXACT_DIGITS and -(1 << 31) <= s.value < 1 << 32
        return (INTEGER if fits and not is_octal else 0), end

    point = end
    value, end = _digits(text, point + 1, 10, value)
    exponent, exact = point + 1 - end, end - start - 1 <= _EXACT_DIGITS
    if text[end] == _E and (text[end + 1] == _MINUS or text[end + 1] == _PLUS):
        power, after = _digits(text, end + 2, 10, 0)
        exponent += -power if text[end + 1] == _MINUS else power
        exact &= end + 2 < after <= end + 5
        end = after
    if not (is_llvm and exact and abs(exponent) < len(_POWERS_OF_TEN)):
        return 0, end
    scale = _POWERS_OF_TEN[abs(exponent)]
    size = value / scale if exponent < 0 else value * scale
    s.double[0] = -size if negative else size
    return _narrow(s), end


@step
def _narrow(s: Record) -> int:
    """LLVM writes a float as the double of the same value. No NaN passes this test."""
    s.single[0] = s.double[0]
    s.value = s.single.view(np.int32)[0]
    return FLOAT if s.single[0] == s.double[0] else 0
