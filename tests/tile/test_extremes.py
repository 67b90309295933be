"""NaNs, infinities and huge numbers go through tile programs as they go through NumPy."""

import math
from itertools import product

import numpy as np
import pytest

import gass
from gass import tile
from gass.tile.interpreter import decode, encode
from gass.tile.programs import attention_program, matmul_program
from tests.support.tile_arrays import assert_near, attended, halves

EDGES = [math.nan, *(sign * x for x in (0, 1, 3, 1e4, 1e30, 3e38, math.inf) for sign in (1, -1))]
CASES = [
    (lambda x, y: x.maximum(y), np.maximum),
    (lambda x, y: x.minimum(y), np.minimum),
    (lambda x, y: x.maximum(y, skip_nan=True), np.fmax),
    (lambda x, y: x.minimum(y, skip_nan=True), np.fmin),
    (lambda x, y: x / y, np.divide),
    (lambda x, y: x.relu(), lambda x, y: np.maximum(x, 0)),
    (lambda x, y: x.leaky_relu(), lambda x, y: np.maximum(x, x / 100)),
    (lambda x, y: x.gelu(), lambda x, y: x * (np.vectorize(math.erf)(x / 2**0.5) / 2 + 0.5)),
    (lambda x, y: x.sigmoid(), lambda x, y: 1 / (1 + np.exp(-x))),
    (lambda x, y: x.tanh(), lambda x, y: np.tanh(x)),
    (lambda x, y: x.exp(), lambda x, y: np.exp(x)),
    (lambda x, y: x.log(), lambda x, y: np.log(x)),
    (lambda x, y: x.rsqrt(), lambda x, y: 1 / np.sqrt(x)),
    (lambda x, y: (x + y).row_max(), lambda x, y: (x + y).max(1, keepdims=True)),
    (lambda x, y: (x * y).row_min(), lambda x, y: (x * y).min(1, keepdims=True)),
    (lambda x, y: y.row_max(skip_nan=True), lambda x, y: np.nanmax(y, 1, keepdims=True)),
    (lambda x, y: y.row_min(skip_nan=True), lambda x, y: np.nanmin(y, 1, keepdims=True)),
]


def run(program, arch, *arrays):
    if arch:
        tile.compile(program, arch, tile.Options(schedule="sequential"))(*arrays)
    else:
        tile.interpret(program, *arrays)


@pytest.mark.parametrize("arch", [None, "sm_75", "sm_90a"])
def test_pointwise_operations_and_reductions(arch):
    shape, build = (16, 16), tile.Builder("edges")
    tiles = [build.load(build.tensor(name, "f32", shape), (0, 0), shape) for name in "xy"]
    build.tensor("out", "f32", (len(CASES), *shape))
    for number, (case, _) in enumerate(CASES):
        build.store("out", (number, 0, 0), case(*tiles).broadcast(shape))
    x, y = np.array(list(product([*EDGES, 2], repeat=2)), "f4").T.reshape(2, *shape).copy()
    out = np.zeros((len(CASES), *shape), "f4")
    run(build.finish(), arch, x, y, out)
    with np.errstate(all="ignore"):
        for found, (_, meaning) in zip(out, CASES):
            expected = np.broadcast_to(meaning(x, y), shape)
            np.testing.assert_allclose(found, expected, rtol=3e-6, atol=3e-6)


def test_maximum_in_the_text_form_skips_a_nan():
    text = str(matmul_program(16, 16, 16, epilogue=tile.Tile.relu))
    a, (kept, skipped) = np.full((16, 16), np.nan, "f2"), np.ones((2, 16, 16), "f2")
    tile.interpret(tile.parse(text), a, a, kept)
    tile.interpret(tile.parse(text.replace("maximum_nan", "maximum")), a, a, skipped)
    assert np.isnan(kept).all() and not skipped.any()


def test_a_prologue_that_is_infinite_at_zero_does_not_see_the_padding():
    a, b = abs(halves(8, 24)) + 1, abs(halves(24, 8)) + 1
    found = tile.matmul(a, b, prologues=(tile.Tile.log, lambda x: 1 / x), device="sim")
    assert_near(found, np.log(a.astype("f8")) @ (1 / b.astype("f8")))


def attention_of(q, k, v, arch, element="f16", **options):
    """What the program gives in blocks of 16 keys, and the right answer."""
    arrays = [encode(x, element) for x in (q, k, v, np.zeros_like(q))]
    run(attention_program(*q.shape, element, block=(64, 16), **options), arch, *arrays)
    *inputs, found = (decode(x, element) for x in arrays)
    with np.errstate(invalid="ignore"):
        return found, attended(*inputs, **options)


def scored(scores, rows):
    """Queries and keys whose products are `rows` times `scores`, exactly."""
    q, k = np.zeros((2, 1, len(scores), 64))
    q[0, :, 0], k[0, :, 0] = np.resize(rows, len(scores)), scores
    return q, k, halves(*q.shape)


@pytest.mark.parametrize("arch", [None, "sm_86", "sm_90a"])
@pytest.mark.parametrize(
    ("element", "largest", "options"),
    [("f16", 15.9, {}), ("f16", 15.9, {"causal": True, "scale": 40}), ("bf16", 63, {})],
)
def test_attention_on_scores_of_every_size(arch, element, largest, options):
    sizes = 2 ** np.linspace(0, largest, 20)
    scores = np.tile(np.random.default_rng(0).uniform(0.5, 1, 20), 2) * sizes[-1]  # each has a tie
    assert_near(*attention_of(*scored(scores, [*sizes, *-sizes]), arch, element, **options), 1e-2)


@pytest.mark.parametrize("arch", [None, "sm_86"])
def test_attention_where_the_peak_rises_by_its_last_bit(arch):
    q, k, v = scored(np.full(48, 2.0**15), 2.0 ** np.arange(10, 16))
    q[..., 1], k[0, :, 1] = q[..., 0] / 2**8, np.arange(48) // 16
    found, expected = attention_of(q, k, v, arch, scale=math.log(2))
    assert_near(found, expected, 1e-2)


@pytest.mark.parametrize("arch", [None, "sm_86"])
def test_attention_on_scores_that_are_not_finite(arch):
    q, k, v = scored([-math.inf] * 16 + [1, 2, 3, math.nan], [1, 2, -1])
    found, expected = attention_of(q, k, v, arch, causal=True)
    assert np.isfinite(expected).all(-1).sum() == 2
    np.testing.assert_allclose(found, expected, atol=5e-3)


def test_a_scale_that_f32_cannot_hold_is_refused():
    q = halves(1, 1, 8, 64)
    for scale in (1e-60, 1e60):
        with pytest.raises(gass.CompileError, match="the scale"):
            tile.attention(q, q, q, scale=scale, device="sim")
