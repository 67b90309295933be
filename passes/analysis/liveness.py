"""Which registers are live at the borders of each block, in any state of the IR."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from gass.ir.function import Block, Function, incoming
from gass.isa.instruction import Instr
from gass.isa.operands import Reg


class _Scan(NamedTuple):
    phis: list[Instr]
    killed: set[Reg]
    """What the block overwrites."""
    exposed: dict[Reg, None]
    """What it reads before that."""


def _scan(block: Block, ssa: bool) -> _Scan:
    scan = phis, killed, exposed = _Scan([], set(), {})
    for instr in block.instrs:
        if instr.op == "phi":
            phis.append(instr)
        else:
            for reg in instr.read():
                if reg not in killed:
                    exposed[reg] = None
        if ssa or instr.guard is None:
            for operand in instr.defs:
                killed.update(operand.regs)
    return scan


class Liveness:
    """A phi's sources are live out of its predecessors; its result is not live into its block.

    In SSA only virtual registers count. The sets are dicts, so that their order is repeatable.
    """

    def __init__(self, function: Function, only: Collection[Reg] | None = None) -> None:
        """With `only`, other registers are left out, which is quicker."""
        self.live_in: dict[Block, dict[Reg, None]] = {block: {} for block in function.blocks}
        self.live_out: dict[Block, dict[Reg, None]] = {block: {} for block in function.blocks}
        ssa = function.state != "physical"
        scanned = {block: _scan(block, ssa) for block in function.blocks}
        self._edges = {
            block: [(source, self.live_out[source], scanned[source].killed) for source in sources]
            for block, sources in function.predecessors().items()
        }
        """For each predecessor of a block: itself, what is live out of it, and what it kills."""
        for block, scan in scanned.items():
            for reg in scan.exposed:
                if reg.virtual == ssa and (only is None or reg in only):
                    self._live_into(block, reg)
            for phi in scan.phis:
                for predecessor, value in incoming(phi).items():
                    for reg in value.regs:
                        if reg.virtual and (only is None or reg in only):
                            self.live_out[predecessor][reg] = None
                            if reg not in scanned[predecessor].killed:
                                self._live_into(predecessor, reg)

    def _live_into(self, start: Block, reg: Reg) -> None:
        """Follow every path back from a use to the definitions."""
        live_in, edges = self.live_in, self._edges
        pending = [start]
        for block in pending:  # which grows
            live = live_in[block]
            if reg not in live:
                live[reg] = None
                for predecessor, live_out, killed in edges[block]:
                    live_out[reg] = None
                    if reg not in killed:
                        pending.append(predecessor)

    def peak(self, block: Block, file: str = "R") -> int:
        """In SSA, the most registers of one file that are live at once in the block."""
        live = {reg for reg in self.live_out[block] if reg.kind == file}
        peak = len(live)
        for instr in reversed(block.instrs):
            if instr.op == "phi":
                break
            written = [reg for reg in instr.written() if reg.kind == file]
            live.update(written)
            peak = max(peak, len(live))
            live.difference_update(written)
            live.update(reg for reg in instr.read() if reg.kind == file and reg.virtual)
        return max(peak, len(live))
