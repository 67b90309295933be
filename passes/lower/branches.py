"""Turn terminators into BRA and EXIT, now that the blocks and their order are final.

Blocks that only jump are bypassed, and an edge to a block that only exits becomes an EXIT of its
own. An edge to the next block costs nothing, and is recorded as a `fallthrough`.
"""

from __future__ import annotations

from gass.ir.cfg import reverse_postorder
from gass.ir.function import Block, Function
from gass.isa.instruction import Instr
from gass.isa.operands import PT, Operand, negated
from gass.isa.queries import source
from gass.passes.analysis.claims import pass_on_claims
from gass.passes.analysis.divergence import is_bare_exit
from gass.passes.context import Context


def lower_branches(function: Function, context: Context) -> None:
    _thread_jumps(function)
    _label_barrier_ends(function)
    exits = {block for block in function.blocks[1:] if is_bare_exit(block)}
    blocks = [block for block in function.blocks if block not in exits]
    needing_all = _blocks_before_collectives(function)
    behind: set[Block] = set()
    for block, following in zip(blocks, [*blocks[1:], None]):
        behind.add(block)
        # Lanes that part from the rest only to exit must be gone before the rest meet.
        exit_first = block in needing_all and "uniform" not in block.terminator.mods
        first = (exits, behind) if exit_first else (behind, exits)
        lowered = _lowered(block.terminator, following, exits, first)
        pass_on_claims(block.terminator, lowered[0])
        block.instrs[-1:] = lowered
    function.blocks = blocks


def _thread_jumps(function: Function) -> None:
    final: dict[Block, Block] = {}
    for start in function.blocks:
        chain: dict[Block, None] = {}
        block = start
        while block not in final and block not in chain and block.instrs[0].op == "jump":
            chain[block] = None
            (block,) = block.successors()
        final.update(dict.fromkeys(chain, final.get(block, block)))
    for block in function.blocks:
        last = block.terminator
        last.srcs = [final.get(src, src) if type(src) is Block else src for src in last.srcs]
        if last.op == "branch" and last.srcs[1] is last.srcs[2]:
            block.instrs[-1] = Instr("jump", srcs=last.srcs[2:])
    reached = set(reverse_postorder(function.blocks[0], Block.successors))
    function.blocks = [block for block in function.blocks if block in reached]


def _label_barrier_ends(function: Function) -> None:
    """BSSY names the block that holds its BSYNC, but must name the instruction after that."""
    starts = [instr for instr in function.instrs() if instr.opcode.starts_convergence]
    ends: dict[Operand, Block] = {}
    meetings = {source(instr, "target") for instr in starts}
    blocks: list[Block] = []
    for block, following in zip(function.blocks, [*function.blocks[1:], None]):
        blocks.append(block)
        if block not in meetings:
            continue
        at = 1 + [instr.opcode.awaits_convergence for instr in block.instrs].index(True)
        falls = block.instrs[at].op == "jump" and block.successors() == [following]
        if falls and following and not is_bare_exit(following):
            ends[block] = following
        else:
            ends[block] = rest = function.new_block()
            rest.instrs = block.instrs[at:]
            block.instrs[at:] = [Instr("jump", srcs=[rest])]
            blocks.append(rest)
    function.blocks = blocks
    for instr in starts:
        instr.srcs = [ends[source(instr, "target")]]


def _blocks_before_collectives(function: Function) -> set[Block]:
    predecessors = function.predecessors()
    pending = [b for b in function.blocks if any(map(_is_collective, b.instrs))]
    found: set[Block] = set()
    while pending:
        new = [block for block in predecessors[pending.pop()] if block not in found]
        found.update(new)
        pending += new
    return found


def _is_collective(instr: Instr) -> bool:
    opcode = instr.opcode
    is_barrier = opcode.starts_convergence or opcode.awaits_convergence or opcode.leaves_convergence
    return opcode.effects.convergent and not is_barrier


def _lowered(
    last: Instr, following: Block | None, exits: set[Block], first: tuple[set[Block], ...]
) -> list[Instr]:
    """`first` is the targets to test for first, most pressing set first. `following` comes last."""

    def go_to(target: Operand, guard: Operand | None = None) -> Instr:
        if target in exits:
            return Instr("EXIT", srcs=[PT], guard=guard)
        if target is following and guard is None:
            return Instr("fallthrough", srcs=[target])
        return Instr("BRA", srcs=[PT, target], guard=guard)

    if last.op == "exit":
        return [Instr("EXIT", srcs=[PT])]
    if last.op == "jump":
        return [go_to(last.srcs[0])]

    def urgency(target: Operand) -> list[bool]:
        return [target is not following, *(target in blocks for blocks in first)]

    predicate, if_true, if_false = last.srcs
    if urgency(if_false) > urgency(if_true):
        predicate, if_true, if_false = negated(predicate), if_false, if_true
    return [go_to(if_true, predicate), go_to(if_false)]
