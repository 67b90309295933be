"""Round trips on random instructions and programs, and graph analyses against networkx."""

from random import Random

import networkx as nx
import pytest

import gass
from gass.ir.function import Function
from gass.ir.text import parse_module, print_module
from gass.isa.codec import codec_for
from gass.isa.instruction import Instr
from gass.isa.target import TARGETS
from gass.manager.reading import read_program
from gass.passes.analysis.dominators import Dominators
from gass.passes.analysis.loops import Loops
from tools.check_fields import sample_words
from tools.mutate_inputs.trial import mutant


@pytest.mark.parametrize("arch", ["sm_75", "sm_86", "sm_90a"])
def test_a_random_instruction_comes_back_from_its_bits_and_from_its_text(arch):
    codec = codec_for(TARGETS[arch])
    for word in Random(arch).sample(list(sample_words(TARGETS[arch], seed=1)), 1500):
        instr = codec.decode(word)
        assert codec.encode(instr) == word
        text = codec.format(instr)
        assert codec.format(codec.parse(text)) == text


def test_whatever_mir_parses_prints_to_a_fixed_point():
    parsed = 0
    for number in range(400):
        try:
            printed = read_program(mutant("mir", number), None).text()
        except gass.CompileError:
            continue
        assert print_module(parse_module(printed)) == printed, number
        parsed += 1
    assert parsed > 40


def random_function(seed):
    """Any graph: irreducible, with endless loops and with blocks that nothing reaches."""
    rng, function = Random(seed), Function("k")
    blocks = function.blocks = [function.new_block() for _ in range(rng.randint(3, 30))]
    for at, block in enumerate(blocks):
        near = blocks[max(at - rng.choice((0, 1, 4, 30)), 1) : at + 4]
        targets = rng.sample(near, min(rng.choice((0, 1, 1, 2, 2, 2, 2, 2)), len(near)))
        test = [function.new_reg("i1")] * (len(targets) == 2)
        block.instrs = [Instr(("exit", "jump", "branch")[len(targets)], srcs=test + targets)]
    graph = nx.DiGraph((block, to) for block in blocks for to in block.successors())
    graph.add_nodes_from(blocks)
    return function, graph


def assert_same_tree(tree, graph, root):
    expected = {**nx.immediate_dominators(graph, root), root: root}
    assert tree.parent == expected
    for node in expected:
        above = {node}
        while (more := {expected[each] for each in above}) - above:
            above |= more
        assert {other for other in expected if tree.dominates(other, node)} == above


def test_dominators():
    for seed in range(300):
        function, graph = random_function(seed)
        assert_same_tree(Dominators(function), graph, function.blocks[0])


def test_loops():
    irreducible = nested = 0
    for seed in range(300):
        function, graph = random_function(seed)
        entry, loops = function.blocks[0], Loops(function)
        graph = graph.subgraph({entry} | nx.descendants(graph, entry)).copy()
        back = [(b, to) for b, to in graph.edges if loops.dominators.dominates(to, b)]
        bodies = {header: {header} for _, header in back}
        for latch, header in back:
            if latch is not header:
                rest = nx.restricted_view(graph, [header], [])
                bodies[header] |= {latch} | nx.ancestors(rest, latch)
        assert {loop.header: set(loop.blocks) for loop in loops.loops} == bodies
        for block in graph:
            assert loops.depth(block) == sum(block in body for body in bodies.values())
        graph.remove_edges_from(back)
        assert loops.irreducible != nx.is_directed_acyclic_graph(graph)
        irreducible += loops.irreducible
        nested += any(loop.parent for loop in loops.loops)
    assert irreducible > 20 and nested > 20
