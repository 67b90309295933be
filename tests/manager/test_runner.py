"""A pass that goes wrong is named, and only gass's own are called bugs."""

import pytest

import gass
from gass import CompileError, InternalError, Pipeline, PipelineError
from gass.passes.schedule import schedule
from gass.plugin import RZ, Block, Imm, Instr, dependence_graph, physical, ref, works_on
from tests.support.markdown import ROOT
from tools.corpus import case

SAXPY = case("saxpy").ir("sm_86")


def compile_with(run, after, source=SAXPY, **options):
    pipeline = Pipeline()
    state = next(step.leaves for step in pipeline if step.name == after)
    pipeline.insert(works_on(state, "mine")(lambda *given: run(*given)), after=after)
    return gass.compile(source, pipeline=pipeline, **options)


def first(function, op):
    return next(instr for instr in function.instrs() if instr.op == op)


def setting(op, /, **fields):
    def run(function, context):
        instr = first(function, op)
        for field, value in fields.items():
            setattr(instr, field, value(instr) if callable(value) else value)

    return run


def dropping(op):
    def run(function, context):
        for block in function.blocks:
            block.instrs = [instr for instr in block.instrs if instr.op != op]

    return run


def hurry(function, context):
    for instr in function.instrs():
        instr.control.stall = 1


@pytest.mark.parametrize(
    ("after", "run", "problem"),
    [
        ("optimise-llvm", lambda m, c: str(m).replace("ret void", ""), "line .*expected"),
        ("optimise-llvm", lambda m, c: 7, "it gave a int"),
        ("legalise", dropping("sreg"), "is never defined"),
        ("legalise", setting("icmp", srcs=[Imm(1, "i32"), Imm(1, "i64")]), "the types are not"),
        ("select", dropping("exit"), "no terminator"),
        ("select", setting("FFMA", op="FMAD"), "unknown opcode FMAD"),
        ("select", setting("FFMA", mods=("FAST",)), "no form with these modifiers"),
        ("select", setting("FFMA", mods=["FTZ"]), "must be a tuple"),
        ("select", setting("FFMA", srcs=[1, 2, 3]), "1, in FFMA, is not an operand"),
        ("select", lambda f, c: f.blocks[0].instrs.insert(0, "NOP"), "'NOP' is not an Instr"),
        ("select", lambda f, c: f.blocks[0].instrs.insert(0, Instr("copy")), "number of operands"),
        ("select", setting("branch", srcs=lambda i: [RZ, *i.srcs[1:]]), "needs a predicate"),
        ("select", lambda f, c: f.blocks.append(Block("empty")), "block empty: no terminator"),
        ("schedule", setting("FFMA", srcs=[Imm(1), Imm(2), RZ]), "no form .* these operands"),
        ("schedule", lambda f, c: f.blocks[0].instrs.reverse(), "no terminator"),
        ("allocate-registers", setting("FFMA", defs=[physical("R", 99)]), "over its limit of 40"),
        (
            "allocate-registers",
            setting("LDG", srcs=lambda i: [ref(physical("R", n) for n in (3, 4)), *i.srcs[1:]]),
            "cannot encode LDG",
        ),
        ("assign-control", hurry, "a hazard: "),
        ("assign-control", setting("FFMA", control=None), "a hazard: read after write"),
    ],
)
def test_a_broken_invariant_names_the_pass(after, run, problem):
    with pytest.raises(PipelineError, match=f"plug-in pass 'mine' left invalid IR: .*{problem}"):
        compile_with(run, after, max_registers=40)


@pytest.mark.parametrize("after", ["optimise-llvm", "select"])
def test_an_exception_names_the_pass_and_its_line(after):
    message = r"pass 'mine' failed: KeyError: 'x' \(test_runner.py, line \d+\)"
    with pytest.raises(PipelineError, match=message) as caught:
        compile_with(lambda *_: {}["x"], after)
    assert isinstance(caught.value.__cause__, KeyError)


def test_a_pass_may_refuse_an_input():
    def refuse(function, context):
        raise CompileError("too many loads")

    with pytest.raises(CompileError, match="in saxpy: the plug-in pass 'mine': too many loads"):
        compile_with(refuse, "select")


@pytest.mark.parametrize(
    ("strategy", "problem"),
    [
        (lambda region: [0], "each node"),
        (lambda region: region.graph.instrs, "each node"),
        (lambda region: reversed(range(len(region.graph.instrs))), "that it depends on"),
        (lambda region: None, "TypeError"),
    ],
)
def test_a_wrong_strategy_is_named(strategy, problem):
    pipeline = Pipeline()
    pipeline.schedule_with(strategy)
    with pytest.raises(PipelineError, match=f"scheduling strategy 'lambda' failed: .*{problem}"):
        gass.compile(SAXPY, pipeline=pipeline)


def test_a_crash_in_gass_is_a_bug_unless_a_plugin_ran_before(monkeypatch):
    monkeypatch.setattr(schedule, "regions_of", None)
    with pytest.raises(InternalError, match="in saxpy: pass schedule: TypeError"):
        gass.compile(SAXPY)
    with pytest.raises(PipelineError, match=r"pass schedule: .* may be the plug-in pass 'mine'"):
        compile_with(lambda *_: None, "select")


def test_an_llvm_pass_may_change_the_module_in_place():
    def rename(module, context):
        module.get_function("saxpy").name = "renamed"

    assert list(compile_with(rename, "optimise-llvm").kernels) == ["renamed"]


def test_the_dependence_graph_of_a_loop_has_no_cycle():
    import networkx

    graphs = []

    def collect(function, context):
        graphs.extend(dependence_graph(b, context) for b in function.blocks if b.phis())

    source = ROOT / "examples" / "plugins" / "kernel.ll"
    compile_with(collect, "fit-operands", source)
    assert graphs and all(map(networkx.is_directed_acyclic_graph, graphs))
    chain = [
        graphs[0].nodes[n]["instr"].op for n in networkx.dag_longest_path(graphs[0], "latency")
    ]
    assert [op for op in chain if op != "phi"][:3] == ["LDG", "FMUL", "FADD"]
    with pytest.raises(PipelineError, match="of machine IR, not generic IR"):
        compile_with(collect, "legalise", source)
