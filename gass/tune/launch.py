"""The launch that a kernel is tuned for: random variations of its inputs, and what a run changes.

Its arrays are all on the host, and are never written.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy

import numpy as np

from gass.runtime.arguments import Array
from gass.runtime.launch import Launch
from gass.runtime.tensor_map import unmapped


def trial_inputs(launch: Launch, trial: int) -> list[object]:
    """A copy of the arguments. After trial 0, arrays of floats hold random numbers.

    Integers stay as they are, since they may be sizes or indices.
    """
    args, random = deepcopy(list(launch.args)), np.random.default_rng(trial)
    for arg in arrays_of(args).values() if trial else ():
        if arg.dtype.kind == "f":
            exact = np.float64 if arg.itemsize == 8 else np.float32
            numbers = random.standard_normal(arg.shape, exact)
            arg[...] = numbers if (arg < 0).any() else abs(numbers)
    return args


def outline(launch: Launch) -> str:
    """All that tells one launch from another, but for the contents of its arrays."""
    args = [f"{a.dtype}{a.shape}" if isinstance(a, np.ndarray) else str(a) for a in launch.args]
    return f"{tuple(launch.grid)} {tuple(launch.block)} {launch.shared_bytes} {' '.join(args)}"


def arrays_of(args: Sequence[object]) -> dict[int, Array]:
    """By argument number. A tensor map stands for its array."""
    found = enumerate(map(unmapped, args))
    return {index: arg for index, arg in found if isinstance(arg, np.ndarray)}


def differing(one: dict[int, Array], other: dict[int, Array]) -> set[int]:
    """The arguments that are not the same, bit for bit."""
    return {
        index
        for index, array in one.items()
        if array is not other[index] and array.tobytes() != other[index].tobytes()
    }
