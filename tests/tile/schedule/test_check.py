"""The checker rejects a valid schedule once any one thing about it is spoilt."""

from dataclasses import replace

import pytest

from gass.errors import InternalError
from gass.tile.schedule.check import check, violations
from gass.tile.schedule.find import find_schedule
from gass.tile.schedule.machines import AMPERE, BLACKWELL, HOPPER
from gass.tile.schedule.problem import Edge, Graph, Node, Schedule
from tests.support.loops import attention

GRAPH = attention()
VALID = find_schedule(GRAPH, HOPPER, "greedy").schedule
K, V, S, MAX, EXP, ALPHA, SUM, P, RESCALE, OUTPUT = range(10)


def changed(field, node, value, schedule=VALID):
    values = list(getattr(schedule, field))
    values[node] = value
    return replace(schedule, **{field: tuple(values)})


def moved(node, cycles):
    later = changed("starts", node, VALID.starts[node] + cycles)
    return changed("ends", node, VALID.ends[node] + cycles, later)


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (replace(VALID, depths=()), "form: there is not one entry"),
        (replace(VALID, registers=(24,)), "form: the groups"),
        (replace(VALID, interval=0), "form: the nodes"),
        (replace(VALID, phase=100), "form: the replicas"),
        (changed("ends", S, VALID.starts[S]), "form: 'S' takes"),
        (changed("groups", V, 1), "groups: the work of variable latency"),
        (changed("groups", RESCALE, 0), "groups: 'O' is carried"),
        (moved(K, 1 + VALID.interval), "dependence: 'S' is 1 early for 'copy K'"),
        (moved(OUTPUT, VALID.interval), "dependence: 'rescale'"),
        (moved(OUTPUT, -1), "unit: tensor has 'S' and 'O' at once"),
        (moved(SUM, 1), "stream: group 1 has 'sum' and 'P' at once"),
        (changed("depths", K, 1), "buffers: 'copy K' overwrites"),
        (changed("depths", S, 1), "buffers: 'S' needs none"),
        (changed("depths", K, 4), "shared memory"),
        (changed("registers", 1, 192), "registers: group 1 needs"),
        (moved(SUM, VALID.interval), "registers: group 1 needs"),
        (changed("registers", 1, 236), "registers: threads cannot"),
        (changed("registers", 0, 32), "registers: the block cannot be launched"),
    ],
)
def test_spoilt_schedules(schedule, message):
    assert any(problem.startswith(message) for problem in violations(GRAPH, HOPPER, schedule))
    with pytest.raises(InternalError, match="invalid schedule"):
        check(GRAPH, HOPPER, schedule)


def test_ampere_has_one_group():
    assert next(violations(GRAPH, AMPERE, VALID)).startswith("groups")


def test_tensor_memory_is_limited():
    schedule = find_schedule(GRAPH, BLACKWELL, "greedy").schedule
    small = replace(BLACKWELL, tensor_bytes=64 << 10)
    assert next(violations(GRAPH, small, schedule)).startswith("tensor memory")


def test_passing_a_value_takes_time_and_a_buffer():
    nodes = (Node("a", (("fma", 12800),), 12800), Node("b", (("alu", 640),)))
    graph = Graph(nodes, (Edge(0, 1),), 4)

    def problems(start, depth):
        s = Schedule(512, (0, start), (104, start + 16), (0, 1), 0, (depth, 0), (64, 64))
        return [problem.split(":")[0] for problem in violations(graph, HOPPER, s)]

    ready = 104 + 100 + HOPPER.signal + HOPPER.wait + 100  # make, write, signal, wait, read
    assert problems(ready, 1) == []
    assert problems(ready - 1, 1) == ["dependence"]
    assert problems(ready, 0) == ["buffers"]
