"""The search for one kernel, in rounds, after each of which it can stop and be taken up again.

Round 0 tries other compiler settings. Round 1 anneals the best build under the timing model. With
only the model to judge, later rounds do that again. With a GPU, they make batches of small random
changes that the model does not mind, and measurement decides which to keep.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from random import Random
from time import monotonic
from typing import Final

from gass.cubin.reader import read_cubin
from gass.errors import LaunchError
from gass.isa.instruction import INSTRUCTION_BYTES
from gass.passes.perturb.anneal import SWEEP_WORK, Annealer
from gass.passes.perturb.cost import kernel_cost
from gass.runtime.launch import Launch
from gass.tune.code import KernelCode, UntunableError
from gass.tune.settings import Source, settings_for
from gass.tune.store import Record
from gass.tune.timing import Timer

_MIN_SPEEDUP: Final = 1.005
_MEASURING_SECONDS: Final = 15.0
"""Without a budget. It leaves time to confirm and test the winner within half a minute."""
_OPENING_TIME_FRACTION: Final = 0.25  # for each of the first two rounds
_MAX_RECOMPILED_INSTRUCTIONS: Final = 8_000
"""Without a budget or a GPU: the instructions, over all settings, that may be compiled again."""
_MIN_MODELLED_SPEEDUP: Final = 1.03  # between different builds, the model is rougher
_BATCH_CANDIDATES: Final = 8
_WALK_MOVES: Final = 12
_WALK_TEMPERATURE_CYCLES: Final = 1.0
_MAX_WALKS_PER_CANDIDATE: Final = 3
_PROMOTION: Final = 9, 0.05  # rounds, and the chance allowed to luck
_CONFIRMATION: Final = 25, 0.001
_MAX_HISTORY_POINTS: Final = 2_000


@dataclass(frozen=True)
class Options:
    budget: float | None = None
    seed: int = 0
    moves: str = "all"
    jobs: int = 1
    """The batches that are measured at once."""
    work: int = SWEEP_WORK


@dataclass
class Search:
    """It keeps `record` fit to be stored at all times. With no `timer`, the model decides."""

    record: Record
    original: bytes
    source: Source | None
    launch: Launch | None
    timer: Timer | None
    options: Options
    progress: Callable[[Record, float], None]

    def __post_init__(self) -> None:
        self._code = self._open(self.record.best)
        self._seen = {hash(self.original), hash(self.record.best)}
        self._started, self._spent = monotonic(), self.record.seconds
        self._seconds = self.options.budget or (_MEASURING_SECONDS if self.timer else None)

    def rounds(self) -> Iterator[None]:
        record = self.record
        last_round = max(record.rounds, 1)
        while self._elapsed() < 1 and (self._seconds or record.rounds <= last_round):
            random = Random(f"{self.options.seed}/{record.rounds}")
            annealer = Annealer(self._code.listing, random, self.options.moves)
            if record.rounds == 0:
                self._try_settings()
            elif not annealer.windows:
                return
            elif record.rounds == 1 or not self.timer:
                self._anneal(annealer)
            else:
                self._measure(
                    [self._begin(self._wander(annealer)) for _ in range(self.options.jobs)]
                )
            record.rounds += 1
            record.screened += annealer.screened
            self._report(self._elapsed())
            yield

    def confirm(self) -> float | None:
        """The best build's speed over the input's, judged afresh, if it is a real gain."""
        if self.record.best == self.original:
            return None
        speed: float | None = self.record.speed
        if self.timer:
            speed = self._duel(self.original, self.record.best, _CONFIRMATION)
        return speed if speed and speed >= _MIN_SPEEDUP else None

    def _try_settings(self) -> None:
        if self.source is None:
            return
        name = self.record.kernel
        kernel = read_cubin(self.original).kernels[name]
        settings = [s for s in settings_for(kernel.registers) if self.timer or s.same_loops]
        affordable = _MAX_RECOMPILED_INSTRUCTIONS * INSTRUCTION_BYTES // len(kernel.code)
        builds: dict[bytes, str] = {}
        for setting in islice(settings, None if self._seconds else affordable):
            if self._elapsed() < _OPENING_TIME_FRACTION:
                cubin = self.source.rebuild(self.original, name, setting)
                if cubin and self._is_new(cubin):
                    builds[cubin] = setting.name
                self._report(self._elapsed())
        self._judge(list(builds), _MIN_MODELLED_SPEEDUP)
        self.record.setting = builds.get(self.record.best, "")

    def _anneal(self, annealer: Annealer) -> None:
        limit = min(self._elapsed() + _OPENING_TIME_FRACTION, 1) if self.timer else 1
        try:
            for done in annealer.sweep(self.options.work):
                self._report(self._elapsed() if self._seconds else done)
                if self._elapsed() >= limit:
                    break
        finally:  # an interrupted sweep has still improved some windows
            self._judge(self._take(), 1)

    def _wander(self, annealer: Annealer) -> list[bytes]:
        cubins: list[bytes] = []
        for _ in range(4 * _BATCH_CANDIDATES):
            if len(cubins) < _BATCH_CANDIDATES and self._elapsed() < 1:
                for _ in range(annealer.random.randint(1, _MAX_WALKS_PER_CANDIDATE)):
                    annealer.wander(_WALK_MOVES, _WALK_TEMPERATURE_CYCLES)
                cubins += self._take()
        return cubins

    def _take(self) -> list[bytes]:
        """The changed listing as a candidate, if it is sound and has not been tried."""
        cubin = self._code.take()
        self.record.rejected += cubin is None
        return [cubin] if cubin and self._is_new(cubin) else []

    def _is_new(self, cubin: bytes) -> bool:
        count = len(self._seen)
        self._seen.add(hash(cubin))
        return len(self._seen) > count

    def _judge(self, cubins: list[bytes], margin: float) -> None:
        if self.timer:
            self._measure([self._begin(cubins)])
            return
        cost, speeds = kernel_cost(self._code.listing), {}
        for cubin in cubins:
            try:
                speeds[cubin] = cost / kernel_cost(self._open(cubin).listing)
            except UntunableError:
                continue
            self._note(speeds[cubin])
        if speeds and speeds[best := max(speeds, key=speeds.__getitem__)] > margin:
            self._promote(best, speeds[best])

    def _begin(self, cubins: list[bytes]) -> tuple[list[bytes], Callable[[], list[float | None]]]:
        assert self.timer
        return cubins, self.timer.screen(self.record.best, cubins) if cubins else list

    def _measure(self, batches: list[tuple[list[bytes], Callable[[], list[float | None]]]]) -> None:
        assert self.timer
        speeds = {}
        for cubins, finish in batches:
            for cubin, speed in zip(cubins, finish()):
                if speed is None:
                    self.record.faulted += 1
                else:
                    self.record.measured += 1
                    speeds[cubin] = speed
                    self._note(speed)
        if speeds and speeds[best := max(speeds, key=speeds.__getitem__)] > 1:
            speed = self._duel(self.record.best, best, _PROMOTION)
            if speed:
                self._promote(best, speed)

    def _duel(self, incumbent: bytes, challenger: bytes, terms: tuple[int, float]) -> float | None:
        assert self.timer
        try:
            return self.timer.duel(incumbent, challenger, *terms)
        except LaunchError:
            self.record.faulted += 1
            return None

    def _promote(self, cubin: bytes, speed: float) -> None:
        self.record.best, self.record.speed = cubin, self.record.speed * speed
        self._note(1)
        self._code = self._open(cubin)

    def _note(self, speed: float) -> None:
        """Add a candidate to the history, given its speed over the best one's."""
        record = self.record
        seconds = self._spent + monotonic() - self._started
        record.history.append([round(x, 4) for x in (seconds, speed * record.speed, record.speed)])
        if len(record.history) > _MAX_HISTORY_POINTS:
            del record.history[-2::-2]

    def _open(self, cubin: bytes) -> KernelCode:
        return KernelCode(cubin, self.record.kernel, self.launch)

    def _elapsed(self) -> float:
        """The part of the time that is spent. It stays 0 where work is the limit."""
        return (monotonic() - self._started) / self._seconds if self._seconds else 0

    def _report(self, done: float) -> None:
        self.record.seconds = self._spent + monotonic() - self._started
        self.progress(self.record, min(done, 1))
