"""Turn `p ? f(x) : y` into `@p f(x)`, keeping y: the guard does the SEL's work for nothing.

The low half of a 64-bit sum also gives a carry. It takes the guard if the high half, which alone
reads that carry, has taken the same one further on.
"""

from __future__ import annotations

from gass.ir.function import UNDEF, Function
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
        guardable = {
            instr.written()[0]: at
            for at, instr in enumerate(block.instrs)
            if _is_guardable(instr) and all(uses[reg] == 1 for reg in instr.written())
        }
        absorbed: set[int] = set()
        read_under: dict[Reg, Operand] = {}
        for at, instr in reversed(list(enumerate(block.instrs))):
            if instr.op != "SEL" or instr.guard is not None or instr.srcs[2].regs[0].kind != "P":
                continue
            x, y, condition = instr.srcs
            for new, old, guard in ((x, y, condition), (y, x, negated(condition))):
                # If `old` lived on, keeping it would take a copy, and nothing would be gained.
                dies = type(old) is Reg and old.kind == "R" and last_reader.get(old) is instr
                if not dies or type(new) is not Reg or new not in guardable:
                    continue
                source = block.instrs[guardable[new]]
                carries = source.written()[1:]
                if all(read_under.get(carry) == guard for carry in carries):
                    absorbed.add(guardable[new])
                    block.instrs[at] = guarded = source.copy()
                    guarded.rename_defs({new: instr.written()[0]})
                    guarded.guard, guarded.keep = guard, [old, *[UNDEF] * len(carries)]
                    read_under |= dict.fromkeys(source.read(), guard)
                    break
        block.instrs = [instr for at, instr in enumerate(block.instrs) if at not in absorbed]


def _is_guardable(instr: Instr) -> bool:
    if instr.guard is not None or instr.op.islower() or effects(instr) is not PURE:
        return False
    kinds = [reg.kind for reg in instr.written()]
    return instr.op != "SEL" and kinds in (["R"], ["R", "P"])
