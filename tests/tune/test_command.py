from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner

from gass.cli.main import main
from gass.cubin.reader import read_cubin
from gass.tune.search import Search
from tests.support.tuning import SERIAL, cubin_of, modelled
from tests.test_corpus import check
from tools import corpus
from tools.support import nvidia

LAUNCH = ("--grid", "1", "--block", "32", "x.npy")


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.cubin").write_bytes(cubin_of(SERIAL))
    (tmp_path / "bad.cubin").write_bytes(cubin_of(SERIAL)[:200])
    (tmp_path / "empty.py").touch()
    (tmp_path / "k.ll").touch()
    np.save("x.npy", np.arange(128, dtype=np.float32))


def tune(*args):
    return CliRunner().invoke(main, ["tune", "-o", "out.cubin", *args], catch_exceptions=False)


def test_a_cubin_is_tuned_plotted_and_stored(tmp_path):
    result = tune("k.cubin", "--plot", "search.svg")
    assert result.exit_code == 0 and "x the input's speed, by the timing model" in result.output
    assert modelled((tmp_path / "out.cubin").read_bytes()) < modelled(cubin_of(SERIAL))
    assert ElementTree.parse("search.svg").findall(".//{*}circle")
    assert "a stored result" in tune("k.cubin").output
    assert "a stored result" not in tune("k.cubin", "--fresh").output


@pytest.mark.parametrize("language", ["ll", "ptx"])
def test_ir_and_ptx_are_compiled_first(tmp_path, language):
    case = corpus.case("saxpy")
    text = case.ir("sm_90").read_text()
    text = text if language == "ll" else nvidia.baseline_ptx(text, "sm_90", False)
    (tmp_path / f"saxpy.{language}").write_text(text)
    assert tune(f"saxpy.{language}", "--arch", "sm_90").exit_code == 0
    check(case, "sm_90", (tmp_path / "out.cubin").read_bytes())


def test_if_nothing_wins_each_kernel_comes_back(tmp_path):
    (tmp_path / "k.ll").write_text(
        "".join(f"define ptx_kernel void @{name}() {{\n ret void\n}}\n" for name in "ab")
    )
    result = tune("k.ll", "--arch", "sm_86", "--budget", "0.1")
    assert "a: unchanged: no candidate was faster" in result.output
    assert "b: unchanged" in result.output
    assert list(read_cubin((tmp_path / "out.cubin").read_bytes()).kernels) == ["a", "b"]


def test_a_winner_that_fails_the_check_is_not_written(tmp_path):
    (tmp_path / "c.py").write_text("answers = [True, False]\ncheck = lambda *_: answers.pop()")
    result = tune("k.cubin", *LAUNCH, "--check", "c.py")
    assert result.exit_code == 1 and "it fails the check" in result.output
    assert (tmp_path / "out.cubin").read_bytes() == cubin_of(SERIAL)


def test_ctrl_c_writes_the_best_so_far(tmp_path, monkeypatch):
    rounds = Search.rounds

    def interrupted(self):
        yield from rounds(self)
        raise KeyboardInterrupt

    monkeypatch.setattr(Search, "rounds", interrupted)
    result = tune("k.cubin", *LAUNCH)
    assert result.exit_code == 130 and "interrupted" in result.output
    assert (tmp_path / "out.cubin").read_bytes() != cubin_of(SERIAL)


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["absent.ll", "--arch", "sm_90"], 1, "cannot read absent.ll"),
        (["k.ll"], 1, "name the target"),
        (["bad.cubin"], 1, "bad.cubin: the cubin is damaged"),
        (["k.cubin", "--arch", "sm_86"], 1, "is for sm_90"),
        (["k.cubin", "--kernel", "j"], 1, "no kernel is named 'j'"),
        (["k.cubin", *LAUNCH[:-1]], 1, "takes 1 arguments"),
        (["k.cubin", *LAUNCH, "--check", "empty.py"], 1, "has no function"),
        (["k.cubin", "x.npy"], 2, "needs both --grid and --block"),
        (["k.cubin", "--budget", "0"], 2, "--budget"),
        (["k.cubin", "--resume", "--fresh"], 2, "not both"),
    ],
)
def test_bad_input(tmp_path, args, status, message):
    result = tune(*args)
    assert result.exit_code == status and message in result.output
    assert not (tmp_path / "out.cubin").exists()
