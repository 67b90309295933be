import os
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import gass
from gass.cli.files import is_stdout, read_input, write_output
from gass.cli.main import main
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


@pytest.mark.parametrize("mode", ["ab", "r+b"])
@pytest.mark.parametrize("name", ["/dev/fd/{}", "/proc/self/fd/{}", "link"])
def test_an_open_descriptor_is_written_where_it_stands(tmp_path, monkeypatch, mode, name):
    monkeypatch.chdir(tmp_path)
    Path("log").touch()
    with open("log", mode, buffering=0) as log:
        Path("link").symlink_to(f"/dev/fd/{log.fileno()}")
        log.write(b"one ")
        write_output(name.format(log.fileno()), b"two ")
        log.write(b"three")
    assert Path("log").read_bytes() == b"one two three"


def test_standard_output_is_known_by_any_name():
    assert all(map(is_stdout, ["/dev/stdout", "/dev/fd/1", f"/proc/{os.getpid()}/fd/1"]))
    assert not any(map(is_stdout, [None, "/dev/stderr", "1", "/dev/null"]))


KERNEL = ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry k(.param .u64 p) { ret; }"
LAUNCH = "--grid 1 --block 1 arg0.npy"


@pytest.mark.parametrize(
    "line",
    [
        "compile k.ptx --arch sm_86 -o hard",
        "compile k.ptx --arch sm_86 --plugin plugin.py -o plugin.py",
        "opt k.mir -o k.mir",
        "asm main.sass -o part.sass",
        "disasm k.cubin -o soft",
        "disasm soft -o here/k.cubin",
        "report main.sass -o part.sass",
        "tune k.ptx --arch sm_86 -o k.ptx",
        "tune k.cubin -o new --plot soft",
        "tune k.cubin -o new --plot here/new",
        f"tune k.cubin -o arg0.npy {LAUNCH}",
        f"tune k.cubin -o check.py --check check.py {LAUNCH}",
        f"run k.cubin --device sim --save here {LAUNCH}",
    ],
)
def test_no_output_is_an_input_or_another_output(tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    module = gass.compile(KERNEL)
    texts = {"k.ptx": KERNEL, "k.mir": module.mir, "part.sass": module.sass}
    texts |= {"main.sass": '.include "part.sass"', "plugin.py": "register = id"}
    for name, text in (texts | {"check.py": "check = max"}).items():
        Path(name).write_text(text)
    Path("k.cubin").write_bytes(module.cubin)
    np.save("arg0.npy", np.arange(4))
    Path("soft").symlink_to("k.cubin")
    Path("hard").hardlink_to("k.ptx")
    Path("here").symlink_to(".")

    def contents():
        return {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}

    before = contents()
    result = CliRunner().invoke(main, line.split())
    assert result.exit_code == 2 and "output" in result.stderr, result.stderr
    assert contents() == before
