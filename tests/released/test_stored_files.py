"""Each stored format opens as the last release wrote it, and means the same."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import gass
from gass import tile
from gass.cli.main import main
from tests.support.tile_arrays import assert_near, halves, install_gpu, isolate

HERE = Path(__file__).parent
STORED = HERE / "stored"
T = np.arange(128, dtype="u4")
INPUT = 3 * T + 1
EXPECTED = {
    "loop": INPUT.cumsum(),
    "tma": np.roll(INPUT, -4) + T,
    "wgmma": INPUT + 3 * 16 * 2,
    "calls": INPUT[T ^ 1] + 1000 * (T % 2) + T.reshape(4, 32).sum(1).repeat(32),
}


def run(*args):
    result = CliRunner().invoke(main, list(map(str, args)))
    assert result.exit_code == 0, result.output
    return result.stdout


def assert_computes(code, name):
    out = np.zeros_like(INPUT)
    gass.launch(code, "k", 1, len(out), [INPUT.copy(), out], device="sim")
    np.testing.assert_array_equal(out, EXPECTED[name])


def files(pattern):
    return pytest.mark.parametrize("path", sorted(HERE.glob(pattern)), ids=lambda path: path.name)


@files("mir/*.mir")
def test_mir_compiles_on(path, capfd):
    name, arch = path.name.split(".")[0], "sm_86" if "loop" in path.name else "sm_90a"
    assert_computes(gass.compile(path, arch), name)
    assert capfd.readouterr().out == ("t=5\n" if name == "calls" else "")


@files("mir/*.sass")
def test_sass_assembles(path):
    assert_computes(gass.assemble(path), path.stem)


def test_finished_mir_is_left_as_it_is():
    finished = gass.compile(HERE / "mir" / "tma.link-returns.mir", "sm_90a")
    assert finished.cubin == gass.assemble(HERE / "mir" / "tma.sass").cubin


@pytest.fixture
def untouched(monkeypatch, tmp_path):
    """Points gass at a copy of the stored folders. Tells whether one is still as it was."""
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    isolate(monkeypatch, tmp_path)
    monkeypatch.setenv("GASS_TUNED", str(tmp_path / "tuned"))

    def stamps(folder):
        return {path.relative_to(folder): path.stat().st_mtime_ns for path in folder.rglob("*")}

    return lambda name: stamps(tmp_path / name) == stamps(STORED / name)


def test_tile_text_runs_with_its_cached_schedule(untouched):
    kernel = tile.compile(tile.parse((STORED / "product.tile").read_text()), "sm_86")
    assert str(kernel.schedule).startswith("interval 288 cycles, proven optimal")
    assert untouched("schedules")
    a, b, c = halves(64, 96), halves(96, 64), np.zeros((64, 64), "f4")
    kernel(a, b, c, device="sim")
    assert_near(c, np.maximum(a, 0).astype(float) @ b / 2)


def test_a_tile_search_is_not_repeated(untouched, monkeypatch):
    driver, a, b = install_gpu(monkeypatch), halves(64, 32), halves(32, 64)
    assert_near(tile.matmul(a, b, arch="sm_90", search=True), a.astype(float) @ b)
    assert len(driver.streams) == 1 and untouched("searches")


def test_a_tuning_result_is_reused(untouched, tmp_path):
    assert "(a stored result)" in run("tune", STORED / "untuned.cubin", "-o", tmp_path / "k.cubin")
    assert (tmp_path / "k.cubin").read_bytes() == (STORED / "tuned.cubin").read_bytes()
    assert_computes((tmp_path / "k.cubin").read_bytes(), "loop")


def test_a_comparison_has_every_field_that_it_had():
    def fields(value, path=()):
        if not isinstance(value, dict):
            return {(path, type(value))}
        return {field for key, inner in value.items() for field in fields(inner, (*path, key))}

    old = json.loads((STORED / "compare.json").read_text())
    new = json.loads(run("compare", HERE / "mir" / "loop.ll", "--arch", "sm_86", "--json"))
    assert fields(old) <= fields(new) and old["version"] == new["version"]
    for counted in ("instructions", "registers", "resident_warps", "loop_instructions"):
        assert new["kernels"]["k"]["ptxas"][counted] == old["kernels"]["k"]["ptxas"][counted]
