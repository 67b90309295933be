"""The errors that the manual allows the approximate instructions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Final, NamedTuple

import numpy as np

from tools.fuzz.ptx.floats import FORMATS
from tools.sweep.types import lanes_of

Test = Callable[[int], bool]


class _Bound(NamedTuple):
    ulps: float = 0
    relative: float = 0
    absolute: float = 0


# Doubles are exact enough to judge these.
_FUNCTIONS: Final[dict[str, Callable[..., float]]] = {
    **{"div": np.divide, "rcp": np.reciprocal, "sqrt": np.sqrt, "ex2": np.exp2, "lg2": np.log2},
    **{"sin": np.sin, "cos": np.cos, "tanh": np.tanh, "rsqrt": lambda x: 1 / np.sqrt(x)},
}
_BOUNDS: Final = {
    **dict.fromkeys(("div.f32", "ex2.f32"), _Bound(ulps=2)),
    **dict.fromkeys(("sin.f32", "cos.f32"), _Bound(absolute=2**-20.5)),
    "rcp.f32": _Bound(ulps=1),
    "sqrt.f32": _Bound(relative=2**-23),
    "rsqrt.f32": _Bound(relative=2**-22.9),
    "lg2.f32": _Bound(relative=2**-22, absolute=2**-22),
    "tanh.f32": _Bound(relative=2**-11),
    "tanh.f16": _Bound(absolute=2**-10.987),
    "tanh.bf16": _Bound(absolute=2**-8),
    "ex2.f16": _Bound(relative=2**-9.9),
    "ex2.bf16": _Bound(relative=2**-7),
    # The manual gives these no bound. The first two work on the upper word, of 20 fraction bits.
    **dict.fromkeys(("rcp.f64.ftz", "rsqrt.f64.ftz"), _Bound(relative=2**-19)),
    "rsqrt.f64": _Bound(ulps=2),
}


def test(op: str, ftz: bool, full_range: bool, type_: str, values: list[int]) -> Test | None:
    lane, count, bits = lanes_of(type_)
    mask, shifts = (1 << bits) - 1, range(0, count * bits, bits)
    lanes = [[FORMATS[lane].decode(x >> at & mask, ftz) for x in values] for at in shifts]
    if not _is_specified(op, full_range, abs(lanes[0][-1])):
        return None
    tests = [_near(op, ftz, lane, arguments) for arguments in lanes]
    return lambda raw: all(near(raw >> at & mask) for near, at in zip(tests, shifts))


def _is_specified(op: str, full_range: bool, size: float) -> bool:
    if op in ("sin", "cos"):
        return not 2 * math.pi < size < math.inf
    return op != "div" or full_range or 2.0**-126 <= size <= 2.0**126


def _near(op: str, ftz: bool, type_: str, arguments: list[float]) -> Test:
    f = FORMATS[type_]
    bound = _BOUNDS.get(f"{op}.{type_}{'.ftz' * ftz}") or _BOUNDS[f"{op}.{type_}"]
    with np.errstate(all="ignore"):
        exact = float(_FUNCTIONS[op](*map(np.float64, arguments)))
    if not math.isfinite(exact):
        return lambda raw: str(f.decode(raw)) == str(exact)
    least_ulp = 2.0 ** (f.least_exponent - f.precision + 1)
    ulp = max(math.ldexp(1, math.frexp(exact)[1] - f.precision) * bool(exact), least_ulp)
    error = max(bound.ulps * ulp, bound.relative * abs(exact), bound.absolute, least_ulp)
    least, most = (f.decode(f.encode(exact + e), ftz) for e in (-error, error))
    return lambda raw: least <= f.decode(raw) <= most
