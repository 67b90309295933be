"""Warp-aggregated atomics: one lane does the operation when all aim theirs at one address.

Memory would take the 32 operations one after another. If every lane adds the same amount, the
leader adds the total and each lane works out the old value that it would have seen. If the amounts
differ and nobody wants the old value, a warp reduction combines them first.
"""

from __future__ import annotations

from typing import Final

from gass.ir.function import Function
from gass.isa.instruction import Instr
from gass.isa.logic import A, B
from gass.isa.operands import NOT_PT, PT, RZ, Imm, Name, Operand, Reg
from gass.isa.queries import result, set_source, source
from gass.passes.analysis.uniformity import Uniformity
from gass.passes.analysis.uses import DefUse
from gass.passes.context import Context

_PLACE: Final = frozenset({"E", "STRONG", "SM", "CTA", "GPU", "SYS"})
_REDUCTIONS: Final[dict[tuple[str, ...], tuple[str, ...]]] = {
    ("ADD",): ("SUM",),
    ("AND",): (),
    **{(op,): (op,) for op in ("OR", "XOR", "MIN", "MAX")},
    **{(op, "S32"): (op, "S32") for op in ("MIN", "MAX")},
}
"""The warp reduction's modifiers, by the atomic's."""
_LAST_LANE: Final = Imm(31)


def aggregate_atomics(function: Function, context: Context) -> None:
    atomics = {instr for instr in function.instrs() if instr.opcode.access and _is_plain(instr)}
    if not atomics:
        return
    uniformity, chains = function.analysis(Uniformity), function.analysis(DefUse)
    uses, blocks = chains.counts, chains.blocks

    def is_uniform(instr: Instr, role: str) -> bool:
        return all(uniformity.is_uniform_in(reg, blocks[instr]) for reg in source(instr, role).regs)

    atomics = {instr for instr in atomics if is_uniform(instr, "base")}
    same_sums = {i for i in atomics if _kind(i) == ("ADD",) and is_uniform(i, "data")}
    for block in (block for block in function.blocks if not atomics.isdisjoint(block.instrs)):
        code = _Code(function)
        can_reduce = context.target.has_redux and uniformity.converged(block)
        for instr in block.instrs:
            wanted = any(uses[reg] for reg in instr.written())
            if instr in same_sums:
                _add_once(code, instr, wanted)
            elif instr in atomics and can_reduce and not wanted:
                _reduce_first(code, instr)
            else:
                code.instrs.append(instr)
        block.instrs = code.instrs
        function.invalidate()


def _kind(atomic: Instr) -> tuple[str, ...]:
    return tuple(mod for mod in atomic.mods if mod not in _PLACE)


def _is_plain(instr: Instr) -> bool:
    """Whether it is an unguarded 32-bit atomic in a known space, of a kind that can be combined."""
    opcode = instr.opcode
    atomic = opcode.access in ("atomic", "reduction") and opcode.space != "generic"
    return atomic and instr.guard is None and _kind(instr) in _REDUCTIONS


class _Code:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.instrs: list[Instr] = []

    def emit(self, name: str, results: str, *sources: Operand) -> Reg:
        """`results` has the file of the one result, and a `_` for each unwanted predicate."""
        op, *mods = name.split(".")
        defs = [PT if file == "_" else self.function.new_reg(file) for file in results.split()]
        self.instrs.append(Instr(op, tuple(mods), defs, sources))
        return self.instrs[-1].written()[0]

    def active_lanes(self) -> Reg:
        return self.emit("VOTE.ANY", "R _", PT)


def _leader_alone(code: _Code, atomic: Instr, data: Reg, lanes: Reg | None = None) -> Reg:
    """Do the operation on `data` in the highest active lane, whose number is given."""
    leader = code.emit("FLO.U32", "R _", lanes or code.active_lanes())
    lane = code.emit("S2R", "R", Name("SR_LANEID"))
    atomic.guard = code.emit("ISETP.EQ.U32.AND", "P _", lane, leader, PT)
    set_source(atomic, "data", data)
    code.instrs.append(atomic)
    return leader


def _reduce_first(code: _Code, atomic: Instr) -> None:
    total = code.function.new_reg("UR")
    code.instrs.append(
        Instr("REDUX", _REDUCTIONS[_kind(atomic)], [total], [source(atomic, "data")])
    )
    _leader_alone(code, atomic, code.emit("MOV", "R", total))


def _add_once(code: _Code, atomic: Instr, wanted: bool) -> None:
    amount, lanes = source(atomic, "data"), code.active_lanes()
    total = code.emit("IMAD", "R", code.emit("POPC", "R", lanes), amount, RZ)
    leader = _leader_alone(code, atomic, total, lanes)
    if not wanted:
        return
    old, fetched = result(atomic), code.function.new_reg("R")
    atomic.defs[atomic.opcode.result_at["value"]] = fetched
    start = code.emit("SHFL.IDX", "_ R", fetched, leader, _LAST_LANE)
    below = code.emit("S2R", "R", Name("SR_LTMASK"))
    before = code.emit("LOP3.LUT", "_ R", lanes, below, RZ, Imm(A & B), NOT_PT)
    code.instrs.append(Instr("IMAD", (), [old], [code.emit("POPC", "R", before), amount, start]))
