"""The builds that `benchmarks.tuning` compares: how each is made, kept, checked and timed."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from time import perf_counter

import gass
from benchmarks.gpu_lock import SharedRunner, gpu_lock
from benchmarks.variants import meaning, require_legal
from gass.runtime.stopwatch import ROUNDS
from gass.tune.search import Options
from gass.tune.settings import Source
from gass.tune.tuner import Tuner
from tools import corpus
from tools.support import nvidia


@dataclass(frozen=True)
class Build:
    case: str
    start: str
    """ptxas, O2 or O3, or ir to let the search choose the compiler's settings."""
    judge: str = "none"
    """Of the search: model, or else the launch that is measured, bench or check."""
    moves: str = "all"

    @property
    def name(self):
        return f"{self.case}.{self.start}.{self.judge}.{self.moves}"


@dataclass(frozen=True)
class BuildStore:
    arch: str
    folder: Path
    """Builds are kept here, and one that is already here is not made again."""
    budget: float | None = None
    size: str = "bench"

    def cubin(self, build):
        return (self.folder / f"{build.name}.cubin").read_bytes()

    def facts(self, build):
        """How its making went, or None if it has not been made."""
        path = self.folder / f"{build.name}.json"
        return json.loads(path.read_text()) if path.exists() else None

    def make(self, build):
        case, facts = corpus.case(build.case), {}
        measured = build.judge in ("bench", "check")
        size = self.size if build.judge == "bench" else "check"
        launch = case.launch(size, self.arch) if measured else None
        started = perf_counter()
        made = self._start(case, build.start)
        if build.judge != "none":
            options = Options(self.budget if measured else None, moves=build.moves)
            (outcome,) = Tuner(launch, options, runner=SharedRunner).tune(made, case.kernel)
            assert not (outcome.verdict and outcome.verdict.failure), outcome
            made, record = outcome.cubin, outcome.record
            facts = {
                "values": outcome.verdict.values if outcome.verdict else 0,
                "screened": record.screened,
                "measured": record.measured,
                "faulted": record.faulted,
                "searching": record.seconds,
                "report": str(outcome),
            }
        facts["seconds"] = perf_counter() - started
        (self.folder / f"{build.name}.cubin").write_bytes(made)
        (self.folder / f"{build.name}.json").write_text(json.dumps(facts))

    def time(self, builds):
        """Each build's time in each round, once all have reached the case's recorded result."""
        case, cubins = corpus.case(builds[0].case), list(map(self.cubin, builds))
        distinct = list(dict.fromkeys(cubins))
        require_legal(distinct)
        for cubin in distinct:
            given, expected = case.recorded(self.arch)
            with gpu_lock():
                shape = given.grid, given.block
                gass.launch(cubin, case.kernel, *shape, given.args, given.shared_bytes, "gpu")
            try:
                case.assert_same(given.args, expected)
            except AssertionError as error:
                raise AssertionError(f"{builds[cubins.index(cubin)].name}: {error}") from None
        if "bench" not in case.spec:
            return {}
        runner = SharedRunner(cubins[0], case.kernel, case.launch(self.size, self.arch))
        with runner.open():
            times = dict(zip(distinct, runner.milliseconds(distinct, ROUNDS)))
        return {build: times[cubin] for build, cubin in zip(builds, cubins)}

    def _start(self, case, start):
        if start == "ptxas":
            return nvidia.baseline_of(case, self.arch)
        same = meaning(case, self.arch)
        source = Source(case.ir(self.arch), case.target(self.arch), **same)
        if start == "ir":
            return source
        return gass.compile(source.text, source.arch, int(start[1]), **same).cubin


def speed(times, build, base):
    """Only times from the same round are compared."""
    return median(a / b for a, b in zip(times[base], times[build]))
