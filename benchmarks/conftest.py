"""What the benchmarks share: their options, the GPU's workers, and the records."""

import datetime
import os
from functools import cache
from time import monotonic

import pytest

from benchmarks import calibration, libraries, records
from benchmarks.cases import PreparedCases, describe_gpu
from gass.compare.baseline import ptxas_version
from gass.runtime.child import Child
from tools import corpus

_STARTED = monotonic()
_LOADING_SECONDS = 70
_PREPARING_SHARE = 0.6  # of the time limit


def pytest_addoption(parser):
    parser.addoption("--results", default=records.KEPT, help="the folder for the records")
    parser.addoption("--size", choices=["bench", "check"], default="bench", help="which launch")
    parser.addoption(
        "--limit", type=float, default=float("inf"), help="skip the rest after SECONDS"
    )


def pytest_runtest_setup(item):
    if monotonic() - _STARTED > item.config.getoption("--limit"):
        pytest.skip("out of time")


@pytest.fixture(scope="session")
def record(pytestconfig):
    """`record(part, **setting)` is that part's `Record`."""
    common = {"date": str(datetime.date.today()), "ptxas": ptxas_version(), "cores": os.cpu_count()}

    @cache
    def of(part, **setting):
        return records.Record(pytestconfig.getoption("--results"), part, **common, **setting)

    return of


@pytest.fixture(scope="session")
def gpu():
    with Child(fork=True) as child:
        found = child.run(_LOADING_SECONDS, describe_gpu)
    return found or pytest.skip("no GPU was found: only the static figures are measured")


@pytest.fixture(scope="session")
def helpers(request, gpu):
    """Workers for the libraries and the probes, which get ready while the cases do."""
    found = {}
    if _selected(request, "libraries"):
        found["libraries"] = Child(fork=True)
        found["libraries"].submit(_LOADING_SECONDS, libraries.load)
    if probes := _selected(request, "calibration"):
        found["calibration"] = Child(fork=True)
        found["calibration"].submit(_LOADING_SECONDS, calibration.build, gpu["arch"], probes)
    yield found
    for worker in found.values():
        worker.stop()


@pytest.fixture(scope="session")
def prepared(request, gpu, helpers):
    wanted = [name for p in ("libraries", "run_time", "ablation") for name in _selected(request, p)]
    names = [name for name in dict.fromkeys(wanted) if corpus.case(name).ir(gpu["arch"])]
    names.sort(key=lambda name: -corpus.case(name).ir(gpu["arch"]).stat().st_size)  # slow first
    option = request.config.getoption
    prepared = PreparedCases(gpu["arch"], option("--size"), bool(_selected(request, "ablation")))
    prepared.prepare(names, _STARTED + option("--limit") * _PREPARING_SHARE)
    for worker in helpers.values():  # nothing else may use the GPU once the timing starts
        worker.has_answered(min(worker.deadline - monotonic(), option("--limit") / 10))
    yield prepared
    prepared.close()


@pytest.fixture
def case(name, gpu):
    found = corpus.case(name)
    return found if found.ir(gpu["arch"]) else pytest.skip(f"it has no IR for {gpu['arch']}")


def _selected(request, part):
    items = [item for item in request.session.items if item.path.stem == f"test_{part}"]
    return [item.callspec.params["name"] for item in items]
