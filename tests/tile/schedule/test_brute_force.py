"""The solver's optimum against trying every schedule on the checker, on a toy machine."""

import functools
import itertools
import random
from dataclasses import replace

import pytest

from gass.tile.schedule import check
from gass.tile.schedule.costs import costs_of
from gass.tile.schedule.find import find_schedule
from gass.tile.schedule.machines import Machine, Usage
from gass.tile.schedule.problem import Edge, Graph, Node, Schedule
from gass.tile.schedule.solution import DoesNotFit

TILE = 1024  # One register for each thread of eight warps.
TOY = Machine(
    name="Toy",
    usages={
        "copy": Usage((("global", 1),), latency=1, issue_rate=100, variable=True),
        "matmul": Usage((("tensor", 1),), latency=1, issue_rate=100),
        "fma": Usage((("fma", 1),)),
        "special": Usage((("special", 1),)),
    },
    shared_bytes=0,
    max_groups=3,
    signal=1,
    pass_rate=2 * TILE,
    tensor_rate=2 * TILE,
    grain=1,
    register_file=512,
    register_granule=1,
    scalar_registers=0,
    producer_registers=1,
)


def toy_problem(seed):
    rng = random.Random(seed)
    nodes, edges = [], []
    for n in range(rng.choice([3, 4, 4])):
        kind = rng.choice(["matmul", "fma", "special"] + ["copy"] * (n < 2) * (3 - 2 * n))
        size = rng.choice([1, 1, 2]) * TILE
        shared = kind == "copy" or rng.random() < 0.1
        work = ((kind, rng.randint(1, 3)),)
        nodes.append(Node(f"n{n}", work, size * (not shared), size * shared))
        if n:
            edges += [Edge(source, n) for source in {n - 1, rng.randrange(n)}]
        if kind != "copy" and rng.random() < 0.3:
            edges.append(Edge(n, rng.randint(max(0, n - 1), n), rng.choice([1, 1, 2])))
        if kind == "matmul" and not shared and rng.random() < 0.4:
            edges.append(Edge(n, n, 1, accumulates=True))
    registers = rng.randint(2, 6)
    machine = replace(
        TOY,
        shared_bytes=rng.randint(2, 8) * TILE,
        max_stages=3 if len(nodes) == 3 else 2,
        wait=rng.choice([0, 0, 1]),
        tensor_bytes=rng.choice([0, 0, 0, 3 * TILE]),
        lone_registers=registers,
        group_registers=registers,
        register_file=rng.choice([3, 4, 8]) * 512,
    )
    return Graph(tuple(nodes), tuple(edges), 8), machine


def groupings(count, most):
    """Each way to partition the nodes, once."""
    for groups in itertools.product(range(most), repeat=count):
        if list(dict.fromkeys(groups)) == list(range(max(groups) + 1)):
            yield groups


def timings(graph, costs, groups, interval, horizon, starts=()):
    """Leaves out only what is plainly wrong: using a result early, or issuing two at once."""
    node = len(starts)
    if node == len(graph.nodes):
        yield starts
        return
    sources = [edge.source for edge in graph.edges if edge.target == node and not edge.distance]
    earliest = max((starts[source] + costs[source].latency for source in sources), default=0)
    busy = {
        (start + cycle) % interval
        for start, cost, group in zip(starts, costs, groups)
        for cycle in range(cost.hold * (group == groups[node]))
    }
    for start in range(earliest, horizon if node else 1):  # Every node follows the first.
        if not any((start + cycle) % interval in busy for cycle in range(costs[node].hold)):
            yield from timings(graph, costs, groups, interval, horizon, (*starts, start))


def has_storage(graph, machine, schedule):
    """Adds buffers and registers for as long as the checker asks for them."""
    while problem := next(check.violations(graph, machine, schedule), None):
        depths, registers = list(schedule.depths), list(schedule.registers)
        if problem.startswith("buffers"):
            depths[int(problem.split("'")[1][1:])] += 1
        elif problem.startswith("registers: group"):
            registers[int(problem.split()[2])] += 1
        else:
            return False
        schedule = replace(schedule, depths=tuple(depths), registers=tuple(registers))
    return True


def fits(graph, machine, interval):
    count = len(graph.nodes)
    for replicas in (1, 2) if interval % 2 == 0 else (1,):
        costs = check.costs_of(graph, machine, replicas).nodes
        phase = interval // 2 * (replicas - 1)
        for groups in groupings(count, machine.max_groups):
            nothing = (0,) * count
            blank = Schedule(
                interval, nothing, nothing, groups, phase, nothing, nothing[: max(groups) + 1]
            )
            if next(check.violations(graph, machine, blank)).startswith("groups"):
                continue
            for starts in timings(graph, costs, groups, interval, machine.max_stages * interval):
                ends = tuple(start + cost.latency for start, cost in zip(starts, costs))
                if has_storage(graph, machine, replace(blank, starts=starts, ends=ends)):
                    return True
    return False


@pytest.mark.parametrize("seed", range(40))
def test_no_schedule_is_shorter_than_the_solvers(seed, monkeypatch):
    graph, machine = toy_problem(seed)
    table = functools.cache(lambda replicas: costs_of(graph, machine, replicas))
    monkeypatch.setattr(check, "costs_of", lambda graph, machine, replicas: table(replicas))
    try:
        solution = find_schedule(graph, machine)
    except DoesNotFit:
        assert not any(fits(graph, machine, interval) for interval in range(1, 7))
        return
    assert solution.optimal
    shortest = next(n for n in itertools.count(1) if fits(graph, machine, n))
    assert solution.schedule.interval == shortest
    assert max(solution.resource_bound, solution.recurrence_bound) <= shortest
