"""Replace the phis and copies of a function on physical registers by machine instructions.

The phis of a block are one parallel copy on each edge into it. That copy goes at the end of the
predecessor, or at the top of the block, if the edge is the only one there. On a critical edge it
still goes before the branch where it can: plainly if the other path cannot tell, else under the
branch's own predicate. Only then does the edge get a block of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Final

from gass.ir.edit import split_edge
from gass.ir.function import Block, Function, incoming
from gass.isa.instruction import Instr
from gass.isa.moves import is_ordinary_move
from gass.isa.operands import RZ, Operand, Reg, negated
from gass.isa.timing import Timing
from gass.passes.regalloc.files import UNIFORM_FILES
from gass.passes.regalloc.moves import Mover, ParallelCopy
from gass.passes.regalloc.ranges import Frequencies

_MOST_HOISTED_MOVES: Final = 6
"""More moves than this before a forward branch cost more than a block of their own."""


def lower_copies(block: Block, mover: Mover) -> None:
    """Neighbouring copies are lowered together, so that they may share wide instructions."""
    if "copy" not in [instr.op for instr in block.instrs]:
        return
    instrs: list[Instr] = []
    pending: ParallelCopy = {}
    for instr in block.instrs:
        if instr.op != "copy":
            if pending:
                instrs += mover.sequence(pending)
                pending = {}
            instrs.append(instr)
            continue
        sources = [part for source in instr.srcs for part in source.regs or (source,)]
        copy = dict(zip(instr.written(), sources))
        if any(place in pending for place in (*copy, *sources)):
            instrs += mover.sequence(pending)
            pending = {}
        pending |= copy
    block.instrs = instrs


def lower_phis(
    function: Function,
    mover: Mover,
    frequencies: Frequencies,
    live_into: Callable[[Block], Iterable[Reg]],
    may_write_uniform: Callable[[Block], bool],
) -> None:
    copies: dict[tuple[Block, Block], ParallelCopy] = {}
    for block in function.blocks:
        phis = block.phis()
        del block.instrs[: len(phis)]
        for phi in phis:
            for predecessor, source in incoming(phi).items():
                copies.setdefault((predecessor, block), {})[phi.defs[0].regs[0]] = source
    predecessors = function.predecessors()
    position = {block: at for at, block in enumerate(function.blocks)}
    split: list[tuple[Block, Block, list[Instr]]] = []
    for (source, target), copy in copies.items():
        code = mover.sequence(copy)
        if not code:
            continue
        if source.terminator.op == "jump":
            source.instrs[-1:-1] = code
            continue
        if len(predecessors[target]) == 1:
            target.instrs[:0] = code
            continue
        (other,) = (block for block in source.successors() if block is not target)
        theirs = copies.get((source, other), {})
        needed = {*live_into(other), *theirs, *theirs.values()}
        worthwhile = frequencies[target] >= frequencies[source] and (
            position[target] <= position[source] or len(code) <= _MOST_HOISTED_MOVES
        )
        written = [place for place, value in copy.items() if place is not value]
        if any(place.kind in UNIFORM_FILES for place in written):
            worthwhile = worthwhile and may_write_uniform(source)
        if not (worthwhile and _hoist(source, target, code, written, needed)):
            split.append((source, target, code))
    _split_edges(function, split, position)


def _hoist(
    source: Block, target: Block, code: list[Instr], written: list[Reg], needed: set[Operand]
) -> bool:
    """Put an edge's code before the branch, if the other edge's `needed` registers can survive."""
    predicate, if_true, _ = source.terminator.srcs
    harmful = [place for place in written if place in needed]
    if any(place in predicate.regs for place in written):
        return False
    if harmful:
        if predicate.regs[0].kind != "P" or any(p.kind in UNIFORM_FILES for p in harmful):
            return False
        for instr in code:
            if not any(reg.kind in UNIFORM_FILES for reg in instr.written()):
                instr.guard = predicate if target is if_true else negated(predicate)
    source.instrs[-1:-1] = code
    return True


def _split_edges(
    function: Function, edges: list[tuple[Block, Block, list[Instr]]], position: dict[Block, int]
) -> None:
    """A new block goes just before its target, or after its source if the edge leads backwards."""
    following: dict[Block, list[Block]] = {}
    for source, target, code in edges:
        middle = split_edge(function, source, target)
        middle.instrs[:0] = code
        at = max(position[target] - 1, position[source])
        while at > position[source] and any(
            i.opcode.awaits_convergence for i in function.blocks[at].instrs
        ):
            at -= 1  # What follows a BSYNC is where its BSSY points.
        neighbours = following.setdefault(function.blocks[at], [])
        neighbours.insert(len(neighbours) if position[target] == at + 1 else 0, middle)
    function.blocks = [b for block in function.blocks for b in (block, *following.get(block, ()))]


def balance_moves(block: Block, original: set[Instr], timing: Timing) -> None:
    """A move can also be a multiply-add by zero: send each new one to the less busy pipe."""
    moves = dict.fromkeys(i for i in block.instrs if i not in original and is_ordinary_move(i))
    if not moves:
        return
    alu, multiplier = timing.unit(Instr("MOV")), timing.unit(Instr("IMAD"))
    shared_pipes = {multiplier.pipe, timing.unit(Instr("FFMA")).pipe}
    excess = 0
    for instr in block.instrs:
        if instr not in moves:
            unit = timing.unit(instr)
            excess += unit.issue * ((unit.pipe == alu.pipe) - (unit.pipe in shared_pipes))
    for move in moves:
        if excess > 0:
            move.op, move.mods, move.srcs = "IMAD", ("U32",), [RZ, RZ, *move.srcs]
        excess += -multiplier.issue if excess > 0 else alu.issue
