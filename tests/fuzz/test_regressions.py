"""Bugs that the fuzzer found, reduced."""

import operator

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


def run_per_lane(body, values, opt=2):
    """`body` makes the i32 `%y` from the i32 `%x`."""
    text = f"""
    target triple = "nvptx64-nvidia-cuda"
    define ptx_kernel void @k(ptr %data) {{
    entry:
      %tid = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
      %at = getelementptr i32, ptr %data, i32 %tid
      %x = load i32, ptr %at
      {body}
      store i32 %y, ptr %at
      ret void
    }}"""
    data = np.array(values, "u4")
    gass.launch(gass.compile(text, opt=opt), "k", 1, len(data), [data], device="sim")
    return data.tolist()


# LLVM's InstCombine aborts on this, at every level.
HALF_AS_BFLOAT_IS_ZERO = """
  %bits = trunc i32 %x to i16
  %half = bitcast i16 %bits to half
  %twice = fadd half %half, %half
  %bfloat = bitcast half %twice to bfloat
  %zero = call i1 @llvm.is.fpclass(bfloat %bfloat, i32 96)
  %y = zext i1 %zero to i32
"""


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.filterwarnings("ignore:.*optimiser crashed:gass.CompileWarning")
def test_input_that_crashes_the_optimiser_still_compiles(opt):
    assert run_per_lane(HALF_AS_BFLOAT_IS_ZERO, [0, 0x8000, 1, 0x3C00], opt) == [1, 1, 0, 0]


# LLVM vectorises a loop with an early exit, and asks which lane left first.
COUNT_UP_TO_A_ROOT = """
  %trips = call i32 asm "mov.b32 $0, $1;", "=r,r"(i32 %x)
  %may.leave = icmp ne i32 %tid, 1
  br label %test
test:
  %step = phi i32 [0, %entry], [%step.next, %next]
  %value = phi i16 [0, %entry], [%value.next, %next]
  %more = icmp ne i32 %step, %trips
  br i1 %more, label %body, label %done
body:
  %square = mul i16 %value, %value
  %enough = icmp sge i16 %square, 300
  %leave = select i1 %enough, i1 %may.leave, i1 false
  br i1 %leave, label %done, label %next
next:
  %value.next = add i16 %value, 1
  %step.next = add nsw i32 %step, 1
  br label %test
done:
  %y = zext i16 %value to i32
"""


def test_a_vectorised_loop_leaves_at_the_first_lane_that_exits():
    assert run_per_lane(COUNT_UP_TO_A_ROOT, [5, 21, 40, 0, 19]) == [5, 21, 18, 0, 18]


MASK = "%bits = trunc i32 %x to i4\n %mask = bitcast i4 %bits to <4 x i1>\n"
ACROSS_LANES = {
    "first set bit": (
        MASK + "%y = call i32 @llvm.experimental.cttz.elts(<4 x i1> %mask, i1 false)",
        {0: 4, 1: 0, 6: 1, 12: 2, 8: 3},
    ),
    "first set byte": (
        """%bytes = bitcast i32 %x to <4 x i8>
        %y = call i32 @llvm.experimental.cttz.elts(<4 x i8> %bytes, i1 false)""",
        {0: 4, 0x80: 0, 0x1000200: 1, 0x4000000: 3},
    ),
    "last active": (
        MASK
        + """%y = call i32 @llvm.experimental.vector.extract.last.active(
        <4 x i32> <i32 10, i32 11, i32 12, i32 13>, <4 x i1> %mask, i32 99)""",
        {0: 99, 1: 10, 3: 11, 5: 12, 15: 13},
    ),
    "active mask": (
        """%mask = call <4 x i1> @llvm.get.active.lane.mask(i32 %x, i32 10)
        %bits = bitcast <4 x i1> %mask to i4
        %y = zext i4 %bits to i32""",
        {0: 15, 7: 7, 9: 1, 10: 0, 0xFFFFFFFF: 0},
    ),
    "steps": (
        """%steps = call <4 x i16> @llvm.stepvector()
        %step = extractelement <4 x i16> %steps, i32 %x
        %y = zext i16 %step to i32""",
        {0: 0, 1: 1, 3: 3},
    ),
}


@pytest.mark.parametrize("name", ACROSS_LANES)
def test_the_vectorisers_intrinsics(name):
    body, results = ACROSS_LANES[name]
    assert run_per_lane(body, list(results)) == list(results.values())


# LLVM's vectoriser takes the byte for part of the word, as if both indices had one stride.
TWO_STRIDES = """
target triple = "nvptx64-nvidia-cuda"
define ptx_kernel void @k(ptr %table, ptr %out) {
  %tid = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %words = getelementptr inbounds [4 x i8], ptr %table, i32 %tid
  %at.word = getelementptr inbounds i8, ptr %words, i32 80
  %word = load <4 x i8>, ptr %at.word, align 4
  %bytes = getelementptr inbounds [1 x i8], ptr %table, i32 %tid
  %at.byte = getelementptr inbounds i8, ptr %bytes, i32 82
  %byte = load i8, ptr %at.byte, align 1
  %to.word = getelementptr inbounds [8 x i8], ptr %out, i32 %tid
  store <4 x i8> %word, ptr %to.word, align 4
  %to.byte = getelementptr inbounds i8, ptr %to.word, i32 6
  store i8 %byte, ptr %to.byte
  ret void
}
"""


@pytest.mark.parametrize("level", [0, 2])
def test_one_pointer_indexed_with_two_strides(level):
    table, out = np.arange(256, dtype=np.uint8), np.zeros((32, 8), np.uint8)
    gass.launch(gass.compile(TWO_STRIDES, "sm_90", level), "k", 1, 32, [table, out], 0, "sim")
    assert out[:, :4].ravel().tolist() == list(range(80, 208))
    assert out[:, 6].tolist() == list(range(82, 114))


@pytest.mark.parametrize("operand", ["%x", "1"])
def test_a_subnormal_half_is_flushed_whether_or_not_it_is_constant(operand):
    body = f'%y = call i32 asm "add.ftz.f16x2 $0, $1, $1;", "=r,r"(i32 {operand})'
    assert run_per_lane(body, [1]) == [0]


@pytest.mark.parametrize("bound", [0x7F34, 0xFF34])
@pytest.mark.parametrize("relation", ["olt", "ole", "ogt", "oge"])
def test_a_rounded_bfloat_is_compared_with_a_huge_constant(relation, bound):
    body = f"""%float = bitcast i32 %x to float
    %short = fptrunc float %float to bfloat
    %holds = fcmp {relation} bfloat %short, bitcast (i16 {bound} to bfloat)
    %y = zext i1 %holds to i32"""
    bits = np.uint32([bound - 1, bound, bound + 1]) << 16
    values = bits.view(np.float32)
    expected = getattr(operator, relation[1:])(values, values[1])
    assert run_per_lane(body, bits.tolist()) == expected.tolist()


@pytest.mark.parametrize("on_stack", [0, 1])
def test_a_half_is_added_to_atomically_on_the_stack_or_off_it(on_stack):
    text = """
    target triple = "nvptx64-nvidia-cuda"
    define ptx_kernel void @k(ptr %out, i32 %on_stack) {
      %slot = alloca half, align 4
      %local = icmp ne i32 %on_stack, 0
      %either = select i1 %local, ptr %slot, ptr %out
      %at = call ptr asm "mov.b64 $0, $1;", "=l,l"(ptr %either)
      store half 1.5, ptr %at
      %old = atomicrmw fadd ptr %at, half 2.0 monotonic
      %new = load half, ptr %at
      %second = getelementptr half, ptr %out, i32 1
      store half %old, ptr %out
      store half %new, ptr %second
      ret void
    }"""
    out = np.zeros(2, "f2")
    gass.launch(gass.compile(text, "sm_90"), "k", 1, 1, [out, np.int32(on_stack)], device="sim")
    assert out.tolist() == [1.5, 3.5]
