"""Range analysis: the bounds of each integer scalar, and a number that divides it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from math import gcd
from typing import Final

from gass.integers import ceil_div
from gass.tile.ir import Op, Program, Value


@dataclass(frozen=True)
class Range:
    low: int = -(2**31)
    high: int = 2**31 - 1
    divisor: int = 1
    """0 for the number 0, which everything divides."""

    @property
    def constant(self) -> int | None:
        return self.low if self.low == self.high else None


def _product(a: Range, b: Range) -> Range:
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    return Range(min(corners), max(corners), a.divisor * b.divisor)


def _either(choose: Callable[[int, int], int]) -> Callable[[Range, Range], Range]:
    return lambda a, b: Range(
        choose(a.low, b.low), choose(a.high, b.high), gcd(a.divisor, b.divisor)
    )


def _quotient(a: Range, b: Range) -> Range:
    return Range(a.low // b.high, a.high // b.low) if a.low >= 0 and b.low > 0 else Range()


def _remainder(a: Range, b: Range) -> Range:
    return Range(0, min(a.high, b.high - 1)) if a.low >= 0 and b.low > 0 else Range()


_RULES: Final[dict[str, Callable[..., Range]]] = {
    "add": _either(int.__add__),
    "sub": lambda a, b: Range(a.low - b.high, a.high - b.low, gcd(a.divisor, b.divisor)),
    "mul": _product,
    "minimum": _either(min),
    "maximum": _either(max),
    "select": lambda _, a, b: Range(
        min(a.low, b.low), max(a.high, b.high), gcd(a.divisor, b.divisor)
    ),
    "quotient": _quotient,
    "remainder": _remainder,
    "lt": lambda a, b: Range(int(a.high < b.low), int(a.low < b.high)),
    "le": lambda a, b: Range(int(a.high <= b.low), int(a.low <= b.high)),
}


def find_ranges(program: Program) -> dict[Value, Range]:
    """A value that is missing has the widest range."""
    ranges: dict[Value, Range] = defaultdict(Range)
    for op in program.body.walk():
        if op.name == "loop":
            ranges[op.inside.params[0]] = _index(op, ranges[op.operands[0]], ranges[op.operands[1]])
        elif op.name == "block_index":
            ranges[op.result] = Range(0, program.attrs["grid"] - 1)
        elif op.name == "const" and _is_integer(op.result):
            number = op.attrs["value"]
            ranges[op.result] = Range(number, number, abs(number))
        elif op.name in _RULES and all(map(_is_integer, op.operands)):
            found = _RULES[op.name](*(ranges[value] for value in op.operands))
            if Range().low <= found.low and found.high <= Range().high:  # else it may wrap around
                ranges[op.result] = found
    return ranges


def _is_integer(value: Value) -> bool:
    return value.type.element in ("i32", "i1") and not value.type.shape


def _index(loop: Op, start: Range, stop: Range) -> Range:
    divisor = gcd(start.divisor, loop.attrs["step"])
    return Range(start.low, max(start.low, (stop.high - 1) // divisor * divisor), divisor)


def trips(loop: Op, ranges: dict[Value, Range]) -> tuple[int, int]:
    """The fewest and the most times that a loop's body runs."""
    start, stop, step = ranges[loop.operands[0]], ranges[loop.operands[1]], loop.attrs["step"]
    fewest, most = ceil_div(stop.low - start.high, step), ceil_div(stop.high - start.low, step)
    return max(0, fewest), max(0, most)
