"""From a schedule to the order of each role's work, with the queue operations put in.

All the roles' events have one order in time, in which each slot is filled, taken, read and freed
before it is filled again. Each role follows that order, so the roles cannot deadlock.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from gass.tile.ir import Block, Op, Part, Program, Value
from gass.tile.lower.dependences import LoopBody
from gass.tile.lower.rewriting import Writer
from gass.tile.registers import registers_of
from gass.tile.schedule.problem import Schedule

_WARP_BYTES = 128


class When(NamedTuple):
    """When iteration 0 does something. These sort in the order of time."""

    cycle: int
    iteration: int
    """Of two things in one cycle, that of the earlier iteration goes first."""
    node: int
    nudge: int = 0


@dataclass(eq=False)
class Event:
    when: When
    ops: list[Op]


@dataclass
class Streams:
    interval: int
    events: dict[int, list[Event]] = field(default_factory=lambda: defaultdict(list))
    """For each role."""

    def later(self, when: When, iterations: int, nudge: int = 0) -> When:
        cycle = when.cycle + iterations * self.interval
        return When(cycle, when.iteration + iterations, when.node, when.nudge + nudge)

    def lag(self, before: When, after: When) -> int:
        """The fewest iterations by which `after` must lag, to come after `before`."""
        lag = (before.cycle - after.cycle) // self.interval
        return lag if self.later(after, lag) > before else lag + 1


def send(program: Program, value: Value, depth: int = 1) -> tuple[str, Op]:
    """A queue for handing a tile in registers to another role, and the fill that does so."""
    size = registers_of(value.type) * program.attrs["warps"] * _WARP_BYTES
    queue = program.add_queue([Part(value.type.element, value.type.shape, by_thread=size)], depth)
    body = Block(program.slot(queue))
    Writer(body.ops).do("put", body.params[0], value)
    return queue, Op("fill", [], [], {"queue": queue}, body)


def receive(program: Program, queue: str, value: Value) -> list[Op]:
    slot = program.slot(queue)
    take, free = Op("take", [], slot, {"queue": queue}), Op("free", [], [], {"queue": queue})
    return [take, Op("read", slot[:], [value]), free]


def order_streams(program: Program, body: LoopBody, schedule: Schedule) -> Streams:
    """Also sets the depths of the loop's queues."""
    return _Orderer(program, body, schedule).order()


class _Orderer:
    def __init__(self, program: Program, body: LoopBody, schedule: Schedule) -> None:
        self._program, self._body, self._schedule = program, body, schedule
        self._streams = Streams(schedule.interval)
        self._events = [
            Event(When(start, 0, n), ops)
            for n, (start, ops) in enumerate(zip(schedule.starts, body.nodes))
        ]

    def order(self) -> Streams:
        for event, role in zip(self._events, self._schedule.groups):
            self._streams.events[role].append(event)
        for queue, node in self._body.fills.items():
            self._serve_queue(queue, node)
        for value, node in self._body.owners.items():
            if value.in_registers:
                self._hand_over(value, node)
        return self._streams

    def _by_role(self, nodes: list[int]) -> dict[int, list[int]]:
        roles = defaultdict(list)
        for node in sorted(nodes, key=lambda node: self._events[node].when):
            roles[self._schedule.groups[node]].append(node)
        return roles

    def _hand_over(self, value: Value, node: int) -> None:
        streams, schedule = self._streams, self._schedule
        for role, readers in self._by_role(self._body.readers([value])).items():
            if role == schedule.groups[node]:
                continue
            taken = streams.later(self._events[readers[0]].when, 0, -4)
            sent = min(When(schedule.ends[node], 0, node, 1), streams.later(taken, 0, -1))
            depth = max(1, schedule.depths[node], streams.lag(taken, sent))
            queue, fill = send(self._program, value, depth)
            streams.events[schedule.groups[node]].append(Event(sent, [fill]))
            streams.events[role].append(Event(taken, receive(self._program, queue, value)))

    def _serve_queue(self, queue: str, node: int) -> None:
        streams, fill, take = self._streams, self._events[node], self._body.takes[queue]
        roles = self._by_role(self._body.readers(take.results))
        taken = {role: streams.later(self._events[r[0]].when, 0, -4) for role, r in roles.items()}
        earliest = {
            role: streams.later(self._events[r[-1]].when, 0, 1) for role, r in roles.items()
        }
        depth = max(
            self._schedule.depths[node], *(streams.lag(at, fill.when) for at in earliest.values())
        )
        self._program.queues[queue].depth = depth
        freed = {role: max(map(self._done_with, readers)) for role, readers in roles.items()}

        if all(op.name == "copy" for op in fill.ops[-1].inside.ops):
            self._retime(fill, self._schedule.groups[node], depth, taken, freed)
        refill = streams.later(fill.when, depth, -1)
        for role in roles:
            free = Op("free", [], [], {"queue": queue})
            streams.events[role].append(Event(taken[role], [take]))
            streams.events[role].append(
                Event(max(earliest[role], min(freed[role], refill)), [free])
            )

    def _retime(
        self, fill: Event, role: int, depth: int, taken: dict[int, When], freed: dict[int, When]
    ) -> None:
        streams = self._streams
        if role not in taken:
            # Another role copies as far ahead as the slots let it, so only the order matters.
            if all(self._is_copy(event) for event in streams.events[role]):
                fill.when = streams.later(min(taken.values()), 0, -1)
        elif len(taken) == 1 and (ahead := depth - streams.lag(freed[role], taken[role])) > 0:
            # Straight after a take, the barrier that it needed also shows that a slot is free.
            fill.when = streams.later(taken[role], -ahead, 2)

    @staticmethod
    def _is_copy(event: Event) -> bool:
        return event.ops[-1].name == "fill" and event.ops[-1].inside.ops[0].name == "copy"

    def _done_with(self, node: int) -> When:
        """When a reader's slot can be freed without a wait that stalls anything."""
        streams, event = self._streams, self._events[node]
        if event.ops[-1].name != "matmul" or not self._program.attrs["warp_groups"]:
            return streams.later(event.when, 0, 1)
        moments = [streams.later(event.when, 1, 1)]  # the next one keeps the tensor cores busy
        result = event.ops[-1].result
        aliases = [(result, 0)] + [(p, 1) for p, y in self._body.carried.items() if y is result]
        for value, distance in aliases:
            for reader in self._body.readers([value]):
                waits = self._events[reader].ops[-1].name != "matmul"
                if waits and self._schedule.groups[reader] == self._schedule.groups[node]:
                    moments.append(streams.later(self._events[reader].when, distance, -1))
        return min(moments)
