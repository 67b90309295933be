import os

import pytest

from gass.cache import DiskCache
from gass.storage import write_atomically

CACHE = DiskCache("things", "GASS_THINGS", version=2)


def test_the_folder_is_the_variables_or_else_in_the_users_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert CACHE.folder == tmp_path / ".cache/gass/things"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert CACHE.folder == tmp_path / "xdg/gass/things"
    monkeypatch.setenv("GASS_THINGS", str(tmp_path))
    assert CACHE.path("key") == tmp_path / "key.json"


def test_only_a_whole_file_of_this_version_is_read(tmp_path):
    path = tmp_path / "new" / "key.json"
    assert CACHE.read(path) == {}
    CACHE.write(path, {"a": [1]})
    assert CACHE.read(path) == {"a": [1]}
    whole = path.read_bytes()
    for damaged in (b"", b"\xff", b"[]", b"[" * 10**5, whole[:-4], whole.replace(b"2", b"3")):
        path.write_bytes(damaged)
        assert CACHE.read(path) == {}


def test_a_failed_write_leaves_nothing_behind(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError):
        write_atomically(tmp_path / "folder", b"data")
    assert os.listdir(tmp_path) == ["folder"]
