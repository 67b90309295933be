"""Check and time prebuilt tile kernels beside their baselines, and the command line for both steps.

A benchmark is a module with `CASES`, `variants` and `enter`, and perhaps `prepare`. A kernel that
faults or hangs takes its process's context with it, so the cases run in a child, which is
started again without that kernel.
"""

import argparse
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import pages, prebuilt, records, tile_tables
from gass.errors import GassError
from gass.runtime.child import Child, HangError
from gass.runtime.stopwatch import summarise, time_interleaved

DEVICE = "cuda"
TOLERANCE = 5e-3
"""For the length of each row's error, over that of the row. f16's rounding gives about 3e-4."""
_HANG_SECONDS = 5
_CASE_SECONDS = 40
_FLUSHES = 16  # about a millisecond: a baseline can take half of that to queue its kernel
_TRIAL_ROUNDS = 3


@dataclass
class Entry:
    """One case on the GPU. Each baseline is a call that queues its work and returns its result."""

    inputs: list[Any]
    output: Any
    expected: Any
    operations: int
    baselines: dict[str, Any]
    rounds: int = 25


def main(part, benchmark):
    parser = argparse.ArgumentParser(f"python -m benchmarks.{part}", description=benchmark.__doc__)
    parser.add_argument("step", choices=["build", "time", "tables"])
    parser.add_argument("--kernels", type=Path, default=Path("build", part), help="their folder")
    parser.add_argument("--results", type=Path, default=records.KEPT, help="the records' folder")
    parser.add_argument("--only", default="", help="a regular expression for `case: variant`")
    parser.add_argument("--candidates", action="store_true", help="build the search's too")
    parser.add_argument("--jobs", type=int, default=1, help="build this many at once")
    options = parser.parse_args()
    if options.step == "build":
        variants = benchmark.variants(options.candidates)
        wanted = [variant for variant in variants if re.search(options.only, str(variant))]
        prebuilt.build(wanted, options.kernels, options.jobs)
        return 0
    if options.step == "time":
        _supervise(part, benchmark, options)
    if (found := records.read(options.results, part)) is None:
        parser.error(f"{options.results} has no record: run the steps `build` and `time`")
    if options.results == records.KEPT:
        pages.write()
    print(*getattr(tile_tables, part)(found), sep="\n\n")
    return int(bool(tile_tables.failures(found)))


def _supervise(part, benchmark, options):
    import torch  # once, before the children are forked; no context is made here

    if prepare := getattr(benchmark, "prepare", None):
        prepare()
    record = records.Record(options.results, part, torch=torch.__version__)
    cases = [case for case in benchmark.CASES if _wanted(options, case)]
    lost = {}
    while cases:
        with Child(_Contest(benchmark, options, lost), fork=True) as child:
            checking = None
            try:
                record.setting["gpu"] = child.run(_CASE_SECONDS, _Contest.open)
                while cases:
                    for checking in child.run(_CASE_SECONDS, _Contest.enter, cases[0]):
                        child.run(_CASE_SECONDS, _Contest.check, checking)
                    checking = None
                    record.add(cases[0], child.run(_CASE_SECONDS, _Contest.time))
                    print(f"timed {cases.pop(0)}", flush=True)
            except GassError as error:
                if checking:
                    lost[checking] = f"it faulted or hung in {cases[0]}: {error}"
                else:
                    record.add(cases.pop(0), {"every variant": {"error": str(error)}})


def _wanted(options, case):
    built = prebuilt.load(options.kernels, case)
    return {
        name: each for name, each in built.items() if re.search(options.only, f"{case}: {name}")
    }


class _Contest:
    """In the child: one case at a time is entered, checked variant by variant, and timed."""

    def __init__(self, benchmark, options, lost):
        self._benchmark, self._options, self._lost = benchmark, options, lost

    def open(self):
        import torch

        torch.manual_seed(0)
        torch.backends.cuda.matmul.allow_tf32 = False
        return torch.cuda.get_device_name()

    def enter(self, case):
        """Gives the variants to check."""
        self._starts = {}
        self._entry, self._built = self._benchmark.enter(case), _wanted(self._options, case)
        self._found = {name: {} for name in self._entry.baselines}
        self._found |= {name: facts for name, (facts, _) in self._built.items()}
        for name in self._found.keys() & self._lost:
            self._found[name]["error"] = self._lost[name]
        return [name for name, facts in self._found.items() if "error" not in facts]

    def check(self, name):
        entry, facts = self._entry, self._found[name]
        try:
            start = entry.baselines.get(name) or _bound(self._built[name][1], entry)
            entry.output.fill_(float("nan"))
            result = start()
        except Exception as error:  # each baseline has errors of its own
            facts["error"] = f"{type(error).__name__}: {str(error)[:200]}"
        _finish()
        if "error" not in facts:
            facts["deviation"] = _deviation(result, entry.expected)
            if facts["deviation"] <= TOLERANCE:
                self._starts[name] = start
            else:
                facts["error"] = f"wrong: a row is off by {facts['deviation']:.2g} of its length"

    def time(self):
        entry, found, starts = self._entry, self._found, self._starts
        for name in [name for name, start in starts.items() if _is_late(start)]:
            found[name]["error"] = "its time would include the host's: it needs more flushes"
            del starts[name]
        timed = time_interleaved(list(starts.values()), entry.rounds, _FLUSHES)
        for name, samples in zip(starts, timed):
            found[name] |= summarise(samples)
            found[name]["tflops"] = entry.operations / found[name]["median"] / 1e9
        return found


def _is_late(start):
    """Whether the GPU is usually done with the flushes before the kernel has been queued."""
    import torch

    flushed, late = torch.cuda.Event(), []

    def watched():
        flushed.record()
        start()
        late.append(flushed.query())

    time_interleaved([watched], _TRIAL_ROUNDS, _FLUSHES)
    return 2 * sum(late) > len(late)


def _bound(launcher, entry):
    launch = launcher.bind([array.data_ptr() for array in (*entry.inputs, entry.output)])

    def start():
        launch()
        return entry.output

    return start


def _finish():
    """Wait for the GPU. If it has faulted or hangs, the error ends this child."""
    import torch

    deadline = time.monotonic() + _HANG_SECONDS
    while not torch.cuda.current_stream().query():
        if time.monotonic() > deadline:
            raise HangError("the kernel did not finish in time")
        time.sleep(0.001)


def _deviation(result, expected):
    errors = (result.reshape(expected.shape).float() - expected).norm(dim=-1) / expected.norm(
        dim=-1
    )
    return float(errors.nan_to_num(nan=1e9, posinf=1e9).max())
