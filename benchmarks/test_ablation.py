"""What is lost at -O1, or when a generic algorithm takes the place of one of gass's passes."""

from statistics import median

import pytest

from benchmarks.reporting import TIMED_CASES, report, reported
from benchmarks.variants import lesser_variants

_ROUNDS = 9


@reported("ablation")
@pytest.mark.parametrize("name", TIMED_CASES)
def test_ablation(benchmark, name, case, gpu, prepared, record):
    lesser = lesser_variants(case)
    faults = {variant: fault for variant in lesser if (fault := prepared.fault(name, variant))}
    unchanged = prepared.facts.get(name, {}).get("unchanged", ())
    timed = [variant for variant in lesser if variant not in (*faults, *unchanged)]
    samples = prepared.milliseconds(name, ["gass", *timed], _ROUNDS)
    times = {build: median(its) for build, its in samples.items()}
    times |= {variant: times["gass"] for variant in unchanged if variant in lesser}
    found = {"tags": sorted(case.tags), "milliseconds": times, "faults": faults}
    record("ablation", **gpu).add(name, found)
    report(benchmark, samples["gass"], **times)
    assert not faults
