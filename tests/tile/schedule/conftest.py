import pytest

from gass.tile.schedule import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Every test starts with nothing cached and nothing shipped."""
    monkeypatch.setenv(cache.CACHE.variable, str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "SHIPPED", tmp_path / "shipped.json")
    return tmp_path / "cache"
