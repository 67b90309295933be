"""Reduce each line of a kernel's body to a shape and up to four operands.

A name's operand is its number in a hash table, and so is a line's shape. A literal's operand is its
value, or for a float its 32 bits.
"""

from __future__ import annotations

from typing import Any, Final, NamedTuple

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

_LETTER, _DIGIT, _PUNCTUATION, _BLANK, _TAB, _SPECIAL, _FORBIDDEN, _OPERAND = range(8)


def _class_of(char: str) -> int:
    for kind, members in {_BLANK: " ", _TAB: "\t\r", _SPECIAL: "\n%-;/", _FORBIDDEN: "?~"}.items():
        if char in members:
            return kind
    if not (char.isascii() and char.isprintable()):
        return _FORBIDDEN
    if char.isdigit():
        return _DIGIT
    return _LETTER if char.isalpha() or char in "_$.!#" else _PUNCTUATION


_CLASSES: Final = np.array([_class_of(chr(c)) for c in range(256)], np.int8)
_IS_COPIED: Final = np.zeros((_OPERAND + 1, _OPERAND + 1), bool)
"""By the classes of the previous character and of this one: whether it just joins the shape."""
_IS_COPIED[:, [_LETTER, _PUNCTUATION, _BLANK]] = _IS_COPIED[[_LETTER, _DIGIT], _DIGIT] = True
_IS_COPIED[_BLANK, _BLANK] = False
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
    most = text.count(b"\n", outline.start, outline.end) + 1  # with the line end after the body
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
        starts[s.statements] = s.at
        at, end = _scan_line(s, text, is_llvm, name_buckets, names, pool, kept, operands)
        if at < 0:
            return False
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
    return True


@step
def _scan_line(
    s: Record,
    text: Array,
    is_llvm: bool,
    buckets: Array,
    names: Array,
    pool: Array,
    start: int,
    operands: Array,
) -> tuple[int, int]:
    """Put a line's shape in the pool. Returns where the line ends, or -1, and the shape's end."""
    at, end, count = s.at, start, 0
    previous = _BLANK
    while end < start + _LONGEST_SHAPE:
        char = _byte(text, at)
        kind = _CLASSES[char]
        if _IS_COPIED[np.uint8(previous), np.uint8(kind)]:
            pool[np.uint64(end)], previous = char, kind
            at, end = at + 1, end + 1
            continue

        mark, after = char, at + 1
        if char == _SEMICOLON if is_llvm else char == _SLASH and text[after] == _SLASH:
            while _byte(text, at) != _NEWLINE:
                at += 1
            return at, end
        if char == _NEWLINE:
            return at, end
        if kind == _BLANK or kind == _TAB:  # noqa: SIM109
            if previous == _BLANK:
                at += 1
                continue
            mark, kind = _SPACE, _BLANK
        elif char == NAME:
            while _CLASSES[_byte(text, after)] <= _DIGIT:
                after += 1
            if after == at + 1:
                break
            if not is_llvm and text[after - 2] == _DOT:  # such as %tid.x, a part of the shape
                after = at + 1
            else:
                s.value = _intern(s, _NAMES, buckets, names, text, at, after)
                if s.value < 0:
                    break
                kind = _OPERAND
        elif _HEX[text[at + (char == _MINUS)]] < 10 and not _is_attribute(pool, start, end):
            mark, after = _literal(s, text, at, is_llvm)
            if not mark or _CLASSES[text[after]] <= _DIGIT:
                break
            kind = _OPERAND
        elif kind == _FORBIDDEN:
            break
        if kind == _OPERAND:
            if count == MAX_OPERANDS:
                break
            operands[s.statements, count] = s.value
            count += 1
        pool[end], previous = mark, kind
        at, end = after, end + 1
    return -1, end


@step
def _byte(text: Array, at: int) -> Any:
    """An unsigned index spares Numba's test for a negative one."""
    return text[np.uint64(at)]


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
    for at in range(start, end - 1):
        digest = digest * 131 + _byte(text, at)
    digest *= 0x1E3779B97F4A7C15
    # Names that differ only in their last digit are used together, so they share a cache line.
    bucket = (digest >> 32) + text[end - 1] & len(buckets) - 1
    while buckets[bucket]:
        entry: int = buckets[bucket] - 1
        other, same = spans[entry, 0], 0
        if spans[entry, 1] - other == end - start:
            while start + same < end and _byte(text, start + same) == _byte(text, other + same):
                same += 1
            if start + same == end:
                return entry
        bucket = bucket + (digest >> 20 | 1) & len(buckets) - 1
    entry = int(s.counts[table])
    if entry + 1 == len(spans):
        return -1
    spans[entry, 0], spans[entry, 1] = start, end
    buckets[bucket] = s.counts[table] = entry + 1
    return entry


@step
def _digits(text: Array, at: int, base: int, value: int) -> tuple[int, int]:
    """`value` with the digits from `at` on appended to it, and where they end."""
    while _HEX[_byte(text, at)] < base:
        value = value * base + _HEX[_byte(text, at)]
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
