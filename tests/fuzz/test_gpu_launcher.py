"""The GPU campaign's bookkeeping, against a stand-in driver that runs the simulator."""

import json
import time
from dataclasses import replace

import pytest
from click.testing import CliRunner

from gass.cubin.reader import read_cubin
from tests.support import simulated_gpu
from tools.fuzz import gpu, runner
from tools.fuzz.__main__ import main
from tools.fuzz.campaign import GPU_ARCH, Settings, check_seeds


@pytest.fixture
def mishaps(monkeypatch):
    """What goes wrong in each kernel, by name."""
    monkeypatch.setattr(gpu, "_FORK", True)  # so that the child has the stand-in
    driver, planned = simulated_gpu.install(monkeypatch.setattr), {}
    run = driver.cuLaunchKernel

    def launch(function, *rest):
        match planned.get(function[1].name):
            case "fault":
                return (driver.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS,)
            case "hang":
                time.sleep(60)
            case "idle":
                return (simulated_gpu.OK,)
        return run(function, *rest)

    driver.cuLaunchKernel = launch
    return planned


@pytest.fixture(scope="module")
def modules():
    return [m for seeds in (range(2), range(2, 4)) for m in check_seeds(seeds, GPU_ARCH).modules]


def launch(modules):
    launcher = gpu.Launcher()
    failures = launcher.launch(modules)
    return launcher.launched.total(), [(failure.seed, failure.kind) for failure in failures]


def test_the_run_goes_on_after_a_fault_or_a_wrong_result(mishaps, modules):
    mishaps.update(k0="fault", k2="idle")
    assert launch(modules) == (4, [(0, "GPU fault"), (2, "wrong result")])


def test_hangs_end_the_run(monkeypatch, mishaps, modules):
    monkeypatch.setattr(gpu, "_KERNEL_SECONDS", 0.1)
    mishaps.update(k0="hang", k1="hang")
    assert launch(modules) == (2, [(0, "hang"), (1, "hang")])


def test_what_nvdisasm_cannot_decode_is_not_launched(mishaps, modules):
    code = read_cubin(modules[0].cubin).kernels["k0"].code
    broken = replace(modules[0], cubin=modules[0].cubin.replace(code, b"\xff" * 16 + code[16:]))
    assert launch([broken, modules[1]]) == (2, [(0, "batch undecodable")])


def test_one_command_simulates_all_and_launches_what_the_gpu_runs(monkeypatch, mishaps, tmp_path):
    assert Settings.of(0, language="ptx").arch == GPU_ARCH != Settings.of(0).arch
    monkeypatch.setattr(runner, "_MODULES_PER_PROCESS", 1)
    mishaps.update(k1="idle")
    arguments = ["gpu", "--language=ptx", "-n3", "--language=llvm", "-n2", "-j1", "--seconds=500"]
    result = CliRunner().invoke(main, [*arguments, f"--json={tmp_path / 'report.json'}"])
    report = json.loads((tmp_path / "report.json").read_text())
    assert result.exit_code == 1
    assert (report["checked"], report["launched"]) == ({"ptx": 3, "llvm": 2}, {"ptx": 3})
    assert [(failure["label"], failure["seed"]) for failure in report["failures"]] == [("ptx", 1)]
