import pytest

from gass.runtime.gpu import NoGpuError
from gass.tune import workers


@pytest.fixture(autouse=True)
def _own_store_and_no_gpu(tmp_path, monkeypatch, request):
    monkeypatch.setenv("GASS_TUNED", str(tmp_path / "tuned"))
    if request.node.get_closest_marker("gpu"):
        yield
        return

    def absent(*_):
        raise NoGpuError("no GPU was found")

    monkeypatch.setattr("gass.tune.runners.find_gpu", absent)
    monkeypatch.setattr("gass.integrations.triton_tuning.find_gpu", absent)
    monkeypatch.setattr("gass.tune.runners.GpuRunner.isolated", False)
    yield
    assert not workers._hosts, "a runner was left open"
