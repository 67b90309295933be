"""Tell a wrong result from one that the kernel's meaning leaves open.

What is open shows when the same IR runs with other `Choices`. An element that changes then may
change with a pass too, within limits that those runs set.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

import numpy as np

from gass.sim.floats import Array

_ROUNDING: Final = 2.0**-7
"""A float that varies by less than this share of itself is a sum taken in another order."""
_MARGIN: Final = 8
"""How much further than any of those runs such a sum may stray."""


def differs(a: Array, b: Array) -> Array:
    """Which elements do. Zeros of either sign do, and NaNs do not."""
    if a.dtype.kind != "f":
        return np.asarray(a != b)
    return np.asarray(((a != b) | (np.signbit(a) != np.signbit(b))) & ~(np.isnan(a) & np.isnan(b)))


def unexplained(before: Array, after: Array, samples: Sequence[Array]) -> Array:
    """The elements in which `after` differs from `before` as none of the `samples` does."""
    changed = differs(before, after)
    varying = np.any([differs(before, sample) for sample in samples], axis=0)
    if not varying.any():
        return changed
    if all(_is_reordering(before, sample) for sample in samples):  # a queue, in any order
        if _is_reordering(before, after):
            return np.zeros_like(changed)
        return np.asarray(changed & (~varying | ~np.isin(after, before)))
    if before.dtype.kind != "f":
        return np.asarray(changed & ~varying)
    with np.errstate(all="ignore"):
        exact = before.astype(float)
        spread = np.max([np.abs(sample - exact) for sample in samples], axis=0)
        arbitrary = varying & ~(spread <= _ROUNDING * np.abs(exact))
        near = np.abs(after - exact) <= _MARGIN * (spread + np.abs(np.spacing(before)))
    return np.asarray(changed & ~arbitrary & ~near)


def by_chance(before: Array, samples: Sequence[Array]) -> int:
    """How many elements one more run might be the first to change, such as the flag of a winner."""
    if len(samples) < 2:
        return 0
    others = ([*samples[:at], *samples[at + 1 :]] for at in range(len(samples)))
    return 2 * max(int(unexplained(before, *pair).sum()) for pair in zip(samples, others))


def _is_reordering(a: Array, b: Array) -> bool:
    return not differs(np.sort(a), np.sort(b)).any()
