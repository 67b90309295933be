"""The heuristics, and the search on a simulated GPU where more blocks are always faster."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gass.errors import InternalError
from gass.isa.target import TARGETS
from gass.tile import autotune, autotune_cache, selection
from gass.tile.devices import choose_device, typical_device
from gass.tile.heuristics import Choice
from gass.tile.lower.context import Options
from gass.tile.problems import Attention, Matmul
from tests.support.tile_arrays import install_gpu, isolate

CHOICES = [Choice(Options((rows, 64, 32), schedule="greedy")) for rows in (128, 64)]


class Small(Matmul):
    def choices(self, device):
        return list(CHOICES)


PROBLEM = Small(128, 64, 32)


@pytest.fixture
def driver(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    return install_gpu(monkeypatch)


@pytest.mark.parametrize("arch", ["sm_86", "sm_90a"])
def test_the_heuristic_takes_the_largest_tile_that_fills_the_gpu(arch):
    device = typical_device(TARGETS[arch])
    tiles = [Matmul(n, n, n).choices(device)[0].options.tile for n in (256, 1024, 8192)]
    small, medium, large = (rows * columns for rows, columns, _ in tiles)
    assert small <= medium <= large and small < large


def test_a_tile_that_does_not_fit_gives_way_to_the_next(monkeypatch):
    huge = CHOICES[0].but(tile=(512, 512, 512))
    monkeypatch.setattr(Small, "choices", lambda self, device: [huge, *CHOICES])
    assert selection.choose(PROBLEM, typical_device(TARGETS["sm_86"]))[0] == CHOICES[0]


def test_the_winner_is_kept_for_later_calls_and_processes(driver):
    device = choose_device(None)
    assert selection.kernel_for(PROBLEM, device).options == CHOICES[0].options
    assert selection.kernel_for(PROBLEM, device, searching=True).options == CHOICES[1].options
    assert selection.kernel_for(PROBLEM, device).options == CHOICES[1].options
    assert not driver.memory

    driver.streams.clear()
    for searching in (False, True):
        assert selection.choose(PROBLEM, device, searching)[0] == CHOICES[1]
    assert not driver.streams
    assert autotune_cache.load(replace(PROBLEM, k=64), device) is None
    device.gpu.name = "Another GPU"
    assert autotune_cache.load(PROBLEM, device) is None


def test_a_damaged_entry_is_ignored(driver, tmp_path):
    device = choose_device(None)
    autotune_cache.save(PROBLEM, device, CHOICES[1], 1.0)
    (path,) = (tmp_path / "searches").iterdir()
    text = path.read_text()
    newer = json.dumps(json.loads(text) | {"version": autotune_cache.CACHE.version + 1})
    for damaged in ("", text[:40], "[]", "null", newer, text.replace("64", "63"), "[" * 10**5):
        path.write_text(damaged)
        assert autotune_cache.load(PROBLEM, device) is None
    path.write_text(text)
    assert autotune_cache.load(PROBLEM, device) == CHOICES[1]


def test_a_folder_that_cannot_be_written_is_no_error(driver, tmp_path):
    (tmp_path / "searches").write_text("")
    autotune_cache.save(PROBLEM, choose_device(None), CHOICES[1], 1.0)


def test_candidates_must_agree(driver):
    problems = (PROBLEM, replace(PROBLEM, epilogue="relu"))
    kernels = {
        choice: selection.compile(problem.program(), "sm_90", choice.options)
        for problem, choice in zip(problems, CHOICES)
    }
    with pytest.raises(InternalError, match="the result differs"):
        autotune.milliseconds(kernels, choose_device("sm_90").gpu)


@pytest.mark.parametrize(
    ("problem", "name"),
    [
        (Attention(4, 1000, 64), "0690d59d03f5f8a872865b381bffa5d4"),
        (Attention(8, 4096, 128, "bf16", True, 0.2), "196271d123f505ae495e87a405ec2d89"),
        (Matmul(512, 384, 256, epilogue="relu"), "ec3b6e833ed82bf0a8db5a14251c2ca2"),
        (Matmul(512, 384, 256, epilogue="gelu"), "6099a0d11b4f7c3b4a3285de15997dc3"),
    ],
)
def test_a_search_keeps_the_name_that_the_first_release_gave_it(
    monkeypatch, tmp_path, problem, name
):
    monkeypatch.setenv(autotune_cache.CACHE.variable, str(tmp_path))
    device = replace(choose_device("sm_90a", "sim"), gpu=SimpleNamespace(name="NVIDIA H100"))
    autotune_cache.save(problem, device, winner := problem.choices(device)[-1], 1.0)
    assert [path.name for path in tmp_path.iterdir()] == [f"{name}.json"]
    assert autotune_cache.load(problem, device) == winner
