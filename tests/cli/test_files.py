import pytest

from gass.cli.files import read_input, write_output
from gass.errors import GassError


def test_replaces_through_a_link_and_keeps_the_mode(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_bytes(b"old")
    real.chmod(0o600)
    link.symlink_to(real)
    write_output(link, b"new")
    assert (read_input(real), real.stat().st_mode & 0o777) == (b"new", 0o600)
    assert link.is_symlink()
    assert sorted(tmp_path.iterdir()) == [link, real]


def test_failures_name_the_file_and_leave_nothing(tmp_path):
    with pytest.raises(GassError, match=r"cannot read .*absent: No such file"):
        read_input(tmp_path / "absent")
    for path in (tmp_path / "absent" / "out", tmp_path):
        with pytest.raises(GassError, match="cannot write"):
            write_output(path, b"data")
    assert not list(tmp_path.iterdir())
