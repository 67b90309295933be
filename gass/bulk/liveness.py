"""The backward sweep: drop dead operations, choose immediates, and find each value's next use."""

from __future__ import annotations

from typing import Final, NamedTuple

import numpy as np

from gass.bulk.forms import UNFOLDED, Machine
from gass.bulk.jit import Array, sweep
from gass.bulk.operations import CONSTANT_I32, FIRST_COMPUTED, MAX_SOURCES, SIGNATURES

NEVER: Final = 0
"""As a next use. Operation 0 has no sources, so it uses nothing."""


class Liveness(NamedTuple):
    chosen: Array
    """Each operation's form, or 0 if nothing needs it in a register."""
    first_use: Array
    next_use: Array
    """For each source of each operation: the operation that uses that value next."""
    peaks: Array
    """For each register file, the most values that are live at once, leaves aside."""


def find_liveness(codes: Array, sources: Array, machine: Machine) -> Liveness:
    count = len(codes)
    found = Liveness(
        np.zeros(count, np.uint8),
        np.zeros(count, np.int32),
        np.empty((count, MAX_SOURCES), np.int32),
        np.zeros(3, np.int64),
    )
    _sweep(codes, sources, SIGNATURES, machine.choices, *found, np.zeros(3, np.int64))
    return found


@sweep
def _sweep(
    codes: Array,
    sources: Array,
    signatures: Array,
    choices: Array,
    chosen: Array,
    upcoming: Array,
    next_use: Array,
    peaks: Array,
    live: Array,
) -> None:
    for index in range(len(codes) - 1, -1, -1):
        code = codes[index]
        signature = signatures[code]
        if signature.result:
            if upcoming[index] == NEVER:
                continue
            if code >= FIRST_COMPUTED:
                peaks[signature.file] = max(peaks[signature.file], live[signature.file])
                live[signature.file] -= 1

        folded = UNFOLDED
        for at in range(signature.count):
            if choices[code, at] and codes[sources[index, at]] <= CONSTANT_I32:
                folded = at
                break
        chosen[index] = choices[code, folded]

        # Last source first: of two that name one value, only the later may be its last use.
        for at in range(signature.count - 1, -1, -1):
            if at != folded:
                value = sources[index, at]
                if upcoming[value] == NEVER and codes[value] >= FIRST_COMPUTED:
                    live[signatures[codes[value]].file] += 1
                next_use[index, at] = upcoming[value]
                upcoming[value] = index
