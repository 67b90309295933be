"""How far it is, in instructions, from the borders of each block to the next use of each value.

Leaving or skipping a loop counts as a long way, so a value that the loop needs always seems nearer
than one that only the code after it needs. So does taking a rare branch. A phi is no use in itself:
its source is needed when its result is. Exactly the live values have a distance.
"""

from __future__ import annotations

from typing import Final

from gass.ir.function import Block, incoming
from gass.isa.operands import Reg
from gass.passes.analysis.loops import Loops, rare_successor

_LOOP_EXIT_DISTANCE: Final = 1 << 20
_NEVER: Final = 1 << 40
Distances = dict[Reg, int]


class NextUses:
    def __init__(self, loops: Loops, file: str) -> None:
        self.loops = loops
        self.file = file
        order = loops.dominators.order
        self.at_entry: dict[Block, Distances] = {block: {} for block in order}
        """From just after the phis, whose results are included."""
        self.at_exit: dict[Block, Distances] = {}
        self._phis = {
            block: {phi.defs[0].regs[0]: incoming(phi) for phi in block.phis()} for block in order
        }
        local = {block: self._scan(block) for block in order}
        stale = set(order)
        while stale:
            for block in reversed(order):
                if block in stale:
                    stale.remove(block)
                    if self._update(block, *local[block]):
                        stale.update(loops.dominators.predecessors[block])

    def _scan(self, block: Block) -> tuple[Distances, set[Reg]]:
        first_uses: Distances = {}
        defined: set[Reg] = set()
        for at, instr in enumerate(block.instrs[len(self._phis[block]) :]):
            for reg in instr.read():
                if reg.virtual and reg.kind == self.file and reg not in defined:
                    first_uses.setdefault(reg, at)
            defined.update(instr.written())
        return first_uses, defined

    def _update(self, block: Block, first_uses: Distances, defined: set[Reg]) -> bool:
        out: Distances = {}
        deepest = max(map(self.loops.depth, (block, *block.successors())))
        for successor in block.successors():
            extra = _LOOP_EXIT_DISTANCE * (deepest - self.loops.depth(successor))
            extra += _LOOP_EXIT_DISTANCE * (successor is rare_successor(block))
            ahead, phis = self.at_entry[successor], self._phis[successor]
            uses = [(value, distance) for value, distance in ahead.items() if value not in phis]
            for result, sources in phis.items():
                for value in sources[block].regs:
                    if value.virtual and value.kind == self.file:
                        distance = ahead.get(result, _NEVER) if result.kind == self.file else 0
                        uses.append((value, min(distance, _NEVER)))
            for value, distance in uses:
                if value not in out or distance + extra < out[value]:
                    out[value] = distance + extra
        self.at_exit[block] = out
        length = len(block.instrs) - len(self._phis[block])
        entry = {value: far + length for value, far in out.items() if value not in defined}
        entry |= first_uses
        changed = entry != self.at_entry[block]
        self.at_entry[block] = entry
        return changed
