"""Whether two runs of a kernel left the same values in its buffers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final

import numpy as np

from gass.runtime.arguments import Array

_CHUNK: Final = 1 << 18
"""Elements compared at a time, so that a large buffer needs no large temporaries."""


def first_difference(
    got: Mapping[int, Array], expected: Mapping[int, Array], rtol: float = 0, atol: float = 0
) -> str | None:
    """Buffers go by argument number. With no tolerance, even the signs of zeros must agree."""
    for index, buffer in expected.items():
        ours, theirs = got[index].reshape(-1), buffer.reshape(-1)
        for start in range(0, theirs.size, _CHUNK):
            have, want = ours[start : start + _CHUNK], theirs[start : start + _CHUNK]
            if have.tobytes() == want.tobytes():
                continue
            for at in np.flatnonzero(~_agree(have, want, rtol, atol))[:1]:
                return f"argument {index}, element {start + at}: {have[at]}, not {want[at]}"
    return None


def _agree(have: Array, want: Array, rtol: float, atol: float) -> Array:
    if have.dtype.kind != "f":
        return np.asarray(have == want)
    if rtol or atol:
        return np.asarray(np.isclose(have.astype(float), want.astype(float), rtol, atol, True))
    same = (have == want) & (np.signbit(have) == np.signbit(want))
    return np.asarray(same | np.isnan(have) & np.isnan(want))
