"""Turn `p ? f(x) : y` into `@p f(x)`, keeping y: the guard does the SEL's work for nothing."""

from __future__ import annotations

from gass.ir.function import Function
from gass.isa.effects import PURE, effects
from gass.isa.instruction import Instr
from gass.isa.operands import Operand, Reg, negated
from gass.passes.analysis.liveness import Liveness
from gass.passes.analysis.uses import count_uses
from gass.passes.context import Context


def guard_selects(function: Function, context: Context) -> None:
    if not any(instr.op == "SEL" for instr in function.instrs()):
        return
    uses, liveness = count_uses(function), Liveness(function)
    for block in function.blocks:
        last_reader = {reg: instr for instr in block.instrs for reg in instr.read()}
        last_reader |= dict.fromkeys(liveness.live_out[block], block.terminator)
        guardable: dict[Operand, Instr] = {}
        absorbed: set[Instr] = set()
        for at, instr in enumerate(block.instrs):
            if instr.op == "SEL" and instr.guard is None and instr.srcs[2].regs[0].kind == "P":
                x, y, condition = instr.srcs
                for new, old, guard in ((x, y, condition), (y, x, negated(condition))):
                    # If `old` lived on, keeping it would take a copy, and nothing would be gained.
                    dies = type(old) is Reg and old.kind == "R" and last_reader.get(old) is instr
                    if dies and (source := guardable.pop(new, None)):
                        absorbed.add(source)
                        block.instrs[at] = guarded = source.copy()
                        guarded.rename_defs({new.regs[0]: instr.written()[0]})
                        guarded.guard, guarded.keep = guard, [old]
                        break
            elif _is_guardable(instr) and uses[instr.written()[0]] == 1:
                guardable[instr.written()[0]] = instr
        block.instrs = [instr for instr in block.instrs if instr not in absorbed]


def _is_guardable(instr: Instr) -> bool:
    if instr.guard is not None or instr.op.islower() or effects(instr) is not PURE:
        return False
    return [reg.kind for reg in instr.written()] == ["R"]
