"""place-barriers: make the hardware keep the order that queues promise.

With warp groups, each slot has two mbarriers, and matmuls run in the background until they are
waited for. Without them, the block meets at a barrier, after waiting for its own copies.
"""

from __future__ import annotations

from collections import Counter
from typing import Final, NamedTuple

from gass.tile.ir import InQueue, Op, Program, Value
from gass.tile.lower.context import Context
from gass.tile.lower.flow import Flow, Point
from gass.tile.lower.ranges import find_ranges
from gass.tile.lower.rewriting import roles_of, users

_MOST_PENDING_WGMMAS: Final = 7


def place_barriers(program: Program, _: Context) -> None:
    for block in roles_of(program):
        if program.attrs["warp_groups"]:
            matmuls = _Matmuls(program)
            for state in matmuls.follow(block, {_Running((), ())}):
                matmuls.require(block, "wait_matmuls", [0] * len(state.matmuls))
            matmuls.insert_waits(block)
            block.rewrite(_with_mbarrier)
        else:
            copies = _Copies(program)
            copies.follow(block, {_Slots((), (), ())})
            copies.insert_waits(block)


def _with_mbarrier(op: Op) -> list[Op]:
    wait = {"fill": "wait_empty", "take": "wait_full"}.get(op.name)
    return [Op(wait, attrs=dict(op.attrs)), op] if wait else [op]


class _Slots(NamedTuple):
    filled: tuple[tuple[str, str], ...]
    """Not yet taken, oldest first: its queue, and "copying", "landed" or "visible" to all."""
    taken: tuple[str, ...]
    freed: tuple[str, ...]
    """By this thread, since the last barrier. Others may still be reading them."""


class _Copies(Flow[_Slots]):
    def __init__(self, program: Program) -> None:
        super().__init__(find_ranges(program))
        self._queues = program.queues

    def step(self, op: Op, states: set[_Slots]) -> set[_Slots]:
        queue = op.attrs.get("queue", "")
        if op.name == "fill":
            self.require(op, "sync", (0 for state in states if self._is_crowded(state, queue)))
            entry = (queue, "copying" if "by" in op.attrs else "landed")
            return {s._replace(filled=(*s.filled, entry)) for s in self._waited(op, states)}
        if op.name == "take":
            for state in states:
                stages = [stage for _, stage in state.filled[_oldest(state, queue) :]]
                if stages[0] == "copying":
                    self.require(op, "wait_copies", [stages.count("copying") - 1])
                if stages[0] != "visible":
                    self.require(op, "sync", [0])
            return {_take(state, queue) for state in self._waited(op, states)}
        if op.name == "free":
            return {_free(state, queue) for state in states}
        return states

    def _is_crowded(self, state: _Slots, queue: str) -> bool:
        used = [name for name, _ in state.filled] + [*state.taken, *state.freed]
        return used.count(queue) >= self._queues[queue].depth

    def _waited(self, op: Op, states: set[_Slots]) -> set[_Slots]:
        waits, after = self.waits[op], set()
        for state in states:
            filled = list(state.filled)
            copying = [n for n, (_, stage) in enumerate(filled) if stage == "copying"]
            for n in copying[: max(0, len(copying) - waits.get("wait_copies", len(copying)))]:
                filled[n] = (filled[n][0], "landed")
            if "sync" in waits:
                filled = [(q, "visible" if stage == "landed" else stage) for q, stage in filled]
            after.add(_Slots(tuple(filled), state.taken, () if "sync" in waits else state.freed))
        return after


def _oldest(state: _Slots, queue: str) -> int:
    return [name for name, _ in state.filled].index(queue)


def _take(state: _Slots, queue: str) -> _Slots:
    at = _oldest(state, queue)
    filled = state.filled[:at] + state.filled[at + 1 :]
    return _Slots(filled, tuple(sorted((*state.taken, queue))), state.freed)


def _free(state: _Slots, queue: str) -> _Slots:
    taken = Counter(state.taken) - Counter([queue])
    return _Slots(state.filled, tuple(taken.elements()), tuple(sorted((*state.freed, queue))))


class _Matmul(NamedTuple):
    names: frozenset[Value]
    """What its result is known as."""
    slots: frozenset[tuple[str, int]]
    """What it reads: a queue, and how many frees of that queue come before the slot's own."""
    left: Value
    """If this is in registers, they must be left alone."""


class _Running(NamedTuple):
    matmuls: tuple[_Matmul, ...]
    """Oldest first, which is the order in which they finish."""
    taken: tuple[tuple[str, frozenset[Value]], ...]
    """The slots that are not yet freed, oldest first in each queue, with their tiles' names."""


class _Matmuls(Flow[_Running]):
    def __init__(self, program: Program) -> None:
        super().__init__(find_ranges(program))
        self._users = users(program.body)
        self._becomes = {
            value: param
            for op in program.body.walk()
            if op.name == "loop"
            for param, value in zip(op.inside.params[1:], op.inside.yields)
        }

    def _finish(
        self, point: Point, states: set[_Running], read: set[Value], slot: object = None
    ) -> set[_Running]:
        """Wait for the matmuls that make these values, or that read this slot or left operand."""
        needs = (
            len(state.matmuls) - 1 - number
            for state in states
            for number, matmul in enumerate(state.matmuls)
            if matmul.names & read or slot in matmul.slots or slot is matmul.left
        )
        pending = self.require(point, "wait_matmuls", needs)
        if pending is None:
            return states
        return {s._replace(matmuls=s.matmuls[max(0, len(s.matmuls) - pending) :]) for s in states}

    def _only_added_to(self, value: Value) -> bool:
        readers = self._users[value]
        return len(readers) == 1 and readers[0].name == "matmul" and readers[0].operands[2] is value

    def step(self, op: Op, states: set[_Running]) -> set[_Running]:
        queue, read = op.attrs.get("queue", ""), set(op.inputs())
        if op.name == "take":
            return {_hold_slot(state, op) for state in states}
        if op.name == "free":
            return {_forget_slot(s, queue) for s in self._finish(op, states, set(), (queue, 0))}
        if op.name != "matmul":
            # The next trip's left operand goes straight into this trip's registers, once it may.
            return self._finish(
                op, states, read, self._becomes.get(op.results[0]) if op.results else None
            )
        if self._only_added_to(op.operands[2]):
            read.discard(op.operands[2])
        if any(len(state.matmuls) > _MOST_PENDING_WGMMAS for state in states):
            self.require(op, "wait_matmuls", [_MOST_PENDING_WGMMAS])
        return {_start(state, op) for state in self._finish(op, states, read)}

    def bind(
        self, point: Point, states: set[_Running], names: list[Value], values: list[Value], by: str
    ) -> set[_Running]:
        # A result that is being written cannot be moved. Only an accumulator is sure to stay put.
        moved = {
            value
            for name, value in zip(names, values)
            if by == "if"
            or (by == "loop" and not (self._only_added_to(name) and len(self._users[value]) == 1))
        }

        def renamed(known: frozenset[Value]) -> frozenset[Value]:
            return known - {*names} | {name for name, v in zip(names, values) if v in known}

        return {
            _Running(
                tuple(matmul._replace(names=renamed(matmul.names)) for matmul in state.matmuls),
                tuple((queue, renamed(tiles)) for queue, tiles in state.taken),
            )
            for state in (states if by == "exit" else self._finish(point, states, moved))
        }


def _hold_slot(state: _Running, take: Op) -> _Running:
    tiles = frozenset(take.results)
    taken = [(queue, names - tiles) for queue, names in state.taken]
    taken.append((take.attrs["queue"], tiles))
    return state._replace(taken=tuple(sorted(taken, key=lambda slot: slot[0])))


def _start(state: _Running, op: Op) -> _Running:
    slots = set()
    for tile in op.operands[:2]:
        if isinstance(place := tile.type.place, InQueue):
            held = [names for queue, names in state.taken if queue == place.queue]
            slots |= {(place.queue, n) for n, names in enumerate(held) if tile in names}
    started = _Matmul(frozenset(op.results), frozenset(slots), op.operands[0])
    return state._replace(matmuls=(*state.matmuls, started))


def _forget_slot(state: _Running, queue: str) -> _Running:
    at = [name for name, _ in state.taken].index(queue)
    matmuls = tuple(
        m._replace(slots=frozenset((q, n - (q == queue)) for q, n in m.slots))
        for m in state.matmuls
    )
    return _Running(matmuls, state.taken[:at] + state.taken[at + 1 :])
