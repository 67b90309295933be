"""Four groups of eight lanes run one collective at once, and each sees only itself."""

import numpy as np
import pytest

import gass
from gass.cubin.reader import read_cubin
from gass.sim import simulate

KERNEL = """
target triple = "nvptx64-nvidia-cuda"
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare i1 @llvm.nvvm.vote.any.sync(i32, i1)
declare i1 @llvm.nvvm.vote.all.sync(i32, i1)
declare i1 @llvm.nvvm.vote.uni.sync(i32, i1)
declare {i32, i1} @llvm.nvvm.match.all.sync.i32p(i32, i32)
declare i32 @llvm.nvvm.redux.sync.add(i32, i32)
define ptx_kernel void @k(ptr %data) {
  %tid = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %slot = getelementptr i32, ptr %data, i32 %tid
  %value = load i32, ptr %slot
  %set = icmp ne i32 %value, 0
  %first = and i32 %tid, 24
  %mask = shl i32 255, %first
  CODE
  store i32 %result, ptr %slot
  ret void
}
"""
VOTE = "%p = call i1 @llvm.nvvm.vote.{}.sync(i32 %mask, i1 %set)\n%result = zext i1 %p to i32"
CASES = {
    "any": (VOTE.format("any"), [0, 1, 1, 1]),
    "all": (VOTE.format("all"), [0, 1, 0, 1]),
    "uni": (VOTE.format("uni"), [1, 1, 0, 1]),
    "match": (
        "%both = call {i32, i1} @llvm.nvvm.match.all.sync.i32p(i32 %mask, i32 %value)\n"
        "%result = extractvalue {i32, i1} %both, 0",
        [0xFF, 0xFF00, 0, 0],
    ),
    "sum": ("%result = call i32 @llvm.nvvm.redux.sync.add(i32 %value, i32 %mask)", [0, 24, 4, 12]),
}


@pytest.mark.parametrize("arch", ["sm_86", "sm_90"])
@pytest.mark.parametrize("name", CASES)
def test_groups_stay_apart(name, arch):
    code, expected = CASES[name]
    data = np.array([0] * 8 + [3] * 8 + [0, 1] * 4 + [1, 2] * 4, np.uint32)
    module = gass.compile(KERNEL.replace("CODE", code), arch=arch)
    simulate(read_cubin(module.cubin), "k", (1,), (32,), [data])
    assert data.tolist() == np.repeat(expected, 8).tolist()
