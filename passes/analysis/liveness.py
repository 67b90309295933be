"""Which registers are live at the borders of each block, in any state of the IR."""

from __future__ import annotations

from gass.ir.function import Block, Function, incoming
from gass.isa.operands import Reg


class Liveness:
    """A phi's sources are live out of its predecessors; its result is not live into its block.

    In SSA only virtual registers count. The sets are dicts, so that their order is repeatable.
    """

    def __init__(self, function: Function) -> None:
        self.live_in: dict[Block, dict[Reg, None]] = {block: {} for block in function.blocks}
        self.live_out: dict[Block, dict[Reg, None]] = {block: {} for block in function.blocks}
        self._predecessors = function.predecessors()
        self._killed: dict[Block, set[Reg]] = {}
        ssa = function.state != "physical"
        exposed = {block: self._scan(block, ssa) for block in function.blocks}
        for block, regs in exposed.items():
            for reg in regs:
                self._live_into(block, reg)
            for phi in block.phis():
                for predecessor, value in incoming(phi).items():
                    for reg in value.regs:
                        if reg.virtual:
                            self.live_out[predecessor][reg] = None
                            if reg not in self._killed[predecessor]:
                                self._live_into(predecessor, reg)

    def _scan(self, block: Block, ssa: bool) -> list[Reg]:
        """Record what the block overwrites, and return what it reads before that."""
        killed = self._killed[block] = set()
        exposed = []
        for instr in block.instrs:
            if instr.op != "phi":
                exposed += [r for r in instr.read() if r not in killed and r.virtual == ssa]
            if ssa or instr.guard is None:
                for operand in instr.defs:
                    killed.update(operand.regs)
        return exposed

    def _live_into(self, start: Block, reg: Reg) -> None:
        """Follow every path back from a use to the definitions."""
        pending = [start]
        while pending:
            block = pending.pop()
            if reg in self.live_in[block]:
                continue
            self.live_in[block][reg] = None
            for predecessor in self._predecessors[block]:
                self.live_out[predecessor][reg] = None
                if reg not in self._killed[predecessor]:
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
