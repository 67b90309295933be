import pytest

from gass.isa.target import TARGETS
from gass.tile.schedule import cache, find
from tools.ship_schedules import loops


@pytest.mark.parametrize("arch", TARGETS)
def test_every_loop_that_a_heuristic_chooses_has_its_schedule(arch, monkeypatch, tmp_path):
    """If not, run `python -m tools.ship_schedules`."""
    monkeypatch.setenv(cache.CACHE.variable, str(tmp_path))
    monkeypatch.setattr(find, "find_spec", lambda name: None)
    for graph, machine, specialise, ranks in loops([arch]):
        wanted = ranks if len(graph.nodes) > 2 else 1  # a matmul may have no more schedules
        assert len(find.best_schedules(graph, machine, wanted, specialise)) == wanted
