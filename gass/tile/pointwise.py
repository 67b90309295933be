"""The pointwise operations and row reductions: what they take, what they mean, what they cost."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from gass.tile.ir import FLOATS

_NUMBERS: Final = (*FLOATS, "i32")
_BITS: Final = ("i1", "i32")


@dataclass(frozen=True)
class Pointwise:
    arity: int
    elements: tuple[str, ...]
    meaning: Callable[..., Any]
    work: tuple[tuple[str, int], ...]
    """For each element, in the scheduler's kinds of work."""
    compares: bool = False


def _quotient(a: Any, b: Any) -> Any:
    """Towards zero, as the hardware divides."""
    return np.sign(a) * np.sign(b) * (np.abs(a) // np.maximum(np.abs(b), 1))


_FMA, _ALU, _SPECIAL = (("fma", 1),), (("alu", 1),), (("special", 1),)

POINTWISE: Final = {
    "add": Pointwise(2, _NUMBERS, np.add, _FMA),
    "sub": Pointwise(2, _NUMBERS, np.subtract, _FMA),
    "mul": Pointwise(2, _NUMBERS, np.multiply, _FMA),
    "div": Pointwise(2, FLOATS, np.divide, (*_SPECIAL, *_FMA)),
    "quotient": Pointwise(2, ("i32",), _quotient, (("alu", 8),)),
    "remainder": Pointwise(2, ("i32",), lambda a, b: a - _quotient(a, b) * b, (("alu", 8),)),
    "maximum": Pointwise(2, _NUMBERS, np.fmax, _ALU),
    "minimum": Pointwise(2, _NUMBERS, np.fmin, _ALU),
    "maximum_nan": Pointwise(2, FLOATS, np.maximum, _ALU),
    "minimum_nan": Pointwise(2, FLOATS, np.minimum, _ALU),
    "neg": Pointwise(1, _NUMBERS, np.negative, _FMA),
    "abs": Pointwise(1, _NUMBERS, np.abs, _FMA),
    "exp2": Pointwise(1, FLOATS, np.exp2, _SPECIAL),
    "log2": Pointwise(1, FLOATS, np.log2, _SPECIAL),
    "sqrt": Pointwise(1, FLOATS, np.sqrt, _SPECIAL),
    "rsqrt": Pointwise(1, FLOATS, lambda x: 1 / np.sqrt(x), _SPECIAL),
    "tanh": Pointwise(1, FLOATS, np.tanh, (("special", 2), ("fma", 6))),
    "erf": Pointwise(1, FLOATS, np.vectorize(math.erf), (("special", 2), ("fma", 10))),
    "and": Pointwise(2, _BITS, np.bitwise_and, _ALU),
    "or": Pointwise(2, _BITS, np.bitwise_or, _ALU),
    "not": Pointwise(1, _BITS, np.invert, _ALU),
    "lt": Pointwise(2, _NUMBERS, np.less, _ALU, compares=True),
    "le": Pointwise(2, _NUMBERS, np.less_equal, _ALU, compares=True),
    "eq": Pointwise(2, _NUMBERS, np.equal, _ALU, compares=True),
    "ne": Pointwise(2, _NUMBERS, np.not_equal, _ALU, compares=True),
}

REDUCTIONS: Final = {
    "row_sum": "add",
    "row_max": "maximum",
    "row_min": "minimum",
    "row_max_nan": "maximum_nan",
    "row_min_nan": "minimum_nan",
}
"""Each reduction, and the pointwise operation that it folds a row with."""

ELEMENTWISE: Final = frozenset({*POINTWISE, "select", "cast", "broadcast"})
"""Operations where each element of the result needs only the same element of each operand."""
