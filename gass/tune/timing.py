"""Decide by measurement which of two builds is faster, without taking noise for gain.

A GPU's speed drifts, so only times from the same round are ever compared. The best of many
candidates looks better than it is, so it is always timed again before it is believed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import comb
from statistics import median
from time import monotonic
from typing import Final

from gass.errors import LaunchError
from gass.tune.workers import Workers

_SCREENING_ROUNDS: Final = 3
_HANG_FACTOR: Final = 20
_LEAST_TIMEOUT_SECONDS: Final = 5.0


class Timer:
    def __init__(self, workers: Workers, original: bytes) -> None:
        self._workers = workers
        workers.call("milliseconds", [original], 1)  # a fault here is the input's own
        started = monotonic()
        workers.call("milliseconds", [original], 1)
        self._seconds = monotonic() - started

    def screen(self, incumbent: bytes, cubins: Sequence[bytes]) -> Callable[[], list[float | None]]:
        """Begin to time a batch, for each one's speed over `incumbent`'s, or None if it faults."""

        def finish() -> list[float | None]:
            try:
                base, *others = times()
            except LaunchError:
                if len(cubins) == 1:
                    return [None]
                return [self.screen(incumbent, [cubin])()[0] for cubin in cubins]
            return [median(a / b for a, b in zip(base, own)) for own in others]

        times = self._start([incumbent, *cubins], _SCREENING_ROUNDS)
        return finish

    def duel(self, incumbent: bytes, challenger: bytes, rounds: int, doubt: float) -> float | None:
        """The challenger's speed, if a sign test finds it faster at the significance `doubt`.

        Each is loaded twice and they run as A B B A, so that neither gains by its turn or place.
        """
        times = self._start([incumbent, challenger, challenger, incumbent], rounds)()
        speeds: list[float] = [(a + d) / (b + c) for a, b, c, d in zip(*times)]
        wins = sum(speed > 1 for speed in speeds)
        luck = sum(comb(rounds, k) for k in range(wins, rounds + 1)) / 2**rounds
        return median(speeds) if luck < doubt else None

    def _start(self, cubins: list[bytes], rounds: int) -> Callable[[], list[list[float]]]:
        expected = self._seconds * len(cubins) * (1 + rounds / 4)
        timeout = _LEAST_TIMEOUT_SECONDS + _HANG_FACTOR * expected
        return self._workers.start("milliseconds", cubins, rounds, seconds=timeout)
