"""The time that cuBLAS or cuDNN takes for a case's problem."""

from importlib.util import find_spec

import pytest

from benchmarks import libraries
from benchmarks.reporting import report, reported
from gass.runtime.child import Child
from gass.runtime.stopwatch import summarise

pytestmark = pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
_SECONDS = 20


@pytest.fixture(scope="module")
def torch_version(helpers, prepared):
    return helpers["libraries"].result()


@reported("cuBLAS and cuDNN")
@pytest.mark.parametrize("name", [*libraries.PRODUCTS, *libraries.CONVOLUTIONS])
def test_library(benchmark, name, case, gpu, prepared, helpers, torch_version, record):
    if not helpers["libraries"].alive:
        helpers["libraries"] = Child(fork=True)
    shapes = prepared.facts[name]["shapes"]
    samples = helpers["libraries"].run(_SECONDS, libraries.milliseconds, name, shapes)
    found = {"library": libraries.library_for(name), "milliseconds": summarise(samples)}
    record("libraries", torch=torch_version, **gpu).add(name, found)
    report(benchmark, samples)
