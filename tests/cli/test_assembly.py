"""`gass asm`, `gass disasm` and `gass run`."""

import numpy as np
import pytest
from click.testing import CliRunner

from gass.cli.main import main
from tools import corpus
from tools.support.nvidia import baseline_of

SHAPE = ("--grid", "2", "--block", "4,1", "--device", "sim")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "saxpy.cubin").write_bytes(baseline_of(corpus.case("saxpy"), "sm_86"))
    np.save(tmp_path / "x.npy", np.arange(8, dtype="f4"))
    return tmp_path


def gass(*args, status=0):
    result = CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_a_listing_assembles_and_runs(folder):
    gass("disasm", "saxpy.cubin", "-o", "again.sass")
    assert gass("asm", "again.sass") == ""
    assert gass("disasm", "again.cubin") == (folder / "again.sass").read_text()
    output = gass("run", "again.sass", *SHAPE, "7", "-2.0", "x.npy", "zeros:f32:8")
    assert output.splitlines() == [
        "saxpy (sm_86) ran in the simulator",
        "argument 3 (zeros:f32:8):",
        "[  0.  -2.  -4.  -6.  -8. -10. -12.   0.]",
    ]


@pytest.mark.parametrize("file", ["saxpy.cubin", corpus.case("saxpy").ir("sm_86")])
def test_run_saves_buffers_and_leaves_its_inputs_alone(file):
    gass("run", file, *SHAPE, "i32:8", "f32:3", "x.npy", "x.npy", "--save", "out")
    assert (np.load("out/arg3.npy") == 4 * np.arange(8)).all()
    assert (np.load("x.npy") == np.arange(8)).all()


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["8", "1.0", "x.npy"], 1, "takes 4 arguments"),
        (["8", "1.0", "x.npy", "absent.npy"], 1, "cannot read absent.npy"),
        (["8", "1.0", "x.npy", "bad.npy"], 1, "bad.npy is not a .npy file"),
        (["8", "1.0", "x.npy", "zeros:f32:4"], 1, "thread"),
        (["i8:300"], 2, "i8 cannot hold 300"),
        (["f16:1e9"], 2, "f16 cannot hold"),
        (["eight"], 2, "'eight' is not"),
        (["--gird", "3"], 2, "No such option"),
        (["--grid", "two"], 2, "not a size"),
        (["--arch", "sm_90"], 1, "is for sm_86, not sm_90"),
        (["--kernel", "other"], 1, "no kernel is named 'other'"),
    ],
)
def test_run_explains_mistakes(folder, args, status, message):
    (folder / "bad.npy").write_text("not an array")
    assert message in gass("run", "saxpy.cubin", *SHAPE, *args, status=status)


def test_a_hazard_leaves_no_cubin_unless_it_is_wanted(folder):
    (folder / "k.sass").write_text(gass("disasm", "saxpy.cubin").replace("stall=13", "stall=2"))
    assert "k.sass:" in gass("asm", "k.sass", status=1)
    assert not (folder / "k.cubin").exists()
    gass("asm", "k.sass", "--no-verify")
    assert (folder / "k.cubin").exists()


def test_files_of_the_wrong_kind_are_named():
    assert "x.npy: not a cubin" in gass("disasm", "x.npy", status=1)
    assert "saxpy.cubin is not assembly" in gass("asm", "saxpy.cubin", status=1)
