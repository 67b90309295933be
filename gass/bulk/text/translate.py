"""Follow each line's recipe, and so build a graph's arrays.

Each name holds a value of the graph, and a PTX register may come to hold another. The graph has no
64-bit arithmetic, so a wide name holds more: a pointer and a constant offset, or a 32-bit index and
a constant factor. The two meet in one `index` operation.
"""

from __future__ import annotations

from typing import Final

import numpy as np

from gass.bulk.jit import Array, Record, new_record, step, sweep
from gass.bulk.operations import CODES, CONSTANT_I32, I32, MAX_SOURCES, OPERATIONS
from gass.bulk.text.lexer import Lines, refusal
from gass.bulk.text.recipes import (
    ADVANCE,
    COMPUTE,
    COPY,
    LOAD,
    MAX_OPERANDS,
    MULTIPLY,
    SHIFT,
    STORE,
    UNKNOWN,
    WIDEN,
    Outline,
)
from gass.isa.target import MAX_ACCESS_OFFSET

_MOST_PER_LINE: Final = 6
_I32_LIMIT: Final = 1 << 31
_SIGNED_INDEX: Final = CODES["index.s32"]
_POINTER_PARAMETER: Final = CODES["parameter.pointer"]
_ZERO: Final = ord("0")

# What a name holds. For an index, it is instead the code of the operation that will apply it.
_NOTHING, _PLAIN, _ADDRESS, _LITERAL = range(4)
_HELD: Final = np.dtype(
    [("value", "i4"), ("types", "i1"), ("kind", "i2"), ("number", "i8")], align=True
)
_STATE: Final = np.dtype([("count", "i8")])


def translate(text: bytes, outline: Outline, lines: Lines, recipes: Array) -> tuple[Array, Array]:
    room = _MOST_PER_LINE * len(lines.shape_of) + len(outline.arguments)
    codes, sources = np.empty(room, np.uint8), np.empty((room, MAX_SOURCES), np.int32)
    held, state = np.zeros(len(lines.names), _HELD), new_record(_STATE)
    for index, ((_, _, kind), param) in enumerate(zip(outline.arguments, outline.params)):
        codes[index], sources[index, 0] = CODES[f"parameter.{kind}"], param.offset
        types = OPERATIONS[codes[index]].result
        held[index] = index, types, _ADDRESS if kind == "pointer" else _PLAIN, 0
    state["count"] = len(outline.arguments)
    characters = np.frombuffer(text, np.uint8)
    for prefix, size, types in outline.registers:
        _declare(characters, lines.names, held, np.frombuffer(prefix, np.uint8), size, types)

    given = np.zeros(MAX_OPERANDS, _HELD)
    done = _sweep(
        state, outline.is_llvm, lines.shape_of, lines.operands, recipes, held, given, codes, sources
    )
    if done < len(lines.shape_of):
        raise refusal(text, int(lines.starts[done]))
    return codes[: state["count"]], sources[: state["count"]]


@sweep
def _declare(text: Array, names: Array, held: Array, prefix: Array, size: int, types: int) -> None:
    """Give a type to the names that `.reg .type prefix<size>` covers."""
    for name in range(len(names)):
        digits, end = names[name, 0] + len(prefix), names[name, 1]
        covered = digits < end <= digits + 9 and (text[digits] != _ZERO or end == digits + 1)
        for at in range(len(prefix)):
            covered = covered and text[names[name, 0] + at] == prefix[at]
        number = 0
        for at in range(digits, end):
            covered = covered and _ZERO <= text[at] < _ZERO + 10
            number = 10 * number + text[at] - _ZERO
        if covered and number < size:
            held[name].types = types


@sweep
def _sweep(
    s: Record,
    is_ssa: bool,
    shape_of: Array,
    operands: Array,
    recipes: Array,
    held: Array,
    given: Array,
    codes: Array,
    sources: Array,
) -> int:
    """Returns how many lines it has understood."""
    for line in range(len(shape_of)):
        recipe = recipes[shape_of[line]]
        if recipe.action == UNKNOWN:
            return line
        for at in range(recipe.count):
            operand, types = operands[line, recipe.sources[at]], recipe.types[recipe.sources[at]]
            if types:
                given[at] = held[operand]
                if given[at].kind == _NOTHING or not given[at].types & types:
                    return line
            else:
                given[at].kind, given[at].number = _LITERAL, operand

        if recipe.action == STORE:
            result = given[MAX_OPERANDS - 1]
        else:
            result = held[operands[line, 0]]
            if is_ssa:
                if result.types:
                    return line
                result.types = recipe.types[0]
            elif not result.types & recipe.types[0]:
                return line
        if not _follow(s, recipe, given, result, codes, sources):
            return line
        if abs(result.number) >= _I32_LIMIT:
            return line
    return len(shape_of)


@step
def _follow(
    s: Record, recipe: Record, given: Array, result: Record, codes: Array, sources: Array
) -> bool:
    action, first, second = recipe.action, given[0], given[1]
    if action == COMPUTE:
        for at in range(recipe.count):
            _materialise(s, given[at], codes, sources)
        a = first.value if recipe.count else recipe.number
        value = _add(s, codes, sources, recipe.code, a, second.value, given[2].value)
        _hold(result, _ADDRESS if recipe.code == _POINTER_PARAMETER else _PLAIN, value, 0)
    elif action == COPY:
        _materialise(s, first, codes, sources)
        _hold(result, first.kind, first.value, first.number)
    elif action == WIDEN:
        _materialise(s, first, codes, sources)
        _hold(result, recipe.code, first.value, second.number if recipe.count > 1 else 1)
        return bool(result.number >= 0)
    elif action == MULTIPLY or action == SHIFT:  # noqa: SIM109
        if first.kind <= _LITERAL or not 0 <= second.number < (31 if action == SHIFT else 1 << 31):
            return False
        factor = 1 << second.number if action == SHIFT else second.number
        _hold(result, first.kind, first.value, first.number * factor)
    elif action == ADVANCE:
        swapped = first.kind != _ADDRESS
        return _advance(s, recipe, given[int(swapped)], given[1 - swapped], result, codes, sources)
    else:
        return _access(s, recipe, given, result, codes, sources)
    return True


@step
def _advance(
    s: Record,
    recipe: Record,
    base: Record,
    index: Record,
    result: Record,
    codes: Array,
    sources: Array,
) -> bool:
    if base.kind != _ADDRESS or index.kind == _ADDRESS:
        return False
    if index.kind == _LITERAL:
        _hold(result, _ADDRESS, base.value, base.number + index.number * recipe.number)
        return bool(index.number < _I32_LIMIT)  # as an i32, a larger one would be negative
    is_narrow = index.types == I32
    factor = recipe.number * (1 if is_narrow else index.number)
    scale = _add(s, codes, sources, CONSTANT_I32, factor, 0, 0)
    code = _SIGNED_INDEX if is_narrow else index.kind
    _hold(
        result, _ADDRESS, _add(s, codes, sources, code, base.value, index.value, scale), base.number
    )
    return bool(factor < _I32_LIMIT)


@step
def _access(
    s: Record, recipe: Record, given: Array, result: Record, codes: Array, sources: Array
) -> bool:
    at = 0 if recipe.action == LOAD else 1
    pointer = given[at].value
    offset = given[at].number + (given[at + 1].number if at + 1 < recipe.count else 0)
    if given[at].kind != _ADDRESS or abs(offset) >= _I32_LIMIT:
        return False
    if at:
        _materialise(s, given[0], codes, sources)
    near = (offset + MAX_ACCESS_OFFSET & 2 * MAX_ACCESS_OFFSET - 1) - MAX_ACCESS_OFFSET
    if near != offset:
        steps = _add(s, codes, sources, CONSTANT_I32, (offset - near) // MAX_ACCESS_OFFSET, 0, 0)
        stride = _add(s, codes, sources, CONSTANT_I32, MAX_ACCESS_OFFSET, 0, 0)
        pointer = _add(s, codes, sources, _SIGNED_INDEX, pointer, steps, stride)
    constant = _add(s, codes, sources, CONSTANT_I32, near, 0, 0)
    _hold(
        result, _PLAIN, _add(s, codes, sources, recipe.code, pointer, constant, given[0].value), 0
    )
    return True


@step
def _materialise(s: Record, operand: Record, codes: Array, sources: Array) -> None:
    """Make a constant of a literal. Only its bits matter from here on."""
    if operand.kind == _LITERAL:
        _hold(operand, _PLAIN, _add(s, codes, sources, CONSTANT_I32, operand.number, 0, 0), 0)


@step
def _hold(name: Record, kind: int, value: int, number: int) -> None:
    name.kind, name.value, name.number = kind, value, number


@step
def _add(s: Record, codes: Array, sources: Array, code: int, a: int, b: int, c: int) -> int:
    index: int = s.count
    codes[index], sources[index, 0], sources[index, 1], sources[index, 2] = code, a, b, c
    s.count += 1
    return index
