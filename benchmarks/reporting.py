"""Give pytest-benchmark times that were taken elsewhere: by the GPU, or beside a baseline."""

import pytest

from tools import corpus

TIMED_CASES = [case.name for case in corpus.cases() if "bench" in case.spec]

_elapsed = [0.0]
"""Seconds on a clock that moves only when it is told how long a round took."""


def _read_clock():
    return _elapsed[0]


def reported(group):
    """Marks a benchmark that calls `report`."""
    return pytest.mark.benchmark(group=group, timer=_read_clock)


def report(benchmark, milliseconds, /, **extra):
    rounds = iter(milliseconds)

    def advance():
        _elapsed[0] += next(rounds) / 1000

    benchmark.extra_info.update(extra)
    benchmark.pedantic(advance, rounds=len(milliseconds))
