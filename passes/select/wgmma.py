"""Rules for wgmmas.

Such an instruction accumulates in place. Until registers are allocated it says so as a guarded
instruction would: under a guard that is always true, it *keeps* the old sums, which ties each to
its result. `passes.wgmma.fences` later makes them its addend. Its descriptors are in ordinary
registers until `passes.wgmma.descriptors`.
"""

from __future__ import annotations

from typing import Final

from gass.errors import CompileError
from gass.ir.generic import bit_width, type_of
from gass.isa import wgmma
from gass.isa.instruction import Instr
from gass.isa.operands import NOT_PT, PT, RZ, UPT, URZ, Operand, negated, ref, with_regs
from gass.passes.generic.rewriter import value_of
from gass.passes.select.integers import add
from gass.passes.select.matrices import FACTORS, dimensions, type_mods
from gass.passes.select.selector import MASK, Selector, Words, rule, spelled, word
from gass.passes.select.threads import gather

_FLAGS: Final = {"nega": "negA", "negb": "negB", "transa": "tnspA", "transb": "tnspB"}


@rule("wgmma")
def _multiply(s: Selector, instr: Instr) -> Words:
    count, flags = len(instr.defs), [_FLAGS[mod] for mod in _FLAGS if mod in instr.mods]
    accumulates, right, *left = instr.srcs[:-count]
    factor: list[Operand] = []
    if len(left) > 1:
        regs = [s.register(s.one(value)) for value in left]
        regs = [s.emit("MOV", RZ) if reg is RZ else reg for reg in regs]
        factor, flags = [ref(regs, neg="negA" in flags)], [f for f in flags if f != "negA"]
    condition = s.one(accumulates)
    kept = [] if condition == NOT_PT else [s.register(s.one(x)) for x in instr.srcs[-count:]]
    words = [*((RZ, RZ) if factor else _descriptor(s, left[0])), *_descriptor(s, right)]
    descriptors = ref(map(s.register, words), select=".".join(flags))

    gather(s, word(MASK))
    shape = "x".join(map(str, dimensions(instr)))
    name = spelled(f"{FACTORS[instr.mods[2]][0]}GMMA", shape, type_mods(instr))
    rest = [ref([RZ] * count), _uniform_predicate(s, condition)]
    if not s.offers("R" * count, name, *factor, with_regs(descriptors, [URZ] * 4), *rest):
        raise CompileError(f"{s.target.name} has no wgmma.{'.'.join(instr.mods[:4])}")
    results = s.emit_for("R" * count, name, *factor, descriptors, *rest)
    if kept:
        s.out[-1].guard, s.out[-1].keep = PT, [*kept]
    return results


def _descriptor(s: Selector, value: Operand) -> Words:
    """It is usually a masked address plus a constant, whose high word no carry reaches."""
    address, constant = value, 0
    while (step := s.made_by(address, "add", "or")) and (
        more := value_of(step.srcs[1])
    ) is not None:
        if step.op == "or" and "disjoint" not in step.mods and more & _greatest(s, step.srcs[0]):
            break
        address, constant = step.srcs[0], constant + more
    if not constant or _greatest(s, address) + (constant & MASK) > MASK:
        return s.words(value)
    return [add(s, s.one(address), word(constant)), word(constant >> 32)]


def _greatest(s: Selector, value: Operand) -> int:
    """A mask of the bits that `value` may have."""
    if (widened := s.made_by(value, "zext")) and type_of(widened.srcs[0]) == "i32":
        value = widened.srcs[0]
    masked = s.made_by(value, "and")
    return (masked and value_of(masked.srcs[1])) or (1 << bit_width(type_of(value))) - 1


def _uniform_predicate(s: Selector, condition: Operand) -> Operand:
    if condition.regs == (PT,):
        return negated(UPT) if condition.neg else UPT
    (result,) = s.emit_for("U0 UP", "VOTEU.ANY", condition)
    return result


@rule("wgmma_fence")
def _fence(s: Selector, instr: Instr) -> None:
    gather(s, word(MASK))
    s.out.append(wgmma.fence())


@rule("wgmma_commit")
def _commit(s: Selector, instr: Instr) -> None:
    """The latest wgmma closes the group, if it is at hand and hasn't closed one."""
    earlier = (i for i in reversed(s.out) if i.opcode.is_wgmma or i.opcode.is_wgmma_sync)
    last = next(earlier, None)
    if last and last.opcode.is_wgmma and not wgmma.closes_group(last):
        last.srcs.append(wgmma.COUNTER)
    else:
        gather(s, word(MASK))
        s.out.append(wgmma.empty_wgmma())


@rule("wgmma_wait")
def _wait(s: Selector, instr: Instr) -> None:
    gather(s, word(MASK))
    s.out.append(wgmma.wait(value_of(instr.srcs[0]) or 0))
