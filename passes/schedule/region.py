"""Regions: the sequences that the scheduler reorders, and their register pressure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from operator import attrgetter
from typing import Final

from gass.ir.function import Block, incoming
from gass.isa.effects import effects
from gass.isa.instruction import Instr
from gass.isa.operands import Reg
from gass.isa.timing import Timing
from gass.passes.analysis.dependences import DependenceGraph
from gass.passes.analysis.timing_model import CONTENDED_READ_CYCLES

FILES: Final = ("R", "P", "UR", "UP")
_MEMORY_LATENCY_CYCLES: Final = 200
"""An instruction that takes this long goes out to memory."""


class _Lifetimes:
    """What a region does to the number of live values in one register file."""

    def __init__(self, nodes: int, live_out: int) -> None:
        self.entering = live_out
        self.defined = 0
        self.change = [0] * nodes
        """For each node, its results, less the values that it alone reads."""
        self.shared: list[list[int]] = []
        """The readers of each other value that dies in the region."""
        self.unused: list[int] = []
        """The node of each dead result, which still needs a place for a moment."""


class Region:
    """Part of a block, up to the instruction `boundary`, which nothing may cross."""

    def __init__(
        self, block: Block, start: int, graph: DependenceGraph, boundary: Instr, live_out: set[Reg]
    ) -> None:
        self.block, self.start, self.graph = block, start, graph
        self.boundary, self.live_out = boundary, live_out
        self.limits: dict[str, int] = {}
        """How many registers of each file may be live at once."""
        self._files = self._find_lifetimes()

    def pressures(self, order: Sequence[int]) -> dict[str, list[int]]:
        """By file, the registers live before the first instruction of `order`, and at each."""
        return {file: self.pressure(file, order) for file in FILES}

    def pressure(self, file: str, order: Sequence[int]) -> list[int]:
        values = self._files[file]
        changes = [values.entering, *map(values.change.__getitem__, order), 0]
        if values.shared or values.unused:
            place = places(order).__getitem__
            for readers in values.shared:
                changes[max(map(place, readers)) + 1] -= 1
            for node in values.unused:
                changes[place(node) + 2] -= 1
        return list(accumulate(changes[:-1]))

    def most_live(self, file: str) -> int:
        """A bound on the pressure of any order."""
        return self._files[file].entering + self._files[file].defined

    def _find_lifetimes(self) -> dict[str, _Lifetimes]:
        graph, live_out = self.graph, self.live_out
        leaving = Counter(map(attrgetter("kind"), live_out))
        files = {file: _Lifetimes(len(graph.instrs), leaving[file]) for file in FILES}
        for node, regs in enumerate(graph.writes):
            for reg in regs:
                values = files[reg.kind]
                values.change[node] += 1
                values.defined += 1
                if reg in live_out or reg in graph.users:
                    values.entering -= 1
                else:
                    values.unused.append(node)
        for reg, readers in graph.users.items():
            if reg not in live_out:
                values = files[reg.kind]
                values.entering += 1
                if len(readers) == 1:
                    values.change[readers[0]] -= 1
                else:
                    values.shared.append(readers)
        return files

    def apply(self, order: Sequence[int]) -> None:
        instrs = self.graph.instrs
        self.block.instrs[self.start : self.start + len(instrs)] = [instrs[node] for node in order]


def places(order: Sequence[int]) -> list[int]:
    """The place of each node in `order`."""
    place = [0] * len(order)
    for at, node in enumerate(order):
        place[node] = at
    return place


def regions_of(block: Block, live_out: Iterable[Reg], timing: Timing) -> Iterator[Region]:
    """The block's regions, last first. A guarded EXIT doesn't end one: arithmetic may cross it."""
    live, first = set(live_out), len(block.phis())
    end = len(block.instrs) - 1
    while end >= first:
        boundary = block.instrs[end]
        live.difference_update(boundary.written())
        live.update(reg for reg in boundary.read() if reg.virtual)
        start = end
        while start > first and not _is_boundary(block.instrs[start - 1]):
            start -= 1
        if start < end:
            graph = DependenceGraph(block.instrs[start:end], timing)
            _order_overwrites(block, graph)
            yield Region(block, start, graph, boundary, set(live))
            live.update(graph.users)
            live.difference_update(graph.producer)
        end = start - 1


def _is_boundary(instr: Instr) -> bool:
    opcode = instr.opcode
    if opcode.is_wgmma or opcode.is_wgmma_sync:
        return False  # other work is best done while they run
    return opcode.is_warp_sync or (effects(instr).pinned and not opcode.is_exit)


def _order_overwrites(block: Block, graph: DependenceGraph) -> None:
    """Where a new value should take an old one's register, let the old one's readers go first.

    That goes for a guarded result and the value that it keeps, and for a loop's variable and its
    next value. Any other order costs a copy.
    """
    pairs = [pair for i in graph.instrs if i.keep for pair in zip(i.keep, i.written())]
    for phi in (phi for successor in block.successors() for phi in successor.phis()):
        if phi.defs[0] in graph.users:
            pairs += [(phi.defs[0], new) for new in incoming(phi)[block].regs]
    if not pairs:
        return
    # But a copy costs less than one trip to memory waiting for another.
    slow = {n for n, unit in enumerate(graph.units) if unit.latency >= _MEMORY_LATENCY_CYCLES}
    late: set[int] = set()
    for node, before in enumerate(graph.predecessors) if slow else ():
        if not (slow.isdisjoint(before) and late.isdisjoint(before)):
            late.add(node)
    links = [
        (reader, writer)
        for old, new in pairs
        if type(old) is Reg and (writer := graph.producer.get(new)) is not None
        for reader in graph.users.get(old, ())
        if reader != writer and not (writer in slow and reader in late)
    ]
    # An edge that runs against the given order could close a cycle. Those go last, and are checked.
    for reader, writer in sorted(links, key=lambda link: link[0] > link[1]):
        if reader < writer or not graph.reaches(writer, reader):
            late_read = graph.units[reader].variable
            graph.add_edge(reader, writer, CONTENDED_READ_CYCLES if late_read else 1)
