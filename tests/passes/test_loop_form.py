"""Canonical, loop-closed form: any graph can be given it, and the validator misses no departure."""

import random

import pytest

from gass.ir.cfg import DominatorTree
from gass.ir.edit import simplify_cfg
from gass.ir.function import Block
from gass.ir.text.printer import print_function
from gass.ir.validate import InvalidIRError, validate
from gass.ir.validate_loops import validate_loops
from gass.isa.instruction import Instr
from gass.isa.operands import RZ, URZ, Imm
from gass.passes.loop_form import canonicalise_loops
from tests.support.flow_text import Flow, random_graph


def with_values(seed):
    """A random graph in which each block defines a value, and stores one of a dominator's."""
    function, pick = random_graph(seed, 16).function, random.Random(seed)
    tree = DominatorTree(function.blocks[0], Block.successors)
    values, stores = {}, {}
    for block in tree.order:
        values[block], source = function.new_reg("R"), block
        for _ in range(pick.randrange(6)):
            source = tree.parent[source]
        store = Instr("STS", srcs=[RZ, URZ, Imm(0), values[source]])
        block.instrs[-1:-1] = [Instr("MOV", defs=[values[block]], srcs=[Imm(1)]), store]
        stores[store] = values[source]
    return function, stores


def origins(function, value):
    """The values that reach `value` through phis."""
    definitions, seen, pending = function.definitions(), set(), [value]
    while pending:
        if (reg := pending.pop()) not in seen:
            seen.add(reg)
            pending += definitions[reg].read() if definitions[reg].op == "phi" else []
    return {reg for reg in seen if definitions[reg].op != "phi"}


def test_any_graph_takes_the_form_and_keeps_its_values():
    for seed in range(200):
        function, stores = with_values(seed)
        canonicalise_loops(function)
        validate(function)
        validate_loops(function)
        assert all(origins(function, s.srcs[3]) == {value} for s, value in stores.items())
        text = print_function(function)
        canonicalise_loops(function)
        assert print_function(function) == text
        simplify_cfg(function)
        validate(function)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("jump a; a: branch %d, a, b; b: branch %e, a, z; z: exit", "2 back edges"),
        ("branch %d, a, z; a: branch %e, a, b; b: exit; z: exit", "no preheader"),
        ("branch %d, p, b; p: jump a; a: branch %e, a, b; b: exit", "another predecessor"),
        (
            "jump a; a: %x:R = MOV 1; branch %d, a, b; b: STS %n, URZ, 0, %x; exit",
            "leaves its loop",
        ),
    ],
)
def test_the_validator_names_each_departure(text, problem):
    function = Flow(text).function
    with pytest.raises(InvalidIRError, match=problem):
        validate_loops(function)
    canonicalise_loops(function)
    validate_loops(function)
