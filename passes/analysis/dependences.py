"""The dependence graph of a straight run of machine SSA instructions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Final

from gass.isa import wgmma
from gass.isa.effects import PURE, effects
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Reg
from gass.isa.timing import Timing

if TYPE_CHECKING:
    import networkx

_ACCESS_BYTES: Final = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}
_PLAIN_ACCESSES: Final = frozenset({"LDG", "STG", "LDS", "STS", "LDL", "STL", "LD", "ST"})
_FLOATING: Final = frozenset(
    {"FADD", "FMUL", "FFMA", "FMNMX", "FSEL", "MUFU", "F2FP", "HADD2", "HMUL2", "HFMA2"}
)
_REMEMBERED_STORES: Final = 48
"""Past this many, a store is ordered after all before it, which keeps the graph linear in size."""
_DESCRIPTORS_AHEAD: Final = 3
_LANDING_CYCLES: Final = 64
"""What a group of multiplications takes, besides a cycle for each register of their results."""


class DependenceGraph:
    """Nodes are indices into `instrs`. An edge's weight is the cycles between the two issues."""

    def __init__(self, instrs: Sequence[Instr], timing: Timing) -> None:
        self.instrs = instrs
        self.units = [timing.unit(instr) for instr in instrs]
        self.successors: list[dict[int, int]] = [{} for _ in instrs]
        self.predecessors: list[list[int]] = [[] for _ in instrs]
        self.reads = [list(dict.fromkeys(r for r in i.read() if r.virtual)) for i in instrs]
        self.writes = [instr.written() for instr in instrs]
        self.producer = {reg: node for node, regs in enumerate(self.writes) for reg in regs}
        self.users: dict[Reg, list[int]] = {}
        self._link_values(timing)
        self._link_effects()
        self._link_flights()
        self._link_landmarks()

    def add_edge(self, before: int, after: int, cycles: int = 1) -> None:
        known = self.successors[before].get(after)
        if known is None:
            self.predecessors[after].append(before)
        if known is None or known < cycles:
            self.successors[before][after] = cycles

    def reaches(self, start: int, goal: int, patience: int = 200) -> bool:
        """Whether a path may lead from `start` to `goal`. True, too, if it takes long to tell."""
        pending, seen = [start], {start}
        while pending and len(seen) < patience:
            for node in self.successors[pending.pop()]:
                if node == goal:
                    return True
                if node not in seen:
                    seen.add(node)
                    pending.append(node)
        return bool(pending)

    def to_networkx(self) -> networkx.DiGraph[int]:
        """The same graph, in which nodes have `instr`, `pipe` and `issue`, and edges `latency`."""
        import networkx

        graph: networkx.DiGraph[int] = networkx.DiGraph()
        for node, (instr, unit) in enumerate(zip(self.instrs, self.units)):
            graph.add_node(node, instr=instr, pipe=unit.pipe, issue=unit.issue)
        for node, successors in enumerate(self.successors):
            for successor, cycles in successors.items():
                graph.add_edge(node, successor, latency=cycles)
        return graph

    def _link_values(self, timing: Timing) -> None:
        ports: dict[Reg, int] = {}
        for node, instr in enumerate(self.instrs):
            read_ports = dict(timing.reads(instr))
            for reg in self.reads[node]:
                self.users.setdefault(reg, []).append(node)
                if instr.op == "phi" or (producer := self.producer.get(reg)) is None:
                    continue
                unit = self.units[producer]
                if unit.variable:
                    self.add_edge(producer, node, unit.latency)
                else:  # a kept value has no port: it is overwritten, not read
                    cycles = timing.raw[ports[reg]][read_ports[reg]] if reg in read_ports else 1
                    self.add_edge(producer, node, cycles)
            ports.update(timing.writes(instr))

    def _link_effects(self) -> None:
        spaces: dict[str, _Space] = {}
        last_pinned = last_convergent = -1
        since_pinned: list[int] = []
        for node, instr in enumerate(self.instrs):
            found = effects(instr)
            if found is PURE:
                continue
            earlier = [last_pinned]
            if found.pinned:
                earlier += since_pinned
                last_pinned, since_pinned, spaces = node, [], {}
            else:
                since_pinned.append(node)
                for name in sorted(found.reads | found.writes):
                    space = spaces.setdefault(name, _Space(self.instrs))
                    earlier += space.access(node, name in found.writes)
            if (found.convergent and not found.whole_warp) or "volatile" in instr.notes:
                earlier.append(last_convergent)
                last_convergent = node
            for before in earlier:
                if before >= 0:
                    self.add_edge(before, node)

    def _link_flights(self) -> None:
        """A warpgroup multiplication's results are there only after the wait, which takes time."""
        last_wait = -1
        flying: list[int] = []
        products: list[int] = []
        for node, instr in enumerate(self.instrs):
            if instr.op in wgmma.PRODUCTS:
                if products:
                    self._delay_descriptors(node, products)
                flying.append(node)
                products.append(node)
            elif instr.op == "WARPGROUP" and not wgmma.is_fence(instr):
                cycles = _LANDING_CYCLES
                for product in reversed(flying):
                    cycles += len(self.writes[product])
                    self.add_edge(product, node, cycles)
                last_wait, flying = node, []
            elif last_wait >= 0 and wgmma.AFTER_WAIT in instr.notes:
                self.add_edge(last_wait, node)

    def _link_landmarks(self) -> None:
        landmark, since = -1, list[int]()
        for node, instr in enumerate(self.instrs):
            if wgmma.LANDMARK in instr.notes:
                for before in since:
                    self.add_edge(before, node)
                landmark, since = node, []
            elif instr.op in _FLOATING:
                since.append(node)
                if landmark >= 0:
                    self.add_edge(landmark, node)

    def _delay_descriptors(self, product: int, before: list[int]) -> None:
        """One word of a descriptor claims four uniform registers, so few are made in advance.

        If some words are the last multiplication's, the others overwrite that one's.
        """
        words = [reg for reg in self.reads[product] if reg.kind == "UR"]
        in_place = not set(words).isdisjoint(self.reads[before[-1]])
        earlier = before[-1 if in_place else -min(len(before), _DESCRIPTORS_AHEAD)]
        for reg in words:
            if self.producer.get(reg, -1) > earlier:
                self.add_edge(earlier, self.producer[reg])


class _Space:
    """The accesses to one memory space that a later one may have to follow."""

    def __init__(self, instrs: Sequence[Instr]) -> None:
        self.instrs = instrs
        self.fence = -1
        self.loads: list[int] = []
        self.stores: list[int] = []

    def access(self, node: int, writes: bool) -> list[int]:
        instr = self.instrs[node]
        opaque = instr.op not in _PLAIN_ACCESSES and "object" not in instr.notes
        earlier = self.stores + self.loads if writes else self.stores
        if writes and (opaque or len(self.stores) >= _REMEMBERED_STORES):
            earlier.append(self.fence)
            self.fence, self.loads, self.stores = node, [], []
            return earlier
        found = [
            self.fence,
            *(other for other in earlier if may_overlap(self.instrs[other], instr)),
        ]
        (self.stores if writes else self.loads).append(node)
        return found


def may_overlap(first: Instr, second: Instr) -> bool:
    """Whether two accesses by one thread may touch the same byte."""
    objects = first.notes.get("object"), second.notes.get("object")
    if None not in objects and objects[0] != objects[1]:
        return False
    if first.op not in _PLAIN_ACCESSES or second.op not in _PLAIN_ACCESSES:
        return True
    if first.srcs[:2] != second.srcs[:2] or first.op[2:] != second.op[2:]:
        return True
    (a, a_end), (b, b_end) = _extent(first), _extent(second)
    return a < b_end and b < a_end


def _extent(access: Instr) -> tuple[int, int]:
    offset = access.srcs[2]
    assert isinstance(offset, Imm)
    size = next((_ACCESS_BYTES[mod] for mod in access.mods if mod in _ACCESS_BYTES), 4)
    return offset.value, offset.value + size
