"""One layout's scheduling problem as a CP-SAT model.

The interval is a variable. A time is a stage, which counts intervals, and an offset within the
interval, in ticks. Nothing multiplies the two: an order between times is stated once for each
difference of stages that can matter, and each such statement is linear in the interval.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Final, NamedTuple

from ortools.sat.python.cp_model import CpModel, CpSolver, IntVar, LinearExpr, LiteralT

from gass.integers import ceil_div
from gass.tile.schedule.costs import Storage
from gass.tile.schedule.layout import Loop, bundles
from gass.tile.schedule.problem import Edge, Schedule
from gass.tile.schedule.storage import complete

Expr = LinearExpr | int

MARGIN_STEPS: Final = 8
"""A margin is counted in these fractions of each node's time."""


class Time(NamedTuple):
    stage: Expr
    offset: IntVar

    def plus(self, intervals: Expr) -> Time:
        return Time(self.stage + intervals, self.offset)


class Model:
    """The schedules with an interval from `least` to `most` cycles.

    Those with a `margin` would still be valid if the work that groups do themselves took that many
    steps longer.
    """

    def __init__(self, loop: Loop, least: int, most: int, margin: int = 0) -> None:
        self.loop, self.cp = loop, CpModel()
        self.least, self.most = least // loop.tick, most // loop.tick
        self.period = self.integer(least // loop.step, most // loop.step)
        """From the start of one replica to that of the next."""
        self.interval = self.integer(self.least, self.most)
        self.cp.add(self.interval == loop.layout.replicas * self.period)
        self.margin = self.integer(0, margin)
        self.last_stage = loop.machine.max_stages + max(
            (edge.distance for edge in loop.graph.edges), default=0
        )
        # No gap between two times is longer than this, besides the skew of replicas.
        self.reach = self.ticks(2 * loop.signal + loop.wait + sum(c.transfer for c in loop.costs))
        self.starts = [self.time(loop.machine.max_stages) for _ in loop.nodes]
        weights = [(not cost.variable, cost.busy) for cost in loop.costs]
        self.pinned = weights.index(max(weights))
        self._earlier: dict[tuple[int, int], IntVar] = {}
        self.depths: list[IntVar] = []
        self._assign_groups()
        self._measure_nodes()
        self._bound_stages()
        for edge in loop.graph.edges:
            self._depend(edge)
        self._order_streams()
        self._reserve_units()
        self._fit_buffers()

    def read(self, solver: CpSolver) -> Schedule:
        interval, tick = solver.value(self.interval), self.loop.tick
        starts = [solver.value(t.stage) * interval + solver.value(t.offset) for t in self.starts]
        groups = [
            next(group for group, member in each.items() if solver.value(member))
            for each in self.member
        ]
        return complete(self.loop, interval * tick, [start * tick for start in starts], groups)

    def hint(self, schedule: Schedule) -> None:
        """Starts the search from a known schedule."""
        interval, pinned = self.ticks(schedule.interval), schedule.starts[self.pinned]
        starts = [self.ticks(start - pinned) for start in schedule.starts]
        for time, start in zip(self.starts, starts):
            assert isinstance(time.stage, IntVar)
            self.cp.add_hint(time.stage, start // interval - min(starts) // interval)
            self.cp.add_hint(time.offset, start % interval)
        for node, *_ in bundles(self.loop.graph):
            for group, member in self.member[node].items():
                self.cp.add_hint(member, group == schedule.groups[node])
        self.cp.add_hint(self.margin, 0)

    def integer(self, least: int, most: int) -> IntVar:
        return self.cp.new_int_var(least, most, "")

    def flag(self) -> IntVar:
        return self.cp.new_bool_var("")

    def ticks(self, cycles: int) -> int:
        return cycles // self.loop.tick

    def time(self, last_stage: int) -> Time:
        offset = self.integer(0, self.most - 1)
        self.cp.add(offset < self.interval)
        return Time(self.integer(0, last_stage), offset)

    def read_at(self, edge: Edge) -> Time:
        return self.starts[edge.target].plus(edge.distance)

    def follow(
        self, early: Time, late: Time, gap: Expr, span: int, when: Sequence[LiteralT] = ()
    ) -> None:
        """Puts `late` at least `gap` after `early`. The gap is from 0 to `span` intervals."""
        stages = late.stage - early.stage
        self.cp.add(stages >= 0).only_enforce_if(when)
        for count in range(span + 1):
            near = self.flag()
            self.cp.add(stages <= count).only_enforce_if(near)
            self.cp.add(stages > count).only_enforce_if(~near)
            apart = late.offset + count * self.interval - early.offset
            self.cp.add(apart >= gap).only_enforce_if([near, *when])

    def span(self, ticks: int) -> int:
        """The most intervals that so many ticks can cover."""
        return ceil_div(ticks, self.least)

    def earlier(self, a: int, b: int) -> IntVar:
        """Whether `a` has the lesser offset. With equal offsets, the lesser node is earlier."""
        if (a, b) not in self._earlier:
            low, high = sorted((a, b))
            forwards = self._earlier[low, high] = self.flag()
            backwards = self._earlier[high, low] = self.flag()
            gap = self.starts[high].offset - self.starts[low].offset
            self.cp.add_exactly_one(forwards, backwards)
            self.cp.add(gap >= 0).only_enforce_if(forwards)
            self.cp.add(gap < 0).only_enforce_if(backwards)
        return self._earlier[a, b]

    def _assign_groups(self) -> None:
        """`member[node]` has a flag for each group that the node may be in."""
        loop, cp, layout = self.loop, self.cp, self.loop.layout
        self.member: list[dict[int, IntVar]] = [{} for _ in loop.nodes]
        workers = range(layout.producer, layout.groups)
        placed: list[dict[int, IntVar]] = []
        for bundle in bundles(loop.graph):
            if layout.producer and loop.costs[bundle[0]].variable:
                flags = {0: self.flag()}
            else:
                flags = {group: self.flag() for group in workers[: len(placed) + 1]}
                for group in list(flags)[1:]:  # Workers are alike, so they are opened in order.
                    opened = [each[group - 1] for each in placed if group - 1 in each]
                    cp.add_bool_or(opened).only_enforce_if(flags[group])
                placed.append(flags)
            cp.add_exactly_one(flags.values())
            for node in bundle:
                self.member[node] = flags
        cp.add_bool_or(each[workers[-1]] for each in placed if workers[-1] in each)

        self.apart: dict[tuple[int, int], IntVar] = {}
        for a, b in combinations(loop.nodes, 2):
            apart = self.apart[a, b] = self.apart[b, a] = self.flag()
            for group, here in self.member[a].items():
                cp.add(apart == 1 - self.member[b].get(group, 0)).only_enforce_if(here)
        for node in loop.nodes:
            self.apart[node, node] = cp.new_constant(0)

    def any_of(self, flags: Sequence[Expr]) -> IntVar:
        result = self.flag()
        self.cp.add_max_equality(result, [0, *flags])
        return result

    def _measure_nodes(self) -> None:
        """How long each node holds its group before and after its start, and when it ends."""
        loop, ticks = self.loop, self.ticks
        self.leads: list[Expr] = []
        self.tails: list[Expr] = []
        self.latencies: list[Expr] = []
        for node, cost in enumerate(loop.costs):
            foreign = {source: self.apart[source, node] for source in loop.operands(node)}
            waits = 1 if loop.always_waits(node) else self.any_of(list(foreign.values()))
            fetches = sum(
                ticks(loop.costs[source].transfer) * (1 if loop.in_tensor_memory(source) else flag)
                for source, flag in foreign.items()
            )
            self.leads.append(ticks(loop.wait) * waits + fetches)

            slack = self.integer(0, 0 if cost.background else ticks(cost.hold))
            if not cost.background:
                self.cp.add_division_equality(slack, self.margin * ticks(cost.hold), MARGIN_STEPS)
            readers = [self.apart[node, edge.target] for edge in loop.uses[node]]
            sends = self.any_of(readers if cost.storage is Storage.REGISTERS else [])
            sending = ticks(cost.latency + cost.transfer - cost.hold)
            self.tails.append(ticks(cost.hold) + slack + sending * sends)
            self.latencies.append(ticks(cost.latency) + slack)

    def _bound_stages(self) -> None:
        loop = self.loop
        first = self.time(0)
        for start in self.starts:
            self.follow(first, start, 0, 0)
            self.follow(start, first.plus(loop.machine.max_stages), 1, 1)
        # Moving every node by the same time changes nothing, so one of them is pinned.
        self.cp.add_min_equality(0, [start.stage for start in self.starts])
        self.cp.add(self.starts[self.pinned].offset == 0)

    def _depend(self, edge: Edge) -> None:
        loop, cost = self.loop, self.loop.costs[edge.source]
        start = self.starts[edge.source]
        if loop.chains(edge):
            busy = self.ticks(cost.busy)
            self.follow(start, self.read_at(edge), busy, self.span(busy))
            return
        crossing = loop.signal + (cost.transfer if cost.storage is Storage.REGISTERS else 0)
        gap = self.latencies[edge.source] + self.leads[edge.target]
        gap += self.ticks(crossing) * self.apart[edge.source, edge.target]
        # What a node spends holding its group is at most an interval.
        span = self.span(self.ticks(cost.latency) + self.reach) + (not cost.background)
        if loop.gathers(edge):
            gap, span = gap + self.interval - self.period, span + 1
        self.follow(start, self.read_at(edge), gap, span)

    def _order_streams(self) -> None:
        """A group does one thing at a time, and nothing while it waits."""
        loop, cp, leads, tails = self.loop, self.cp, self.leads, self.tails
        for a, b in combinations(loop.nodes, 2):
            if not self.member[a].keys() & self.member[b].keys():
                continue
            for first, second in ((a, b), (b, a)):
                when = [~self.apart[a, b], self.earlier(first, second)]
                gap = self.starts[second].offset - self.starts[first].offset
                cp.add(gap >= tails[first] + leads[second]).only_enforce_if(when)
                cp.add(self.interval - gap >= tails[second] + leads[first]).only_enforce_if(when)
        for group in range(loop.layout.groups):
            shares = []
            for node, flags in enumerate(self.member):
                if group in flags:
                    share = self.integer(0, self.most)
                    cp.add(share == leads[node] + tails[node]).only_enforce_if(flags[group])
                    least = self.ticks(loop.costs[node].hold + loop.wait * loop.always_waits(node))
                    cp.add(share >= least * flags[group])
                    shares.append(share)
            cp.add(sum(shares) <= self.interval)

    def _reserve_units(self) -> None:
        """Replicas use a unit alike, a period apart, so it is enough to fit one in a period."""
        loop, cp, replicas = self.loop, self.cp, self.loop.layout.replicas
        cp.add(self.interval >= self.ticks(max(loop.unit_loads().values())))
        users = [node for node in loop.nodes if not loop.costs[node].variable]
        for a, b in combinations(users, 2):
            units_a, units_b = dict(loop.costs[a].units), dict(loop.costs[b].units)
            common = units_a.keys() & units_b.keys()
            if not common:
                continue
            after_a = self.ticks(max(units_a[unit] for unit in common))
            after_b = self.ticks(max(units_b[unit] for unit in common))
            gap = self.starts[b].offset - self.starts[a].offset
            wraps = {wrap: self.flag() for wrap in range(-replicas, replicas)}
            cp.add_exactly_one(wraps.values())
            cp.add(sum(wraps[wrap] for wrap in range(replicas)) == self.earlier(a, b))
            for wrap, flag in wraps.items():
                cp.add(gap >= wrap * self.period + after_a).only_enforce_if(flag)
                cp.add(gap <= (wrap + 1) * self.period - after_b).only_enforce_if(flag)

    def _fit_buffers(self) -> None:
        """A buffer is filled again only after the last replica of its last reader has ended."""
        loop, cp = self.loop, self.cp
        skew = self.interval - self.period
        sizes = []
        for node, cost in enumerate(loop.costs):
            uses, shared = loop.uses[node], cost.storage is Storage.SHARED
            if not shared and (cost.storage is not Storage.REGISTERS or loop.layout.groups == 1):
                continue
            depth = self.integer(0, max(0, loop.buffer_budget) // cost.size)
            self.depths.append(depth)
            start = self.starts[node]
            for edge in uses or [Edge(node, node)] * shared:
                apart = self.apart[node, edge.target]
                latency = self.ticks(loop.costs[edge.target].latency)
                gap = latency + skew + self.ticks(loop.signal) * apart
                span = self.span(latency + self.ticks(loop.signal)) + 1
                self.follow(
                    self.read_at(edge), start.plus(depth), gap, span, [apart] * (not shared)
                )
            if shared:
                sizes.append(cost.size * depth)
                continue
            for group in range(loop.layout.groups):
                ring = self.integer(0, max(0, loop.buffer_budget) // cost.size)
                sizes.append(cost.size * ring)
                for edge in uses:
                    if (member := self.member[edge.target].get(group)) is not None:
                        when = [member, self.apart[node, edge.target]]
                        cp.add(ring >= depth).only_enforce_if(when)
        cp.add(sum(sizes) <= loop.buffer_budget)
