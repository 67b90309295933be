"""Regions: the runs of instructions that the scheduler reorders, and their register pressure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Final

from gass.ir.function import Block, incoming
from gass.isa import wgmma
from gass.isa.effects import effects
from gass.isa.instruction import Instr
from gass.isa.operands import Reg
from gass.isa.timing import Timing
from gass.passes.analysis.dependences import DependenceGraph

FILES: Final = ("R", "P", "UR", "UP")
_SLOW_CYCLES: Final = 200
_READ_CYCLES: Final = 40
"""How long a scoreboarded instruction may take to read its sources, in a busy queue."""


@dataclass(slots=True, eq=False)
class Region:
    """Part of a block, up to the instruction `closer`, which nothing may cross."""

    block: Block
    start: int
    graph: DependenceGraph
    closer: Instr
    live_out: set[Reg]
    limits: dict[str, int] = field(default_factory=dict)
    """How many registers of each file may be live at once."""

    def pressures(self, order: Sequence[int]) -> dict[str, list[int]]:
        """By file, the registers live before the first instruction of `order`, and at each."""
        graph = self.graph
        live = set(self.live_out)
        counts = dict.fromkeys(FILES, 0) | Counter(reg.kind for reg in live)
        after = []
        for node in reversed(order):
            for reg in graph.writes[node]:
                counts[reg.kind] += reg not in live  # a dead result still needs a place
            after.append((counts["R"], counts["P"], counts["UR"], counts["UP"]))
            for reg in graph.writes[node]:
                live.discard(reg)
                counts[reg.kind] -= 1
            for reg in graph.reads[node]:
                if reg not in live:
                    live.add(reg)
                    counts[reg.kind] += 1
        after.append((counts["R"], counts["P"], counts["UR"], counts["UP"]))
        return {file: list(column) for file, column in zip(FILES, zip(*reversed(after)))}

    def apply(self, order: Sequence[int]) -> None:
        instrs = self.graph.instrs
        self.block.instrs[self.start : self.start + len(instrs)] = [instrs[node] for node in order]


def regions_of(block: Block, live_out: set[Reg], timing: Timing) -> Iterator[Region]:
    """The block's regions, last first. A guarded EXIT doesn't end one: arithmetic may cross it."""
    live, first = set(live_out), len(block.phis())
    end = len(block.instrs) - 1
    while end >= first:
        closer = block.instrs[end]
        live.difference_update(closer.written())
        live.update(reg for reg in closer.read() if reg.virtual)
        start = end
        while start > first and not _closes(block.instrs[start - 1]):
            start -= 1
        if start < end:
            graph = DependenceGraph(block.instrs[start:end], timing)
            _order_overwrites(block, graph)
            yield Region(block, start, graph, closer, set(live))
            live.update(graph.users)
            live.difference_update(graph.producer)
        end = start - 1


def _closes(instr: Instr) -> bool:
    if instr.op in wgmma.PRODUCTS or instr.op == "WARPGROUP":
        return False  # other work is best done while they are in flight
    return (effects(instr).pinned and instr.op != "EXIT") or instr.op == "WARPSYNC"


def _order_overwrites(block: Block, graph: DependenceGraph) -> None:
    """Where a new value should take an old one's register, let the old one's readers go first.

    That goes for a guarded result and the value that it keeps, and for a loop's variable and its
    next value. Any other order costs a copy.
    """
    pairs = [pair for i in graph.instrs for pair in zip(i.keep, i.written())]
    for phi in (phi for successor in block.successors() for phi in successor.phis()):
        if phi.defs[0] in graph.users:
            pairs += [(phi.defs[0], new) for new in incoming(phi)[block].regs]
    # But a copy costs less than one trip to memory waiting for another.
    slow = {node for node, unit in enumerate(graph.units) if unit.latency >= _SLOW_CYCLES}
    late: set[int] = set()
    for node, before in enumerate(graph.predecessors) if pairs and slow else ():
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
            graph.add_edge(reader, writer, _READ_CYCLES if graph.units[reader].variable else 1)
