"""Warp-specialised kernels: the code that they get, and the mistakes that are caught."""

import re

import numpy as np
import pytest

import gass
from gass.cubin.reader import read_cubin
from gass.sim import simulate
from tools.support import hopper, nvidia


def instructions(text, **options):
    module = gass.compile(text, "sm_90a", **options)
    return re.findall(r"\*/ +(?:@\S+ )?(.*?) ;", module.sass), module.kernels["k"]


def highest_register(code):
    return max(int(number) for line in code for number in re.findall(r"\bR(\d+)", line))


def producer_of(code):
    start = next(at for at, line in enumerate(code) if "DEALLOC" in line)
    end = next((at for at, line in enumerate(code) if "TRY_ALLOC" in line and at > start), None)
    return code[start:end]


def run_matmul(text, shared, depth=600):
    hopper.run_matmul(gass.compile(text, "sm_90a"), shared, (128, 256, depth))


@pytest.mark.parametrize("kernel", [hopper.matmul, hopper.attention])
def test_each_role_keeps_within_its_registers_and_no_wait_is_added(kernel):
    text, _ = kernel()
    code, facts = instructions(text)
    assert (facts.registers, facts.spill_bytes) == (168, 0)
    assert highest_register(producer_of(code)) < 22
    waits = [line for line in code if "DEPBAR.LE gsb0, 0x0" in line]
    assert len(waits) == text.count("wgmma.wait_group.sync.aligned 0")
    assert not any(line.startswith(("BSSY", "WARPSYNC", "YIELD")) for line in code)


def test_roles_that_are_chosen_without_a_shuffle():
    text, shared = hopper.matmul()
    text = text.replace("shfl.sync.idx.b32 $0, $1, 0, 31, -1;", "mov.b32 $0, $1;")
    assert not any(line.startswith("BSSY") for line in instructions(text)[0])
    run_matmul(text, shared)


def test_one_thread_copies_without_taking_turns():
    k = hopper.Kernel()
    with k.when(k.int("icmp eq", k.tid, 0)):
        k.wait(k.shared, 0)
        k.store("%a", k.shared, 0)
    code, _ = instructions(k.text(f"{hopper.MAP} %a", 128))
    assert not any(line.startswith("ELECT") for line in code)


def test_the_softmax_stays_between_the_waits():
    code, _ = instructions(hopper.attention()[0])
    start = code.index("WARPGROUP.DEPBAR.LE gsb0, 0x1")
    between = code[start : code.index("WARPGROUP.DEPBAR.LE gsb0, 0x0", start)]
    assert sum(line.startswith("MUFU.EX2") for line in between) == 66
    assert not any(line.startswith("F2FP") for line in between)


def test_one_wait_covers_several_exponentials():
    lines = gass.compile(hopper.attention()[0], "sm_90a").sass.splitlines()
    exponentials = [line for line in lines if "MUFU.EX2" in line]
    assert sum("write=" in line for line in exponentials) < len(exponentials) / 2


@pytest.mark.parametrize("stages", [3, 4])
def test_counters_stay_in_uniform_registers(stages):
    text, shared = hopper.matmul(stages=stages)
    code, _ = instructions(text)
    products = [at for at, line in enumerate(code) if line.startswith("HGMMA")]
    assert stages == 3 or not any("R2UR" in line for line in code[products[0] : products[-1]])
    run_matmul(text, shared)


def crowded(release, claim, count=40, threads=256):
    """Both warp groups hold `count` values from before they change their registers."""
    k = hopper.Kernel()
    slots = [
        k.op(f"getelementptr i32, ptr %data, i32 {k.at(k.tid, at, 256)}") for at in range(count)
    ]
    values = [k.op(f"load volatile i32, ptr {slot}") for slot in slots]
    with k.when(k.int("icmp eq", k.group, 0), leaves=True):
        k.asm(f"setmaxnreg.dec.sync.aligned.u32 {release};")
        k.set([("i32", slot) for slot in slots], values[::-1])
    k.asm(f"setmaxnreg.inc.sync.aligned.u32 {claim};")
    k.set([("i32", slot) for slot in slots], [k.int("add", value, 1) for value in values])
    return k.text("ptr %data", threads)


def run_crowded(cubin, count=40):
    data = np.arange(count * 256, dtype=np.int32).reshape(count, 256)
    expected = np.hstack([data[::-1, :128], data[:, 128:] + 1])
    gass.launch(cubin, "k", 1, 256, [data], device="sim")
    np.testing.assert_array_equal(data, expected)


@pytest.mark.parametrize("opt", [0, 1, 2])
@pytest.mark.parametrize("count", [8, 18, 40])
def test_a_region_that_does_not_fit_spills(opt, count):
    module = gass.compile(crowded(24, 168, count), "sm_90a", opt, max_registers=96)
    assert module.kernels["k"].spill_bytes > 0 or count < 24
    run_crowded(module, count)


@pytest.mark.parametrize(
    ("text", "arch", "message"),
    [
        (crowded(20, 168), "sm_90a", "a multiple of 8 from 24 to 256, not 20"),
        (crowded(104, 168), "sm_90a", "cannot raise 96 registers to 104"),
        (crowded(24, 88), "sm_90a", "cannot lower 96 registers to 88"),
        (crowded(24, 168), "sm_90", "needs sm_90a"),
        (hopper.matmul(registers=(24, 104))[0], "sm_90a", "more than the 104 registers"),
    ],
    ids=["odd", "raise", "lower", "target", "product"],
)
def test_impossible_register_counts_are_refused(text, arch, message):
    with pytest.raises(gass.CompileError, match=message):
        gass.compile(text, arch, max_registers=96)


@pytest.mark.parametrize("bounds", ["", '"nvvm.reqntid"="256"'], ids=["unknown", "above the claim"])
def test_counts_are_ignored_without_a_fitting_one_to_start_from(bounds):
    module = gass.compile(crowded(24, 168).replace('"nvvm.reqntid"="256"', bounds), "sm_90a")
    assert "USETMAXREG" not in module.sass
    run_crowded(module)


def test_the_simulator_notices_an_empty_pool():
    with pytest.raises(gass.LaunchError, match=r"deadlock: .* never release enough registers"):
        run_crowded(gass.compile(crowded(40, 232), "sm_90a", max_registers=96))


def test_registers_that_were_released_cannot_be_used():
    listing = gass.compile(crowded(64, 128), "sm_90a", max_registers=96).sass
    shrunk = listing.replace("DEALLOC.CTAPOOL 0x40", "DEALLOC.CTAPOOL 0x18")
    with pytest.raises(gass.GassError, match="register count"):
        gass.assemble(shrunk)
    image = read_cubin(gass.assemble(listing).cubin)
    code = image.kernels["k"].code
    at = next(at for at in range(0, len(code), 16) if code[at] == 0xC8 and code[at + 4] == 64)
    image.kernels["k"].code = code[: at + 4] + bytes([24]) + code[at + 5 :]
    with pytest.raises(gass.LaunchError, match=r"needs \d+ registers, but the warp has 24"):
        simulate(image, "k", [1], [256], [np.zeros(40 * 256, np.int32)])


def test_a_stage_that_is_released_while_a_product_reads_it():
    with pytest.raises(gass.LaunchError, match=r"UTMALDG.* while a wgmma .* not been waited for"):
        run_matmul(*hopper.matmul(in_flight=2))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[$0], 8;", "[$0], 9;", "deadlock: the phase of the mbarrier"),
        ("[$0], 49152;", "[$0], 49168;", "deadlock: the phase of the mbarrier"),
        ("[$0], 49152;", "[$0], 16384;", r"HGMMA.* before the mbarrier of the bulk copy"),
        ("bar.sync 1, 256", "bar.sync 1, 288", "deadlock: the threads"),
    ],
)
def test_miscounted_barriers(old, new, message):
    text, shared = hopper.matmul()
    assert old in text
    with pytest.raises(gass.LaunchError, match=message):
        run_matmul(text.replace(old, new), shared)


def run_round_trip(text, corner=(0, 0), box=(8, 16), compiler=gass.compile):
    source = np.arange(256, dtype=np.uint32).reshape(16, 16)
    target, seen = np.zeros_like(source), np.zeros(128, np.uint32)
    args = [gass.TensorMap(source, box), gass.TensorMap(target, box), seen, *corner]
    gass.launch(compiler(text, "sm_90a"), "k", 1, 32, args, 1024, "sim")
    np.testing.assert_array_equal(target[:8], source[:8])


def test_a_box_that_is_read_before_the_wait():
    with pytest.raises(gass.LaunchError, match=r"LDS.*read at shared address 0x400 before"):
        run_round_trip(hopper.round_trip(2, 512, waits=False))


def test_a_box_that_is_overwritten_while_it_is_stored():
    overwrite = "st.shared.b32 [1024], 0; cp.async.bulk.wait_group 0;"
    text = hopper.round_trip(2, 512).replace("cp.async.bulk.wait_group 0;", overwrite)
    with pytest.raises(gass.LaunchError, match=r"STS.*while a wgmma or a bulk store"):
        run_round_trip(text)


def test_boxes_that_the_hardware_refuses():
    with pytest.raises(gass.LaunchError, match="starts at element 1 is not aligned"):
        run_round_trip(hopper.round_trip(2, 512), (1, 0))
    with pytest.raises(gass.LaunchError, match="cannot start at -1"):
        run_round_trip(hopper.round_trip(2, 512), (0, -1))
    with pytest.raises(gass.LaunchError, match="has 2 axes, not 1"):
        run_round_trip(hopper.round_trip(1, 512), (0,))


@pytest.mark.parametrize(
    ("array", "box", "swizzle", "message"),
    [
        (np.zeros((8, 12), np.float16), (8, 8), 0, "multiples of 16 bytes"),
        (np.zeros((8, 64), np.float16), (8, 4), 0, "rows are a multiple of 16"),
        (np.zeros((8, 64), np.float16), (8, 64), 64, "cannot have rows of 128"),
        (np.zeros((8, 64), np.float16), (8, 64), 16, "0, 32, 64 or 128"),
        (np.zeros((8, 64), np.float16), (512, 8), 0, "sizes from 1 to 256"),
        (np.zeros((8, 64), np.float16), 8, 0, "tuple of integers"),
        (np.zeros((0, 64), np.float16), (8, 8), 0, "not the shape"),
        ([1, 2], (8,), 0, "a list is not"),
    ],
)
def test_bad_tensor_maps(array, box, swizzle, message):
    with pytest.raises(gass.LaunchError, match=message):
        gass.TensorMap(array, box, swizzle)


INTRINSICS = f"""target triple = "nvptx64-nvidia-cuda"
@tile = internal addrspace(3) global [512 x i8] undef, align 128
@gate = internal addrspace(3) global i64 undef, align 8
define ptx_kernel void @k({hopper.MAP} %a, {hopper.MAP} %b, ptr %seen, i32 %x, i32 %y)
    "nvvm.reqntid"="32" {{
  %tid = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %first = icmp eq i32 %tid, 0
  br i1 %first, label %start, label %done
start:
  %far = addrspacecast ptr %seen to ptr addrspace(1)
  %near = addrspacecast ptr addrspace(3) @tile to ptr addrspace(7)
  call void @llvm.nvvm.prefetch.tensormap.p0(ptr %b)
  call void @llvm.nvvm.mbarrier.init.shared(ptr addrspace(3) @gate, i32 1)
  call void @llvm.nvvm.fence.mbarrier_init.release.cluster()
  call i64 @llvm.nvvm.mbarrier.arrive.expect.tx.scope.cta.space.cta(ptr addrspace(3) @gate, i32 512)
  call void @llvm.nvvm.cp.async.bulk.tensor.g2s.tile.2d(ptr addrspace(7) %near,
    ptr addrspace(3) @gate, ptr %a, i32 %x, i32 %y, i16 0, i64 0, i1 0, i1 0, i32 0)
  br label %wait
wait:
  %full = call i1 @llvm.nvvm.mbarrier.try.wait.parity.scope.cta.space.cta(
    ptr addrspace(3) @gate, i32 0)
  br i1 %full, label %out, label %wait
out:
  call void @llvm.nvvm.cp.async.bulk.shared.cta.to.global(ptr addrspace(1) %far,
    ptr addrspace(3) @tile, i32 512, i64 0, i1 0)
  call void @llvm.nvvm.cp.async.bulk.commit.group()
  call void @llvm.nvvm.cp.async.bulk.wait.group(i32 0)
  call i64 @llvm.nvvm.mbarrier.arrive.expect.tx.scope.cta.space.cta(ptr addrspace(3) @gate, i32 512)
  call void @llvm.nvvm.cp.async.bulk.global.to.shared.cta(ptr addrspace(3) @tile,
    ptr addrspace(3) @gate, ptr addrspace(1) %far, i32 512, i64 0, i1 0)
  br label %again
again:
  %back = call i1 @llvm.nvvm.mbarrier.test.wait.parity.scope.cta.space.cta(
    ptr addrspace(3) @gate, i32 1)
  br i1 %back, label %store, label %again
store:
  call void @llvm.nvvm.cp.async.bulk.tensor.s2g.tile.2d(ptr addrspace(3) @tile, ptr %b,
    i32 %x, i32 %y, i64 0, i1 0)
  call void @llvm.nvvm.cp.async.bulk.commit.group()
  call void @llvm.nvvm.cp.async.bulk.wait.group.read(i32 0)
  br label %done
done:
  ret void
}}
"""


@pytest.mark.parametrize("opt", [0, 2])
def test_intrinsics(opt):
    run_round_trip(INTRINSICS, compiler=lambda text, arch: gass.compile(text, arch, opt))


def test_multicast_is_refused():
    with pytest.raises(gass.CompileError, match="multicast is not supported"):
        gass.compile(INTRINSICS.replace("i1 0, i1 0, i32 0", "i1 1, i1 0, i32 0"), "sm_90a")


@pytest.mark.parametrize("compiler", [gass.compile, nvidia.baseline])
def test_each_lane_may_make_a_copy_of_its_own(compiler):
    k = hopper.Kernel()
    barrier = k.int("add", k.shared, 4096)
    k.initialise([(barrier, 32)])
    k.expect(barrier, 128)
    k.load(k.at(k.shared, k.tid, 128), "%a", barrier, 0, k.int("sub", 31, k.tid))
    k.wait(barrier, 0)
    k.store("%b", k.at(k.shared, k.tid, 128), 0, k.tid)
    k.asm("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;")
    source = np.arange(1024, dtype=np.uint32).reshape(32, 32)
    target = np.zeros_like(source)
    cubin = compiler(k.text(f"{hopper.MAP} %a, {hopper.MAP} %b", 32), "sm_90a")
    gass.launch(
        cubin, "k", 1, 32, [gass.TensorMap(x, (1, 32)) for x in (source, target)], 4104, "sim"
    )
    np.testing.assert_array_equal(target, source[::-1])
