"""Each case's run time on the GPU, in turns with ptxas's build, once their results agree."""

import pytest

from benchmarks.reporting import TIMED_CASES, report, reported
from benchmarks.variants import MAIN, meaning
from benchmarks.workers import JobError
from gass.runtime.stopwatch import ROUNDS, summarise


@reported("run time")
@pytest.mark.parametrize("name", TIMED_CASES)
def test_run_time(benchmark, name, case, gpu, rig, record):
    setting = gpu | {"relaxed_atomics": meaning(case, gpu["arch"])["relaxed_atomics"]}
    try:
        samples = rig.milliseconds(name, MAIN, ROUNDS)
    except JobError as error:
        record("run_time", **setting).add(name, {"error": str(error)})
        raise
    times = {build: summarise(its) for build, its in samples.items()}
    record("run_time", **setting).add(name, {"tags": sorted(case.tags), "milliseconds": times})
    report(benchmark, samples["gass"], ptxas=times["ptxas"])
