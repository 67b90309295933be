import json

import numpy as np
import pytest
from click.testing import CliRunner

import gass
from gass.cli.main import main
from gass.compare import baseline, comparison
from gass.compare.results import first_difference
from gass.runtime.gpu import local_target
from tests.support import simulated_gpu
from tools import corpus

SAXPY = corpus.case("saxpy").ir("sm_90")
STORE = """.version 8.0
.target sm_90
.address_size 64
.visible .entry store(.param .u64 to, .param .u32 value) {
  .reg .b64 %to; .reg .b32 %value;
  ld.param.u64 %to, [to]; ld.param.u32 %value, [value];
  st.global.u32 [%to], %value;
  ret;
}
"""
LAUNCH = "--grid", "1", "--block", "32", "zeros:i32:4", "-7"


def compare(file, *args):
    return CliRunner().invoke(main, ["compare", str(file), "--arch", "sm_90", *args])


@pytest.fixture
def store(tmp_path):
    (path := tmp_path / "store.ptx").write_text(STORE)
    return path


@pytest.fixture
def driver(monkeypatch):
    return simulated_gpu.install(monkeypatch.setattr)


def test_figures_are_those_of_the_compiled_code():
    case = corpus.case("nbody")
    found = json.loads(compare(case.ir("sm_90"), "--json").stdout)
    ours, theirs = found["kernels"][case.kernel].values()
    kernel = gass.compile(case.ir("sm_90"), "sm_90").kernels[case.kernel]
    assert (ours["instructions"], ours["registers"]) == (kernel.instructions, kernel.registers)
    assert theirs["modelled_cycles"] >= theirs["loop_instructions"] > 0
    assert found["run"] is None


@pytest.mark.parametrize("ordering", ["seq_cst", "monotonic"])
def test_both_compilers_give_atomics_one_meaning(tmp_path, ordering):
    body = f"atomicrmw add ptr %p, i32 %x {ordering} ret void"
    (path := tmp_path / "k.ll").write_text(f"define ptx_kernel void @k(ptr %p, i32 %x) {{{body}}}")
    relaxed = ordering == "seq_cst" and baseline.relaxes_atomics("sm_90")
    found = json.loads(compare(path, "--json").stdout)
    ours = gass.compile(path, "sm_90", relaxed_atomics=relaxed).kernels["k"]
    assert found["relaxed_atomics"] == relaxed
    assert found["kernels"]["k"]["gass"]["instructions"] == ours.instructions
    assert ("--relaxed-atomics" in compare(path).stdout) == relaxed


def test_ptxas_spills_are_read():
    case = corpus.case("sgemm_64x64")
    ptx = baseline.emit_ptx(case.ir("sm_86").read_text(), "sm_86")
    unbounded = "\n".join(line for line in ptx.splitlines() if not line.startswith(".maxntid"))
    assert baseline.ptxas(ptx, "sm_86").spill_bytes == {case.kernel: 0}
    assert baseline.ptxas(unbounded, "sm_86", "-maxrregcount=24").spill_bytes[case.kernel] > 0


def test_builds_are_interleaved_on_a_flushed_cache(store, driver):
    result = compare(store, *LAUNCH)
    assert result.exit_code == 0 and "the results agree" in result.stdout
    ours, theirs, *timed = driver.log
    assert ours != theirs and timed == ["flush", ours, "flush", theirs] * 28
    assert not driver.memory


def test_different_results_fail(store, driver, monkeypatch):
    other = baseline.build(STORE.replace("[%to]", "[%to+4]").encode(), "sm_90")
    monkeypatch.setattr(baseline, "ptxas", lambda *args: other)
    result = compare(store, *LAUNCH)
    assert result.exit_code == 1 and "argument 0, element 0: -7, not 0" in result.stderr


def test_without_a_suitable_gpu_it_says_so(store, driver, monkeypatch):
    monkeypatch.setattr(driver, "cuDeviceGetCount", lambda: (simulated_gpu.OK, 0))
    monkeypatch.setattr(driver, "cuCtxGetDevice", lambda: (1, 0))
    result = compare(store, *LAUNCH)
    assert result.exit_code == 0
    assert "registers" in result.stdout and "not run: no GPU" in result.stdout


def test_missing_ptxas_is_explained(monkeypatch):
    monkeypatch.setattr(baseline, "tool", baseline.tool.__wrapped__)
    monkeypatch.setattr(baseline.shutil, "which", lambda *args, **kwargs: None)
    result = compare(SAXPY)
    assert result.exit_code == 1 and "pip install nvidia-cuda-nvcc" in result.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--grid", "1"], "both --grid and --block"),
        (["--kernel", "absent"], "no kernel is named 'absent'"),
        (["--grid", "1", "--block", "32", "7"], "takes 2 arguments"),
    ],
)
def test_mistakes_are_explained(store, args, message):
    result = compare(store, *args)
    assert result.exit_code and message in result.stderr


@pytest.mark.parametrize(
    ("ours", "theirs", "rtol", "agree"),
    [(0.0, -0.0, 0, False), (np.nan, -np.nan, 0, True), (1, 1.01, 0.1, True), (1, 2, 0.1, False)],
)
def test_floats_agree(ours, theirs, rtol, agree):
    got, expected = ({0: np.float32([0] * 300_000 + [last])} for last in (ours, theirs))
    assert (first_difference(got, expected, rtol) is None) == agree


@pytest.mark.gpu
def test_on_a_gpu():
    launch, _ = corpus.case("saxpy").recorded("sm_90")
    found = comparison.compare(SAXPY, local_target().name, launch)["run"]
    assert found["difference"] is None and found["milliseconds"]["gass"]["median"] > 0
