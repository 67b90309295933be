"""Listing and changing a pipeline, and loading plug-ins."""

import subprocess
import sys

import pytest

import gass
from gass import Pipeline, PipelineError
from gass.plugin import works_on
from tools.corpus import case

SAXPY = case("saxpy").ir("sm_86")


def probe(state, log=None, name="probe"):
    return works_on(state, name)(lambda *given: None if log is None else log.append(given[0]))


def test_each_pass_takes_the_state_that_the_one_before_leaves():
    for opt in range(4):
        steps = list(Pipeline(opt))
        assert [step.state for step in steps] == ["llvm"] + [step.leaves for step in steps[:-1]]
        assert len(set(Pipeline(opt).names())) == len(steps)


def test_a_pass_can_follow_every_other_and_changes_nothing():
    pipeline, seen = Pipeline(), []
    for step in pipeline:
        pipeline.insert(probe(step.leaves, seen), after=step.name, name=f"after-{step.name}")
    assert pipeline.names()[1::2] == [f"after-{name}" for name in Pipeline().names()]
    assert gass.compile(SAXPY, pipeline=pipeline).cubin == gass.compile(SAXPY).cubin
    assert len(seen) == len(Pipeline().names())
    assert [f.name for f in seen[0].functions if not f.is_declaration] == ["saxpy"]


@pytest.mark.parametrize(
    ("name", "arch"),
    [("warp_partial", "sm_90"), ("calls", "sm_86"), ("triton_matmul_tf32", "sm_90a")],
)
def test_gasss_own_ir_passes_the_checks_on_plugins(name, arch):
    pipeline = Pipeline()
    for step in list(pipeline)[1:]:
        pipeline.insert(probe(step.leaves), after=step.name, name=f"after-{step.name}")
    source = case(name).ir(arch.removesuffix("a"))
    assert case(name).kernel in gass.compile(source, arch, pipeline=pipeline).kernels


def test_a_pass_of_another_level_still_marks_a_place():
    pipeline = Pipeline(0)
    pipeline.insert(probe("machine"), after="schedule")
    names = pipeline.names()
    assert "schedule" not in names
    assert names.index("lay-out-blocks") < names.index("probe") < names.index("allocate-registers")
    assert "probe" not in Pipeline(0).names()


def test_remove_move_and_replace():
    pipeline, seen = Pipeline(), []
    pipeline.remove("if-convert")
    pipeline.insert(pipeline.remove("vectorise"), before="fold-addresses")
    pipeline.replace("schedule", probe("machine", seen))
    pipeline.insert(probe("machine", name="next"), after="schedule")
    names = pipeline.names()
    assert "if-convert" not in names and "schedule" not in names
    assert names[names.index("vectorise") + 1] == "fold-addresses"
    assert names[names.index("probe") + 1] == "next"
    assert "register_goal" not in gass.compile(SAXPY, pipeline=pipeline).mir
    assert [function.name for function in seen] == ["saxpy"]


def test_a_replacement_must_make_the_change_of_state():
    pipeline = Pipeline()
    select = next(step for step in pipeline if step.name == "select")
    pipeline.replace("select", works_on("generic", "mine")(lambda *given: select.run(*given)))
    assert gass.compile(SAXPY, pipeline=pipeline).cubin == gass.compile(SAXPY).cubin
    pipeline.replace("mine", probe("generic"))
    with pytest.raises(PipelineError, match=r"'probe' left invalid IR: .* must be 'machine'"):
        gass.compile(SAXPY, pipeline=pipeline)


def test_a_class_is_a_pass():
    @works_on("generic")
    class CountBlocks:
        counts = []  # noqa: RUF012

        def run(self, function, context):
            self.counts.append((len(function.blocks), context.target.name, context.opt))

    pipeline = Pipeline(1)
    pipeline.insert(CountBlocks, before="select")
    gass.compile(SAXPY, "sm_90", 1, pipeline)
    assert "count-blocks" in pipeline.names() and CountBlocks.counts == [(3, "sm_90", 1)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: p.remove("shedule"), "no pass 'shedule'.*did you mean 'schedule'"),
        (lambda p: p.replace("nothing", probe("machine")), "no pass 'nothing'"),
        (lambda p: p.remove("reconverge"), "correct code needs 'reconverge'"),
        (lambda p: p.insert(probe("machine")), "either before= or after="),
        (lambda p: p.insert(probe("llvm"), before="select", after="select"), "either before="),
        (
            lambda p: p.insert(probe("machine"), before="select"),
            "'probe' works on machine IR, but before 'select' the IR is generic",
        ),
        (lambda p: p.insert(probe("generic"), after="select"), "after 'select' the IR is machine"),
        (lambda p: p.replace("schedule", probe("physical")), "at 'schedule' the IR is machine"),
        (lambda p: p.replace("translate-llvm", probe("llvm")), "cannot be replaced"),
        (lambda p: p.insert(lambda f, c: None, after="select"), "declares no state"),
        (lambda p: p.insert("simplify", after="select"), "a pass is a function"),
        (lambda p: p.insert(probe("machine"), after="select", name="select"), "already a pass"),
        (lambda p: p.insert(probe("machine"), after="select", name="a,b"), "cannot name a pass"),
        (lambda p: p.insert(probe("ssa"), after="select"), "not 'ssa'"),
        (lambda p: p.schedule_with("greedy"), "a strategy is a function"),
        (lambda p: p.load("absent.py"), "plug-in absent.py: cannot read it"),
        (lambda p: p.load("absent"), "neither a .py file nor an installed plug-in"),
        (lambda p: gass.compile(SAXPY, pipeline=list(p)), "expected a gass.Pipeline"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(change, message):
    pipeline = Pipeline()
    with pytest.raises(PipelineError, match=message):
        change(pipeline)
    assert list(pipeline) == list(Pipeline())


PLUGIN = """
from __future__ import annotations
from dataclasses import dataclass

@dataclass
class Mine:
    state: str = "machine"
    def run(self, function, context):
        print("saw", function.name)

def register(pipeline):
    pipeline.insert(Mine(), before="schedule")
"""


@pytest.mark.parametrize("target", ["my_gass_passes", "my_gass_passes:register"])
def test_an_entry_point_loads_only_when_it_is_named(tmp_path, monkeypatch, target):
    (tmp_path / "my_gass_passes.py").write_text(PLUGIN)
    (info := tmp_path / "mine-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[gass.plugins]\nmine = {target}\n")
    monkeypatch.syspath_prepend(tmp_path)
    pipeline = Pipeline()
    assert "mine" not in pipeline.names()
    pipeline.load("mine")
    assert "mine" in pipeline.names()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "no function `register"),
        ("def register(:", r"SyntaxError: .*line 1"),
        ("\ndef register(pipeline):\n  1 / 0", r"ZeroDivisionError: .*\(broken.py, line 3\)"),
        ("def register(pipeline):\n  pipeline.remove('x')", "no pass 'x'"),
    ],
)
def test_a_broken_plugin_file_is_named(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "broken.py").write_text(text)
    with pytest.raises(PipelineError, match=f"plug-in .*broken.py: .*{message}"):
        Pipeline().load(tmp_path / "broken.py")


def test_a_researchers_own_passes_py_works_and_llvm_stays_out_of_the_process(tmp_path):
    (tmp_path / "passes.py").write_text(PLUGIN)
    script = f"""
import sys, gass, gass.plugin, passes
imported, loaded = gass.Pipeline(), gass.Pipeline()
passes.register(imported)
loaded.load("passes.py")
for pipeline in (imported, loaded):
    gass.compile({str(SAXPY)!r}, pipeline=pipeline)
print(sorted({{"llvmlite", "networkx", "numpy"}} & set(sys.modules)))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "saw saxpy\nsaw saxpy\n[]\n", done.stderr
