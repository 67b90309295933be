"""Constructs that Triton's and Numba's users write, reduced to need neither."""

import numpy as np
import pytest

import gass
from gass.isa.target import TARGETS
from gass.runtime.gpu import local_target

SLEEPER = """
declare void @llvm.nvvm.nanosleep(i32)
define ptx_kernel void @k(ptr %p, i32 %n) {
  call void @llvm.nvvm.nanosleep(i32 5)
  call void @llvm.nvvm.nanosleep(i32 %n)
  store i32 %n, ptr %p
  ret void
}"""
BYTE_FLOATS = """
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
define ptx_kernel void @k(ptr %p) {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %low = getelementptr [2 x i32], ptr %p, i32 %t
  %high = getelementptr i32, ptr %low, i32 1
  %a = load i32, ptr %low
  %b = load i32, ptr %high
  %pair = call i16 asm "cvt.rn.satfinite.FORMATx2.f32 $0, $2, $1;", "=h,r,r"(i32 %a, i32 %b)
  %halves = call i32 asm "cvt.rn.f16x2.FORMATx2 $0, $1;", "=r,h"(i16 %pair)
  %codes = zext i16 %pair to i32
  store i32 %codes, ptr %low
  store i32 %halves, ptr %high
  ret void
}"""


@pytest.mark.parametrize("arch", TARGETS)
def test_nanosleep(arch):
    module, out = gass.compile(SLEEPER, arch), np.zeros(1, np.int32)
    gass.launch(module, "k", 1, 1, [out, np.int32(7)], device="sim")
    assert module.sass.count("NANOSLEEP") == 2 and out[0] == 7


@pytest.mark.parametrize("device", ["sim", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ["e4m3", "e5m2"])
def test_fp8_conversions_in_hardware_agree_with_those_in_software(name, device):
    random = np.random.default_rng(0)
    values = np.ldexp(random.integers(-64, 64, 2048), random.integers(-24, 12, 2048)).astype("f4")
    values[:4] = np.inf, -np.inf, np.nan, -0.0
    native = local_target().name if device == "gpu" else "sm_89"
    results = []
    for arch, where in [(native, device), ("sm_86", "sim")]:
        module, data = gass.compile(BYTE_FLOATS.replace("FORMAT", name), arch), values.copy()
        assert (name.upper() in module.sass) == TARGETS[arch].has_fp8
        gass.launch(module, "k", 1, 1024, [data], device=where)
        results.append((data.view("u4")[::2], data.view("f2").reshape(-1, 4)[:, 2:]))
    np.testing.assert_equal(*results)
