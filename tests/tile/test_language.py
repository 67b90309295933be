"""The builder, the text form and the interpreter, and each operation's compiled meaning."""

import math
from pathlib import Path

import numpy as np
import pytest

from gass import CompileError, LaunchError, tile
from gass.tile.pointwise import POINTWISE
from gass.tile.programs import attention_program, matmul_program
from tests.support.tiles import assert_alike, executed, interpreted, random_program

STORED = Path(__file__).with_name("softmax.v1.tile")

FLOAT_CASES = [
    (lambda x, y: x + y - x * y, lambda x, y: x + y - x * y),
    (lambda x, y: -x / (abs(y) + 1), lambda x, y: -x / (abs(y) + 1)),
    (lambda x, y: x.maximum(y).minimum(0.5), lambda x, y: np.minimum(np.maximum(x, y), 0.5)),
    (
        lambda x, y: x.maximum(y, skip_nan=True).minimum(0.5, skip_nan=True),
        lambda x, y: np.fmin(np.fmax(x, y), 0.5),
    ),
    (lambda x, y: x.exp() + (abs(y) + 1).log(), lambda x, y: np.exp(x) + np.log(abs(y) + 1)),
    (lambda x, y: abs(x).sqrt() * abs(y).rsqrt(), lambda x, y: np.sqrt(abs(x) / abs(y))),
    (lambda x, y: x.tanh() + y.sigmoid(), lambda x, y: np.tanh(x) + 1 / (1 + np.exp(-y))),
    (lambda x, y: x.erf(), lambda x, y: np.vectorize(math.erf)(x)),
    (
        lambda x, y: ((x < y) & ~(x >= 1) | (x == y)).select(x, (x != y).cast("f32")),
        lambda x, y: np.where((x < y) & (x < 1), x, 1),
    ),
    (
        lambda x, y: ((x * 9).cast("i32") // (y * 2).cast("i32")).cast("f32"),
        lambda x, y: np.where(abs(y) < 0.5, 0, np.trunc(np.trunc(x * 9) / np.trunc(y * 2))),
    ),
    (
        lambda x, y: (abs((x * 9).cast("i32") % 4) - (-y).cast("i32").maximum(0)).cast("f32"),
        lambda x, y: abs(np.fmod(np.trunc(x * 9), 4)) - np.maximum(np.trunc(-y), 0),
    ),
    (
        lambda x, y: x.row_max() - y.row_min() + x.row_sum() + y,
        lambda x, y: (x.max(1) - y.min(1) + x.sum(1))[:, None] + y,
    ),
    (
        lambda x, y: (x.cast("f16") * y.cast("f16")).cast("f32"),
        lambda x, y: x.astype("f2") * y.astype("f2"),
    ),
]


def all_cases():
    build = tile.Builder("cases")
    x, y = (build.load(build.tensor(name, "f32", (32, 48)), (0, 0), (32, 48)) for name in "xy")
    build.tensor("out", "f32", (len(FLOAT_CASES), 32, 48))
    for number, (case, _) in enumerate(FLOAT_CASES):
        build.store("out", (number, 0, 0), case(x, y))
    return build.finish()


def test_the_cases_use_every_pointwise_operation():
    assert {op.name for op in all_cases().body.ops} >= POINTWISE.keys()


@pytest.mark.parametrize("arch", [None, "sm_75", "sm_90a"])
def test_each_operation_means_what_numpy_says(arch):
    found = executed(all_cases(), arch) if arch else interpreted(all_cases())
    with np.errstate(all="ignore"):
        for (_, meaning), out in zip(FLOAT_CASES, found["out"], strict=True):
            np.testing.assert_allclose(out, meaning(found["x"], found["y"]), rtol=3e-6, atol=3e-6)


@pytest.mark.parametrize(
    "program",
    [matmul_program(100, 72, 200), attention_program(2, 200, 64, causal=True), random_program(3)],
    ids=lambda program: program.name,
)
@pytest.mark.parametrize("arch", ["sm_86", "sm_90a"])
def test_the_text_form_reads_back_after_every_pass(program, arch):
    for _, lowered in [("", program), *tile.lowering(program, arch)]:
        assert str(tile.parse(str(lowered))) == str(lowered)
    assert_alike(interpreted(tile.parse(str(lowered))), interpreted(program))


def test_a_stored_program_of_version_1_still_runs():
    found = executed(tile.parse(STORED.read_text()), "sm_86")
    weights = np.exp2(found["x"])
    np.testing.assert_allclose(found["y"], weights / weights.sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("tile 1", "tile 2", "line 2: this gass reads version 1, not 2"),
        ("row_max %x", "row_max %z", "line 8: %z is not defined"),
        ("= row_max", "= row_mean", "line 8: .* row_mean: there is no such operation"),
        ("%peak: f32<32x1>", "%peak: f32<1x64>", r"line 8: .* gives f32<32x1>, not f32<1x64>"),
        ("[tensor=y]", "[tensor=x]", "both loaded and stored"),
        ("step=32", "step=0", "line 6: .* positive integer"),
        ("  }\n}", "  }\n", "ends before the program does"),
    ],
)
def test_a_mistake_in_the_text_is_given_its_line(old, new, said):
    assert old in STORED.read_text()
    with pytest.raises(CompileError, match=said):
        tile.parse(STORED.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("write", "said"),
    [
        (lambda b, x: x + x.cast("f32"), "differ; cast one"),
        (lambda b, x: x + b.constant(0, "f16", (16, 16)), "do not match"),
        (lambda b, x: x @ x, "are not the rows"),
        (lambda b, x: x.row_sum(), "f32 or i32"),
        (lambda b, x: x if x > 0 else -x, "select"),
        (lambda b, x: x + "1", "a tile or a number"),
        (lambda b, x: b.load("x", (0,), (16, 16)), "takes 2 i32 scalars"),
        (lambda b, x: b.loop(0, 4, 1, [x], lambda i, y: y.cast("f32")), "must give f16<16x32>"),
        (lambda b, x: x + tile.Builder("other").constant(1, "f16"), "another loop or program"),
        (lambda b, x: b.finish(), "stores nothing"),
    ],
)
def test_the_builder_refuses_what_has_no_meaning(write, said):
    build = tile.Builder("wrong")
    x = build.load(build.tensor("x", "f16", (16, 32)), (0, 0), (16, 32))
    with pytest.raises(CompileError, match=said):
        write(build, x)


def test_the_interpreter_checks_its_arrays():
    with pytest.raises(LaunchError, match="'a' must be a NumPy array of float16"):
        tile.interpret(matmul_program(4, 4, 4), *np.zeros((3, 4, 4)))
