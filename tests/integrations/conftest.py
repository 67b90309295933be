import pytest


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch, request):
    """A function that gives the lines of GASS_LOG, less the version that starts each."""
    path = tmp_path / "gass.log"
    monkeypatch.setenv("GASS_LOG", str(path))
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.delenv("GASS_DUMP", raising=False)
    path.touch()
    return lambda: [line.split(" ", 2)[2] for line in path.read_text().splitlines()]
