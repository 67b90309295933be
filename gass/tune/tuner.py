"""From an input to a tuned cubin: choose the judge, search, confirm, test, and store."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from gass.cubin.reader import is_cubin, read_cubin
from gass.errors import GassError, LaunchError
from gass.isa.target import target_named
from gass.runtime.arguments import Arguments
from gass.runtime.gpu import NoGpuError
from gass.runtime.launch import Launch, check_launch, kernel_named
from gass.tune.code import UntunableError
from gass.tune.launch import outline
from gass.tune.runners import MODEL, GpuRunner, Runner
from gass.tune.search import Options, Search
from gass.tune.settings import Setting, Source
from gass.tune.store import CACHE, Record, Store
from gass.tune.testing import Check, Verdict, try_winner
from gass.tune.timing import Timer
from gass.tune.workers import Workers


@dataclass
class Outcome:
    """What became of one kernel."""

    record: Record
    cubin: bytes = field(repr=False)
    speed: float = 1.0
    verdict: Verdict | None = None
    reason: str = "no candidate was faster"
    """Why the input came back, if it did."""
    reused: bool = False
    interrupted: bool = False

    def __str__(self) -> str:
        record, verdict = self.record, self.verdict
        judge = "by the timing model" if record.device == MODEL else f"on {record.device}"
        counts = {"screened": record.screened, "measured": record.measured}
        counts |= {"faulted": record.faulted, "refused by the verifier": record.rejected}
        effort = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        lines = [f"{record.kernel}: {self.speed:.3f}x the input's speed, {judge}"]
        if self.speed == 1:
            lines = [f"{record.kernel}: unchanged: {self.reason}"]
        elif verdict is None:
            lines.append("verified, but not run: there is no launch")
        else:
            where = "in the simulator" if record.device == MODEL else "on the GPU"
            lines.append(f"{verdict.values:,} output values match the input's bit for bit, {where}")
            lines += [
                f"argument {index} varies from run to run" for index in sorted(verdict.varying)
            ]
        if record.setting and self.speed != 1:
            lines.append(f"compiled with {record.setting}")
        if effort:
            stored = " (a stored result)" * self.reused
            lines.append(f"candidates {judge}: {effort}, in {record.seconds:.1f} s{stored}")
        if self.interrupted:
            lines.append("interrupted: the same command takes the search up again")
        return "\n  ".join(lines)


@dataclass
class Tuner:
    launch: Launch | None = None
    options: Options = field(default_factory=Options)
    check: Check | None = None
    executor: Executor | None = None
    folder: Path | None = None
    """Where searches are stored, if anywhere."""
    start: str = "reuse"
    """What to do with a finished search: "reuse" its result, "resume" it, or start "fresh"."""
    progress: Callable[[Record, float], None] = lambda record, done: None
    runner: type[Runner] = GpuRunner

    def tune(self, given: bytes | Source, kernel: str | None = None) -> list[Outcome]:
        """Each kernel in turn. The last outcome's cubin holds them all."""
        source = given if isinstance(given, Source) else None
        cubin = given.build(Setting("")) if isinstance(given, Source) else given
        image = read_cubin(cubin)
        names = list(image.kernels) if kernel is None else [kernel_named(image, kernel).name]
        if not names:
            raise GassError("there is no kernel to tune")
        if launch := self.launch:
            if len(names) > 1:
                raise GassError(f"name the kernel that the launch is for: {', '.join(names)}")
            entry, grid, block, _ = check_launch(
                image, names[0], launch.grid, launch.block, launch.shared_bytes
            )
            if Arguments(entry, launch.args).on_gpu:
                raise LaunchError("tuning needs its arrays on the host")
            self.launch = replace(launch, grid=grid, block=block)
        budget = self.options.budget
        options = replace(self.options, budget=budget and budget / len(names))
        outcomes: list[Outcome] = []
        for name in names:
            with self._workers(cubin, name) as (workers, device):
                question = (
                    f"{self.launch and outline(self.launch)}; {options.seed}; {options.moves}"
                )
                record = Record(name, image.target.name, device, question, cubin)
                outcomes.append(self._tune_kernel(record, source, workers, options))
            cubin = outcomes[-1].cubin
            if outcomes[-1].interrupted:
                break
        return outcomes

    @contextmanager
    def _workers(self, cubin: bytes, name: str) -> Iterator[tuple[Workers | None, str]]:
        """With the name of their device. Where they have no GPU, the simulator runs here."""
        if self.launch is None:
            yield None, MODEL
            return
        with ExitStack() as cleanup:
            local = cleanup.enter_context(ThreadPoolExecutor(1))
            workers = Workers(self.executor or local, self.runner(cubin, name, self.launch))
            try:
                device = cleanup.enter_context(closing(workers)).call("device")
            except NoGpuError:
                workers, device = Workers(local, Runner(cubin, name, self.launch)), MODEL
                cleanup.callback(workers.close)
            yield workers, device

    def _tune_kernel(
        self, record: Record, source: Source | None, workers: Workers | None, options: Options
    ) -> Outcome:
        original = record.best
        store = self.folder and Store(self.folder, original)
        stored = store and store.load(record.kernel, record.device)
        if stored and stored.question == record.question and self.start != "fresh":
            record = stored
        outcome = Outcome(record, original, reused=record.finished and self.start == "reuse")
        speed: float | None = record.speed
        if not outcome.reused:
            timer = Timer(workers, original) if workers and record.device != MODEL else None
            try:
                search = Search(
                    record, original, source, self.launch, timer, options, self.progress
                )
            except UntunableError as error:
                return replace(outcome, reason=str(error))
            record.finished = False
            try:
                for _ in search.rounds():
                    if store:
                        store.save(record)
            except KeyboardInterrupt:
                outcome.interrupted = True
                if store:
                    store.save(record)
            speed = search.confirm()
        if speed and record.best != original:
            self._accept(outcome, speed, workers)
        if not outcome.interrupted:
            record.best, record.speed, record.finished = outcome.cubin, outcome.speed, True
            if store:
                store.save(record)
        return outcome

    def _accept(self, outcome: Outcome, speed: float, workers: Workers | None) -> None:
        winner = outcome.record.best
        if workers and self.launch:
            outcome.verdict = try_winner(workers, self.launch, outcome.cubin, winner, self.check)
            if outcome.verdict.failure:
                outcome.reason = f"the winner was wrong: {outcome.verdict.failure}"
                return
        outcome.cubin, outcome.speed = winner, speed


def read_source(
    source: object,
    arch: str | None,
    max_registers: int | None = None,
    fmad: bool | None = None,
    relaxed_atomics: bool = False,
) -> bytes | Source:
    """A cubin's bytes, or else what to compile."""
    data, name = getattr(source, "cubin", source), "the cubin"
    if isinstance(source, os.PathLike):
        name = os.fspath(source)
        try:
            data = Path(name).read_bytes()
        except OSError as error:
            raise GassError(f"cannot read {name}: {error.strerror}") from None
    if not (isinstance(data, bytes) and (is_cubin(data) or name.endswith(".cubin"))):
        if arch is None:
            raise GassError("name the target to compile for, such as sm_90")
        return Source(source, arch, max_registers, fmad, relaxed_atomics)
    try:
        target = read_cubin(data).target
    except GassError as error:
        raise GassError(f"{name}: {error}") from None
    if arch and target_named(arch).sm != target.sm:
        raise GassError(f"{name} is for {target.name}, not {arch}")
    return data


@dataclass(frozen=True)
class Tuned:
    cubin: bytes = field(repr=False)
    report: str


def tune(
    source: object,
    arch: str | None = None,
    launch: Launch | None = None,
    *,
    kernel: str | None = None,
    fmad: bool | None = None,
    relaxed_atomics: bool = False,
    budget: float | None = None,
    seed: int = 0,
    check: Check | None = None,
    executor: Executor | None = None,
    jobs: int = 1,
) -> Tuned:
    """As `gass tune`. `source` is a cubin, or whatever `gass.compile` takes.

    Measurements go through `executor`, `jobs` batches at a time.
    """
    if jobs < 1 or (budget is not None and not budget > 0):
        raise GassError("the budget and the number of jobs must be positive")
    tuner = Tuner(launch, Options(budget, seed, jobs=jobs), check, executor, CACHE.folder)
    outcomes = tuner.tune(read_source(source, arch, None, fmad, relaxed_atomics), kernel)
    return Tuned(outcomes[-1].cubin, "\n".join(map(str, outcomes)))
