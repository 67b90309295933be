"""Put loops in canonical, loop-closed form: LLVM's LoopSimplify and LCSSA.

    preheader   the header's one predecessor outside the loop, which leads nowhere else
    latch       its one predecessor inside the loop
    exits       a block that an edge leaves the loop for has no predecessor outside the loop
    closed      a value of the loop is used outside it only by a phi in such an exit

A loop pass therefore meets one back edge, has a place for code before and after the loop, and finds
every later use among the exits' phis. A cycle with several entries is no loop, and stays as it is.

The pass manager gives this form to each pass that asks for it, and `gass.ir.validate_loops` checks
that the pass keeps it. `simplify_cfg` takes the empty blocks and the exit phis away again.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict

from gass.ir.edit import merge_edges, remove_unreachable
from gass.ir.function import Block, Function, incoming, phi_sources
from gass.isa.instruction import Instr
from gass.isa.operands import Operand, Reg
from gass.passes.analysis.loops import Loop, Loops


def canonicalise_loops(function: Function) -> None:
    """Changes nothing if the loops have the form already."""
    if len(function.blocks) == 1:
        return
    remove_unreachable(function)
    loops = function.analysis(Loops)
    if not loops.loops:
        return
    if _add_blocks(function, loops):
        loops = function.analysis(Loops)
    _Closer(function, loops).run()


def _add_blocks(function: Function, loops: Loops) -> bool:
    """Make the preheaders, latches and exits that are missing. Tells whether any was."""
    before: dict[Block, list[Block]] = defaultdict(list)
    after: dict[Block, list[Block]] = defaultdict(list)
    borders = {target for loop in loops.loops for _, target in loop.exits()}
    borders.update(loop.header for loop in loops.loops)
    for block in filter(borders.__contains__, loops.dominators.order):
        loop = loops.innermost.get(block)
        heads = loop if loop and loop.header is block else None
        sources = _dedicate_exits(function, block, loops, before[block])
        if heads is None:
            continue
        entries = [source for source, origin in sources.items() if origin not in heads]
        latches = [source for source, origin in sources.items() if origin in heads]
        if len(entries) > 1 or len(entries[0].successors()) > 1:
            before[block].append(merge_edges(function, entries, block))
        after[next(reversed(heads.blocks))] += _single_latch(function, latches, block)
    if not any(before.values()) and not any(after.values()):
        return False
    function.blocks = [new for b in function.blocks for new in (*before[b], b, *after[b])]
    return True


def _single_latch(function: Function, latches: list[Block], header: Block) -> list[Block]:
    """The block that stands for several latches, if there are several."""
    return [merge_edges(function, latches, header)] if len(latches) > 1 else []


def _dedicate_exits(
    function: Function, block: Block, loops: Loops, added: list[Block]
) -> dict[Block, Block]:
    """Where `block` is shared, give the edges that leave each loop for it an exit of their own.

    Gives its predecessors afterwards, each with one of the original ones that it stands for.
    """
    groups: dict[Loop | None, list[Block]] = defaultdict(list)
    for source in loops.dominators.predecessors[block]:
        loop = loops.innermost.get(source)
        groups[loop if loop and block not in loop else None].append(source)
    sources = {source: source for source in groups.pop(None, ())}
    shared = bool(sources) or len(groups) > 1
    for group in groups.values():
        if shared:
            added.append(merge_edges(function, group, block))
            sources[added[-1]] = group[0]
        else:
            sources.update(zip(group, group))
    return sources


class _Closer:
    """Routes each use outside a value's loop through phis, inner loops first."""

    def __init__(self, function: Function, loops: Loops) -> None:
        self.function = function
        self.loops = loops
        self.defining_loop = {
            reg: loop
            for block, loop in loops.innermost.items()
            for instr in block.instrs
            for reg in instr.written()
        }
        self.escapes: dict[Loop, list[tuple[Block, Instr]]] = defaultdict(list)
        """The instructions that use a loop's values outside it. A phi's place is a predecessor."""
        self.new_phis: dict[Block, list[Instr]] = defaultdict(list)

    def run(self) -> None:
        defined_in_loops = self.defining_loop.keys()
        for block in self.function.blocks:
            for instr in block.instrs:
                if not defined_in_loops.isdisjoint(instr.read()):
                    self._note_uses(block, instr)
        for loop in self.loops.loops:
            if loop in self.escapes:
                self._close(loop)
        for block, phis in self.new_phis.items():
            block.instrs[:0] = phis
            self.function.invalidate()

    def _note_uses(self, block: Block, instr: Instr) -> None:
        if instr.op == "phi":
            for source, value in incoming(instr).items():
                for reg in value.regs:
                    self._note_use(reg, source, instr)
        else:
            for reg in instr.read():
                self._note_use(reg, block, instr)

    def _note_use(self, reg: Reg, place: Block, user: Instr) -> None:
        loop = self.defining_loop.get(reg)
        if loop is not None and place not in loop.blocks:
            self.escapes[loop].append((place, user))

    def _close(self, loop: Loop) -> None:
        """Below the loop in the dominator tree, a value changes its name only at the top blocks."""
        tree = self.loops.dominators
        tops = [child for b in loop.blocks for child in tree.children[b] if child not in loop]
        tops.sort(key=tree.position.__getitem__)
        phis: dict[tuple[Reg, Block], Instr] = {}
        unfilled: list[tuple[Reg, Block]] = []

        def name_at(reg: Reg, place: Block) -> Reg:
            if place in loop or self.defining_loop.get(reg) is not loop:
                return reg
            top = tops[bisect_right(tops, tree.position[place], key=tree.position.__getitem__) - 1]
            if (reg, top) not in phis:
                phis[reg, top] = self._new_phi(reg, top)
                unfilled.append((reg, top))
            return phis[reg, top].written()[0]

        def rename(reg: Reg, place: Block, user: Instr) -> Reg:
            if (name := name_at(reg, place)) is not reg:
                self._note_use(name, place, user)  # it may be leaving an outer loop too
            return name

        for place, user in self.escapes.pop(loop):
            if user.op == "phi":
                at = user.srcs.index(place) + 1
                user.srcs[at] = rename(user.srcs[at].regs[0], place, user)
            else:
                user.rename_uses({reg: rename(reg, place, user) for reg in user.read()})
        while unfilled:
            reg, top = unfilled.pop()
            phi = phis[reg, top]
            values: dict[Block, Operand] = {p: rename(reg, p, phi) for p in tree.predecessors[top]}
            phi.srcs = phi_sources(values)

    def _new_phi(self, reg: Reg, block: Block) -> Instr:
        result = self.function.new_reg(reg.kind)
        if loop := self.loops.innermost.get(block):
            self.defining_loop[result] = loop
        self.new_phis[block].append(Instr("phi", defs=[result]))
        return self.new_phis[block][-1]
