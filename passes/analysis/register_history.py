"""Dependences through registers: read after write, write after write, and write after read."""

from __future__ import annotations

from collections import defaultdict

from gass.isa.operands import Reg
from gass.isa.timing import Timing
from gass.passes.analysis.nodes import Node

_Access = tuple[int, int, Node]
"""When, through which port, and by whom."""
Dependence = tuple[Node, int, int, Reg | None]
"""An earlier node, its time, the cycles that must follow, and any result of it that is read."""


class RegisterHistory:
    """The accesses to registers, virtual or physical, so far in a sequence of instructions.

    Times are the caller's: cycles, or just places in the sequence.
    """

    def __init__(self, timing: Timing) -> None:
        self.timing = timing
        self._writes: dict[Reg, list[_Access]] = {}
        """The latest write, and if that has a guard, those whose results it may leave."""
        self._reads: dict[Reg, list[_Access | None]] = defaultdict(list)
        """None marks each write between them. A virtual register is never overwritten."""

    def dependences(self, node: Node, time: int = -1) -> list[Dependence]:
        """What `node` depends on, less whatever would be satisfied if it issued at `time`."""
        timing, writes, raw = self.timing, self._writes, self.timing.raw
        found: list[Dependence] = []
        for reg, port in node.reads:
            if reg in writes:
                for then, source, earlier in writes[reg]:
                    if then + raw[source][port] > time:
                        found.append((earlier, then, raw[source][port], reg))
        for reg, port in node.writes:
            if reg in writes:
                for then, source, earlier in writes[reg]:
                    if then + timing.horizon > time:
                        cycles = timing.overwrites(earlier.instr, node.instr)[source][port]
                        if then + cycles > time:
                            found.append((earlier, then, cycles, None))
            if reg in self._reads:
                war, between = timing.war, 0  # each write between accounts for a cycle
                for access in reversed(self._reads[reg]):
                    if access is None:
                        between += 1
                        continue
                    then, source, earlier = access
                    if then + war.longest <= time or between >= war.longest:
                        break
                    if (cycles := war[source][port]) > between and then + cycles > time:
                        found.append((earlier, then, cycles, None))
        return found

    def record(self, node: Node, time: int) -> None:
        writes, reads = self._writes, self._reads
        for reg, port in node.reads:
            if not reg.virtual:
                reads[reg].append((time, port, node))
        for reg, port in node.writes:
            if node.instr.guard is None or reg not in writes:
                writes[reg] = [(time, port, node)]
            else:
                writes[reg] = [*writes[reg][-self.timing.horizon :], (time, port, node)]
            if reg in reads and reads[reg][-1] is not None:
                reads[reg].append(None)

    def settled(self) -> int:
        """The first cycle at which anything at all may issue."""
        timing, settled = self.timing, 0
        for writes in self._writes.values():
            for then, port, _ in writes:
                settled = max(settled, then + max(timing.raw[port] + timing.guarded_waw[port]))
        for reads in self._reads.values():
            for then, port, _ in filter(None, reads[-2 * timing.war.longest :]):
                settled = max(settled, then + max(timing.war[port]))
        return settled


def least_distance(earlier: Node, later: Node, timing: Timing) -> int:
    """The cycles that must part two instructions, or 0 if their registers leave the order free."""
    history = RegisterHistory(timing)
    history.record(earlier, 0)
    return max((cycles for _, _, cycles, _ in history.dependences(later)), default=0)
