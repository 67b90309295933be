"""`gass opt`, and the options of `gass compile` that choose and watch passes."""

import re
import sys

import pytest
from click.testing import CliRunner

import gass
from gass.cli.main import main
from tools.corpus import case

SAXPY = case("saxpy").ir("sm_86")
COMPILE = ("compile", SAXPY, "--arch", "sm_90")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def run(*args, status=0, stdin=None):
    result = CliRunner().invoke(main, list(map(str, args)), stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def passes_in(mir):
    return re.search(r'passes="(.*)"', mir)[1].split(",")


@pytest.mark.parametrize("stop", ["optimise-llvm", "legalise", "select", "allocate-registers"])
def test_compile_and_opt_carry_on_with_the_files_options(stop, tmp_path):
    cubin = gass.compile(SAXPY, "sm_90", 1, max_registers=24).cubin
    run(*COMPILE, "-O1", "--max-registers", 24, "--stop-after", stop, "-o", "half.mir")
    assert passes_in((tmp_path / "half.mir").read_text())[-1] == stop
    run("opt", "half.mir", "-o", "whole.mir")
    for name in ("half", "whole"):
        run("compile", f"{name}.mir")
        assert (tmp_path / f"{name}.cubin").read_bytes() == cubin


def test_opt_runs_just_the_named_passes_from_standard_input():
    before = run(*COMPILE, "--stop-after", "fit-operands").stdout
    after = run("opt", "-", "--passes", "schedule,if-convert", stdin=before).stdout
    assert passes_in(after) == [*passes_in(before), "schedule", "if-convert"]
    assert "branch" in before and "branch" not in after
    # What correct code needs is still to come, although a later pass has run.
    assert "reconverge" in passes_in(run("opt", "-", stdin=after).stdout)


def test_compile_adds_the_required_passes_to_those_named():
    ran = passes_in(run(*COMPILE, "--passes", "simplify,select,schedule", "--emit", "mir").stdout)
    assert ran == [
        name
        for name in gass.Pipeline().names()
        if name in ("simplify", "schedule", *gass.Pipeline(0).names())
    ]
    listed = ",".join(line.split()[0] for line in run("opt", "--list").stdout.splitlines())
    assert run(*COMPILE, "--passes", listed, "-o", "-").stdout_bytes == (
        gass.compile(SAXPY, "sm_90").cubin
    )


def test_print_after_and_time_passes_write_to_standard_error():
    result = run(*COMPILE, "--print-after", "optimise-llvm,select", "--time-passes")
    assert not result.stdout
    assert re.findall(r"(?m)^(?:;|//) after (.*)", result.stderr) == ["optimise-llvm", "select"]
    assert "@saxpy(" in result.stderr and 'function "saxpy" machine' in result.stderr
    assert re.findall(r" ms .*%  (.*)", result.stderr) == [*gass.Pipeline().names(), "total"]
    every = run(*COMPILE, "-O0", "--print-after", "all").stderr
    assert every.count("gass-mir 2") == len(gass.Pipeline(0).names())


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        ((*COMPILE, "--stop-after", "selekt"), 1, "did you mean 'select'?"),
        ((*COMPILE, "-O0", "--print-after", "schedule"), 1, "no pass 'schedule' among those that"),
        ((*COMPILE, "--passes", "schedule,simplify"), 1, "works on generic IR, but gets machine"),
        ((*COMPILE, "--stop-after", "select", "--emit", "cubin"), 2, "only MIR can be emitted"),
        (("compile", SAXPY), 2, "Missing option '--arch'"),
        (("opt", SAXPY), 1, "this is not MIR"),
        (("opt", "absent.mir"), 1, "cannot read absent.mir"),
        (("opt",), 2, "give a MIR file, or --list"),
    ],
)
def test_mistakes(args, status, message, tmp_path):
    assert message in run(*args, status=status).stderr
    assert not list(tmp_path.iterdir())


def test_a_plugins_failure_is_not_called_a_bug(tmp_path):
    (tmp_path / "passes.py").write_text(
        "from gass.plugin import works_on\n"
        "@works_on('machine')\n"
        "def forget(function, context): del function.blocks[0].instrs[0]\n"
        "def register(pipeline): pipeline.insert(forget, after='select')\n"
    )
    assert re.search(r"select .*\nforget ", run("opt", "--list", "--plugin", "passes.py").stdout)
    message = run(*COMPILE, "--plugin", "passes.py", status=1).stderr
    assert "the plug-in pass 'forget' left invalid IR" in message
    assert "bug" not in message and "internal" not in message
