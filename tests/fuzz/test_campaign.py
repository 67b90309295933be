"""A slice of the campaign, and the machinery around it."""

import pytest
from click.testing import CliRunner

from gass.runtime.gpu import local_target
from tools.fuzz import gpu, spell
from tools.fuzz.__main__ import main
from tools.fuzz.campaign import ARCHS, BATCH, Settings, batches, check_seeds
from tools.fuzz.coverage import Coverage
from tools.fuzz.plants import PLANTS
from tools.fuzz.reduce import failure_of, reduce


def test_random_kernels_agree_with_the_cpu_on_every_target():
    coverage = Coverage()
    for seeds, arch in zip(batches(0, BATCH * len(ARCHS)), ARCHS):
        outcome = check_seeds(seeds, arch)
        assert not outcome.failures
        coverage.add(outcome.coverage)
    assert coverage.kernels["simulated"] == BATCH * len(ARCHS)
    assert coverage.share("spilled") >= 0.1
    assert coverage.share("diverged") >= 0.3


def test_sm_90_has_kernels_for_a_whole_warpgroup():
    outcome = check_seeds(range(28, 30), "sm_90")
    assert not outcome.failures and outcome.coverage.rules["wgmma", "*"]
    assert gpu.undecodable(outcome.modules, jobs=1) == {}


def test_batches_cover_the_seeds_and_keep_to_one_setting_each():
    found = batches(BATCH - 3, 2 * BATCH)
    assert [seed for seeds in found for seed in seeds] == list(range(BATCH - 3, 3 * BATCH - 3))
    assert all(len({Settings.of(seed) for seed in seeds}) == 1 for seeds in found)


def test_a_seed_always_gives_the_same_kernel():
    texts = [spell.module([Settings.of(seed).program(seed)]) for seed in (7, 8, 7)]
    assert texts[0] == texts[2] != texts[1]


def test_the_reducer_keeps_the_bug_and_little_else():
    seed = 220
    settings = Settings.of(seed)
    program = settings.program(seed)
    before = spell.module([program]).count("\n")
    with PLANTS["selection-rotation"].planted():
        reduce(program, lambda smaller: failure_of(smaller, settings) is not None)
        assert failure_of(program, settings).kind == "wrong result"
    assert failure_of(program, settings) is None
    assert spell.module([program]).count("\n") < before / 2


def test_saved_modules_come_back_and_nvdisasm_decodes_them(tmp_path):
    arguments = ["run", "-n3", "-j1", "--arch=sm_90", "--no-simulate", f"--save={tmp_path}"]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    (module,) = gpu.load(tmp_path)
    assert [module] == check_seeds(range(3), "sm_90", simulating=False).modules
    assert gpu.undecodable([module], jobs=1) == {}


@pytest.mark.gpu
def test_random_kernels_on_the_gpu():
    arch = local_target().name
    modules = [m for seeds in batches(0, 200) for m in check_seeds(seeds, arch, False).modules]
    launcher = gpu.Launcher(jobs=4)
    assert launcher.launch(modules) == [] and launcher.launched.total() == 200
