"""Flag the sources that the operand collector should keep for a coming instruction.

The register file has two banks, by parity, and each supplies one operand a cycle: a three-source
instruction runs at full rate only if one source comes from the reuse cache. The cache has an entry
for each operand slot and bank, which the next read of that slot and bank takes or displaces.

Writes do not reach the cache. So a source is flagged only if that next read is in the same block,
is of the same register, and comes before any write to it. Nothing is then ever left in the cache.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Final

from gass.isa.codec import Codec
from gass.isa.instruction import Control
from gass.isa.operands import Reg
from gass.passes.analysis.nodes import CacheOperand, Node
from gass.passes.analysis.timing_model import empties_reuse_cache
from gass.passes.hazards.blocks import BasicBlock, ControlNode

_MAX_REUSE_CYCLES: Final = 16
"""After this long, another warp has surely taken the cache."""
_FORWARDING_KINDS: Final = frozenset({"alu", "fma", "wide"})
"""The kinds of unit that hand operands to each other."""
_SLOT_A, _SLOT_B, _SLOT_C = 1, 2, 4

LastRead = tuple[CacheOperand, int, int]
"""An operand, the place of the node that read it, and the cycle."""


def assign_reuse(blocks: list[BasicBlock], codec: Codec) -> None:
    for block in blocks:
        for nodes in _reuse_candidates(block):
            flag_reuse(nodes, [node.control for node in nodes], codec)


def _reuse_candidates(block: BasicBlock) -> Iterator[list[ControlNode]]:
    """The parts that read a register twice, so that slots, which are slow to find, can matter."""
    first: dict[Reg, int] = {}  # each register's first reader since the cache was emptied
    start, stop = len(block.nodes), 0
    for at, node in enumerate(block.nodes):
        for reg, _ in node.reads if node.unit.reuses else ():
            if first.setdefault(reg, at) < at and reg.kind == "R":
                start, stop = min(start, first[reg]), at + 1
        if empties_reuse_cache(node, node.control) or node is block.nodes[-1]:
            if stop:
                yield block.nodes[start:stop]
                start, stop = len(block.nodes), 0
            first.clear()


def flag_reuse(
    nodes: Sequence[Node], controls: Sequence[Control], codec: Codec
) -> dict[int, LastRead]:
    """Flag straight-line code that has its stalls. Returns the last read of each cache entry."""
    reads: dict[int, LastRead] = {}
    now = 0
    for at, (node, control) in enumerate(zip(nodes, controls)):
        emptied = empties_reuse_cache(node, control)
        if node.unit.reuses and (reads or not emptied):
            for operand in node.cache_operands(codec):
                slot, regs, entries = operand
                if (read := reads.get(entries[0])) and read[0] == operand:
                    _, giver, then = read
                    held = reads[entries[-1]] is read and now - then <= _MAX_REUSE_CYCLES
                    if held and _can_forward(nodes, giver, at, regs):
                        controls[giver].reuse |= slot & _usable_slots(node)
                reads[entries[0]] = reads[entries[-1]] = operand, at, now
        if emptied:
            reads.clear()
        now += control.stall
    return reads


def _usable_slots(node: Node) -> int:
    """Those that ptxas is seen to flag."""
    if node.unit.collector == "tensor":
        return _SLOT_B if node.unit.variable else _SLOT_A | _SLOT_B
    return _SLOT_A | _SLOT_B | _SLOT_C


def _can_forward(nodes: Sequence[Node], giver: int, taker: int, regs: tuple[Reg, ...]) -> bool:
    earlier, later = nodes[giver], nodes[taker]
    if earlier.manual:
        return False
    if earlier.unit is not later.unit and {earlier.unit.kind, later.unit.kind} - _FORWARDING_KINDS:
        return False
    if (guard := earlier.instr.guard) is not None:
        if guard != later.instr.guard:
            return False  # the lanes that it skips may have had a load in flight
        regs += guard.regs
    return not any(reg in regs for node in nodes[giver:taker] for reg, _ in node.writes)
