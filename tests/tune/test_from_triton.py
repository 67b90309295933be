"""Tuning through the Triton integration, with Triton itself if it is installed."""

import sys
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

import gass
from gass.integrations import triton as integration
from tests.support.tuning import SERIAL, cubin_of, serial_launch


class CompiledKernel:
    def __init__(self):
        self.name, self.kernel = "k", cubin_of(SERIAL)
        self.asm = {"cubin": self.kernel, "llir": "what gass refuses"}
        self.src = SimpleNamespace(signature={"n": "constexpr", "x": "*fp32", "B": "constexpr"})
        self.metadata = SimpleNamespace(num_warps=1, shared=0, enable_fp_fusion=True)


@pytest.fixture
def switch(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(integration, "find_spec", lambda name: None)  # PyTorch is slow to import
    yield integration.enable
    integration.disable()


def test_a_result_is_loaded_only_when_asked_for(monkeypatch, switch):
    backend = type("Backend", (), {"add_stages": None, "hash": None})
    for name, members in {
        "triton.backends.nvidia.compiler": {"CUDABackend": backend},
        "triton.runtime.jit": {"JITFunction": type("JITFunction", (), {})},
        "triton.compiler.compiler": {"CompiledKernel": CompiledKernel},
    }.items():
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(**members))
    switch(tuned=True)
    assert CompiledKernel().kernel == cubin_of(SERIAL)
    with pytest.raises(gass.GassError, match="arguments of k are n, x, B"):
        integration.tune(CompiledKernel(), (1,), [1])
    assert "bit for bit" in integration.tune(CompiledKernel(), (1,), [1, *serial_launch().args])
    assert CompiledKernel().kernel != cubin_of(SERIAL)
    switch()
    assert CompiledKernel().kernel == cubin_of(SERIAL)


def test_with_triton_itself(switch, monkeypatch):
    triton, torch = pytest.importorskip("triton"), pytest.importorskip("torch")
    from tests.integrations.test_triton import running_softmax

    def compiled():
        source = triton.compiler.ASTSource(running_softmax, {"x": "*fp32", "out": "*fp32"})
        return triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 90, 32))

    costs = count(1)  # each candidate beats the last
    monkeypatch.setattr("gass.tune.search.kernel_cost", lambda listing: 1 / next(costs))
    switch(tuned=True)
    before, (x, out) = compiled().kernel, torch.randn(2, 256)
    assert "bit for bit" in integration.tune(compiled(), (1,), [x, out])
    kernel, x, out = compiled(), x.numpy(), out.numpy()
    assert kernel.kernel != before
    gass.launch(kernel.kernel, kernel.name, 1, 128, [x, out, 0, 0], kernel.metadata.shared, "sim")
    np.testing.assert_allclose(out, np.cumsum(np.exp(x)) / np.exp(x).sum(), rtol=1e-5)
