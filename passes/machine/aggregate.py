"""Warp-aggregated atomics: one lane does the operation when all aim theirs at one address.

Memory would take the 32 operations one after another. If every lane adds the same amount, the
leader adds the total and each lane works out the old value that it would have seen. If the amounts
differ and nobody wants the old value, a warp reduction combines them first.
"""

from __future__ import annotations

from typing import Final

from gass.ir.function import Function
from gass.isa.codec import codec_for
from gass.isa.instruction import Instr
from gass.isa.logic import A, B
from gass.isa.operands import NOT_PT, PT, RZ, Imm, Name, Operand, Reg
from gass.passes.analysis.uniformity import Uniformity
from gass.passes.analysis.uses import count_uses
from gass.passes.context import Context

_ATOMICS: Final = frozenset({"ATOMG", "RED", "REDG", "ATOMS"})
_PLACE: Final = frozenset({"E", "STRONG", "SM", "CTA", "GPU", "SYS"})
_REDUCTIONS: Final[dict[tuple[str, ...], str]] = {
    ("ADD",): "REDUX.SUM",
    ("AND",): "REDUX",
    **{(op,): f"REDUX.{op}" for op in ("OR", "XOR", "MIN", "MAX")},
    **{(op, "S32"): f"REDUX.{op}.S32" for op in ("MIN", "MAX")},
}
_DATA: Final = 3
_LAST_LANE: Final = Imm(31)


def aggregate_atomics(function: Function, context: Context) -> None:
    if not any(instr.op in _ATOMICS for instr in function.instrs()):
        return
    uniformity, uses = Uniformity(function), count_uses(function)
    can_reduce = codec_for(context.target).has("REDUX")
    for block in function.blocks:
        code = _Code(function)
        for instr in block.instrs:
            kind = tuple(mod for mod in instr.mods if mod not in _PLACE)
            plain = instr.op in _ATOMICS and instr.guard is None and kind in _REDUCTIONS
            if not (plain and all(map(uniformity.is_uniform, instr.srcs[0].regs))):
                code.instrs.append(instr)
            elif kind == ("ADD",) and all(map(uniformity.is_uniform, instr.srcs[_DATA].regs)):
                _add_once(code, instr, wanted=any(uses[reg] for reg in instr.written()))
            elif (
                can_reduce
                and uniformity.converged(block)
                and not any(uses[r] for r in instr.written())
            ):
                total = code.emit(_REDUCTIONS[kind], "UR", instr.srcs[_DATA])
                _leader_alone(code, instr, code.emit("MOV", "R", total))
            else:
                code.instrs.append(instr)
        block.instrs = code.instrs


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
    atomic.srcs[_DATA] = data
    code.instrs.append(atomic)
    return leader


def _add_once(code: _Code, atomic: Instr, wanted: bool) -> None:
    amount, lanes = atomic.srcs[_DATA], code.active_lanes()
    total = code.emit("IMAD", "R", code.emit("POPC", "R", lanes), amount, RZ)
    leader = _leader_alone(code, atomic, total, lanes)
    if not wanted:
        return
    old, atomic.defs[-1] = atomic.defs[-1], code.function.new_reg("R")
    start = code.emit("SHFL.IDX", "_ R", atomic.defs[-1], leader, _LAST_LANE)
    below = code.emit("S2R", "R", Name("SR_LTMASK"))
    before = code.emit("LOP3.LUT", "_ R", lanes, below, RZ, Imm(A & B), NOT_PT)
    code.instrs.append(Instr("IMAD", (), [old], [code.emit("POPC", "R", before), amount, start]))
