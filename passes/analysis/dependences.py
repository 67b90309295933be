"""The dependence graph of straight-line machine code, on virtual or physical registers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Final

from gass.isa import wgmma
from gass.isa.attributes import AFTER_WGMMA_WAIT, OBJECT, SCHEDULING_BARRIER, VOLATILE
from gass.isa.effects import PURE, effects
from gass.isa.instruction import Instr
from gass.isa.operands import Reg
from gass.isa.queries import access_bytes, address_registers, number
from gass.isa.timing import Timing
from gass.passes.analysis.nodes import Node
from gass.passes.analysis.register_history import RegisterHistory

if TYPE_CHECKING:
    import networkx

_MAX_TRACKED_STORES: Final = 48
"""Past this many, a store is ordered after all before it, which keeps the graph linear in size."""
_MAX_SEARCHED_NODES: Final = 200
_MAX_DESCRIPTORS_AHEAD: Final = 3
_WGMMA_GROUP_CYCLES: Final = 64
"""What a group of wgmma instructions takes, besides a cycle for each register of their results."""


class DependenceGraph:
    """Nodes are indices into `instrs`. An edge's weight is the cycles between the two issues.

    A variable latency counts as its typical value. With `stalls_only` it is left to a scoreboard,
    and a weight through registers is just what the stalls must supply.
    """

    def __init__(self, instrs: Sequence[Instr], timing: Timing, stalls_only: bool = False) -> None:
        self.instrs = instrs
        self.nodes = [Node(instr, timing) for instr in instrs]
        self.units = [node.unit for node in self.nodes]
        self.successors: list[dict[int, int]] = [{} for _ in instrs]
        self.predecessors: list[list[int]] = [[] for _ in instrs]
        self.writes = [instr.written() for instr in instrs]
        self.reads: list[list[Reg]] = []
        """The SSA values that each node reads. `producer` and `users` are also of those."""
        self.producer = {reg: node for node, regs in enumerate(self.writes) for reg in regs}
        self.users: dict[Reg, list[int]] = {}
        self._list_uses()
        self._link_registers(timing, stalls_only)
        self._link_effects()
        if any(node.opcode.is_wgmma or node.opcode.is_wgmma_sync for node in self.nodes):
            self._link_wgmma()
        if any(instr.has(SCHEDULING_BARRIER) for instr in instrs if instr.notes):
            self._link_barriers()

    def add_edge(self, before: int, after: int, cycles: int = 1) -> None:
        known = self.successors[before].get(after)
        if known is None:
            self.predecessors[after].append(before)
        if known is None or known < cycles:
            self.successors[before][after] = cycles

    def reaches(self, start: int, goal: int) -> bool:
        """Whether a path may lead from `start` to `goal`. True, too, if it takes long to tell."""
        pending, seen = [start], {start}
        while pending and len(seen) < _MAX_SEARCHED_NODES:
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

    def _list_uses(self) -> None:
        users = self.users
        for node, instr in enumerate(self.instrs):
            values = []
            for reg in instr.read():
                if reg.virtual:
                    if reg not in users:
                        users[reg] = [node]
                    elif users[reg][-1] != node:
                        users[reg].append(node)
                    else:
                        continue
                    values.append(reg)
            self.reads.append(values)

    def _link_registers(self, timing: Timing, stalls_only: bool) -> None:
        history = RegisterHistory(timing)
        for at, node in enumerate(self.nodes):
            found = [] if node.instr.op == "phi" else history.dependences(node)
            for kept in node.instr.keep:  # it has no port: it is overwritten, not read
                for reg in filter(self.producer.__contains__, kept.regs):
                    found.append((self.nodes[self.producer[reg]], self.producer[reg], 1, reg))
            for earlier, before, cycles, result in found:
                if result and earlier.unit.variable and not stalls_only:
                    cycles = earlier.unit.latency
                self.add_edge(before, at, cycles)
            history.record(node, at)

    def _link_effects(self) -> None:
        spaces: dict[str, _Space] = defaultdict(_Space)
        last_pinned = last_convergent = -1
        since_pinned: list[int] = []
        for node, instr in enumerate(self.instrs):
            found = effects(instr)
            if found is PURE:
                continue
            earlier = [last_pinned]
            if found.pinned:
                earlier += since_pinned
                last_pinned, since_pinned = node, []
                spaces.clear()
            else:
                since_pinned.append(node)
                access = _Access(node, instr)
                for name in sorted(found.reads | found.writes):
                    earlier += spaces[name].add(access, name in found.writes)
            if (found.convergent and not found.whole_warp) or instr.has(VOLATILE):
                earlier.append(last_convergent)
                last_convergent = node
            for before in earlier:
                if before >= 0:
                    self.add_edge(before, node)

    def _link_wgmma(self) -> None:
        """The results of a wgmma are there only after the wait for it, which takes time."""
        last_wait = -1
        pending: list[int] = []
        issued: list[int] = []
        for node, instr in enumerate(self.instrs):
            if instr.opcode.is_wgmma:
                if issued:
                    self._delay_descriptors(node, issued)
                pending.append(node)
                issued.append(node)
            elif instr.opcode.is_wgmma_sync and not wgmma.is_fence(instr):
                cycles = _WGMMA_GROUP_CYCLES
                for mma in reversed(pending):
                    cycles += len(self.writes[mma])
                    self.add_edge(mma, node, cycles)
                last_wait, pending = node, []
            elif last_wait >= 0 and instr.has(AFTER_WGMMA_WAIT):
                self.add_edge(last_wait, node)

    def _delay_descriptors(self, mma: int, before: list[int]) -> None:
        """One word of a descriptor claims four uniform registers, so few are made in advance.

        If some words are the previous wgmma's, the others overwrite that one's.
        """
        words = [reg for reg in self.reads[mma] if reg.kind == "UR"]
        in_place = not set(words).isdisjoint(self.reads[before[-1]])
        earlier = before[-1 if in_place else -min(len(before), _MAX_DESCRIPTORS_AHEAD)]
        for reg in words:
            if self.producer.get(reg, -1) > earlier:
                self.add_edge(earlier, self.producer[reg])

    def _link_barriers(self) -> None:
        """Floating-point arithmetic stays on its side of a scheduling barrier."""
        barrier, since = -1, list[int]()
        for node, instr in enumerate(self.instrs):
            if instr.has(SCHEDULING_BARRIER):
                for before in since:
                    self.add_edge(before, node)
                barrier, since = node, []
            elif instr.opcode.is_float:
                since.append(node)
                if barrier >= 0:
                    self.add_edge(barrier, node)


class _Access:
    """Where an instruction touches memory, as far as is known."""

    def __init__(self, node: int, instr: Instr) -> None:
        self.node = node
        self.object = instr.get(OBJECT)
        opcode = instr.opcode
        self.base = (opcode.space, *address_registers(instr)) if opcode.is_plain_access else None
        self.start, self.end = _extent(instr) if self.base else (0, 0)

    def may_overlap(self, other: _Access) -> bool:
        """Whether two accesses by one thread may touch the same byte.

        A physical base may be overwritten between them, but then that write keeps their order.
        """
        if self.object != other.object and self.object is not None and other.object is not None:
            return False
        if self.base is None or self.base != other.base:
            return True
        return self.start < other.end and other.start < self.end


class _Space:
    """The accesses to one memory space that a later one may have to follow."""

    def __init__(self) -> None:
        self.fence = -1
        self.loads: list[_Access] = []
        self.stores: list[_Access] = []

    def add(self, access: _Access, writes: bool) -> list[int]:
        """Returns the nodes that it must follow."""
        earlier, fence = self.stores + self.loads if writes else self.stores, self.fence
        opaque = access.base is None and access.object is None
        if writes and (opaque or len(self.stores) >= _MAX_TRACKED_STORES):
            self.fence, self.loads, self.stores = access.node, [], []
            return [fence] + [other.node for other in earlier]
        found = [fence] + [other.node for other in earlier if access.may_overlap(other)]
        (self.stores if writes else self.loads).append(access)
        return found


def _extent(access: Instr) -> tuple[int, int]:
    offset = number(access, "offset")
    return offset, offset + access_bytes(access)
