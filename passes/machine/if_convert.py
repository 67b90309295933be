"""If-conversion: predicate short branches, so that blocks merge and the warp stays together.

Blocks are visited last to first, so an inner branch is gone before the one around it is judged. An
*arm* is a block with no other predecessor. Four shapes are taken apart:

    early exit      one side exits, perhaps after a little code: a guarded EXIT
    triangle        an arm leads to the other side
    diamond         two arms lead to one block
    short circuit   an arm branches again, and one of its sides is the other side: one branch

A branch costs about ten cycles when taken, and ends the scheduler's block. A divergent one also
needs a barrier, and often runs both arms anyway. Global loads earn an arm more room, since in a
merged block their latencies overlap.
"""

from __future__ import annotations

from typing import Final

from gass.ir.edit import remove_unreachable, replace_uses, simplify_cfg
from gass.ir.function import Block, Function, incoming, phi_sources
from gass.isa import tma
from gass.isa.attributes import WATERFALL
from gass.isa.effects import PURE, effects
from gass.isa.instruction import Instr
from gass.isa.operands import PT, Operand, Reg, negated
from gass.isa.timing import timing_for
from gass.passes.analysis.divergence import is_bare_exit
from gass.passes.analysis.loops import rare_successor
from gass.passes.analysis.uniformity import Uniformity
from gass.passes.context import Context
from gass.passes.dead_code import remove_dead_code
from gass.passes.machine.predication import Arm, Predicator, can_speculate, merge_values

# What the arms may cost together, in instructions.
_MAX_UNIFORM_INSTRS: Final = 7
_MAX_DIVERGENT_INSTRS: Final = 16
_EXTRA_INSTRS_PER_LOAD: Final = 12
_MAX_ARM_INSTRS: Final = 96
_SLOW_COST_INSTRS: Final = 3
"""The cost of a speculated instruction on a slow pipe."""
_MAX_FAST_ISSUE_CYCLES: Final = 4
_MAX_ARM_PREDICATES: Final = 4
"""Of the seven, this many may be live in an arm; the rest are for the test and the code around."""


def if_convert(function: Function, context: Context, guards: bool = True) -> None:
    """Without `guards`, only arms that can be speculated go, and each phi becomes a select."""
    if len(function.blocks) == 1:
        return
    simplify_cfg(function)
    jumps = (block for block in function.blocks if block.terminator.op == "jump")
    if leaving := [block for block in jumps if is_bare_exit(block.successors()[0])]:
        for block in leaving:
            block.instrs[-1] = Instr("exit")
        function.invalidate()
        remove_unreachable(function)
    converter = _Converter(function, context, guards)
    for block in reversed(converter.order):
        while block.terminator.op == "branch" and converter.convert(block):
            pass
    function.invalidate()
    replace_uses(function, converter.replaced)
    simplify_cfg(function)
    remove_dead_code(function)


class _Converter:
    def __init__(self, function: Function, context: Context, guards: bool) -> None:
        self.guards = guards
        uniformity = function.analysis(Uniformity)
        self.order = uniformity.cycles.blocks
        self.entries = {
            block: len(found) for block, found in uniformity.cycles.predecessors.items()
        }
        self.divergent = {block for block in self.order if uniformity.diverges(block)}
        self.predicator = Predicator(function)
        self.timing = timing_for(context.target)
        self.replaced: dict[Reg, Operand] = {}
        """The phis of merged blocks. Only the code of arms is brought up to date at once."""

    def convert(self, head: Block) -> bool:
        test, *_ = head.terminator.srcs
        if_true, if_false = head.successors()
        sides = (test, if_true, if_false), (negated(test), if_false, if_true)
        for taken, block, other in sides:
            if self.guards and is_bare_exit(block) and self.entries[other] == 1:
                self.entries[block] -= 1
                head.instrs[-1:] = [Instr("EXIT", srcs=[PT], guard=taken), _jump(other)]
                return True
        arms = [block for block in (if_true, if_false) if self._is_arm(head, block)]
        if len(arms) == 2 and if_true.terminator.op == "jump":
            (join,) = if_true.successors()
            if if_false.successors() == [join] and self._pays(head, arms, join):
                self._flatten(head, test, if_true, if_false, join)
                return True
        return any(
            self._convert_arm(head, taken, block, other)
            for taken, block, other in sides
            if block in arms
        )

    def _convert_arm(self, head: Block, test: Operand, arm: Block, other: Block) -> bool:
        last = arm.terminator
        if last.op == "exit":
            if not self.guards or self.entries[other] > 1 or not self._pays(head, [arm], None):
                return False
            code = Arm(self.predicator, test, [*arm.instrs[:-1], Instr("EXIT", srcs=[PT])]).code
            head.instrs[-1:] = [*code, _jump(other)]
            return True
        if other not in arm.successors() or not self._pays(head, [arm], other):
            return False
        if last.op == "branch" and (rare_successor(head) or rare_successor(arm)):
            return False
        self._flatten(head, test, arm, None, other)
        return True

    def _flatten(
        self, head: Block, test: Operand, first: Block, second: Block | None, join: Block
    ) -> None:
        """Move the arms into the head. Without a second arm, the head itself leads to the join."""
        arms = (
            Arm(self.predicator, test, first.instrs[:-1]),
            Arm(self.predicator, negated(test), second.instrs[:-1] if second else []),
        )
        last = _jump(join)
        if first.terminator.op == "branch":
            inner, if_true, if_false = first.terminator.srcs
            onward, inner = (if_false, negated(inner)) if if_true is join else (if_true, inner)
            assert isinstance(onward, Block)
            last = Instr("branch", srcs=[arms[0].both(inner), onward, join])
            onward.rename_predecessor(first, head)
            if first in self.divergent:
                self.divergent.add(head)
        choices: list[Instr] = []
        for phi in join.phis():
            values = incoming(phi)
            brought = [self._current(values.pop(block)) for block in (first, second or head)]
            values[head] = merge_values(phi.written()[0].kind, arms, brought, choices, self.guards)
            phi.srcs = phi_sources(values)
        self.entries[join] -= 1
        code = [instr for arm in arms for instr in (*arm.prologue, *arm.code)]
        head.instrs[-1:] = [*code, *choices, last]

    def _is_arm(self, head: Block, block: Block) -> bool:
        if self.entries[block] > 1 or rare_successor(head) is block:
            return False
        self._absorb_successors(block)
        if not self.guards and not all(map(can_speculate, block.instrs[:-1])):
            return False
        return len(block.instrs) <= _MAX_ARM_INSTRS and all(map(_can_guard, block.instrs[:-1]))

    def _absorb_successors(self, block: Block) -> None:
        """Merge the straight line that follows into the block, as long as it may be an arm."""
        while block.terminator.op == "jump":
            (target,) = block.successors()
            if self.entries[target] > 1 or len(block.instrs) + len(target.instrs) > _MAX_ARM_INSTRS:
                break
            block.instrs.pop()
            phis = target.phis()
            for phi in phis:
                (reg,) = phi.written()
                value = self._current(phi.srcs[1])
                self.replaced[reg] = self.predicator.in_register(block.instrs, reg.kind, value)
            block.instrs += target.instrs[len(phis) :]
            for successor in target.successors():
                successor.rename_predecessor(target, block)
            if target in self.divergent:
                self.divergent.add(block)
        if self.replaced and len(block.instrs) <= _MAX_ARM_INSTRS:
            for instr in block.instrs:
                if not self.replaced.keys().isdisjoint(read := instr.read()):
                    instr.rename_uses({reg: self._current(reg).regs[0] for reg in read})

    def _current(self, value: Operand) -> Operand:
        while type(value) is Reg and value in self.replaced:
            value = self.replaced[value]
        return value

    def _pays(self, head: Block, arms: list[Block], join: Block | None) -> bool:
        budget = _MAX_DIVERGENT_INSTRS if head in self.divergent else _MAX_UNIFORM_INSTRS
        phis = join.phis() if join else []
        if any(phi.written()[0].kind not in ("R", "P") for phi in phis):
            return False
        sources = [*arms, head][:2]
        # Many phis cost nothing, and a branch would need copies for some of the rest.
        spent = sum(len({incoming(phi)[block] for block in sources}) - 1 for phi in phis) // 2
        for arm in arms:
            if _predicate_pressure(arm) > _MAX_ARM_PREDICATES:
                return False
            for instr in arm.instrs[:-1]:
                spent += self._cost(instr)
                budget += _EXTRA_INSTRS_PER_LOAD if _is_far_access(instr) else 0
        return spent <= budget

    def _cost(self, instr: Instr) -> int:
        if instr.op == "copy":
            return 0
        slow = (
            effects(instr) is PURE
            and not instr.opcode.is_constant_load
            and self.timing.unit(instr).issue > _MAX_FAST_ISSUE_CYCLES
        )
        return _SLOW_COST_INSTRS if slow else 1


def _jump(target: Block) -> Instr:
    return Instr("jump", srcs=[target])


def _is_far_access(instr: Instr) -> bool:
    """Whether it loads or copies from global memory, or may, or gives such work to the TMA unit."""
    opcode = instr.opcode
    loads = opcode.access == "load" and opcode.space in ("global", "generic")
    return loads or opcode.is_async_copy or tma.is_tma(instr)


def _can_guard(instr: Instr) -> bool:
    does = effects(instr)
    if not instr.opcode.may_be_guarded or instr.has(WATERFALL):
        return False
    if does is PURE:
        return True
    uniform_result = any(reg.kind in ("UR", "UP") for reg in instr.written())
    return instr.opcode.is_exit or not (does.convergent or does.pinned or uniform_result)


def _predicate_pressure(block: Block) -> int:
    """The most predicates that the block's own instructions need at once."""
    live: set[Reg] = set()
    most = 0
    for instr in reversed(block.instrs):
        live.difference_update(instr.written())
        live.update(reg for reg in instr.read() if reg.kind == "P")
        most = max(most, len(live))
    return most
