import random

import pytest

from gass.errors import InternalError
from gass.isa.constraints import constraints_of
from gass.isa.operands import Imm, negated, physical, ref, with_regs
from gass.passes.regalloc.allocate import allocate_registers
from gass.passes.regalloc.check import check_allocation
from gass.passes.regalloc.prepare import lower_computing_copies
from gass.passes.regalloc.snapshot import Snapshot
from tests.passes.regalloc.programs import context_for, parsed, random_function, record, replay

CAP = 20
CONTEXT = context_for(cap=CAP)


def allocate(function):
    """The result checks the function as it then stands."""
    lower_computing_copies(function, CONTEXT.target)
    snapshot, constraints = Snapshot(function), constraints_of(function.instrs(), CONTEXT.target)
    allocate_registers(function, CONTEXT)
    return lambda: check_allocation(function, snapshot, CONTEXT.target, CAP, constraints)


def mutate(function, rng):
    """Break one thing, perhaps harmlessly."""
    block = rng.choice([block for block in function.blocks if len(block.instrs) > 2])
    at = rng.randrange(len(block.instrs) - 2)
    instr = block.instrs[at]
    kind = rng.choice(["drop", "exchange", "slot", "guard", "source", "result"])
    if kind == "drop":
        del block.instrs[at]
    elif kind == "exchange":
        block.instrs[at : at + 2] = block.instrs[at + 1], instr
    elif kind == "slot" and instr.op in ("LDL", "STL"):
        instr.srcs = [*instr.srcs[:2], Imm(instr.srcs[2].value + 16), *instr.srcs[3:]]
    elif kind == "guard" and instr.guard is not None:
        instr.guard = negated(instr.guard)
    else:
        field = "defs" if kind == "result" else "srcs"
        operands = list(getattr(instr, field))
        for at, operand in enumerate(operands):
            if operand.regs and not operand.regs[0].fixed and rng.random() < 0.5:
                moved = [physical(reg.kind, reg.index ^ 4) for reg in operand.regs]
                operands[at] = with_regs(operand, moved)
        setattr(instr, field, operands)


def test_every_mutant_that_misbehaves_is_rejected():
    rejected = 0
    for seed in range(150):
        function = random_function(seed, registers=18, predicates=8, blocks=3, length=8)
        trace = record(function, seed)
        check = allocate(function)
        mutate(function, random.Random(seed))
        try:
            replay(function, trace)
        except (AssertionError, AttributeError, TypeError):
            with pytest.raises(InternalError, match="bad register allocation"):
                check()
            rejected += 1
    assert rejected > 40


def test_a_value_lost_only_on_the_back_edge():
    function = parsed(
        "L0:\n%0:R = S2R\njump L1\nL1:\nSTS %0\n%1:R, %2:P = IADD3\nbranch %2, L1, L2\nL2:\nexit"
    )
    check = allocate(function)
    store, overwrite, _ = function.blocks[1].instrs
    overwrite.defs = [store.srcs[0], overwrite.defs[1]]
    with pytest.raises(InternalError, match="does not hold %0"):
        check()


def test_a_broken_tie():
    function = parsed("L0:\n%0:R, %1:P = IADD3\n@%1 %2:R = FADD keep %0\nexit")
    check = allocate(function)
    function.blocks[0].instrs[1].defs = [physical("R", 9)]
    with pytest.raises(InternalError, match="R9 does not hold %0"):
        check()


@pytest.mark.parametrize(
    ("indices", "problem"), [((3, 4), "aligned"), ((4, 6), "consecutive"), ((18, 19), "available")]
)
def test_an_illegal_tuple(indices, problem):
    function = parsed("L0:\n(%0:R %1:R) = LDG\nexit")
    check = allocate(function)
    function.blocks[0].instrs[0].defs = [ref(physical("R", index) for index in indices)]
    with pytest.raises(InternalError, match=problem):
        check()
