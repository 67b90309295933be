"""Checks a schedule by playing it out. It shares only the table of costs with the schedulers."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

from gass.errors import InternalError
from gass.integers import ceil_div, round_up
from gass.isa.target import WARP_SIZE
from gass.tile.schedule.costs import REPLICA_WARPS, Storage, costs_of
from gass.tile.schedule.machines import Machine
from gass.tile.schedule.problem import Edge, Graph, Schedule


def check(graph: Graph, machine: Machine, schedule: Schedule) -> None:
    if (problem := next(violations(graph, machine, schedule), None)) is not None:
        raise InternalError(f"invalid schedule: {problem}")


def violations(graph: Graph, machine: Machine, schedule: Schedule) -> Iterator[str]:
    """Says what is wrong. Each message begins with the name of a constraint and a colon."""
    s = schedule
    if {len(s.starts), len(s.ends), len(s.groups), len(s.depths)} != {len(graph.nodes)}:
        yield "form: there is not one entry for each node"
    elif set(s.groups) != set(range(len(s.registers))):
        yield "form: the groups with nodes are not those with registers"
    elif s.interval <= 0 or min(s.starts) < 0 or max(s.starts) >= machine.max_stages * s.interval:
        yield f"form: the nodes do not all start within {machine.max_stages} intervals"
    elif s.phase and (s.phase * graph.warps != s.interval * REPLICA_WARPS or s.phase == s.interval):
        yield "form: the replicas are not evenly staggered"
    else:
        play = _Play(graph, machine, schedule)
        yield from play.groups()
        yield from play.dependences()
        yield from play.occupancy()
        yield from play.shared_memory()
        yield from play.registers()


class _Play:
    def __init__(self, graph: Graph, machine: Machine, schedule: Schedule) -> None:
        self.graph, self.machine, self.schedule = graph, machine, schedule
        self.replicas = graph.warps // REPLICA_WARPS if schedule.phase else 1
        self.table = costs_of(graph, machine, self.replicas)
        self.costs = self.table.nodes
        self.names = [f"'{node.name}'" for node in graph.nodes]
        self.skew = (self.replicas - 1) * schedule.phase
        self.kinds: list[set[bool]] = [set() for _ in schedule.registers]
        for cost, group in zip(self.costs, schedule.groups):
            self.kinds[group].add(cost.variable)
        self.warps = [REPLICA_WARPS if k == {True} else graph.warps for k in self.kinds]

    def groups(self) -> Iterator[str]:
        count = len(self.warps)
        if count > self.machine.max_groups or sum(self.warps) > self.machine.max_warps:
            yield f"groups: {count} groups of {sum(self.warps)} warps are too many"
        if count > 1 or self.schedule.phase:
            if self.machine.max_groups == 1 or self.graph.warps % REPLICA_WARPS:
                yield "groups: these warps cannot be specialised"
            if {False, True} in self.kinds or sum(True in kind for kind in self.kinds) > 1:
                yield "groups: the work of variable latency is not in one group of its own"
        for edge in self.graph.edges:
            if (edge.distance or edge.accumulates) and self._crosses(edge):
                yield f"groups: {self.names[edge.source]} is carried to another group"

    def dependences(self) -> Iterator[str]:
        s = self.schedule
        for node, cost in enumerate(self.costs):
            if s.ends[node] != s.starts[node] + cost.latency:
                yield f"form: {self.names[node]} takes {cost.latency} cycles"
        for edge in self.graph.edges:
            source, needed = self.costs[edge.source], self._read_at(edge)
            if self._queued(edge):
                ready = s.starts[edge.source] + source.busy
            else:
                needed -= self._preparation(edge.target)
                ready = s.ends[edge.source]
                if self._passes(edge):
                    ready += source.transfer
                if self._crosses(edge):
                    ready += self.table.signal
                whole = source.storage is Storage.SHARED or self.costs[edge.target].variable
                if whole and not source.variable:
                    ready += self.skew
            if needed < ready:
                source_name, target_name = self.names[edge.source], self.names[edge.target]
                yield f"dependence: {target_name} is {ready - needed} early for {source_name}"

    def occupancy(self) -> Iterator[str]:
        s = self.schedule
        spans: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
        loads = Counter[str]()
        for node, (cost, start) in enumerate(zip(self.costs, s.starts)):
            sends = any(self._passes(edge) for edge in self._uses(node))
            done = s.ends[node] + cost.transfer if sends else start + cost.hold
            stream = f"stream: group {s.groups[node]}"
            spans[stream].append((start - self._preparation(node), done, node))
            for replica in range(1 if cost.variable else self.replicas):
                begin = start + replica * s.phase
                for unit, cycles in cost.units:
                    loads[unit] += cycles
                    if not cost.variable:
                        spans[f"unit: {unit}"].append((begin, begin + cycles, node))
        for unit, cycles in loads.items():
            if cycles > s.interval:
                yield f"unit: {unit} has {cycles} cycles of work"
        for what, held in spans.items():
            twice = sorted(
                (begin % s.interval + shift, end - begin, node)
                for begin, end, node in held
                for shift in (0, s.interval)
            )
            for (begin, cycles, node), (following, _, other) in pairwise(twice):
                if begin + cycles > following:
                    yield f"{what} has {self.names[node]} and {self.names[other]} at once"
                    break

    def shared_memory(self) -> Iterator[str]:
        s = self.schedule
        total = self.graph.reserved_shared_bytes + self.machine.barrier_bytes
        for node, (cost, depth) in enumerate(zip(self.costs, s.depths)):
            if cost.storage is Storage.SHARED:
                readers, rings = self._uses(node), 1
            else:
                readers = [edge for edge in self._uses(node) if self._passes(edge)]
                rings = len({s.groups[edge.target] for edge in readers})
            total += rings * depth * cost.size
            ends = [
                self._read_at(edge)
                + self.costs[edge.target].latency
                + self.table.signal * self._crosses(edge)
                for edge in readers
            ]
            empty = max([s.ends[node], *ends]) + self.skew
            if rings and s.starts[node] + depth * s.interval < empty:
                yield f"buffers: {self.names[node]} overwrites one that is in use"
            if depth and not rings:
                yield f"buffers: {self.names[node]} needs none"
        if total > self.machine.shared_bytes:
            yield f"shared memory: {total} bytes are more than {self.machine.shared_bytes}"

    def registers(self) -> Iterator[str]:
        machine, granted = self.machine, self.schedule.registers
        granule = machine.register_granule
        for group, warps in enumerate(self.warps):
            row = 4 * WARP_SIZE * warps
            needed = machine.scalar_registers + ceil_div(self.graph.reserved_register_bytes, row)
            if len(granted) > 1 and self.kinds[group] == {True}:
                needed = machine.producer_registers
            lives = self._lives(Storage.REGISTERS, group)
            needed += self._most_live(
                (born, dead, ceil_div(size, row)) for born, dead, size in lives
            )
            if needed > granted[group]:
                yield f"registers: group {group} needs {needed} and has {granted[group]}"
        most = machine.lone_registers if len(granted) == 1 else machine.group_registers
        if max(granted) > most or (len(granted) > 1 and any(n % granule for n in granted)):
            yield f"registers: threads cannot have {granted}"
        mean = ceil_div(sum(n * warps for n, warps in zip(granted, self.warps)), sum(self.warps))
        threads = round_up(sum(self.warps), REPLICA_WARPS) * WARP_SIZE
        if round_up(mean, granule) * threads > machine.register_file:
            yield f"registers: the block cannot be launched with {mean} for each thread"
        if (live := self._most_live(self._lives(Storage.TENSOR, None))) > machine.tensor_bytes:
            yield f"tensor memory: {live} bytes are more than {machine.tensor_bytes}"

    def _lives(self, storage: Storage, group: int | None) -> Iterator[tuple[int, int, int]]:
        """When each value enters and leaves a group's storage, or everyone's, and its size."""
        s = self.schedule
        for node, cost in enumerate(self.costs):
            if cost.storage is not storage:
                continue
            uses = self._uses(node)
            readers = [edge for edge in uses if group in (None, s.groups[edge.target])]
            deaths = [self._read_at(edge) for edge in readers]
            deaths += [
                self._read_at(edge) + self.costs[edge.target].latency
                for edge in readers
                if self.costs[edge.target].background and not edge.accumulates
            ]
            if group in (None, s.groups[node]):
                deaths.append(s.starts[node] + 1 if uses else s.ends[node])
                yield s.starts[node], max(deaths), cost.size
            elif readers:
                reads = [self._read_at(edge) for edge in readers]
                yield min(reads), max(*deaths, max(reads) + 1), cost.size

    def _most_live(self, lives: Iterable[tuple[int, int, int]]) -> int:
        """Runs enough iterations for the pipeline to fill."""
        interval, spans = self.schedule.interval, list(lives)
        iterations = max((death for _, death, _ in spans), default=0) // interval + 2
        changes = sorted(
            (time + iteration * interval, change)
            for birth, death, size in spans
            for time, change in ((birth, size), (death, -size))
            for iteration in range(iterations)
        )
        live = most = 0
        for _, change in changes:
            live += change
            most = max(most, live)
        return most

    def _preparation(self, node: int) -> int:
        """The cycles that a node's group spends on its operands just before it."""
        waits, fetches = False, {}
        for edge in self.graph.edges:
            if edge.target == node and not self._queued(edge):
                source = self.costs[edge.source]
                waits |= (
                    source.background or source.storage is Storage.SHARED or self._crosses(edge)
                )
                if self._passes(edge) or source.storage is Storage.TENSOR:
                    fetches[edge.source] = source.transfer
        return waits * self.table.wait + sum(fetches.values())

    def _uses(self, node: int) -> list[Edge]:
        return [edge for edge in self.graph.edges if edge.source == node]

    def _read_at(self, edge: Edge) -> int:
        return self.schedule.starts[edge.target] + edge.distance * self.schedule.interval

    def _crosses(self, edge: Edge) -> bool:
        return self.schedule.groups[edge.source] != self.schedule.groups[edge.target]

    def _passes(self, edge: Edge) -> bool:
        return self._crosses(edge) and self.costs[edge.source].storage is Storage.REGISTERS

    def _queued(self, edge: Edge) -> bool:
        pair = self.costs[edge.source], self.costs[edge.target]
        units = {cost.units[0][0] for cost in pair}
        return edge.accumulates and len(units) == 1 and all(cost.background for cost in pair)
