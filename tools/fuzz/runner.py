"""A campaign: processes compile and simulate batches, and a thread launches those that pass."""

from __future__ import annotations

import json
import math
import multiprocessing
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

from tools.fuzz import gpu
from tools.fuzz.campaign import Compiled, Failure, Outcome, Settings, batches, check_seeds
from tools.fuzz.coverage import Coverage

_LAST_LAUNCHES_SECONDS: Final = 15
"""Of the time limit, so much is left to the GPU alone."""
_QUIET_SECONDS: Final = 600
_OVERTAKEN: Final = 10
"""A batch is lost if each process has finished so many that were begun after it."""
_MODULES_PER_PROCESS: Final = 60
"""The GPU's process is slow to start."""


class Job(NamedTuple):
    seeds: range
    language: str
    compiler: str

    @property
    def label(self) -> str:
        return Settings.of(self.seeds[0], None, self.language, self.compiler).label


def jobs_for(counts: dict[str, int], first: int, compilers: Sequence[str]) -> list[Job]:
    """In an order that takes the languages along evenly, should time run out."""
    jobs = [
        Job(seeds, language, compiler)
        for language, count in counts.items()
        for seeds in batches(first, count)
        for compiler in compilers
    ]
    return sorted(jobs, key=lambda job: (job.seeds.start - first) / counts[job.language])


def _work(job: Job, arch: str | None, simulating: bool) -> tuple[Job, Outcome]:
    return job, check_seeds(job.seeds, arch, simulating, job.language, job.compiler)


@dataclass
class Campaign:
    processes: int
    arch: str | None
    simulating: bool
    seconds: float | None
    started: float = field(default_factory=time.monotonic)
    coverage: Coverage = field(default_factory=Coverage)
    failures: list[Failure] = field(default_factory=list)
    checked: Counter[str] = field(default_factory=Counter)
    launched: Counter[str] = field(default_factory=Counter)
    unfinished: list[Job] = field(default_factory=list)

    def modules(self, jobs: list[Job], spare: float = 0) -> Iterator[Compiled]:
        """Those with kernels that pass, until `spare` seconds are left."""
        left = dict.fromkeys(jobs)
        work = partial(_work, arch=self.arch, simulating=self.simulating)
        with multiprocessing.Pool(self.processes) as pool:
            results = pool.imap_unordered(work, jobs)
            while left:
                try:
                    job, outcome = results.next(min(self._seconds_left(spare), _QUIET_SECONDS))
                except multiprocessing.TimeoutError:
                    break
                del left[job]
                self.checked[job.label] += len(job.seeds)
                self.coverage.add(outcome.coverage)
                self._note(outcome.failures)
                yield from (module for module in outcome.modules if module.launches)
        self.unfinished = list(left)
        due = len(jobs)
        if not self._seconds_left(spare):
            due = max(0, due - len(left) - _OVERTAKEN * self.processes)
        lost = (job for job in jobs[:due] if job in left)
        self._note([Failure(j.label, j.seeds[0], "whole batch", "it hung or died") for j in lost])

    def _seconds_left(self, spare: float) -> float:
        if self.seconds is None:
            return math.inf
        return max(0, self.started + self.seconds - spare - time.monotonic())

    def _note(self, failures: list[Failure]) -> None:
        self.failures += failures
        for failure in failures:
            print(failure, flush=True)

    def launch(self, jobs: list[Job], saved: Sequence[Compiled], arch: str) -> None:
        """Run the saved modules and the new ones on the GPU, if they are for `arch`."""
        deadline = time.monotonic() + self._seconds_left(0)
        launcher = gpu.Launcher(self.processes, deadline, self.launched)
        spare = min(_LAST_LAUNCHES_SECONDS, (self.seconds or 0) / 2)
        waiting, running = list(saved), Future[list[Failure]]()
        running.set_result([])
        with ThreadPoolExecutor(1) as thread:
            for module in self.modules(jobs, spare):
                waiting += [module] * (module.arch == arch)
                if running.done() and len(waiting) >= _MODULES_PER_PROCESS:
                    self._note(running.result())
                    waiting, running = [], thread.submit(launcher.launch, waiting)
        self._note(running.result())
        self._note(launcher.launch(waiting))

    def tally(self) -> str:
        lines = [self.coverage.report()] * bool(self.coverage.forms)
        failed = Counter(failure.label for failure in self.failures)
        done = "simulated" if self.simulating else "compiled"
        for label in sorted(self.checked | self.launched):
            on_gpu = f", {self.launched[label]} launched on the GPU" * bool(self.launched)
            lines.append(f"{label}: {self.checked[label]} {done}{on_gpu}, {failed[label]} failed")
        if skipped := sum(len(job.seeds) for job in self.unfinished):
            lines.append(f"time ran out for {skipped} kernels")
        lines.append(f"{len(self.failures)} failed in {time.monotonic() - self.started:.0f} s")
        return "\n".join(lines)

    def write(self, path: Path) -> None:
        report = {
            "checked": self.checked,
            "launched": self.launched,
            "failures": list(map(asdict, self.failures)),
            "unfinished": [[job.label, job.seeds[0], len(job.seeds)] for job in self.unfinished],
        }
        path.write_text(json.dumps(report, indent=1) + "\n")
