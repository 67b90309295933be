"""Small edits to a function in SSA that many passes need. Each keeps phis in step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gass.ir.flow_graph import FlowGraph
from gass.ir.function import Block, Function, incoming, phi_sources
from gass.isa.instruction import Instr
from gass.isa.operands import Operand, Reg


def split_edge(function: Function, source: Block, target: Block) -> Block:
    """A new block on this edge. The caller puts it into `function.blocks`."""
    function.invalidate()
    middle = function.new_block()
    middle.instrs.append(Instr("jump", srcs=[target]))
    source.retarget(target, middle)
    target.rename_predecessor(source, middle)
    return middle


def merge_edges(function: Function, sources: Sequence[Block], target: Block) -> Block:
    """A new block through which `sources` reach `target`, for the caller to put into the list."""
    function.invalidate()
    middle = function.new_block()
    for phi in target.phis():
        values = incoming(phi)
        gathered = {source: values.pop(source) for source in sources}
        values[middle] = gathered[sources[0]]
        if len(set(gathered.values())) > 1:
            values[middle] = merged = function.new_reg(phi.written()[0].kind)
            middle.instrs.append(Instr("phi", defs=[merged], srcs=phi_sources(gathered)))
        phi.srcs = phi_sources(values)
    middle.instrs.append(Instr("jump", srcs=[target]))
    for source in sources:
        source.retarget(target, middle)
    return middle


def replace_uses(function: Function, values: Mapping[Reg, Operand]) -> None:
    """Replace values wherever they are used, following chains such as a -> b -> c.

    A value in a tuple, or under a modifier, can only be replaced by another register.
    """
    if not values:
        return
    final: dict[Reg, Operand] = {}
    for start in values:
        chain: list[Reg] = []
        value: Operand = start
        while type(value) is Reg and value in values and value not in final:
            chain.append(value)
            value = values[value]
        final.update(dict.fromkeys(chain, final.get(value, value) if type(value) is Reg else value))
    replaced, generic = final.keys(), function.state == "generic"  # whose sources are plain
    for instr in function.instrs():
        if not replaced.isdisjoint(instr.srcs if generic else instr.read()):
            instr.rename_uses(final)
    function.invalidate()


def remove_unreachable(function: Function) -> None:
    """Drop the blocks that the entry doesn't reach, and phi sources for edges that are gone."""
    _prune(function)


def _prune(function: Function) -> FlowGraph:
    graph = function.analysis(FlowGraph)
    if len(graph.order) < len(function.blocks):
        function.blocks = [block for block in function.blocks if block in graph.successors]
        function.invalidate()
    for block, predecessors in graph.predecessors.items():
        for phi in block.instrs:
            if phi.op != "phi":
                break
            if len(phi.srcs) != 2 * len(predecessors):
                values = incoming(phi)
                phi.srcs = phi_sources({p: values[p] for p in predecessors})
                function.invalidate()
    return graph


def simplify_cfg(function: Function) -> None:
    """Remove unreachable blocks and phis that choose nothing, bypass empty blocks, and merge
    straight lines into one block. This undoes the canonical form of loops."""
    graph = _prune(function)
    _remove_trivial_phis(function, graph)
    if _bypass_empty_blocks(function, graph):
        function.invalidate()
        graph = _prune(function)
    _merge_straight_lines(function, graph)


def _remove_trivial_phis(function: Function, graph: FlowGraph) -> None:
    values: dict[Reg, Operand] = {}
    for block in graph.order:
        if block.instrs[0].op != "phi":
            continue
        phis = block.phis()
        kept = []
        for phi in phis:
            (result,) = phi.written()
            sources = {values.get(src, src) if type(src) is Reg else src for src in phi.srcs[1::2]}
            source, *others = sources - {result} or sources
            if not others and type(source) is Reg and source.kind == result.kind:
                values[result] = source
            else:
                kept.append(phi)
        block.instrs[: len(phis)] = kept
    replace_uses(function, values)


def _bypass_empty_blocks(function: Function, graph: FlowGraph) -> bool:
    """Tells whether any edge has moved."""
    predecessors = {block: list(sources) for block, sources in graph.predecessors.items()}
    moved = False
    for block in function.blocks[1:]:
        if len(block.instrs) > 1 or block.instrs[0].op != "jump":
            continue
        (target,) = block.successors()
        phis = target.phis()
        for source in [] if target is block else list(predecessors[block]):
            if target in source.successors():
                # Two edges from one block could not bring different values.
                if any((v := incoming(phi))[source] != v[block] for phi in phis):
                    continue
            else:
                for phi in phis:
                    phi.srcs += [source, incoming(phi)[block]]
                predecessors[target].append(source)
            source.retarget(block, target)
            predecessors[block].remove(source)
            moved = True
    return moved


def _merge_straight_lines(function: Function, graph: FlowGraph) -> None:
    merged: set[Block] = set()
    values: dict[Reg, Operand] = {}
    for block in graph.order:
        while block not in merged and block.terminator.op == "jump":
            (target,) = block.successors()
            if len(graph.predecessors[target]) > 1:
                break
            block.instrs.pop()
            for instr in target.instrs:
                if instr.op != "phi":
                    block.instrs.append(instr)
                elif (
                    type(source := instr.srcs[1]) is Reg
                    and source.kind == instr.defs[0].regs[0].kind
                ):
                    values[instr.defs[0].regs[0]] = source
                else:
                    block.instrs.append(Instr("copy", defs=instr.defs, srcs=[source]))
            for successor in target.successors():
                successor.rename_predecessor(target, block)
            merged.add(target)
    if merged:
        function.blocks = [block for block in function.blocks if block not in merged]
        function.invalidate()
        replace_uses(function, values)
