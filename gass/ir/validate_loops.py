"""The invariants of canonical, loop-closed form, which `passes/loop_form.py` describes.

This finds the loops for itself, so that it shares nothing with the code that gives them the form.
"""

from __future__ import annotations

from gass.ir.cfg import DominatorTree
from gass.ir.function import Block, Function, incoming
from gass.ir.validate import fail
from gass.isa.operands import Reg


def validate_loops(function: Function) -> None:
    """For a valid function in SSA. Raises an `InvalidIRError` at the first broken invariant."""
    tree = DominatorTree(function.blocks[0], Block.successors)
    innermost: dict[Block, set[Block]] = {}
    for header in tree.order:  # outer loops come first
        latches = [block for block in tree.predecessors[header] if tree.dominates(header, block)]
        if latches:
            body = _body(header, latches, tree)
            _check_shape(header, latches, body, tree)
            innermost.update(dict.fromkeys(body, body))
    defining_loop = {
        r: body for b, body in innermost.items() for i in b.instrs for r in i.written()
    }
    for block in tree.order:
        for instr in block.instrs:
            uses: list[tuple[Block, Reg]] = [(block, reg) for reg in instr.read()]
            if instr.op == "phi":
                uses = [(b, reg) for b, value in incoming(instr).items() for reg in value.regs]
            for place, reg in uses:
                if reg in defining_loop and place not in defining_loop[reg]:
                    fail(block, f"{reg} leaves its loop without passing an exit's phi", instr)


def _body(header: Block, latches: list[Block], tree: DominatorTree[Block]) -> set[Block]:
    body, pending = {header}, list(latches)
    while pending:
        if (block := pending.pop()) not in body:
            body.add(block)
            pending += tree.predecessors[block]
    return body


def _check_shape(
    header: Block, latches: list[Block], body: set[Block], tree: DominatorTree[Block]
) -> None:
    if len(latches) > 1:
        fail(header, f"the loop has {len(latches)} back edges")
    preheader, *others = (block for block in tree.predecessors[header] if block not in body)
    if others or preheader.successors() != [header]:
        fail(header, "the loop has no preheader")
    exits = {target for block in body for target in block.successors()} - body
    for block in sorted(exits, key=tree.rank.__getitem__):
        if not body.issuperset(tree.predecessors[block]):
            fail(block, f"an exit of the loop at {header.name} has another predecessor")
