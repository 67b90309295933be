"""Follow the set of states that a role can be in, through its loops and branches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

from gass.tile.ir import Block, Op, Value
from gass.tile.lower.ranges import Range, trips

State = TypeVar("State", bound=Hashable)
Point = Op | Block
"""Just before an operation, or at the end of a block."""
_ORDERED = ("fill", "take", "free", "matmul")


class Flow(ABC, Generic[State]):
    """Finds where waits are needed. A wait, once found, stays, and can only grow stricter."""

    def __init__(self, ranges: dict[Value, Range]) -> None:
        self._ranges = ranges
        self.waits: dict[Point, dict[str, int]] = defaultdict(dict)
        """For each point, the operations to put there, with how much each may leave pending."""

    @abstractmethod
    def step(self, op: Op, states: set[State]) -> set[State]: ...

    def bind(
        self, point: Point, states: set[State], names: list[Value], values: list[Value], by: str
    ) -> set[State]:
        """`values` become known as `names`, `by` a "loop", its "exit", or an "if"."""
        return states

    def require(self, point: Point, wait: str, pending: Iterable[int]) -> int | None:
        for count in pending:
            self.waits[point][wait] = min(count, self.waits[point].get(wait, count))
        return self.waits[point].get(wait)

    def follow(self, block: Block, states: set[State]) -> set[State]:
        for op in block.ops:
            if op.name == "loop":
                states = self._loop(op, states)
            elif op.name == "if" and any(inner.name in _ORDERED for inner in op.walk()):
                taken = self.follow(op.inside, states)
                states = self.bind(op, states, op.results, op.operands[1:], "if")
                states |= self.bind(op.inside, taken, op.results, op.inside.yields, "if")
            else:
                states = self.step(op, states)
        return states

    def _loop(self, op: Op, states: set[State]) -> set[State]:
        body, params = op.inside, op.inside.params[1:]
        entering = self.bind(op, states, params, op.operands[2:], "loop")
        again: set[State] = set()
        while True:
            ending = self.follow(body, entering | again)
            found = self.bind(body, ending, params, body.yields, "loop")
            if found <= again:
                break
            again |= found
        leaving = found if trips(op, self._ranges)[0] else found | entering
        return self.bind(body, leaving, op.results, params, "exit")

    def insert_waits(self, block: Block) -> None:
        def at(point: Point) -> list[Op]:
            waits = sorted(self.waits[point].items(), reverse=True)  # `sync` after `wait_copies`
            return [Op(w, attrs={"pending": n} if w != "sync" else {}) for w, n in waits]

        for inner in block.blocks():
            inner.ops = [each for op in inner.ops for each in (*at(op), op)] + at(inner)
