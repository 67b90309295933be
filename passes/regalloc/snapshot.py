"""A record of a function as it came to the allocator: to check against, and to start again from.

The allocator keeps the instructions and blocks themselves. It replaces their operand lists and
never edits one, so the record can share them.
"""

from __future__ import annotations

from typing import NamedTuple

from gass.ir.function import Function
from gass.isa.operands import Operand


class Operands(NamedTuple):
    defs: list[Operand]
    srcs: list[Operand]
    guard: Operand | None
    keep: list[Operand]


class Snapshot:
    def __init__(self, function: Function) -> None:
        self.frame_bytes = function.frame_bytes
        self.blocks = {block: list(block.instrs) for block in function.blocks}
        self.operands = {i: Operands(i.defs, i.srcs, i.guard, i.keep) for i in function.instrs()}

    def restore(self, function: Function) -> None:
        function.blocks = list(self.blocks)
        for block, instrs in self.blocks.items():
            block.instrs = list(instrs)
        for instr, operands in self.operands.items():
            instr.defs, instr.srcs, instr.guard, instr.keep = operands
