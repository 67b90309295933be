"""Small tools that the passes share: making operations, finding users, removing dead code."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from gass.tile.check import common_shape
from gass.tile.ir import INDEX, Block, Op, Program, Type, Value
from gass.tile.pointwise import POINTWISE


class Writer:
    """Appends operations to a list. Where a value is expected, an int stands for a constant."""

    def __init__(self, ops: list[Op] | None = None) -> None:
        self.ops = [] if ops is None else ops

    def value(self, given: Value | int) -> Value:
        return given if isinstance(given, Value) else self.make("const", INDEX, value=given)

    def make(self, name: str, kind: Type, *operands: Value | int, **attrs: Any) -> Value:
        op = Op(name, [self.value(operand) for operand in operands], [Value(kind)], attrs)
        self.ops.append(op)
        return op.result

    def do(self, name: str, *operands: Value | int, **attrs: Any) -> None:
        self.ops.append(Op(name, [self.value(operand) for operand in operands], [], attrs))

    def pointwise(self, name: str, *operands: Value | int) -> Value:
        values = [self.value(operand) for operand in operands]
        element = "i1" if POINTWISE[name].compares else values[0].type.element
        return self.make(name, Type(element, common_shape([v.type for v in values])), *values)

    def loop(
        self, start: Value | int, stop: Value | int, body: Block, *carried: Value, **attrs: Any
    ) -> list[Value]:
        operands = [self.value(start), self.value(stop), *carried]
        results = [Value(param.type) for param in body.params[1:]]
        self.ops.append(Op("loop", operands, results, attrs, body))
        return results


def users(block: Block) -> dict[Value, list[Op]]:
    """For each value, the operations that read it. A yield counts as its body's owner reading."""
    found: dict[Value, list[Op]] = defaultdict(list)
    for op in block.walk():
        for value in dict.fromkeys(op.operands + (op.body.yields if op.body else [])):
            found[value].append(op)
    return found


def is_parallel(op: Op) -> bool:
    return op.name == "loop" and bool(op.attrs.get("parallel"))


def parallel_nest(block: Block) -> list[Op]:
    """The parallel loops that the grid can run: each is all that its block does, but for values."""
    acting = [op for op in block.ops if any(has_effect(inner) for inner in op.walk())]
    acting = [op for op in acting if "only" not in op.attrs]  # these open and close a ring of turns
    if len(acting) == 1 and is_parallel(acting[0]):
        return [acting[0], *parallel_nest(acting[0].inside)]
    return []


def tile_body(program: Program) -> Block:
    """What one block does for one tile of the grid."""
    nest = parallel_nest(program.body)
    return nest[-1].inside if nest else program.body


def roles_of(program: Program) -> list[Block]:
    """A program that is not split into roles is one role."""
    return [op.inside for op in program.body.ops if op.name == "role"] or [program.body]


def has_effect(op: Op) -> bool:
    return op.name == "take" or not (op.results or op.name in ("loop", "if", "role"))


def remove_dead(block: Block, is_root: Callable[[Op], bool] = has_effect) -> None:
    """Keep only the roots and what they need. Loops lose the values that they carry in vain."""
    live: set[Value] = set()
    kept: set[Op] = set()

    def mark(inner: Block) -> None:
        for op in reversed(inner.ops):
            if op.name in ("loop", "if") and op.body:
                mark_region(op, op.body)
            elif op.name == "role":
                mark(op.inside)
                kept.add(op)
            elif is_root(op) or not live.isdisjoint(op.results):
                kept.update(op.walk())
                live.update(value for each in op.walk() for value in each.operands + each.results)

    def mark_region(op: Op, body: Block) -> None:
        first = len(op.operands) - len(op.results)
        for number, result in enumerate(op.results):
            if result in live or (body.params and body.params[1 + number] in live):
                live.update((result, op.operands[first + number], body.yields[number]))
        mark(body)
        if not (live.isdisjoint(op.results) and kept.isdisjoint(body.ops)):
            kept.add(op)
            live.update(op.operands[:first])

    size = -1
    live.update(block.yields)
    while size != (size := len(live) + len(kept)):
        mark(block)
    block.rewrite(lambda op: [_trimmed(op, live)] if op in kept else [])


def _trimmed(op: Op, live: set[Value]) -> Op:
    if op.body and op.results:
        first = len(op.operands) - len(op.results)
        numbers = [number for number, result in enumerate(op.results) if result in live]
        op.operands[first:] = [op.operands[first + number] for number in numbers]
        op.body.yields = [op.body.yields[number] for number in numbers]
        if op.body.params:
            op.body.params[1:] = [op.body.params[1 + number] for number in numbers]
        op.results = [op.results[number] for number in numbers]
    return op
