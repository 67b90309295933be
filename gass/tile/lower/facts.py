"""What is known of each integer scalar before the kernel runs: its range, and a divisor."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from math import gcd
from typing import Final

from gass.tile.ir import Op, Program, Value


@dataclass(frozen=True)
class Fact:
    low: int = -(2**31)
    high: int = 2**31 - 1
    divisor: int = 1
    """0 for the number 0, which everything divides."""

    @property
    def constant(self) -> int | None:
        return self.low if self.low == self.high else None


def _product(a: Fact, b: Fact) -> Fact:
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    return Fact(min(corners), max(corners), a.divisor * b.divisor)


def _either(choose: Callable[[int, int], int]) -> Callable[[Fact, Fact], Fact]:
    return lambda a, b: Fact(
        choose(a.low, b.low), choose(a.high, b.high), gcd(a.divisor, b.divisor)
    )


def _quotient(a: Fact, b: Fact) -> Fact:
    return Fact(a.low // b.high, a.high // b.low) if a.low >= 0 and b.low > 0 else Fact()


def _remainder(a: Fact, b: Fact) -> Fact:
    return Fact(0, min(a.high, b.high - 1)) if a.low >= 0 and b.low > 0 else Fact()


_RULES: Final[dict[str, Callable[..., Fact]]] = {
    "add": _either(int.__add__),
    "sub": lambda a, b: Fact(a.low - b.high, a.high - b.low, gcd(a.divisor, b.divisor)),
    "mul": _product,
    "minimum": _either(min),
    "maximum": _either(max),
    "select": lambda _, a, b: Fact(
        min(a.low, b.low), max(a.high, b.high), gcd(a.divisor, b.divisor)
    ),
    "quotient": _quotient,
    "remainder": _remainder,
    "lt": lambda a, b: Fact(int(a.high < b.low), int(a.low < b.high)),
    "le": lambda a, b: Fact(int(a.high <= b.low), int(a.low <= b.high)),
}


def find_facts(program: Program) -> dict[Value, Fact]:
    """A value that is missing gives the fact that says nothing."""
    facts: dict[Value, Fact] = defaultdict(Fact)
    for op in program.body.walk():
        if op.name == "loop":
            facts[op.inside.params[0]] = _index(op, facts[op.operands[0]], facts[op.operands[1]])
        elif op.name == "block_index":
            facts[op.result] = Fact(0, program.attrs["grid"] - 1)
        elif op.name == "const" and _is_integer(op.result):
            number = op.attrs["value"]
            facts[op.result] = Fact(number, number, abs(number))
        elif op.name in _RULES and all(map(_is_integer, op.operands)):
            fact = _RULES[op.name](*(facts[value] for value in op.operands))
            if Fact().low <= fact.low and fact.high <= Fact().high:  # else it may wrap around
                facts[op.result] = fact
    return facts


def _is_integer(value: Value) -> bool:
    return value.type.element in ("i32", "i1") and not value.type.shape


def _index(loop: Op, start: Fact, stop: Fact) -> Fact:
    divisor = gcd(start.divisor, loop.attrs["step"])
    return Fact(start.low, max(start.low, (stop.high - 1) // divisor * divisor), divisor)


def trips(loop: Op, facts: dict[Value, Fact]) -> tuple[int, int]:
    """The fewest and the most times that a loop's body runs."""
    start, stop, step = facts[loop.operands[0]], facts[loop.operands[1]], loop.attrs["step"]
    return max(0, -((start.high - stop.low) // step)), max(0, -((start.low - stop.high) // step))
