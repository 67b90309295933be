import json
from dataclasses import replace

import pytest

from gass.tile.schedule import cache, search
from gass.tile.schedule.find import Problem, best_schedules, find_schedule, ship
from gass.tile.schedule.machines import AMPERE, HOPPER
from tests.support.loops import attention, matmul

GRAPH = matmul()
KEY = cache.key_of(GRAPH, HOPPER, True, 0)


def test_the_key_covers_everything_but_names():
    keys = {
        KEY,
        cache.key_of(matmul(depth=32), HOPPER, True, 0),
        cache.key_of(GRAPH, AMPERE, True, 0),
        cache.key_of(GRAPH, replace(HOPPER, wait=1), True, 0),
        cache.key_of(GRAPH, HOPPER, False, 0),
        cache.key_of(GRAPH, HOPPER, True, 1),
    }
    assert len(keys) == 6
    renamed = replace(GRAPH, nodes=tuple(replace(node, name="x") for node in GRAPH.nodes))
    assert cache.key_of(renamed, HOPPER, True, 0) == KEY


def test_a_solution_is_found_once(monkeypatch):
    solution = find_schedule(GRAPH, HOPPER)
    monkeypatch.delattr(search, "search")
    assert find_schedule(GRAPH, HOPPER, seconds=1000) == solution


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: "",
        lambda text: "[]",
        lambda text: text[:-20],
        lambda text: text.replace('"optimal": true', '"optimal": false'),
        lambda text: text.replace(f'"version": {cache.CACHE.version}', '"version": 0'),
        lambda text: json.dumps({"version": cache.CACHE.version, "entries": {KEY: 3}}),
    ],
)
def test_a_damaged_entry_is_solved_again(spoil, folder):
    solution = find_schedule(GRAPH, HOPPER)
    (path,) = folder.iterdir()
    path.write_text(spoil(path.read_text()))
    assert cache.load(KEY, GRAPH, HOPPER, 60) is None
    assert find_schedule(GRAPH, HOPPER) == solution == cache.load(KEY, GRAPH, HOPPER, 60)


def test_an_intact_entry_that_fails_the_checker_is_ignored():
    solution = find_schedule(GRAPH, HOPPER)
    cache.save(KEY, replace(solution, schedule=replace(solution.schedule, depths=(1, 1, 0))), 60)
    assert cache.load(KEY, GRAPH, HOPPER, 60) is None


def test_more_time_replaces_an_unproven_solution():
    assert not find_schedule(attention(64), HOPPER, seconds=0).optimal
    assert find_schedule(attention(64), HOPPER).optimal


def test_a_folder_that_cannot_be_made_does_no_harm(folder):
    folder.write_text("in the way")
    assert find_schedule(GRAPH, HOPPER).optimal


def test_shipped_schedules_need_no_solving(monkeypatch, folder):
    ship([Problem(GRAPH, HOPPER, ranks=2), Problem(GRAPH, AMPERE)], cache.SHIPPED)
    monkeypatch.delattr(search, "search")
    assert len(best_schedules(GRAPH, HOPPER, 2)) == 2
    assert find_schedule(GRAPH, AMPERE).optimal and not folder.exists()


def test_a_bug_in_the_checker_is_not_taken_for_a_miss(monkeypatch):
    find_schedule(GRAPH, HOPPER)
    monkeypatch.setattr(cache, "violations", None)
    with pytest.raises(TypeError):
        cache.load(KEY, GRAPH, HOPPER, 60)
