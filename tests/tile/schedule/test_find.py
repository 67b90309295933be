import subprocess
import sys
from dataclasses import replace

import pytest

from gass.errors import CompileError
from gass.isa.target import TARGETS
from gass.tile.schedule import cache
from gass.tile.schedule.check import check
from gass.tile.schedule.find import METHODS, best_schedules, find_schedule
from gass.tile.schedule.machines import AMPERE, BLACKWELL, HOPPER, TURING, machine_for
from gass.tile.schedule.problem import WORK, Edge, Graph, Node
from gass.tile.schedule.solution import DoesNotFit
from tests.support.loops import attention, copy, matmul, random_loop


def issue_order(graph, schedule, first):
    """The steady state of one node's group, as names and how many iterations each lags by."""
    names = [node.name for node in graph.nodes]
    origin, group = schedule.starts[names.index(first)], schedule.groups[names.index(first)]
    places = [divmod(start - origin, schedule.interval) for start in schedule.starts]
    mine = [node for node in range(len(names)) if schedule.groups[node] == group]
    return [(names[n], places[n][0]) for n in sorted(mine, key=lambda n: places[n][1])]


def test_each_target_has_a_machine():
    names = {name: machine_for(target).name for name, target in TARGETS.items()}
    assert (names["sm_75"], names["sm_90"], names["sm_90a"]) == ("Turing", "Ampere", "Hopper")
    assert machine_for(TARGETS["sm_86"]) == replace(AMPERE, shared_bytes=99 << 10)
    assert all(machine.usages.keys() == WORK.keys() for machine in (AMPERE, HOPPER, BLACKWELL))


def test_matmul_on_hopper_has_a_producer_and_fills_shared_memory():
    solution = find_schedule(matmul(), HOPPER)
    s = solution.schedule
    assert solution.optimal and s.interval == solution.resource_bound == 1024
    assert (s.groups, s.depths, s.registers, s.phase) == ((0, 0, 1), (4, 4, 0), (24, 240), 0)


@pytest.mark.parametrize("method", ["solver", "greedy"])
@pytest.mark.parametrize(("step", "depth"), [(32, 4), (64, 3)])
def test_matmul_on_ampere_is_pipelined_in_one_group(method, step, depth):
    s = find_schedule(matmul(128, 128, step, 4), machine_for(TARGETS["sm_86"]), method).schedule
    assert (s.groups, s.depths) == ((0, 0, 0), (depth, depth, 0))


def test_turing_relays_and_cannot_copy():
    assert find_schedule(matmul(128, 128, 32, 4, "relay"), TURING).schedule.depths == (1, 1, 0)
    with pytest.raises(CompileError, match="Turing cannot do the 'copy' work of 'copy A'"):
        find_schedule(matmul(), TURING)


@pytest.mark.parametrize("head", [64, 128])
def test_attention_on_hopper_hides_softmax_behind_matmuls(head):
    graph = attention(head)
    solution = find_schedule(graph, HOPPER)
    s = solution.schedule
    assert solution.optimal and s.interval <= 1.05 * solution.resource_bound
    assert s.groups == (0, 0) + (1,) * 8 and s.registers == (24, 240)
    assert s.phase == s.interval // 2 and ("O", 1) in issue_order(graph, s, "S")


def test_flash_attention_3_is_among_the_best_few():
    graph = attention()
    orders = [issue_order(graph, s.schedule, "S") for s in best_schedules(graph, HOPPER, 3)]
    assert len({tuple(order) for order in orders}) == 3
    softmax = {(name, 0) for name in ("max", "exp", "alpha", "sum", "P", "rescale")}
    assert any(order[:2] == [("S", 0), ("O", 1)] and set(order[2:]) == softmax for order in orders)


def test_attention_on_blackwell_divides_the_arithmetic_between_groups():
    solution = find_schedule(attention(), BLACKWELL)
    assert solution.optimal and solution.schedule.interval == solution.resource_bound
    assert len(solution.schedule.registers) > 2


def test_specialising_and_pipelining_each_shorten_attention():
    graph = attention()
    plain = find_schedule(graph, HOPPER, "sequential").schedule
    alone = find_schedule(graph, HOPPER, specialise=False).schedule
    assert find_schedule(graph, HOPPER).schedule.interval < alone.interval < plain.interval
    assert set(alone.groups) == set(plain.groups) == {0} and alone.phase == plain.phase == 0
    assert max(plain.ends) <= plain.interval and plain.depths[:2] == (1, 1)


def test_a_tile_too_large_to_leave_room_for_a_producer_has_one_group():
    graph = replace(matmul(), reserved_register_bytes=90 * 1024)
    assert find_schedule(graph, HOPPER).schedule.registers == (255,)


def test_a_copy_that_depends_on_an_earlier_iteration_stays_with_its_source():
    graph = matmul(128, 128)
    graph = replace(graph, edges=(*graph.edges, Edge(2, 0, 2)))
    assert find_schedule(graph, HOPPER).schedule.groups == (0, 0, 0)


def test_a_recurrence_bounds_the_interval():
    nodes = (Node("matmul", (("matmul", 1 << 20),), 1024), Node("exp", (("special", 4096),), 1024))
    solution = find_schedule(Graph(nodes, (Edge(0, 1), Edge(1, 0, 1)), 4), HOPPER)
    assert solution.schedule.interval == solution.recurrence_bound > solution.resource_bound


@pytest.mark.parametrize("warps", [1, 2, 4, 6, 12, 16])
@pytest.mark.parametrize("method", METHODS)
def test_any_number_of_warps(warps, method):
    find_schedule(attention(64, 16 * warps, 64, warps), HOPPER, method, seconds=5)


@pytest.mark.parametrize("method", METHODS)
def test_a_loop_that_only_copies(method):
    assert find_schedule(Graph((copy("a", 4096),), (), 8), HOPPER, method).schedule.depths[0] >= 1


@pytest.mark.parametrize("machine", [AMPERE, HOPPER, BLACKWELL], ids=lambda machine: machine.name)
@pytest.mark.parametrize("seed", range(4))
def test_each_method_is_no_worse_than_the_next(machine, seed):
    graph = random_loop(seed, 8)
    intervals = [find_schedule(graph, machine, m, seconds=5).schedule.interval for m in METHODS]
    assert intervals == sorted(intervals)


def test_a_large_graph_gets_an_unproven_answer_when_time_is_short():
    graph = random_loop(2, 25)
    solution = find_schedule(graph, HOPPER, seconds=0)
    check(graph, HOPPER, solution.schedule)
    assert not solution.optimal


def test_solving_again_gives_the_same_schedules(tmp_path, monkeypatch):
    first = best_schedules(attention(), HOPPER, 3)
    monkeypatch.setenv(cache.CACHE.variable, str(tmp_path / "other"))
    assert [find_schedule(attention(), HOPPER, rank=rank) for rank in range(3)] == first


def test_ranks_end_with_the_different_schedules():
    assert len(best_schedules(matmul(), HOPPER, 10)) == 3
    with pytest.raises(CompileError, match="no schedule of rank 3; the last is 2"):
        find_schedule(matmul(), HOPPER, rank=3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("graph", "machine", "constraint"),
    [
        (matmul(256, 256), HOPPER, "registers"),
        (matmul(depth=512), HOPPER, "shared memory"),
        (replace(matmul(), reserved_shared_bytes=1 << 20), AMPERE, "shared memory"),
        (matmul(256, 512), BLACKWELL, "tensor memory"),
    ],
)
def test_what_does_not_fit_is_named(graph, machine, constraint, method):
    with pytest.raises(DoesNotFit, match=f"does not fit in {constraint}: .* needs") as error:
        find_schedule(graph, machine, method)
    assert error.value.constraint == constraint


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes": ()}, "no operations"),
        ({"warps": 0}, "1 to 32 warps"),
        ({"edges": (Edge(2, 0),)}, "'copy A' uses 'matmul' before it is made"),
        ({"edges": (Edge(0, 3),)}, "leaves the graph"),
        ({"nodes": (Node("idle", ()),)}, "'idle' does no work"),
        ({"nodes": (Node("odd", (("fma", -1),)),)}, "negative"),
        ({"nodes": (Node("both", (("fma", 1),), 4, 4),)}, "in registers and in shared memory"),
    ],
)
def test_malformed_graphs(changes, message):
    with pytest.raises(CompileError, match=message):
        find_schedule(replace(matmul(), **changes), HOPPER)


def test_bad_options():
    with pytest.raises(CompileError, match="choose from solver, greedy, sequential"):
        find_schedule(matmul(), HOPPER, "best")
    with pytest.raises(CompileError, match="start at 0"):
        find_schedule(matmul(), HOPPER, rank=-1)


WITHOUT_ORTOOLS = """
import sys
sys.modules["ortools"] = None
from gass.tile.schedule.find import find_schedule
from gass.tile.schedule.machines import HOPPER
from tests.support.loops import matmul
print(find_schedule(matmul(depth=16), HOPPER, "greedy").method)
print(find_schedule(matmul(), HOPPER).method)
find_schedule(matmul(depth=16), HOPPER)
"""


def test_only_new_solutions_need_ortools(pytestconfig):
    find_schedule(matmul(), HOPPER)
    command = [sys.executable, "-c", WITHOUT_ORTOOLS]
    done = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert done.stdout.split() == ["greedy", "solver"]
    assert "SolverMissing" in done.stderr and "install gass[solver]" in done.stderr
