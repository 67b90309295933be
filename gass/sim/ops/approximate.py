"""MUFU: the approximate functions.

The hardware's tables are not public, so a result is normally the correctly rounded one. To show
whether code depends on that, a launch can perturb results: each then errs by an amount that a hash
of its argument picks, within the error that the PTX manual allows. Exact results stay exact.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, NamedTuple

import numpy as np

from gass.sim.binding import WORD, Action, Binding, Builder, mapped
from gass.sim.floats import BF16, F16, F32, Array, Format
from gass.sim.ops.convert import float_source

_HIGH_WORD: Final = Format(11, 20)
"""The upper half of a double, for its precision and range only."""


class Function(NamedTuple):
    exact: Callable[[Array], Array]
    ulps: float = 0
    relative: float = 0
    absolute: float = 0


def _turns(x: Array) -> Array:
    """SIN and COS take their argument in whole turns."""
    return np.asarray(2 * np.pi * (x - np.rint(x)))


FUNCTIONS: Final = {
    "RCP": Function(np.reciprocal, ulps=1),
    "RSQ": Function(lambda x: 1 / np.sqrt(x), relative=2**-22.9),
    "SQRT": Function(np.sqrt, relative=2**-23),
    "EX2": Function(np.exp2, ulps=2),
    "LG2": Function(np.log2, relative=2**-22, absolute=2**-22),
    "SIN": Function(lambda x: np.copysign(1, x) * np.sin(_turns(np.abs(x))), absolute=2**-20.9),
    "COS": Function(lambda x: np.cos(_turns(x)), absolute=2**-20.9),
    "TANH": Function(np.tanh, relative=2**-11),
    "RCP64H": Function(np.reciprocal, ulps=1),
    "RSQ64H": Function(lambda x: 1 / np.sqrt(x), ulps=1),
}


def _noise(values: Array, seed: int) -> Array:
    """A number between -1 and 1 that depends on nothing but the value and the seed."""
    mixed = values.view(np.uint64) ^ np.uint64(seed * 0x2545F4914F6CDD1D % (1 << 64))
    for _ in range(3):
        mixed = (mixed ^ mixed >> WORD) * np.uint64(0x9E3779B97F4A7C15)
    return mixed.view(np.int64) / 2.0**63


def _approximate(function: Function, x: Array, kind: Format, seed: int | None) -> Array:
    exact, step = function.exact(x), kind.spacing

    def nearest(values: Array) -> Array:
        return np.asarray(np.rint(values / step(values)) * step(values))

    if seed is None:
        return nearest(exact)
    bound = np.maximum(function.relative * np.abs(exact), function.ulps * step(exact))
    bound = np.maximum(bound, function.absolute)
    moved, rounded = nearest(exact + bound * _noise(x, seed)), nearest(exact)
    return np.where((np.abs(moved - exact) < bound) & (rounded != exact), moved, rounded)


def _mufu(b: Binding) -> Action:
    name, seed = b.one_of(FUNCTIONS), b.machine.launch.perturb
    function = FUNCTIONS[name]
    if name.endswith("64H"):
        return _high_word(b, function, seed)
    kind = b.choose({"F16": F16, "BF16": BF16, "F32": F32}, "F32")
    flush = name != "TANH" and kind is not F16

    def result(x: Array) -> Array:
        bits = kind.encode(_approximate(function, x, kind, seed))
        return kind.flush(bits) if flush else bits

    return b.compute(result, float_source(b, kind, flush))


def _high_word(b: Binding, function: Function, seed: int | None) -> Action:
    def result(x: Array) -> Array:
        values = _approximate(function, x, _HIGH_WORD, seed)
        bits = _HIGH_WORD.flush((values.view(np.uint64) >> WORD).astype(np.uint32))
        return np.where(np.isnan(values), _HIGH_WORD.nan, bits)

    def widen(bits: Array) -> Array:
        return (_HIGH_WORD.flush(bits).astype(np.uint64) << WORD).view(np.float64)

    return b.compute(result, mapped(widen, b.single_bits(0)))


OPERATIONS: Final[dict[str, Builder]] = {"MUFU": _mufu}
