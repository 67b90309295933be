"""The view of a function that the control-code passes share.

After branch lowering, a block of the IR may hold a branch in its middle. Here it is cut there, into
true basic blocks, so that every edge leaves from the end of one.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import accumulate

from gass.errors import InternalError
from gass.ir.function import Block, Function
from gass.isa import wgmma
from gass.isa.instruction import Control, Instr
from gass.isa.timing import Timing
from gass.passes.analysis.nodes import Node


class ControlNode(Node):
    """A node and its control code. What a `manual` one also needs goes on a NOP beside it."""

    __slots__ = ("control",)

    def __init__(self, instr: Instr, timing: Timing) -> None:
        Node.__init__(self, instr, timing)
        self.manual = instr.control is not None
        self.control = instr.control = instr.control or Control()


@dataclass(slots=True, eq=False)
class BasicBlock:
    origin: Block
    index: int
    nodes: list[ControlNode] = field(default_factory=list)
    successors: list[BasicBlock] = field(default_factory=list)
    depth: int = 0
    """How many backward edges span it: its loop depth, where loops are laid out whole."""


def nop(timing: Timing) -> ControlNode:
    return ControlNode(Instr("NOP"), timing)


def basic_blocks(function: Function, timing: Timing) -> list[BasicBlock]:
    """In the order of the code. Every instruction is left with a control code."""
    blocks: list[BasicBlock] = []
    first: dict[Block, BasicBlock] = {}
    edges: list[tuple[BasicBlock, Instr]] = []
    for origin in function.blocks:
        block = first[origin] = BasicBlock(origin, len(blocks))
        blocks.append(block)
        fence: ControlNode | None = None
        for instr in origin.instrs:
            if instr.op == "fallthrough":
                edges.append((block, instr))
                continue
            if edges and edges[-1][0] is block:
                blocks.append(BasicBlock(origin, len(blocks)))
                block.successors.append(blocks[-1])
                block, fence = blocks[-1], None
            node = ControlNode(instr, timing)
            if not node.opcode.is_machine:
                raise InternalError(f"'{instr.op}' must be lowered before control codes are set")
            block.nodes.append(node)
            if node.opcode.is_branch:
                edges.append((block, instr))
            elif node.opcode.is_wgmma_sync and wgmma.is_fence(instr) and not node.manual:
                fence = node
            elif node.opcode.is_wgmma and fence:
                _extend_fence(fence, instr, timing)
    for block, instr in edges:
        block.successors += [first[target] for target in instr.srcs if type(target) is Block]
    _measure_depths(blocks)
    return blocks


def write_back(blocks: list[BasicBlock]) -> None:
    """Put the nodes, with any that were added, back into the function."""
    code: dict[Block, list[Instr]] = {}
    for block in blocks:
        code.setdefault(block.origin, []).extend([node.instr for node in block.nodes])
    for origin, instrs in code.items():
        origin.instrs = instrs + [last for last in origin.instrs[-1:] if last.op == "fallthrough"]


def _extend_fence(fence: ControlNode, mma: Instr, timing: Timing) -> None:
    """Let a fence wait for the registers of a wgmma that follows it."""
    # Once all four warps have arrived, results may come before this one gets further.
    touching = Instr(fence.instr.op, defs=mma.defs, srcs=wgmma.owned(mma))
    fence.reads = list(dict.fromkeys(fence.reads + timing.reads(touching)))
    fence.writes = list(dict.fromkeys(fence.writes + timing.writes(touching)))


def _measure_depths(blocks: list[BasicBlock]) -> None:
    last_latch = {
        s.index: block.index for block in blocks for s in block.successors if s.index <= block.index
    }
    change = [0] * (len(blocks) + 1)
    for header, latch in last_latch.items():
        change[header] += 1
        change[latch + 1] -= 1
    for block, depth in zip(blocks, accumulate(change)):
        block.depth = depth
