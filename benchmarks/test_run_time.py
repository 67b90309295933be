"""Each case's run time on the GPU, interleaved with ptxas's build, once their results agree."""

import pytest

from benchmarks.reporting import TIMED_CASES, report, reported
from benchmarks.variants import MAIN, meaning
from gass.errors import GassError
from gass.runtime.stopwatch import ROUNDS, summarise


@reported("run time")
@pytest.mark.parametrize("name", TIMED_CASES)
def test_run_time(benchmark, name, case, gpu, prepared, record):
    setting = gpu | {"relaxed_atomics": meaning(case, gpu["arch"])["relaxed_atomics"]}
    try:
        samples = prepared.milliseconds(name, MAIN, ROUNDS)
    except GassError as error:
        record("run_time", **setting).add(name, {"error": str(error)})
        raise
    times = {build: summarise(its) for build, its in samples.items()}
    record("run_time", **setting).add(name, {"tags": sorted(case.tags), "milliseconds": times})
    report(benchmark, samples["gass"], ptxas=times["ptxas"])
