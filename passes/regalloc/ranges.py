"""Exact live ranges, over one numbering of the whole function.

A *point* is a gap between instructions: one at the top of each block, where its phis take effect,
and one after every other instruction. A value occupies a register at each point from its
definition up to its last use, so a result may take the register of a source that dies. A result
that nobody reads still occupies the one point after its instruction, and so does a source under
an early clobber.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import accumulate

from gass.ir.function import Block, Function
from gass.isa.codec import Codec
from gass.isa.constraints import may_switch_paths
from gass.isa.instruction import Instr
from gass.isa.operands import Reg
from gass.passes.analysis.liveness import Liveness
from gass.passes.regalloc.requirements import Requirements

Frequencies = dict[Block, float]


class Ranges:
    def __init__(
        self, function: Function, frequencies: Frequencies, codec: Codec, requirements: Requirements
    ) -> None:
        self.requirements = requirements
        self.codec = codec
        self.frequencies = frequencies
        self.liveness = Liveness(function)
        self.top: dict[Block, int] = {}
        self.spans: dict[Reg, list[tuple[int, int]]] = {}
        """Each value's points, as sorted half-open intervals."""
        self.peak_frequency: dict[Reg, float] = {}
        """The frequency of the busiest block in which each value is live."""
        self.points = 0
        self._by_file: dict[str, list[Reg]] = defaultdict(list)
        self._pressures: dict[str, list[int]] = {}
        for block in function.blocks:
            self._add_block(block)
        self._tops = list(self.top.values())

    def _add_block(self, block: Block) -> None:
        point = self.top[block] = self.points
        starts = dict.fromkeys(self.liveness.live_in[block], point)
        ends: dict[Reg, int] = {}
        constraints = self.requirements.of
        for instr in block.instrs:
            if instr.op != "phi":
                point += 1
                for operand in instr.srcs if instr.guard is None else instr.read():
                    for reg in operand.regs:
                        ends[reg] = point
                if instr in constraints:
                    for at in constraints[instr].early_clobber:
                        ends.update(dict.fromkeys(instr.srcs[at].regs, point + 1))
            for operand in instr.defs:
                for reg in operand.regs:
                    if reg.virtual:
                        starts[reg] = point
                        ends[reg] = point + 1
        self.points = point + 1
        ends.update(dict.fromkeys(self.liveness.live_out[block], self.points))
        frequency = self.frequencies[block]
        for reg, start in starts.items():
            spans = self.spans.get(reg)
            if spans is None:
                self.spans[reg] = [(start, ends[reg])]
                self.peak_frequency[reg] = frequency
                self._by_file[reg.kind].append(reg)
                continue
            first, last = spans[-1]
            if last == start:
                spans[-1] = first, ends[reg]
            else:
                spans.append((start, ends[reg]))
            if frequency > self.peak_frequency[reg]:
                self.peak_frequency[reg] = frequency

    def numbered(self, block: Block) -> Iterator[tuple[int, Instr]]:
        """The block's instructions other than phis, each with the point that follows it."""
        return enumerate(block.instrs[len(block.phis()) :], self.top[block] + 1)

    def points_of(self, block: Block) -> slice:
        return slice(self.top[block], self.top[block] + len(block.instrs) - len(block.phis()) + 1)

    def switch_points(self) -> Iterator[int]:
        """The points at which lanes may wait, while others of the warp run on another path."""
        for block, top in self.top.items():
            yield top
            yield from (point for point, instr in self.numbered(block) if may_switch_paths(instr))

    def crosses_blocks(self, start: int, end: int) -> bool:
        return bisect_right(self._tops, start) != bisect_right(self._tops, end - 1)

    def pressure(self, file: str, without: Collection[Reg] = ()) -> list[int]:
        """How many values of one register file are live at each point. Do not edit the result."""
        if not without and file in self._pressures:
            return self._pressures[file]
        steps = [0] * (self.points + 1)
        for reg in self._by_file[file]:
            if reg not in without:
                for start, end in self.spans[reg]:
                    steps[start] += 1
                    steps[end] -= 1
        found = list(accumulate(steps))
        return found if without else self._pressures.setdefault(file, found)

    def edge_frequency(self, source: Block, target: Block) -> float:
        return min(self.frequencies[source], self.frequencies[target])
