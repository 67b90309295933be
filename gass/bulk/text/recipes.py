"""What the two languages share: a kernel's outline, and a recipe for each shape of line."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

import numpy as np

from gass.bulk.jit import Array
from gass.bulk.operations import CODES, F32, I32, MAX_SOURCES, POINTER, PREDICATE
from gass.errors import GassError
from gass.ir.function import Parameter
from gass.isa.target import SMALL_PARAM_BYTES

MAX_OPERANDS: Final = 4
NAME, INTEGER, FLOAT = b"%?~"
"""What stands for each kind of operand in a shape."""
I64: Final = 32
TYPES: Final = {"f": F32, "i": I32, "b": F32 | I32, "p": PREDICATE, "a": POINTER, "l": I64}
"""The types that an operand may have, as masks. The letter `n` asks for a literal integer."""

UNKNOWN: Final = 0
COMPUTE: Final = 1
COPY: Final = 2
LOAD: Final = 3
"""From a pointer, plus an offset if there is one. `STORE` has its value before those."""
STORE: Final = 4
# A 64-bit integer is understood only as a 32-bit one times a constant, on its way to an address.
WIDEN: Final = 5
MULTIPLY: Final = 6
SHIFT: Final = 7
ADVANCE: Final = 8
"""A pointer plus an index times the recipe's number."""

_RECIPE: Final = np.dtype(
    [
        ("action", "i1"),
        ("code", "u1"),
        ("count", "i1"),
        ("sources", "i1", MAX_SOURCES),
        ("types", "i1", MAX_OPERANDS),  # 0 for a literal
        ("number", "i4"),
    ],
    align=True,
)


class OutsideSubsetError(GassError):
    """The text is not for the bulk path. The message says why."""


class Recipe(NamedTuple):
    types: str
    """A letter for each operand of the line. The result, if there is one, is the first."""
    action: int
    operation: str = "constant.i32"
    sources: Sequence[int] | None = None
    """Their positions in the line. By default, all after the first."""
    number: int = 0


@dataclass
class Outline:
    """A file, apart from the body of its one kernel, which is `text[start:end]`."""

    is_llvm: bool
    name: str
    params: list[Parameter]
    start: int
    end: int
    recipes: Mapping[str, Recipe]
    """By canonical shape, in which every operand is `_`."""
    canonical: Callable[[str], str]
    arguments: list[tuple[int, int, str]] = field(default_factory=list)
    """In LLVM IR, each parameter's name, as a span of the text, and its type."""
    registers: list[tuple[bytes, int, int]] = field(default_factory=list)
    """In PTX, each family of registers: its prefix, its size and its types."""


def lay_out(sizes: Iterable[int]) -> list[Parameter]:
    params, end = [], 0
    for size in sizes:
        params.append(Parameter(end + -end % size, size))
        end = params[-1].offset + size
    if end > SMALL_PARAM_BYTES:
        raise OutsideSubsetError(f"there are over {SMALL_PARAM_BYTES} bytes of parameters")
    return params


def comparisons(kind: str) -> dict[str, tuple[str, tuple[int, int]]]:
    """By PTX's name for a test: the operation, and the order of its sources."""
    tests = {}
    for unordered in ("", "u") if kind == "f32" else ("",):
        for test in ("eq", "ne"):
            operation = f"{test}{unordered}.{kind if kind == 'f32' else 'i32'}"
            tests[test + unordered] = operation, (1, 2)
        for end in "te":
            tests[f"l{end}{unordered}"] = f"l{end}{unordered}.{kind}", (1, 2)
            tests[f"g{end}{unordered}"] = f"l{end}{unordered}.{kind}", (2, 1)
    if kind == "f32":
        tests |= {test: (f"{test}.f32", (1, 2)) for test in ("num", "nan")}
    return tests


def recipe_table(shapes: Sequence[str], outline: Outline) -> Array:
    """A row for each shape. One that is not understood has the action UNKNOWN."""
    table = np.zeros(len(shapes), _RECIPE)
    for row, shape in zip(table, shapes):
        kinds = [ord(mark) for mark in _OPERAND.findall(shape)]
        recipe = outline.recipes.get(outline.canonical(_OPERAND.sub("_", shape)))
        if recipe is None or len(kinds) != len(recipe.types):
            continue
        has_result = recipe.action != STORE
        if (has_result and kinds[0] != NAME) or not all(map(_admits, recipe.types, kinds)):
            continue
        sources = range(1, len(kinds)) if recipe.sources is None else recipe.sources
        row["action"], row["code"] = recipe.action, CODES[recipe.operation]
        row["count"], row["number"] = len(sources), recipe.number
        row["sources"][: len(sources)] = sources
        row["types"][: len(kinds)] = [
            TYPES[letter] if kind == NAME else 0 for letter, kind in zip(recipe.types, kinds)
        ]
    return table


_OPERAND: Final = re.compile(r"%(?!\w)|[?~]")  # `%tid.x` is a part of its shape


def _admits(letter: str, kind: int) -> bool:
    return letter in {NAME: "fibpal", INTEGER: "ibln", FLOAT: "fb"}[kind]
