"""The hooks, on small stand-ins for the classes that they change."""

import logging
import pickle
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import gass
from gass.cubin.reader import read_cubin
from gass.integrations import numba, triton

# (1 + 2^-12)^2 - 1 keeps its last bit only if the multiply and the add fuse.
SQUARE = """
define ptx_kernel void @square(ptr %p) {
  %x = load float, ptr %p
  %y = fmul float %x, %x
  %z = fadd float %y, -1.0
  store float %z, ptr %p
  ret void
}"""
FUSED, UNFUSED = 2**-11 + 2**-24, 2**-11
REFUSED = (
    "declare void @absent()\ndefine ptx_kernel void @k() {\n call void @absent()\n ret void\n}"
)


def square(cubin):
    x = np.array([1 + 2**-12], np.float32)
    gass.launch(cubin, "square", 1, 1, [x], device="sim")
    return x[0]


@pytest.fixture
def provide(monkeypatch):
    def install(name, **members):
        module = ModuleType(name)
        vars(module).update(members)
        monkeypatch.setitem(sys.modules, name, module)
        return module

    return install


class Backend:
    def add_stages(self, stages, options, language):
        stages["llir"] = lambda source, metadata: source
        stages["ptx"] = lambda ir, metadata: "its PTX"
        stages["cubin"] = lambda ptx, metadata: f"ptxas's cubin of {ptx}"

    def hash(self):
        return "stock"


class PtxasError(Exception):
    pass


class JitFunction:
    def __init__(self):
        self.device_caches = {0: "compiled"}


def triton_compile(code, arch="sm90", fusion=True):
    stages, metadata = {}, {}
    Backend().add_stages(stages, SimpleNamespace(arch=arch, enable_fp_fusion=fusion), "triton")
    for stage in stages.values():
        code = stage(code, metadata)
    return code, metadata


@pytest.fixture
def inductor(provide, monkeypatch):
    """Stand-ins for Triton and Inductor."""
    provide("triton.backends.nvidia.compiler", CUDABackend=Backend)
    provide("triton.runtime.jit", JITFunction=JitFunction)
    provide("triton.runtime.errors", PTXASError=PtxasError)
    details = type("Details", (), {"__init__": lambda self, graph: setattr(self, "graph", graph)})
    provide("torch._inductor.codecache", FxGraphHashDetails=details)
    pool = provide("torch._inductor.async_compile", _worker_compile_triton=triton_compile)
    monkeypatch.setattr(triton, "find_spec", lambda name: True)
    triton._hook_inductor.cache_clear()
    yield SimpleNamespace(details=details, pool=pool)
    triton.disable()
    triton._hook_inductor.cache_clear()


@pytest.mark.parametrize(
    ("arch", "target", "fusion", "expected"),
    [("sm90", "sm_90a", True, FUSED), ("sm86", "sm_86", False, UNFUSED)],
)
def test_tritons_options_reach_gass(inductor, arch, target, fusion, expected):
    triton.enable()
    cubin, metadata = triton_compile(SQUARE, arch, fusion)
    assert metadata == {"name": "square"}
    assert read_cubin(cubin).target.name == target
    assert square(cubin) == expected


def test_each_setting_has_its_own_keys_in_triton_and_inductor(inductor):
    def keys():
        return Backend().hash(), str(vars(inductor.details("graph")))

    stock = keys()
    triton.enable()
    strict = keys()
    triton.enable(fallback=True)
    assert all(len(set(three)) == 3 for three in zip(stock, strict, keys()))
    triton.enable()
    triton.enable()
    assert keys() == strict
    triton.disable()
    assert keys() == stock
    assert triton_compile(SQUARE)[0] == "ptxas's cubin of its PTX"


def test_a_switch_drops_tritons_kernels_in_memory(inductor):
    before = JitFunction()
    triton.enable()
    after = JitFunction()
    triton.enable()
    assert not before.device_caches and after.device_caches


def test_triton_falls_back_only_if_asked_and_says_so_each_time(inductor, log, caplog):
    triton.enable()
    with pytest.raises(gass.CompileError, match=r"^in .*absent") as refusal:
        triton_compile(REFUSED)
    assert isinstance(refusal.value, PtxasError)  # which an autotuner survives
    triton.enable(fallback=True)
    for _ in range(2):
        assert triton_compile(REFUSED)[0] == "ptxas's cubin of its PTX"
    assert [record.levelno for record in caplog.records] == [logging.WARNING] * 2
    assert sum(line.startswith("fell back") and "absent" in line for line in log()) == 2


def test_a_job_takes_the_setting_to_inductors_worker(inductor):
    triton.enable()
    sent_while_on = pickle.dumps(inductor.pool._worker_compile_triton)
    triton.disable()
    sent_while_off = pickle.dumps(inductor.pool._worker_compile_triton)
    assert square(pickle.loads(sent_while_on)(SQUARE)[0]) == FUSED
    assert pickle.loads(sent_while_off)(SQUARE)[0] == "ptxas's cubin of its PTX"


class Library:
    name, needs_cudadevrt, _max_registers = "kernel", False, None

    def __init__(self, *texts, files=()):
        self.llvm_strs, self._linking_files, self._nvvm_options = texts, files, {"opt": 3}
        self._cubin_cache, self._cufunc_cache, self._linkerinfo_cache = {}, {}, {}

    def _ensure_cc(self, cc):
        return cc or (9, 0, "a")

    def get_cubin(self, cc=None):
        return self._cubin_cache.setdefault(self._ensure_cc(cc), "nvJitLink's cubin")


class Codegen:
    def magic_tuple(self):
        return ("stock",)


@pytest.fixture
def numba_cuda(provide):
    provide("numba.cuda.codegen", CUDACodeLibrary=Library, JITCUDACodegen=Codegen)
    provide("numba.cuda.cudadrv.driver", ObjectCode=SimpleNamespace(from_cubin=bytes))
    provide("numba.cuda.cudadrv.nvvm", llvm_replace=lambda text: text.replace("TIMES", "fmul"))
    yield
    numba.disable()


def test_numbas_modules_are_completed_linked_and_compiled_once(numba_cuda, log):
    signature = "float @times(float %a)"
    kernel = SQUARE.replace("fmul float %x, %x", "call float @times(float %x)")
    device = f"define {signature} {{\n %b = TIMES float %a, %a\n ret float %b\n}}"
    library = Library(f"declare {signature}\n{kernel}", device, device)
    assert library.get_cubin() == "nvJitLink's cubin"
    numba.enable()
    assert square(library.get_cubin()) == square(library.get_cubin()) == FUSED
    assert len(log()) == 1
    assert read_cubin(library.get_cubin((8, 6))).target.name == "sm_86"
    numba.disable()
    assert library.get_cubin() == "nvJitLink's cubin"


def test_each_setting_has_its_own_key_in_numbas_cache(numba_cuda):
    keys = {Codegen().magic_tuple()}
    for fallback in (False, True):
        numba.enable(fallback=fallback)
        keys.add(Codegen().magic_tuple())
    assert len(keys) == 3


def test_numba_falls_back_only_if_asked(numba_cuda, log):
    library = Library(SQUARE, files=["half.cu"])
    numba.enable()
    with pytest.raises(gass.CompileError, match=r"not LLVM IR: half\.cu"):
        library.get_cubin()
    numba.enable(fallback=True)
    assert library.get_cubin() == "nvJitLink's cubin"
    assert log()[-1].startswith("fell back")


@pytest.mark.parametrize(
    ("integration", "module", "package"),
    [
        (triton, "triton.backends.nvidia.compiler", "triton"),
        (numba, "numba.cuda.codegen", "numba-"),
    ],
)
def test_a_missing_tool_is_named(integration, module, package, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    integration.disable()
    with pytest.raises(gass.GassError, match=f"needs a recent {package}"):
        integration.enable()
