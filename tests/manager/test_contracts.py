"""An order of passes is either refused, whatever the kernel, or gives right code."""

import random
from pathlib import Path

import pytest
from click.testing import CliRunner

import gass
from gass.cli.main import main
from gass.manager.reading import read_program
from gass.manager.standard import PASSES
from gass.pipeline import passes_to_come
from gass.plugin import Loops, works_on
from tools.fuzz import campaign

LOOP = Path(__file__).parents[2] / "examples" / "plugins" / "kernel.ll"
EMPTY = 'gass-mir 2\ntarget sm_86\n{}\nfunction "k" machine\nentry:\n  exit\n'
EMPTY_PTX = ".version 8.0\n.target sm_75\n.address_size 64\n.entry k() {}"
BY_NAME = {step.name: step for step in PASSES}
FROZEN = "cannot run after 'reconverge': it invalidates 'reconverged' (where lanes meet"


def run(*args, stdin=None):
    return CliRunner().invoke(main, list(map(str, args)), input=stdin)


def stopped_after(name):
    return run("compile", LOOP, "--arch", "sm_86", "--stop-after", name).stdout


def idle(state, **contract):
    return works_on(state, "mine", **contract)(lambda function, context: None)


@pytest.mark.parametrize(
    ("name", "before", "why"),
    [
        ("if-convert", "allocate-registers", FROZEN),
        ("hoist-invariants", "allocate-registers", "put it before 'delimit-register-counts'"),
        ("combine-logic", "if-convert", "invalidates 'operands-legal'"),
        ("unroll-loops", "legalise", "requires 'operations-legal' ("),
        ("lay-out-moves", "assign-control", "invalidates 'branches-lowered'"),
        ("perturb", "link-returns", "which no pass has established yet"),
        ("use-uniform-registers", "reconverge", "invalidates 'descriptors-placed'"),
    ],
)
def test_a_pass_is_refused_where_it_cannot_work(name, before, why):
    pipeline = gass.Pipeline(3)
    step = pipeline.remove(name)
    with pytest.raises(gass.PipelineError, match=f"the pass '{name}' ") as refusal:
        pipeline.insert(step, before=before)
    assert why in str(refusal.value) and name not in pipeline.names()


def test_what_is_invalidated_must_be_established_again():
    pipeline = gass.Pipeline()
    pipeline.insert(BY_NAME["assign-control"], after="link-returns", name="assign-again")
    with pytest.raises(gass.PipelineError, match=r"'returns-linked' .* 'assign-again' has invalid"):
        gass.compile(EMPTY.format(""), pipeline=pipeline)
    pipeline.insert(BY_NAME["link-returns"], after="assign-again", name="link-again")
    assert gass.compile(LOOP, pipeline=pipeline).cubin == gass.compile(LOOP).cubin


def test_some_things_are_done_only_once():
    pipeline = gass.Pipeline()
    pipeline.insert(BY_NAME["reconverge"], before="reconverge", name="x")
    with pytest.raises(gass.PipelineError, match="'reconverged' is established only once"):
        gass.compile(LOOP, pipeline=pipeline)
    with pytest.raises(gass.PipelineError, match="does not establish what 'reconverge' does"):
        pipeline.replace("reconverge", pipeline.remove("number-values"))


@pytest.mark.parametrize(
    ("args", "history", "why"),
    [
        (("compile", LOOP, "--arch", "sm_86", "--passes", "reconverge,if-convert"), None, FROZEN),
        (("opt", "-", "--passes", "hoist-invariants"), "fit-operands,reconverge", FROZEN),
        (("opt", "-", "--passes", "allocate-registers"), "fit-operands", "requires 'reconverged'"),
        (("opt", "-"), "fit-operands,reconverge,if-convert", "'if-convert' has invalidated"),
    ],
)
def test_the_commands_refuse_before_any_pass_runs(args, history, why, tmp_path):
    stdin = EMPTY.format(f'history passes="{history}"')
    result = run(*args, "--print-after", "all", "-o", tmp_path / "out", stdin=stdin)
    assert result.exit_code == 1 and why in result.stderr and result.stderr.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_text_without_a_history_is_taken_to_be_ready_for_optional_passes_only():
    assert (
        run("opt", "-", "--passes", "use-uniform-registers", stdin=EMPTY.format("")).exit_code == 0
    )
    assert run("opt", "-", "--passes", "allocate-registers", stdin=EMPTY.format("")).exit_code == 1


def test_a_resumed_compile_restores_what_it_can():
    text = run("opt", "-", "--passes", "assign-control", stdin=stopped_after("link-returns")).stdout
    assert 'link-returns,assign-control,link-returns"' in gass.compile(text).mir


def test_a_plugin_is_held_to_its_contract():
    pipeline = gass.Pipeline()
    with pytest.raises(gass.PipelineError, match="'mine' requires 'reconverged'"):
        pipeline.insert(idle("machine", requires="reconverged"), before="reconverge")
    for contract in ({"invalidates": ["reconverged"]}, {"requires": "canonical-loops"}):
        with pytest.raises(gass.PipelineError, match="'mine' cannot run after 'reconverge'"):
            pipeline.insert(idle("machine", **contract), after="reconverge")
    with pytest.raises(gass.PipelineError, match="no property 'legal'; there are variables-placed"):
        idle("machine", requires="legal")
    pipeline.insert(idle("physical", invalidates="control-assigned"), after="link-returns")
    with pytest.raises(gass.PipelineError, match="encoding requires 'control-assigned'"):
        gass.compile(LOOP, pipeline=pipeline)


def test_a_plugin_is_checked_only_for_what_still_holds():
    def forget_control(function, context):
        for instr in function.instrs():
            instr.control = None

    pipeline = gass.Pipeline()
    pipeline.insert(works_on("physical")(forget_control), after="assign-control")
    with pytest.raises(gass.PipelineError, match="'forget-control' left invalid IR"):
        gass.compile(LOOP, pipeline=pipeline)
    pipeline.remove("forget-control")
    declared = works_on("physical", invalidates="control-assigned")(forget_control)
    pipeline.insert(declared, after="assign-control")
    pipeline.insert(BY_NAME["assign-control"], after="forget-control", name="assign-again")
    assert gass.compile(LOOP, pipeline=pipeline).cubin == gass.compile(LOOP).cubin


def test_a_plugin_gets_canonical_loops_if_it_asks():
    entries = []

    def look(function, context):
        (loop,) = Loops(function).loops
        (entry,) = set(function.predecessors()[loop.header]) - set(loop.blocks)
        entries.append(len(entry.successors()))

    two_ways = """gass-mir 2\ntarget sm_86\nfunction "k" machine\nentry:
        %t:R = S2R $SR_TID.X
        %p:P, PT = ISETP.EQ.U32.AND %t, RZ, PT
        branch %p, loop, done
    loop:
        branch %p, done, loop
    done:
        exit"""
    pipeline = gass.Pipeline(0)
    pipeline.insert(works_on("machine", "plain")(lambda *given: look(*given)), after="select")
    pipeline.insert(works_on("machine", requires="canonical-loops")(look), after="plain")
    gass.compile(two_ways, pipeline=pipeline)
    assert entries == [2, 1]


def shuffled(pick):
    """A pipeline in which each optional pass has moved, if the place it drew was accepted."""
    probe, moves = read_program(EMPTY_PTX, "sm_75"), []

    def build(moves):
        pipeline = gass.Pipeline()
        for name, before in moves:
            pipeline.insert(pipeline.remove(name), before=before)
        passes_to_come(pipeline, probe)
        return pipeline

    for step in (step for step in PASSES if step.level in (1, 2)):
        places = [other.name for other in PASSES if other.state == step.state and other is not step]
        try:
            build([*moves, move := (step.name, pick.choice(places))])
        except gass.PipelineError:
            continue
        moves.append(move)
    assert len(moves) > 5
    return build(moves)


@pytest.mark.parametrize("seed", range(12))
def test_an_accepted_order_gives_right_code(seed, monkeypatch):
    pipeline = shuffled(random.Random(seed))
    monkeypatch.setattr(gass, "Pipeline", lambda opt: pipeline)
    settings = campaign.Settings("sm_90" if seed % 2 else "sm_86", 2, 2, "ptx")
    outcome = campaign.check([settings.program(seed)], settings)
    assert not outcome.failures and outcome.modules[0].launches
