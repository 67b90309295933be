"""The last release's examples and plug-ins run unchanged."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import gass

HERE = Path(__file__).parent
PLUGINS = HERE / "examples" / "plugins"


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("saxpy", "all 1000 results are right"),
        ("sgemm", "256 x 128 x 48 is right"),
        ("gated_mlp", "The result matches NumPy's."),
        ("sparse_network", "128 samples match NumPy"),
    ],
)
def test_examples(name, says, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(sys, "argv", [name])
    monkeypatch.setitem(sys.modules, "torch", None)  # with it, sgemm would time cuBLAS
    monkeypatch.setenv("GASS_SCHEDULES", str(tmp_path))
    runpy.run_path(str(HERE / "examples" / f"{name}.py"), run_name="__main__")
    assert says in capsys.readouterr().out


@pytest.mark.parametrize("opt", [0, 2])
def test_the_tutorials_plugins(opt, capsys):
    pipeline = gass.Pipeline(opt)
    for name in ("loop_summary", "double_by_adding", "critical_path"):
        pipeline.load(PLUGINS / f"{name}.py")
    module = gass.compile(PLUGINS / "kernel.ll", "sm_86", opt, pipeline)
    assert "lanes leave apart" in capsys.readouterr().out and "FMUL" not in module.sass
    x, sums = -np.arange(128, dtype="f4"), np.zeros(32, "f4")
    gass.launch(module, "doubled_sums", 1, 32, [x, sums, np.int32(128)])
    np.testing.assert_array_equal(sums, 2 * abs(x).reshape(4, 32).sum(axis=0))


def test_a_plugin_that_edits_the_ir_in_place():
    plugin, pipeline = runpy.run_path(str(HERE / "every_name.py")), gass.Pipeline()
    plugin["register"](pipeline)
    module = gass.compile(HERE / "mir" / "loop.ll", pipeline=pipeline)
    assert plugin["seen"] == {"llvm", "notes", "blocks", "operands", "loops", "control"}
    x, sums = np.arange(64, dtype="u4"), np.zeros(64, "u4")
    gass.launch(module, "k", 1, 64, [x, sums])
    np.testing.assert_array_equal(sums, x.cumsum())
