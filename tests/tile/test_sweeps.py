"""Matmul and attention against float64, over seeded shapes, layouts and fusions."""

import math
import random

import numpy as np
import pytest

from gass import tile
from gass.isa.target import TARGETS
from gass.tile.heuristics import matmul_tiles
from gass.tile.interpreter import decode, encode
from gass.tile.programs import matmul_program
from tests.support.tiles import ROUNDING, arrays_for, numbers

erf = np.vectorize(math.erf)
EPILOGUES = [
    # The shapes of its extras, the function on tiles, and the same in NumPy.
    ([], None, lambda c: c),
    (["row"], lambda c, b: (c + b).relu(), lambda c, b: np.maximum(c + b, 0)),
    (["column"], lambda c, s: (c * s).leaky_relu(0.1), lambda c, s: np.maximum(c * s, c * s / 10)),
    (
        ["row", "whole"],
        lambda c, b, r: (c * 0.125 + b).gelu() + r,
        lambda c, b, r: (c / 8 + b) * (1 + erf((c / 8 + b) / math.sqrt(2))) / 2 + r,
    ),
]
PROLOGUES = [
    (None, lambda x: x),
    (lambda x: x.relu(), lambda x: np.maximum(x, 0)),
    (lambda x: abs(x) + 1, lambda x: abs(x) + 1),  # not 0 at 0, so the padding must be masked
]


def check_matmul(arch, seed, device, largest):
    rng = random.Random(f"{arch} {seed}")
    unit = rng.choice([1, 2, 8, 8, 8, 64])
    m, n, k = (unit * rng.randint(1, largest // unit) for _ in range(3))
    element = "bf16" if seed % 3 == 2 and arch != "sm_75" else "f16"
    accumulate = "f16" if seed % 6 == 3 else "f32"
    out = rng.choice([element, element, "f32"])
    shapes, epilogue, expected = EPILOGUES[(seed + seed // 4) % 4]
    sizes = {"row": (1, n), "column": (m, 1), "whole": (m, n)}
    prologues = [rng.choice(PROLOGUES) if seed % 3 == 1 else PROLOGUES[0] for _ in "ab"]
    program = matmul_program(
        *(m, n, k, element),
        accumulate=accumulate,
        out=out,
        transposed=(seed % 2 == 1, seed % 4 >= 2),
        epilogue=epilogue,
        extras=[(rng.choice([element, "f32"]), sizes[shape]) for shape in shapes],
        prologues=[on_tiles for on_tiles, _ in prologues],
    )
    tiles = [t for t in matmul_tiles(TARGETS[arch]) if seed % 3 != 1 or t[0] * t[1] <= 128 * 128]
    options = tile.Options(tile=rng.choice(tiles), blocks=rng.choice([0, 2, 3]))
    arrays = arrays_for(program, seed)
    assert tile.compile(program, arch, options)(*arrays, device=device) == device

    a, b, *extras, found = numbers(program, arrays).values()
    a, b = (a.T if seed % 2 else a), (b.T if seed % 4 >= 2 else b)
    a, b = (decode(encode(f(x), element), element) for (_, f), x in zip(prologues, (a, b)))
    wanted = expected(a @ b, *extras)
    # Each of the k / 8 partial sums is rounded once, and tensor cores may round towards zero.
    summing = 2 * (k / 8 + 2) * ROUNDING[accumulate] * (abs(a) @ abs(b))
    if accumulate == "f16":
        summing /= math.sqrt(k / 8)  # those errors do not all point one way
    gain = np.maximum(1, abs(extras[0])) if shapes == ["column"] else 1
    bound = ROUNDING[out] * abs(wanted) + gain * summing + 2e-6 * (1 + abs(wanted))
    assert (abs(found - wanted) <= bound).all(), (m, n, k, options)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("arch", ["sm_75", "sm_86", "sm_90a"])
def test_matmul_in_the_simulator(arch, seed):
    check_matmul(arch, seed, "sim", 320)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(36))
@pytest.mark.parametrize("arch", ["sm_90", "sm_90a"])
def test_matmul_on_the_gpu(arch, seed, hopper):
    check_matmul(arch, seed, "gpu", 1100)


def check_attention(arch, device, heads, length, head_size, causal):
    rng = np.random.default_rng(length)
    q, k, v = rng.normal(size=(3, 1, heads, length, head_size)).astype(np.float16)
    q *= np.linspace(0.5, 4, length, dtype=np.float16)[:, None]  # from flat weights to sharp ones
    found = tile.attention(q, k, v, causal=causal, arch=arch, device=device)

    scores = q.astype(float) @ k.astype(float).swapaxes(2, 3) / math.sqrt(head_size)
    if causal:
        scores[..., np.triu(np.ones((length, length), bool), 1)] = -np.inf
    weights = np.exp(scores - scores.max(axis=3, keepdims=True))
    weights /= weights.sum(axis=3, keepdims=True)
    wanted = weights @ v.astype(float)
    # The weights are rounded to f16, and so is the result.
    bound = ROUNDING["f16"] * (weights @ abs(v.astype(float)) + abs(wanted)) + 2e-5
    assert (abs(found - wanted) <= bound).all()


@pytest.mark.parametrize(
    ("length", "head_size", "causal"),
    [(1, 64, False), (401, 64, True), (300, 128, False), (256, 128, True)],
)
@pytest.mark.parametrize("arch", ["sm_86", "sm_90a"])
def test_attention_in_the_simulator(arch, length, head_size, causal):
    check_attention(arch, "sim", 2, length, head_size, causal)


@pytest.mark.gpu
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("head_size", [64, 128])
@pytest.mark.parametrize(("heads", "length"), [(3, 1), (300, 77), (70, 384), (5, 1501)])
@pytest.mark.parametrize("arch", ["sm_90", "sm_90a"])
def test_attention_on_the_gpu(arch, heads, length, head_size, causal, hopper):
    check_attention(arch, "gpu", heads, length, head_size, causal)
