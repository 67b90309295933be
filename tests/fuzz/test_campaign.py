"""A slice of the campaign, and the machinery around it."""

import json
import os

import pytest
from click.testing import CliRunner

from gass.runtime.gpu import local_target
from tests.fuzz.test_plants import caught
from tools.fuzz import gpu, runner
from tools.fuzz.__main__ import main
from tools.fuzz.campaign import ARCHS, BATCH, Settings, batches, check_seeds
from tools.fuzz.coverage import Coverage
from tools.fuzz.languages import LANGUAGES
from tools.fuzz.plants import PLANTS
from tools.fuzz.reduce import failure_of, reduce


@pytest.mark.parametrize(
    ("language", "archs", "spilling"),
    [("llvm", ARCHS, 0.1), ("ptx", ARCHS * 2, 0.05), ("cuda", ["sm_86", "sm_90"], 0)],
    ids=["llvm", "ptx", "cuda"],
)
def test_random_kernels_agree_with_the_cpu(language, archs, spilling):
    coverage = Coverage()
    for seeds, arch in zip(batches(0, BATCH * len(archs)), archs):
        outcome = check_seeds(seeds, arch, language=language)
        assert not outcome.failures
        coverage.add(outcome.coverage)
    assert coverage.kernels["simulated"] == BATCH * len(archs)
    assert coverage.share("spilled") >= spilling
    assert coverage.share("diverged") >= 0.3


def test_sm_90_has_kernels_for_a_whole_warpgroup():
    outcome = check_seeds(range(28, 30), "sm_90")
    assert not outcome.failures and outcome.coverage.rules["wgmma", "*"]
    assert gpu.undecodable(outcome.modules, jobs=1) == {}


def test_batches_cover_the_seeds_and_keep_to_one_setting_each():
    found = batches(BATCH - 3, 2 * BATCH)
    assert [seed for seeds in found for seed in seeds] == list(range(BATCH - 3, 3 * BATCH - 3))
    assert all(len({Settings.of(seed) for seed in seeds}) == 1 for seeds in found)


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_seed_always_gives_the_same_kernel(language):
    settings = Settings.of(7, language=language)
    texts = [settings.source([settings.program(seed)]) for seed in (7, 8, 7)]
    assert texts[0] == texts[2] != texts[1]


@pytest.mark.parametrize("name", ["selection-rotation", "legalisation-saturation"])
def test_the_reducer_keeps_the_bug_and_little_else(name):
    seed = caught(name).seed
    settings = Settings.of(seed, language=PLANTS[name].language)
    program = settings.program(seed)
    before = settings.source([program]).count("\n")
    with PLANTS[name].planted():
        reduce(program, settings, "wrong result")
        assert failure_of(program, settings).kind == "wrong result"
    assert failure_of(program, settings) is None
    assert settings.source([program]).count("\n") < before / 2


def test_a_campaign_that_runs_out_of_time_says_what_it_left(tmp_path):
    report = tmp_path / "report.json"
    arguments = ["run", "--language=ptx", "-n400", "-j1", "--seconds=0", f"--json={report}"]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 1 and "time ran out for 400 kernels" in result.output
    assert json.loads(report.read_text())["unfinished"][-1] == ["ptx", 380, BATCH]


def test_a_batch_whose_process_dies_is_a_failure(monkeypatch):
    monkeypatch.setattr(runner, "check_seeds", lambda *arguments: os._exit(1))
    monkeypatch.setattr(runner, "_QUIET_SECONDS", 0.1)
    result = CliRunner().invoke(main, ["run", "-n1", "-j1"])
    assert result.exit_code == 1 and "seed 0: whole batch: it hung or died" in result.output


def test_saved_modules_come_back_and_nvdisasm_decodes_them(tmp_path):
    arguments = ["run", "-n3", "-j1", "--arch=sm_90", "--no-simulate", f"--save={tmp_path}"]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    (module,) = gpu.load(tmp_path)
    assert [module] == check_seeds(range(3), "sm_90", simulating=False).modules
    assert gpu.undecodable([module], jobs=1) == {}


@pytest.mark.gpu
@pytest.mark.parametrize("language", LANGUAGES)
def test_random_kernels_on_the_gpu(language):
    arch = local_target().name
    outcomes = [check_seeds(seeds, arch, False, language) for seeds in batches(0, 200)]
    launcher = gpu.Launcher(jobs=4)
    assert launcher.launch([module for each in outcomes for module in each.modules]) == []
    assert launcher.launched.total() == 200


@pytest.mark.gpu
@pytest.mark.parametrize(("language", "seed"), [("ptx", 4009042), ("llvm", 4005314)])
def test_what_only_the_gpu_found(language, seed):
    """Barriers left in the wrong order, and an atomic aggregated over different trips of a loop."""
    outcome = check_seeds(range(seed, seed + 1), local_target().name, True, language)
    launcher = gpu.Launcher()
    assert outcome.failures + launcher.launch(outcome.modules) == []
    assert launcher.launched.total() == 1
