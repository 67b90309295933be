"""Test a winner against the original, on the launch's own inputs and on random ones.

The original runs several times. A buffer on which it always agrees with itself must come out the
same, bit for bit. Any other depends on the order in which threads happen to run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Final

import numpy as np

from gass.compare.results import first_difference
from gass.errors import GassError, LaunchError
from gass.runtime.arguments import Array
from gass.runtime.launch import Launch
from gass.tune.launch import arrays_of, differing, trial_inputs
from gass.tune.workers import Workers

Check = Callable[[list[object], list[object]], object]
"""Given the arguments before and after a run. It fails by returning False, or by an assertion."""

_TRIALS: Final = 3
_REPEATS: Final = 4
_TOLERANCE: Final = 1e-3
"""For floats that vary from run to run, as a part of the buffer's largest."""


@dataclass
class Verdict:
    values: int = 0
    """The elements of the kernel's outputs that were compared bit for bit."""
    varying: set[int] = field(default_factory=set)
    """The arguments that the original does not reproduce."""
    failure: str | None = None


def try_winner(
    workers: Workers, launch: Launch, original: bytes, winner: bytes, check: Check | None
) -> Verdict:
    verdict = Verdict()
    for trial in range(_TRIALS):
        finish = workers.start("results", original, trial)
        inputs = trial_inputs(launch, trial)  # while the worker draws the same ones
        before = arrays_of(inputs)
        try:
            expected = before | finish()
        except LaunchError:
            if trial == 0:
                raise
            continue  # the kernel was not meant for such inputs
        try:
            got = before | workers.call("results", winner, trial)
        except LaunchError as error:
            verdict.failure = str(error)
            break
        repeats = (before | workers.call("results", original, trial) for _ in range(_REPEATS))
        verdict.failure = _compare(before, got, expected, repeats, verdict)
        if check and not verdict.failure and not _passes(check, inputs, got):
            if _passes(check, inputs, expected):
                verdict.failure = "it fails the check"
            elif trial == 0:
                raise GassError("the kernel fails the check even before it is tuned")
        if verdict.failure:
            break
    return verdict


def _compare(
    before: dict[int, Array],
    got: dict[int, Array],
    expected: dict[int, Array],
    repeats: Iterable[dict[int, Array]],
    verdict: Verdict,
) -> str | None:
    unequal = differing(got, expected)
    for again in repeats if unequal - verdict.varying else ():
        verdict.varying |= differing(again, expected)
    for index, array in expected.items():
        if index not in unequal:
            verdict.values += array.size * (array is not before[index])
        elif index not in verdict.varying:
            return first_difference(got, {index: array}) or f"argument {index}: other NaNs"
        elif array.dtype.kind == "f":
            slack = _TOLERANCE * float(abs(array[np.isfinite(array)]).max(initial=0))
            if difference := first_difference(got, {index: array}, _TOLERANCE, slack):
                return difference
    return None


def _passes(check: Check, inputs: list[object], arrays: dict[int, Array]) -> bool:
    after = [arrays.get(index, arg) for index, arg in enumerate(inputs)]
    try:
        answer = check(deepcopy(inputs), deepcopy(after))  # they share arrays, which it may write
    except AssertionError:
        return False
    return answer is None or bool(answer)
