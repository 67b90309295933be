"""Shrink a failing kernel: try each simpler tree in turn, and keep it if it fails the same way."""

from __future__ import annotations

from collections.abc import Iterator

from tools.fuzz.campaign import Failure, Settings, check
from tools.fuzz.program import Node, Program, hole, literal, sequence


def failure_of(program: Program, settings: Settings) -> Failure | None:
    return next(iter(check([program], settings).failures), None)


def reduce(program: Program, settings: Settings, kind: str) -> None:
    """Shrink `program` in place, for as long as it has a failure of this kind."""

    def shrink(parent: Node) -> bool:
        shrunk = False
        for at in reversed(range(len(parent.children))):
            original = parent.children[at]
            for simpler in _simpler(original, is_statement=_holds_statement(parent, at)):
                parent.children[at] = simpler
                if (failure := failure_of(program, settings)) and failure.kind == kind:
                    shrunk = True
                    break
            else:
                parent.children[at] = original
        return any([shrink(child) for child in parent.children]) or shrunk  # noqa: C419

    while shrink(program.body):
        pass


def _holds_statement(parent: Node, at: int) -> bool:
    return not parent.code or hole(at) in parent.code.split("; ")


def _simpler(node: Node, is_statement: bool) -> Iterator[Node]:
    if is_statement and (node.code or node.children):
        yield sequence()
        if node.removable:
            yield from (c for at, c in enumerate(node.children) if _holds_statement(node, at))
    elif node.type and not node.code.startswith("="):
        if node.removable:
            yield from (child for child in node.children if child.type is node.type)
        yield literal(node.type, 0)
        yield literal(node.type, 1)
