"""Walk a function's generic IR, and apply the rule for each instruction.

Every instruction is selected, even one that a user absorbs into a pattern: it is then dead, and
goes.
"""

from __future__ import annotations

from typing import Final

from gass.errors import CompileError
from gass.ir.edit import remove_unreachable
from gass.ir.function import UNDEF, Block, Function, incoming, phi_sources
from gass.ir.generic import type_of
from gass.isa.attributes import NO_NOTES
from gass.isa.instruction import Instr
from gass.isa.operands import STACK_POINTER, Imm, Operand, Reg
from gass.passes.analysis.honoured import require_honoured, watch
from gass.passes.context import Context
from gass.passes.dead_code import remove_dead_code
from gass.passes.select import (
    asynchronous,
    calls,
    floats,
    halves,
    integers,
    matrices,
    memory,
    threads,
    wgmma,
    wide,
)
from gass.passes.select.selector import RULES, Selector, rule, word_count

__all__ = [
    "asynchronous",
    "calls",
    "floats",
    "halves",
    "integers",
    "matrices",
    "memory",
    "select_instructions",
    "threads",
    "wgmma",
    "wide",
]

_TYPED_BY_SECOND_SOURCE: Final = frozenset({"select"})


def select_instructions(function: Function, context: Context) -> None:
    remove_unreachable(function)
    selector = Selector(function, context.module)
    phis = {block: block.phis() for block in function.blocks}
    for phi in (phi for group in phis.values() for phi in group):
        result = phi.defs[0]
        file = "P" if type_of(result) == "i1" else "R"
        selector.values[result] = [function.new_reg(file) for _ in range(word_count(result))]

    code: dict[Block, list[Instr]] = {}
    for block in selector.loops.dominators.order:
        selector.block, selector.out = block, code.setdefault(block, [])
        for instr in block.instrs[len(phis[block]) :]:
            _select(selector, instr)

    selector.notes = NO_NOTES
    machine_phis = {b: [m for p in phis[b] for m in _split_phi(selector, p, code)] for b in phis}
    for block in function.blocks:
        block.instrs = machine_phis[block] + code[block]
    function.blocks[0].instrs[:0] = selector.prologue
    function.state = "machine"
    function.invalidate()
    remove_dead_code(function)


def _select(selector: Selector, instr: Instr) -> None:
    srcs = instr.srcs
    type_ = getattr(srcs[instr.op in _TYPED_BY_SECOND_SOURCE], "kind", "") if srcs else ""
    apply = RULES.get((instr.op, type_)) or RULES.get((instr.op, "*"))
    if apply is None:
        raise CompileError(f"no instruction does `{instr.name}` on {type_ or 'this target'}")
    selector.notes = instr.location_notes() if instr.notes else NO_NOTES
    if watch(instr):
        start = len(selector.out)
        result = apply(selector, instr)
        require_honoured(instr, selector.out[start:])
    else:
        result = apply(selector, instr)
    if type(result) is Reg and len(instr.defs) == 1:
        selector.values[instr.defs[0]] = (result,)
        return
    words = [result] if isinstance(result, Operand) else list(result or ())
    for value in instr.defs:
        count = word_count(value)
        selector.values[value], words = words[:count], words[count:]


def _split_phi(selector: Selector, phi: Instr, code: dict[Block, list[Instr]]) -> list[Instr]:
    """One phi a word. A source that is no value or number is loaded in its predecessor."""
    results = selector.values[phi.defs[0]]
    sources: list[dict[Block, Operand]] = [{} for _ in results]
    for predecessor, value in incoming(phi).items():
        selector.out = code[predecessor]
        terminator = selector.out.pop()
        for index, values in enumerate(sources):
            source = UNDEF if value == UNDEF else selector.words(value)[index]
            if isinstance(value, Imm) and value.kind == "i1":
                source = Imm(value.value)
            elif isinstance(source, Imm):
                source = Imm(source.value)
            elif source is STACK_POINTER:
                source = selector.emit("MOV", source)
            elif source != UNDEF:
                source = selector.register(source)
                source = source if source.virtual else Imm(1)  # PT
            values[predecessor] = source
        selector.out.append(terminator)
    return [Instr("phi", (), [result], phi_sources(v)) for result, v in zip(results, sources)]


@rule("jump exit")
def _unchanged(s: Selector, instr: Instr) -> None:
    s.out.append(instr)


@rule("branch")
def _branch(s: Selector, instr: Instr) -> None:
    condition, *targets = instr.srcs
    s.out.append(Instr("branch", instr.mods, (), [s.one(condition), *targets], notes=s.notes))


@rule("trap")
def _trap(s: Selector, instr: Instr) -> None:
    s.emit_for("", "BPT.TRAP", Imm(1))
    s.out.append(Instr("exit"))
