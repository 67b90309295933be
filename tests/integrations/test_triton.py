"""Triton itself, compiling ahead of time, with the simulator for a GPU."""

import numpy as np
import pytest

import gass
from gass.integrations import triton as integration
from gass.integrations.cuda_root import make_cuda_root

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")


@triton.jit
def running_softmax(x, out):
    at = tl.arange(0, 256)
    tl.store(out + at, tl.cumsum(tl.softmax(tl.load(x + at))))


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(integration, "find_spec", lambda name: None)  # PyTorch is slow to import
    yield
    integration.disable()


def compiled_by_gass():
    """Compile the kernel, check its results, and say who made its cubin."""
    source = triton.compiler.ASTSource(running_softmax, {"x": "*fp32", "out": "*fp32"})
    kernel = triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 90, 32))
    x, out = np.random.default_rng(0).standard_normal((2, 256), np.float32)
    args = [x, out, np.uint64(0), np.uint64(0)]
    gass.launch(kernel.kernel, kernel.name, 1, 128, args, kernel.metadata.shared, device="sim")
    np.testing.assert_allclose(out, np.cumsum(np.exp(x)) / np.exp(x).sum(), rtol=1e-5)
    return b"\0gass\0" in kernel.kernel


def test_one_cache_keeps_the_two_compilers_apart(log):
    assert not compiled_by_gass()
    integration.enable()
    assert compiled_by_gass() and compiled_by_gass()
    assert len(log()) == 1
    integration.disable()
    assert not compiled_by_gass()


def test_triton_takes_gass_ptxas(tmp_path, monkeypatch):
    make_cuda_root(tmp_path)
    monkeypatch.setenv("TRITON_PTXAS_PATH", str(tmp_path / "bin" / "ptxas"))
    assert compiled_by_gass()


@triton.jit
def square_less_one(x, out):
    text: tl.constexpr = "{ .reg .f32 t; mul.f32 t, $1, $1; add.f32 $0, t, 0fBF800000; }"
    tl.store(out, tl.inline_asm_elementwise(text, "=f,f", [tl.load(x)], tl.float32, True, 1))


@pytest.mark.parametrize("fusion", [False, True])
def test_enable_fp_fusion_reaches_inline_ptx(fusion):
    integration.enable()
    source = triton.compiler.ASTSource(square_less_one, {"x": "*fp32", "out": "*fp32"})
    target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
    kernel = triton.compile(source, target, {"enable_fp_fusion": fusion})
    x, out = np.float32([[1 + 2**-12], [0]])
    gass.launch(kernel.kernel, kernel.name, 1, 128, [x, out, None, None], device="sim")
    assert out[0] == 2**-11 + fusion * 2**-24
