"""Bugs that the fuzzer found, reduced."""

import numpy as np
import pytest

import gass
from gass.cubin.reader import read_cubin
from gass.sim import simulate

# LLVM merges the two loads into one, whose generic address may point into the parameters.
PARAMETER_OR_SHARED = """
target triple = "nvptx64-nvidia-cuda"
@slot = internal addrspace(3) global [32 x i32] undef
define ptx_kernel void @k(ptr %out, ptr byval([8 x i32]) align 4 %words) {
  %tid = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %mine = getelementptr i32, ptr addrspacecast (ptr addrspace(3) @slot to ptr), i32 %tid
  store volatile i32 %tid, ptr %mine
  %first = icmp ult i32 %tid, 8
  br i1 %first, label %parameter, label %shared
parameter:
  %at = getelementptr i32, ptr %words, i32 %tid
  %x = load i32, ptr %at
  br label %join
shared:
  %hidden = call ptr asm "mov.b64 $0, $1;", "=l,l"(ptr %mine)
  %y = load i32, ptr %hidden
  br label %join
join:
  %z = phi i32 [%x, %parameter], [%y, %shared]
  %to = getelementptr i32, ptr %out, i32 %tid
  store i32 %z, ptr %to
  ret void
}
"""
PARAMETER_THERE_AND_BACK = """
.version 8.0
.target sm_75
.address_size 64
.entry k(.param .u64 out, .param .align 4 .b8 words[32]) {
  .reg .b32 %r<3>;
  .reg .b64 %d<6>;
  ld.param.u64 %d0, [out];
  mov.u64 %d1, words;
  cvta.param.u64 %d2, %d1;
  add.u64 %d3, %d2, 8;
  ld.u32 %r0, [%d3];
  cvta.to.param.u64 %d4, %d3;
  ld.param.u32 %r1, [%d4 + 4];
  st.v2.u32 [%d0], {%r0, %r1};
  ret;
}
"""
WORDS = np.void(np.arange(100, 108, dtype="u4").tobytes())


@pytest.mark.parametrize("opt", [0, 2])
def test_a_generic_address_may_point_into_the_parameters(opt):
    out = np.zeros(32, "u4")
    gass.launch(gass.compile(PARAMETER_OR_SHARED, opt=opt), "k", 1, 32, [out, WORDS], device="sim")
    assert out.tolist() == [*range(100, 108), *range(8, 32)]


def test_a_generic_address_of_a_parameter_converts_back():
    out = np.zeros(2, "u4")
    gass.launch(gass.compile(PARAMETER_THERE_AND_BACK), "k", 1, 1, [out, WORDS], device="sim")
    assert out.tolist() == [102, 103]


# Lanes that sleep can be left behind at the inner loop's end, so the outer counter is not uniform.
SLEEP_IN_A_RAGGED_LOOP = """
target triple = "nvptx64-nvidia-cuda"
define ptx_kernel void @k(ptr %out, i32 %rounds) {
entry:
  %tid = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  br label %outer
outer:
  %round = phi i32 [0, %entry], [%round.next, %after]
  %before = phi i32 [0, %entry], [%sum.next, %after]
  br label %inner
inner:
  %step = phi i32 [0, %outer], [%step.next, %inner]
  %sum = phi i32 [%before, %outer], [%sum.next, %inner]
  call void @llvm.nvvm.nanosleep(i32 0)
  %sum.next = call i32 asm "add.s32 $0, $1, 1;", "=r,r"(i32 %sum)
  %step.next = add i32 %step, 1
  %again = icmp ule i32 %step.next, %tid
  br i1 %again, label %inner, label %after, !llvm.loop !0
after:
  %round.next = add i32 %round, 1
  %more = icmp slt i32 %round.next, %rounds
  br i1 %more, label %outer, label %done, !llvm.loop !0
done:
  %to = getelementptr i32, ptr %out, i32 %tid
  store i32 %sum.next, ptr %to
  ret void
}
!0 = distinct !{!0, !1}
!1 = !{!"llvm.loop.unroll.disable"}
"""


def test_lanes_that_sleep_keep_their_own_count_of_an_outer_loop():
    image = read_cubin(gass.compile(SLEEP_IN_A_RAGGED_LOOP, "sm_90").cubin)
    out = np.zeros(32, "u4")
    simulate(image, "k", [1], [32], [out, np.int32(3)], timeout=5)
    assert out.tolist() == [3 * (lane + 1) for lane in range(32)]
