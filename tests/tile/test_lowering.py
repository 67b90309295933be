"""Each pass keeps a program's meaning, does its own job, and can be left out if it is optional."""

from dataclasses import replace

import numpy as np
import pytest

from examples.gated_mlp import gated_mlp
from examples.gated_mlp import main as run_gated_mlp
from gass import CompileError, LaunchError, tile
from gass.tile.emit import kernel
from gass.tile.lower import pipelining
from gass.tile.lower.passes import PASSES
from gass.tile.programs import attention_program, matmul_program
from tests.support.tiles import (
    assert_alike,
    assert_passes_keep_meaning,
    executed,
    interpreted,
    random_nest,
    random_program,
    random_scheduler,
)

OPTIONAL = [name for name, step in PASSES.items() if step.optional]
SMALL = tile.Options(tile=(64, 64, 32), blocks=2)
FUSED = matmul_program(72, 136, 232, epilogue=lambda c, b: c + b, extras=[("f16", (1, 136))])
CAUSAL = attention_program(1, 200, 64, causal=True, block=(128, 64))


def lowered(program, arch, options=None):
    return dict(tile.lowering(program, arch, options))["place-barriers"]


def innermost(program):
    """The names of the operations in the loop that multiplies."""
    loops = [op.inside for op in program.body.walk() if op.name == "loop"]
    return next(b.ops for b in reversed(loops) if any(op.name == "matmul" for op in b.ops))


@pytest.mark.parametrize("program", [FUSED, CAUSAL], ids=["matmul", "attention"])
@pytest.mark.parametrize("arch", ["sm_75", "sm_86", "sm_90a"])
def test_every_pass_keeps_the_meaning(program, arch):
    assert_passes_keep_meaning(program, arch, SMALL)


@pytest.mark.parametrize("name", OPTIONAL)
def test_an_optional_pass_changes_the_code_but_not_the_result(name):
    masked = name in ("guard-masks", "guard-scaling", "defer-sums", "take-turns")
    program = attention_program(1, 200, 128, causal=True) if masked else FUSED
    without, changed = replace(SMALL, disable=(name,)), 0
    for arch in ["sm_90a"] if masked else ["sm_86", "sm_90a"]:
        if tile.compile(program, arch, without).llvm != tile.compile(program, arch, SMALL).llvm:
            assert_alike(executed(program, arch, without), interpreted(program))
            changed += 1
    assert changed


def test_an_ampere_step_has_one_barrier_and_copies_in_flight():
    program = lowered(matmul_program(256, 256, 512), "sm_86", tile.Options(disable=("unroll",)))
    ops = [op for op in innermost(program) if not op.results or op.name in ("take", "matmul")]
    assert [op.name for op in ops] == ["wait_copies", "sync", "take", "fill", "matmul", "free"]
    assert ops[0].attrs["pending"] == program.queues["q0"].depth - 2 > 0


def test_a_hopper_step_leaves_its_matmul_running():
    ops = innermost(lowered(matmul_program(256, 256, 512), "sm_90a"))
    assert [op.attrs["pending"] for op in ops if op.name == "wait_matmuls"] == [1]


@pytest.mark.parametrize("head_size", [64, 128])
def test_the_solver_gives_attention_a_producer_and_overlaps_its_softmax(head_size):
    program = attention_program(4, 1024, head_size)
    assert tile.compile(program, "sm_90a")._plan.solution.optimal
    result = lowered(program, "sm_90a")
    producer, *_ = result.body.ops
    assert {op.name for op in producer.walk()} >= {"fill"}
    assert not {op.name for op in producer.walk()} & {"matmul", "take"}
    running, during_exp = 0, []
    for op in innermost(result) * 2:
        running = min(running, op.attrs.get("pending", running)) + (op.name == "matmul")
        if op.name == "exp2" and 1 not in op.result.type.shape:
            during_exp.append(running)
    assert during_exp[-1] > 0


@pytest.mark.parametrize(("head_size", "block", "running"), [(64, 192, 0), (128, 128, 2)])
def test_a_turn_outlasts_its_matmuls_only_if_softmax_is_the_bottleneck(head_size, block, running):
    program = attention_program(1, 640, head_size, block=(block, 128))
    ops = innermost(lowered(program, "sm_90a"))
    count = 0
    for op in ops[: [op.name for op in ops].index("pass_turn")]:
        count = min(count, op.attrs.get("pending", count)) + (op.name == "matmul")
    assert count == running
    assert_alike(executed(program, "sm_90a", tile.Options()), interpreted(program))


@pytest.mark.parametrize(("length", "is_masked"), [(256, False), (250, True)])
def test_a_mask_stays_only_if_some_tile_needs_it(length, is_masked):
    names = {op.name for op in lowered(attention_program(1, length, 64), "sm_86").body.walk()}
    assert ("iota" in names) == is_masked


@pytest.mark.parametrize("arch", ["sm_86", "sm_90a"])
def test_a_third_program_goes_through(arch, capsys):
    run_gated_mlp(arch)
    assert "matches" in capsys.readouterr().out
    assert len(lowered(gated_mlp(256, 128, 512), arch).body.ops) == 1 + (arch == "sm_90a")


@pytest.mark.parametrize("depth", [1, 32, 64, 96, 128])
@pytest.mark.parametrize("arch", ["sm_86", "sm_90a"])
def test_loops_shorter_than_the_pipeline(arch, depth):
    program = matmul_program(64, 64, depth)
    assert_alike(executed(program, arch, SMALL), interpreted(program))


@pytest.mark.parametrize("seed", range(24))
def test_any_schedule_keeps_the_meaning(seed, monkeypatch):
    monkeypatch.setattr(pipelining, "find_schedule", random_scheduler(seed))
    assert_passes_keep_meaning(random_program(seed), "sm_90a" if seed % 3 else "sm_86")


@pytest.mark.parametrize("seed", [*range(12), 41])  # 41 has a main loop that never runs
def test_nested_loops_keep_their_meaning(seed, monkeypatch):
    monkeypatch.setattr(pipelining, "find_schedule", random_scheduler(seed))
    assert_passes_keep_meaning(random_nest(seed), "sm_86" if seed % 3 == 1 else "sm_90a")


def run_random(seed, monkeypatch, arch, device):
    monkeypatch.setattr(pipelining, "find_schedule", random_scheduler(seed))
    program, options = random_program(seed), tile.Options(blocks=seed % 2 * 2)
    assert_alike(executed(program, arch, options, device), interpreted(program))


@pytest.mark.parametrize("seed", range(6))
def test_any_schedule_runs_in_the_simulator(seed, monkeypatch):
    run_random(seed, monkeypatch, "sm_90a" if seed % 3 else "sm_86", "sim")


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(24))
def test_any_schedule_runs_on_the_gpu(seed, monkeypatch, hopper):
    run_random(seed, monkeypatch, "sm_90a" if seed % 3 else "sm_90", "gpu")


@pytest.mark.parametrize(
    ("dropped", "said"),
    [("free", "deadlock"), ("wait_full", "before the mbarrier"), ("wait_empty", "more arrivals")],
)
def test_the_simulator_catches_a_missing_step(dropped, said, monkeypatch):
    monkeypatch.setitem(kernel._EMITTERS, dropped, lambda role, op: None)
    with pytest.raises(LaunchError, match=said):
        executed(matmul_program(64, 64, 512), "sm_90a", SMALL)


def running_sum(step):
    build = tile.Builder("running")
    build.tensor("x", "f32", (32, 96))
    build.tensor("y", "f32", (2, 32, 1))
    zero = build.constant(0, "f32", (32, 1))
    results = build.loop(
        0, 96, 32, [zero, zero], lambda i, a, b: step(build.load("x", (0, i), (32, 32)), a, b)
    )
    for number, result in enumerate(results):
        build.store("y", (number, 0, 0), result)
    return build.finish()


@pytest.mark.parametrize(
    ("step", "deferred"),
    [
        (lambda x, a, b: (a * x.row_max() + x.row_sum(), b + x.row_sum() * 2), 2),
        (lambda x, a, b: (a + x.row_sum() + 1, b * b + x.row_sum()), 0),
        (lambda x, a, b: (a + x.row_sum(), b + a), 0),
        (lambda x, a, b: (x.row_sum(), a * 2), 0),
        (lambda x, a, b: (a + x.row_sum() * x.row_sum(), (b + 1) * x.row_sum()), 0),
    ],
)
def test_only_a_linear_sum_is_deferred(step, deferred):
    program = running_sum(step)
    assert sum(op.name == "gather" for op in lowered(program, "sm_86").body.walk()) == deferred
    assert_alike(executed(program, "sm_86"), interpreted(program))


def shifted_copy(element, shift):
    build = tile.Builder("shifted")
    build.tensor("x", element, (3, 40, 56))
    build.tensor("y", element, (3, 40, 56))
    with build.parallel(5) as plane:
        x = build.load("x", (plane - 1, -shift, shift), (48, 32))
        build.store("y", (plane - 1, shift, -shift), x)
    return build.finish()


@pytest.mark.parametrize(("element", "shift"), [("f16", 8), ("f16", 3), ("f32", 2), ("i32", 0)])
def test_tiles_may_hang_over_any_edge(element, shift):
    program = shifted_copy(element, shift)
    np.testing.assert_array_equal(executed(program, "sm_90a")["y"], interpreted(program)["y"])


@pytest.mark.parametrize(
    ("program", "arch", "options", "said"),
    [
        (matmul_program(64, 64, 64, "bf16"), "sm_75", {}, "sm_75 has no bf16"),
        (matmul_program(512, 512, 512), "sm_75", {"tile": (256, 256, 128)}, "shared memory"),
        (attention_program(1, 64, 40), "sm_86", {}, "multiple of 16"),
        (FUSED, "sm_90a", {"warps": 6}, "whole groups of four"),
        (FUSED, "sm_86", {"disable": ("map-grid",)}, "cannot leave out"),
    ],
)
def test_what_cannot_be_lowered_is_named(program, arch, options, said):
    with pytest.raises(CompileError, match=said):
        tile.compile(program, arch, tile.Options(**options))
