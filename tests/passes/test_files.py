"""File tests. Each PASS.mir below this folder holds a command, its input and the expected lines.

    // RUN: gass opt --passes if-convert
    // CHECK: [[p:%\\d+]]:P, PT = ISETP
    // CHECK-NEXT: @[[p]] STS

The directives are those of LLVM's FileCheck. Captures keep a test apart from how values are
numbered. To see the whole output, run the file's command on the file.
"""

import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner
from filecheck.matcher import Matcher
from filecheck.options import Options

from gass.cli.main import main
from gass.manager.standard import ALTERNATIVES, PASSES

FILES = sorted(Path(__file__).parent.rglob("*.mir"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_file(path, tmp_path):
    (command,) = re.findall(r"RUN: gass (.*)", path.read_text())
    result = CliRunner().invoke(main, [*shlex.split(command), str(path)])
    assert result.exit_code == 0, result.output
    history = re.search(r'history .*passes="(.*)"', result.stdout)[1]
    assert path.name.split(".")[0] in history.split(","), "the pass that names the file must run"
    (output := tmp_path / "output.mir").write_text(result.stdout)
    assert Matcher.from_opts(Options(str(path), str(output))).run() == 0, result.stdout


def test_every_pass_has_a_file():
    tested = {path.name.split(".")[0] for path in FILES}
    assert tested == {step.name for step in PASSES} | ALTERNATIVES.keys()
