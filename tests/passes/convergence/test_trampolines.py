"""Collectives in the two arms of a divergent branch meet, whatever their operands."""

import numpy as np
import pytest

import gass
from gass.cubin.reader import read_cubin
from gass.sim import simulate

KERNEL = """
target triple = "nvptx64-nvidia-cuda"
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare i32 @llvm.nvvm.shfl.sync.idx.i32(i32, i32, i32, i32)
declare i32 @llvm.nvvm.vote.ballot.sync(i32, i1)
declare i32 @llvm.nvvm.match.any.sync.i64(i32, i64)
declare i32 @llvm.nvvm.barrier0.popc(i32)
define ptx_kernel void @k(ptr %out) {{
  %tid = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %slot = getelementptr i32, ptr %out, i32 %tid
  %odd = trunc i32 %tid to i1
  %low = icmp ult i32 %tid, 5
  %count = zext i1 %low to i32
  %wide = zext i32 %count to i64
  %high = shl i64 %wide, 40
  %half = and i32 %tid, 16
  %tile = shl i32 65535, %half
  br i1 %odd, label %a, label %b
a:
  %x = {first}
  store i32 %x, ptr %slot
  ret void
b:
  %y = {second}
  store i32 %y, ptr %slot
  ret void
}}
"""
SHUFFLE = "call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 {}, i32 {}, i32 {}, i32 {})"
BALLOT = "call i32 @llvm.nvvm.vote.ballot.sync(i32 {}, i1 {})"
MATCH = "call i32 @llvm.nvvm.match.any.sync.i64(i32 -1, i64 %high)"
COUNT = "call i32 @llvm.nvvm.barrier0.popc(i32 %count)"
CASES = {
    "shuffle": (
        SHUFFLE.format(-1, "%tid", 4, 31),
        SHUFFLE.format(-1, 77, "%count", 31),
        lambda lane: 77 if lane % 2 or lane >= 5 else 1,
    ),
    "ballot": (BALLOT.format(-1, "%low"), BALLOT.format(-1, "true"), lambda lane: 0x5555555F),
    "tiles": (
        BALLOT.format("%tile", "%low"),
        BALLOT.format("%tile", "true"),
        lambda lane: 0x555F if lane < 16 else 0x55550000,
    ),
    "match": (MATCH, MATCH, lambda lane: 0x1F if lane < 5 else 0xFFFFFFE0),
    "barrier": (COUNT, COUNT, lambda lane: 5),
}


def compiled(name, arch, **options):
    first, second, _ = CASES[name]
    return gass.compile(KERNEL.format(first=first, second=second), arch=arch, opt=0, **options)


@pytest.mark.parametrize("arch", ["sm_75", "sm_86", "sm_90"])
@pytest.mark.parametrize("name", CASES)
def test_arms_meet(name, arch):
    out = np.zeros(32, np.uint32)
    simulate(read_cubin(compiled(name, arch).cubin), "k", (1,), (32,), [out])
    assert out.tolist() == [CASES[name][2](lane) for lane in range(32)]


def test_a_funnel_stays_within_the_register_cap():
    assert compiled("shuffle", "sm_90", max_registers=23).kernels["k"].registers <= 23
    assert compiled("shuffle", "sm_90", max_registers=16).kernels["k"].registers <= 24
