"""What each node of a graph costs on a machine, in cycles and bytes."""

from __future__ import annotations

import enum
from collections import Counter
from dataclasses import dataclass
from math import ceil
from typing import Final

from gass.errors import CompileError
from gass.integers import round_up
from gass.tile.schedule.machines import Machine
from gass.tile.schedule.problem import Graph, Node

REPLICA_WARPS: Final = 4
_TICKS: Final = 128
"""The busiest unit's work is measured in between this many ticks and twice as many."""


class Storage(enum.Enum):
    """Where a node leaves its result."""

    NOWHERE = "nowhere"
    REGISTERS = "registers"
    SHARED = "shared memory"
    TENSOR = "tensor memory"


@dataclass(frozen=True)
class Cost:
    """Times are in cycles for one replica, rounded up to whole ticks."""

    units: tuple[tuple[str, int], ...]
    """How long it holds each unit, from its start."""
    hold: int
    """How long it holds its group."""
    latency: int
    """From its start to its end."""
    background: bool
    variable: bool
    storage: Storage
    size: int
    transfer: int
    """How long a group takes to write the result for another, or to read it."""

    @property
    def busy(self) -> int:
        return max(cycles for _, cycles in self.units)


@dataclass(frozen=True)
class Costs:
    nodes: tuple[Cost, ...]
    tick: int
    wait: int
    signal: int


def costs_of(graph: Graph, machine: Machine, replicas: int = 1) -> Costs:
    """The costs if a group's warps run as that many staggered replicas. 1 is in lockstep."""
    _validate(graph, machine)
    totals = sum((_unit_cycles(node, machine, 1) for node in graph.nodes), Counter[str]())
    tick = machine.grain
    while 2 * tick * _TICKS <= max(totals.values()):
        tick *= 2
    nodes = tuple(_cost(node, machine, replicas, tick) for node in graph.nodes)
    return Costs(nodes, tick, round_up(machine.wait, tick), round_up(machine.signal, tick))


def _cost(node: Node, machine: Machine, replicas: int, tick: int) -> Cost:
    kind, amount = node.work[0]
    usage = machine.usages[kind]
    parts = 1 if usage.variable else replicas
    units = {u: round_up(ceil(c), tick) for u, c in _unit_cycles(node, machine, parts).items()}
    drain = max(machine.usages[each].latency for each, _ in node.work)
    latency = hold = round_up(ceil(max(units.values()) + drain), tick)
    if usage.issue_rate is not None:
        hold = min(latency, round_up(max(1, ceil(amount / parts / usage.issue_rate)), tick))

    storage, size, transfer = Storage.NOWHERE, 0, 0.0
    if node.shared_bytes:
        storage, size = Storage.SHARED, node.shared_bytes
    elif node.register_bytes and kind == "matmul" and machine.tensor_bytes:
        storage, size = Storage.TENSOR, node.register_bytes
        transfer = size / parts / machine.tensor_rate
    elif node.register_bytes:
        storage, size = Storage.REGISTERS, node.register_bytes
        transfer = size / parts / machine.pass_rate
    return Cost(
        units=tuple(units.items()),
        hold=hold,
        latency=latency,
        background=usage.issue_rate is not None,
        variable=usage.variable,
        storage=storage,
        size=size,
        transfer=round_up(ceil(transfer), tick),
    )


def _unit_cycles(node: Node, machine: Machine, parts: int) -> Counter[str]:
    cycles = Counter[str]()
    for kind, amount in node.work:
        for unit, rate in machine.usages[kind].rates:
            cycles[unit] += max(1, ceil(amount / parts / rate))
    return cycles


def _validate(graph: Graph, machine: Machine) -> None:
    if not graph.nodes:
        raise CompileError("a loop with no operations cannot be scheduled")
    if not 1 <= graph.warps <= machine.max_warps:
        raise CompileError(f"a block has 1 to {machine.max_warps} warps, not {graph.warps}")
    for node in graph.nodes:
        if not node.work:
            raise CompileError(f"'{node.name}' does no work")
        if node.register_bytes and node.shared_bytes:
            raise CompileError(f"'{node.name}' has a result in registers and in shared memory")
        if min(node.register_bytes, node.shared_bytes, *(n for _, n in node.work)) < 0:
            raise CompileError(f"'{node.name}' has a negative amount")
        for kind, _ in node.work:
            if kind not in machine.usages:
                raise CompileError(f"{machine.name} cannot do the '{kind}' work of '{node.name}'")
    for edge in graph.edges:
        if not (0 <= edge.source < len(graph.nodes) and 0 <= edge.target < len(graph.nodes)):
            raise CompileError(f"the edge from {edge.source} to {edge.target} leaves the graph")
        if edge.distance < 0 or (edge.distance == 0 and edge.source >= edge.target):
            source, target = graph.nodes[edge.source].name, graph.nodes[edge.target].name
            raise CompileError(f"'{target}' uses '{source}' before it is made")
