"""The tutorial in docs/guide/plugins.md, executed, and its examples on other kernels."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import gass
from gass.cli.main import main
from tests.support.markdown import ROOT, assert_shows, code_blocks
from tools.corpus import case

EXAMPLES = sorted((ROOT / "examples" / "plugins").glob("*.py"))
BLOCKS = code_blocks("guide/plugins.md")


@pytest.fixture(autouse=True)
def _in_a_copy_of_the_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(EXAMPLES[0].parent, tmp_path / "plugins"))
    monkeypatch.syspath_prepend(tmp_path)  # restores the path, which loading a plug-in extends


def test_the_page_shows_each_example_whole():
    assert len(EXAMPLES) == 3
    for path in EXAMPLES:
        assert ("python", path.read_text().partition('"""\n\n')[2]) in BLOCKS


def test_commands_print_what_the_page_shows():
    sessions = "".join(text for language, text in BLOCKS if language == "console")
    commands = re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n)*)", sessions)
    assert len(commands) == sessions.count("$ ") > 5
    for command, shown in commands:
        program, *args = shlex.split(command)
        if program == "cat":
            assert_shows(shown, Path(*args).read_text())
        else:
            result = CliRunner().invoke(main, args)
            assert result.exit_code == 0, result.output
            assert_shows(shown, result.output)


def test_python_runs_as_the_page_shows(capsys):
    names = {}
    for language, text in BLOCKS:
        if language == "python":
            exec(text, names)
        elif language == "text":
            assert_shows(text, capsys.readouterr().out)


@pytest.mark.parametrize("name", ["mandelbrot", "spmv_csr", "transpose"])
@pytest.mark.parametrize("opt", [0, 2])
def test_the_examples_keep_kernels_right(name, opt):
    kernel, pipeline = case(name), gass.Pipeline(opt)
    for path in EXAMPLES:
        pipeline.load(path)
    module = gass.compile(kernel.ir("sm_86"), "sm_86", opt, pipeline)
    assert module.cubin != gass.compile(kernel.ir("sm_86"), "sm_86", opt).cubin
    launch, expected = kernel.recorded("sm_86")
    gass.launch(
        module, kernel.kernel, launch.grid, launch.block, launch.args, launch.shared_bytes, "sim"
    )
    kernel.assert_same(launch.args, expected)
