"""The ways to divide a block's warps, and what follows from one for a graph's timing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import networkx as nx

from gass.integers import ceil_div, round_up
from gass.isa.target import WARP_SIZE
from gass.tile.schedule.costs import REPLICA_WARPS, Storage, costs_of
from gass.tile.schedule.machines import Machine
from gass.tile.schedule.problem import Edge, Graph, Schedule


@dataclass(frozen=True)
class Layout:
    producer: bool = False
    """Whether group 0 has all the work of variable latency, and no other."""
    workers: int = 1
    """How many other groups there are."""
    replicas: int = 1
    """Into how many evenly staggered parts each of those is divided."""

    @property
    def groups(self) -> int:
        return self.producer + self.workers


class Loop:
    """A graph on a machine, in one layout."""

    def __init__(self, graph: Graph, machine: Machine, layout: Layout) -> None:
        self.graph, self.machine, self.layout = graph, machine, layout
        costs = costs_of(graph, machine, layout.replicas)
        self.costs, self.tick, self.signal = costs.nodes, costs.tick, costs.signal
        self.wait = costs.wait
        self.nodes = range(len(graph.nodes))
        self.inputs = [[e for e in graph.edges if e.target == n] for n in self.nodes]
        self.uses = [[e for e in graph.edges if e.source == n] for n in self.nodes]
        self.step = self.tick * layout.replicas
        """An interval is a multiple of this."""
        self.plain_groups = [int(layout.producer and not c.variable) for c in self.costs]
        """Each node's group if there is one worker."""
        only_copies = all(cost.variable for cost in self.costs)
        self.warps = [REPLICA_WARPS] * layout.producer
        self.warps += [REPLICA_WARPS if only_copies else graph.warps] * layout.workers

    def made(self, schedule: Schedule) -> bool:
        """Whether a schedule has this layout."""
        staggered = self.layout.replicas > 1
        return len(schedule.registers) == self.layout.groups and bool(schedule.phase) == staggered

    def chains(self, edge: Edge) -> bool:
        """Whether the target queues behind the source in the same unit, with no wait."""
        source, target = self.costs[edge.source], self.costs[edge.target]
        same_unit = source.units[0][0] == target.units[0][0]
        return edge.accumulates and source.background and target.background and same_unit

    def gathers(self, edge: Edge) -> bool:
        """Whether the target needs what every replica of the source has made."""
        source, target = self.costs[edge.source], self.costs[edge.target]
        return not source.variable and (source.storage is Storage.SHARED or target.variable)

    def frees_after(self, edge: Edge) -> int:
        """How long after its start the target still needs the source's registers."""
        target = self.costs[edge.target]
        return target.latency if target.background and not edge.accumulates else 0

    def skew(self, interval: int) -> int:
        """How far the last replica runs behind the first."""
        return interval - interval // self.layout.replicas

    def passed(self, node: int, groups: Sequence[int]) -> set[int]:
        """The other groups that take a node's result from its registers."""
        if self.costs[node].storage is not Storage.REGISTERS:
            return set()
        return {groups[edge.target] for edge in self.uses[node]} - {groups[node]}

    def operands(self, node: int) -> list[int]:
        return sorted({edge.source for edge in self.inputs[node] if not self.chains(edge)})

    def always_waits(self, node: int) -> bool:
        """Whether the node has to wait for an operand even if its own group makes them all."""
        sources = [self.costs[source] for source in self.operands(node)]
        return any(cost.background or cost.storage is Storage.SHARED for cost in sources)

    def lead(self, node: int, groups: Sequence[int]) -> int:
        """How long a node holds its group before it starts, to wait for and fetch operands."""
        foreign = [source for source in self.operands(node) if groups[source] != groups[node]]
        fetched = [s for s in self.operands(node) if s in foreign or self.in_tensor_memory(s)]
        waits = foreign or self.always_waits(node)
        return (self.wait if waits else 0) + sum(self.costs[s].transfer for s in fetched)

    def tail(self, node: int, groups: Sequence[int]) -> int:
        """How long a node holds its group after it starts."""
        cost = self.costs[node]
        return cost.latency + cost.transfer if self.passed(node, groups) else cost.hold

    def delay(self, edge: Edge, groups: Sequence[int], interval: int) -> int:
        """The least time from the start of an edge's source to that of its target."""
        cost = self.costs[edge.source]
        if self.chains(edge):
            return cost.busy
        foreign = groups[edge.source] != groups[edge.target]
        delay = cost.latency + self.lead(edge.target, groups)
        if foreign:
            delay += self.signal + (cost.transfer if cost.storage is Storage.REGISTERS else 0)
        return delay + (self.skew(interval) if self.gathers(edge) else 0)

    def in_tensor_memory(self, node: int) -> bool:
        return self.costs[node].storage is Storage.TENSOR

    def registers_of(self, size: int, group: int) -> int:
        """The registers that each thread of a group gives to a tile of that many bytes."""
        return ceil_div(size, 4 * WARP_SIZE * self.warps[group])

    def fixed_registers(self, group: int) -> int:
        """What each thread of a group holds throughout the loop."""
        if self.layout.producer and group == 0:
            return self.machine.producer_registers
        reserved = self.registers_of(self.graph.reserved_register_bytes, group)
        return self.machine.scalar_registers + reserved

    @property
    def register_limit(self) -> int:
        """The most for any one thread."""
        if self.layout.groups > 1:
            return self.machine.group_registers
        return min(self.machine.lone_registers, self._even_share)

    @property
    def register_pool(self) -> int:
        """The most for one thread of each warp together: what the block is launched with."""
        return min(self.register_limit, self._even_share) * sum(self.warps)

    @property
    def _even_share(self) -> int:
        threads = round_up(sum(self.warps), REPLICA_WARPS) * WARP_SIZE
        granule = self.machine.register_granule
        return self.machine.register_file // threads // granule * granule

    @property
    def buffer_budget(self) -> int:
        machine = self.machine
        return machine.shared_bytes - machine.barrier_bytes - self.graph.reserved_shared_bytes

    def unit_loads(self) -> Counter[str]:
        """The cycles for which an iteration holds each unit."""
        loads = Counter[str]()
        for cost in self.costs:
            for unit, cycles in cost.units:
                loads[unit] += cycles * (1 if cost.variable else self.layout.replicas)
        return loads


def bundles(graph: Graph) -> list[list[int]]:
    """The sets of nodes that must share a group, ordered by their first nodes."""
    ties = nx.empty_graph(len(graph.nodes))
    ties.add_edges_from((e.source, e.target) for e in graph.edges if e.distance or e.accumulates)
    return sorted(sorted(nodes) for nodes in nx.connected_components(ties))


def layouts(graph: Graph, machine: Machine, specialise: bool) -> list[Layout]:
    """Every layout that the machine allows. Of two with the same interval, the first is taken."""
    costs = costs_of(graph, machine).nodes
    kinds = [{costs[node].variable for node in bundle} for bundle in bundles(graph)]
    separable = {False, True} not in kinds
    if not (specialise and separable and machine.max_groups > 1) or graph.warps % REPLICA_WARPS:
        return [Layout()]
    producer = {True} in kinds
    fitting = (machine.max_warps - producer * REPLICA_WARPS) // graph.warps
    most = min(machine.max_groups - producer, kinds.count({False}), fitting)
    found = [
        Layout(producer, workers, replicas)
        for workers in range(1, most + 1)
        for replicas in sorted({1, graph.warps // REPLICA_WARPS})
    ]
    return found if Layout() in found else [*found, Layout()]
