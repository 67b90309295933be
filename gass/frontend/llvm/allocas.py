"""Refuses an `alloca` in a loop whose memory may outlive its trip.

Each `alloca` has one place in the frame, but LLVM gives it new memory every time that it runs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Final

from gass.errors import CompileError
from gass.frontend.llvm.provenance import base_name
from gass.frontend.llvm.syntax import Statement

_PASSING_ON: Final = frozenset(
    {"getelementptr", "addrspacecast", "bitcast", "select", "freeze", "phi", "ptrtoint", "inttoptr"}
    | {"insertvalue", "insertelement", "extractvalue", "extractelement"}
)


def check_allocas(blocks: Mapping[str, Sequence[Statement]], order: Sequence[str]) -> None:
    """`order` is the blocks' reverse postorder."""
    position = {label: at for at, label in enumerate(order)}
    made_at = {
        statement.result: at
        for at, label in enumerate(order[1:], 1)
        for statement in blocks[label]
        if statement.opcode == "alloca" and _is_in_cycle(label, blocks)
    }
    if not made_at:
        return
    statements = [(position[label], each) for label in order for each in blocks[label]]
    for _ in range(2):  # the second time round, phis know what comes along back edges
        for at, statement in statements:
            operands = statement.operands[:1] if statement.opcode == "store" else statement.operands
            origins = [made_at[name] for name in map(base_name, operands) if name in made_at]
            if not origins:
                continue
            if statement.opcode == "store" or (statement.opcode == "phi" and at <= max(origins)):
                raise CompileError("an alloca in a loop is not supported if its address is kept")
            if statement.opcode in _PASSING_ON:
                made_at[statement.result] = max(origins)


def _is_in_cycle(start: str, blocks: Mapping[str, Sequence[Statement]]) -> bool:
    seen: set[str] = set()
    pending = [start]
    while pending and start not in seen:
        found = set(blocks[pending.pop()][-1].labels) - seen
        seen |= found
        pending += found
    return start in seen
