"""Tensor copies and warp-specialised kernels, in the simulator and on an H100."""

from functools import cache

import numpy as np
import pytest

import gass
from gass.runtime.gpu import local_target
from tools.support import hopper, nvidia

COMPILERS = ["gass", "ptxas"]


@pytest.fixture(params=["sim", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "gpu" and local_target().sm != 90:
        pytest.skip("needs sm_90")
    return request.param


@cache
def build(text, compiler="gass", opt=2):
    if compiler == "ptxas":
        return nvidia.baseline(text, "sm_90a")
    return gass.compile(text, "sm_90a", opt).cubin


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize(
    ("dtype", "shape", "box", "swizzle", "corner"),
    [
        (np.uint32, (100,), (64,), 0, (48,)),
        (np.uint16, (20, 72), (16, 64), 128, (8, 16)),
        (np.uint16, (20, 72), (16, 32), 64, (0, 56)),
        (np.uint32, (3, 9, 12), (2, 8, 8), 32, (2, 4, 8)),
        (np.uint32, (2, 3, 5, 8), (1, 2, 4, 12), 0, (1, 2, 0, 0)),
        (np.uint8, (2, 2, 2, 3, 32), (2, 1, 2, 2, 32), 32, (0, 1, 1, 2, 0)),
    ],
)
def test_a_box_goes_in_and_out(device, compiler, dtype, shape, box, swizzle, corner):
    source = np.random.default_rng(0).integers(1, 256, shape).astype(dtype)
    window = tuple(slice(start, start + side) for start, side in zip(corner, box))
    tile = np.pad(source, [(0, side) for side in box])[window].copy()
    seen, target = np.zeros(tile.nbytes, np.uint8), np.zeros_like(source)
    maps = [gass.TensorMap(array, box, swizzle) for array in (source, target)]
    cubin = build(hopper.round_trip(len(shape), tile.nbytes), compiler)
    gass.launch(cubin, "k", 1, 32, [*maps, seen, *corner[::-1]], 8192, device)

    at = np.arange(tile.nbytes)
    at ^= (at >> 7) % max(swizzle // 16, 1) << 4
    np.testing.assert_array_equal(seen[at], tile.view(np.uint8).ravel())
    expected = np.zeros_like(source)
    expected[window] = source[window]
    np.testing.assert_array_equal(target, expected)


@pytest.mark.parametrize(("compiler", "opt"), [("ptxas", 2), ("gass", 0), ("gass", 1), ("gass", 2)])
@pytest.mark.parametrize("depth", [64, 600])
def test_matmul(device, compiler, opt, depth):
    text, shared = hopper.matmul()
    hopper.run_matmul(build(text, compiler, opt), shared, (200, 264, depth), device=device)


def test_matmul_with_three_consumers(device):
    text, shared = hopper.matmul(consumers=3, width=128, stages=3, registers=(32, 160))
    hopper.run_matmul(build(text), shared, (200, 136, 400), 3, 128, device)


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("steps", [1, 5])
def test_attention(device, compiler, steps):
    text, shared = hopper.attention()
    hopper.run_attention(build(text, compiler), shared, 200, steps, device)
