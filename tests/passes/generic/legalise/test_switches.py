"""A switch reaches the right target, with the right phi values, in few comparisons."""

import random

import pytest

from gass.ir.generic import bit_width
from gass.isa.instruction import Instr
from gass.isa.operands import Imm
from tests.support.generic import Interpreter, kernel, legalised


def _switch(type_, cases):
    """A function that gives the case's number, or 99 by default. The default is the join itself."""

    def body(b, x):
        head, join = b.block, b.function.new_block()
        arms = {number: b.function.new_block() for number in cases.values()}
        table = [each for key, n in cases.items() for each in (Imm(key, type_), arms[n])]
        b.append(Instr("switch", srcs=[x, join, *table]))
        for arm in arms.values():
            b.start(arm)
            b.jump(join)
        b.start(join)
        return [b.phi({head: Imm(99, "i32"), **{arm: Imm(n, "i32") for n, arm in arms.items()}})]

    return legalised(kernel([type_], body))


@pytest.mark.parametrize("type_", ["i1", "i3", "i8", "i32", "i64", "i128"])
def test_each_value_reaches_its_target(type_):
    rng, size = random.Random(0), 1 << bit_width(type_)
    for count in (0, 1, 2, 3, 5, 8, 13, 30):
        keys = [rng.choice([rng.randint(-9, 9), rng.randrange(size)]) % size for _ in range(count)]
        cases = {key: rng.randrange(4) for key in keys}
        run = Interpreter(_switch(type_, cases))
        for value in {(key + step) % size for key in [0, *keys] for step in (-1, 0, 1)}:
            assert run(value) == [cases.get(value, 99)]


@pytest.mark.parametrize(("stride", "most"), [(1, 7), (10, 8)])
def test_the_tree_is_balanced(stride, most):
    run = Interpreter(_switch("i32", {stride * n: n for n in range(64)}))
    for value in range(0, 65 * stride, stride):
        run.steps = 0
        run(value)
        assert run.steps - 2 <= most  # less the input and the output
