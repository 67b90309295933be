"""Analyses are shared for as long as they hold, and no longer."""

import pickle

import pytest

from gass.errors import InternalError
from gass.ir.edit import replace_uses, simplify_cfg
from gass.ir.text import parse_module
from gass.isa.instruction import Instr
from gass.passes.analysis.liveness import Liveness
from gass.passes.analysis.loops import Loops
from gass.passes.analysis.uses import DefUse
from gass.passes.dead_code import remove_dead_code

TEXT = """gass-mir 2
target sm_86
function "k" generic
entry:
  %0:i32 = sreg.tid.x
  %1:i32 = sreg.tid.y
  jump loop
loop:
  %2:i32 = phi entry, %0, loop, %3
  %3:i32 = add %2, %1
  %4:i1 = icmp.ult %3, %3
  branch %4, loop, done
done:
  exit
"""


@pytest.fixture
def function():
    return parse_module(TEXT).functions[0]


def test_an_analysis_of_the_graph_outlasts_invalidation_but_not_an_edit_of_an_edge(function):
    loops = function.analysis(Loops)
    function.invalidate()
    assert function.analysis(Loops) is loops and len(loops.loops) == 1
    function.blocks[1].terminator.srcs[1] = function.blocks[2]
    assert Loops(function).loops == function.analysis(Loops).loops == []


def test_other_analyses_are_kept_until_an_edit_invalidates_them(function):
    x, y = (instr.defs[0] for instr in function.blocks[0].instrs[:2])
    with function.analyses.caching():
        liveness = function.analysis(Liveness)
        remove_dead_code(function)
        simplify_cfg(function)
        assert function.analysis(Liveness) is liveness
        replace_uses(function, {y: x})
        assert list(function.analysis(Liveness).live_in[function.blocks[1]]) == [x]


def test_code_that_knows_nothing_of_the_cache_gets_fresh_results(function):
    x = function.blocks[0].instrs[0].defs[0]
    with function.analyses.caching():
        assert function.analysis(DefUse).counts[x] == 1
    function.blocks[1].instrs[1].srcs[1] = x
    assert function.analysis(DefUse).counts[x] == 2


def test_an_edit_to_a_blocks_length_is_noticed_without_a_word(function):
    with function.analyses.caching():
        liveness = function.analysis(Liveness)
        del function.blocks[1].instrs[1]
        assert function.analysis(Liveness) is not liveness


def test_checking_catches_a_stale_analysis(function, monkeypatch):
    monkeypatch.setenv("GASS_VALIDATE", "1")
    with function.analyses.caching():
        function.analysis(Liveness)
        function.blocks[1].instrs[1].srcs.reverse()
        with pytest.raises(InternalError, match="Liveness is stale"):
            function.analysis(Liveness)


def test_def_use_chains(function):
    phi, add, compare, _ = function.blocks[1].instrs
    chains, (total,) = DefUse(function), add.written()
    assert chains.definitions[total] is add and chains.blocks[add] is function.blocks[1]
    assert chains.users[total] == [phi, compare, compare] and chains.counts[total] == 3


def test_liveness_of_chosen_values(function):
    y = function.blocks[0].instrs[1].defs[0]
    live_out = Liveness(function, only={y}).live_out
    assert [list(regs) for regs in live_out.values()] == [[y], [y], []]


def test_a_dead_cycle_goes_and_a_value_that_only_a_back_edge_uses_stays(function):
    loop = function.blocks[1]
    phi, add, compare, branch = loop.instrs
    compare.srcs = [*phi.defs, *phi.defs]
    remove_dead_code(function)
    assert loop.instrs == [phi, add, compare, branch]
    loop.instrs[-1] = Instr("jump", srcs=[loop])
    remove_dead_code(function)
    assert [instr.op for instr in function.instrs()] == ["jump", "jump", "exit"]


def test_analyses_are_not_pickled(function):
    function.analysis(Loops)
    assert b"Loops" not in pickle.dumps(function.analyses)
