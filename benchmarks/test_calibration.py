"""Record each probe's cycles by the GPU's clock, beside the timing model's bounds."""

import pytest

from benchmarks import calibration

_SECONDS = 10


@pytest.fixture(scope="module")
def prober(helpers, prepared):
    helpers["calibration"].result()
    return helpers["calibration"]


@pytest.mark.parametrize("name", calibration.PROBES)
def test_probe(name, gpu, prober, record):
    if not prober.alive:
        pytest.skip("an earlier probe faulted")
    points = prober.run(_SECONDS, calibration.measure, name)
    assert all(point["cycles"] > 0 for point in points)
    record("calibration", **gpu).add(name, points)
