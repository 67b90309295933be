"""Loads, stores and atomics, in every space and at every type, through the whole compiler."""

import random

import numpy as np
import pytest

from gass.ir.floats import FORMATS
from gass.ir.generic import bit_width
from tests.support import semantics
from tests.support.generic import updated
from tests.support.sweep import MACHINES, Check, lanes, llvm, run, sweep
from tools.support.values import operands

pytestmark = pytest.mark.parametrize("machine", MACHINES)

# Each thread has 32 bytes in each space, at %p. Volatile accesses keep them in memory, and a
# pointer that comes back from memory could be in any space.
PRELUDE = """
@shared = internal addrspace(3) global [32 x [32 x i8]] undef, align 16
@global = internal addrspace(1) global [256 x [32 x i8]] undef, align 16
"""
_THREAD = """%lane = call i32 @llvm.nvvm.read.ptx.sreg.tid.x();
    %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x();
    %first = shl i32 %block, 5; %thread = add i32 %first, %lane;"""
_HOMES = {
    "shared": """%own = getelementptr [32 x i8], ptr addrspace(3) @shared, i32 %lane;
        %home = addrspacecast ptr addrspace(3) %own to ptr;""",
    "global": """%own = getelementptr [32 x i8], ptr addrspace(1) @global, i32 %thread;
        %home = addrspacecast ptr addrspace(1) %own to ptr;""",
    "local": "%home = alloca [32 x i8], align 16;",
}
_HIDDEN = (
    "%cell = alloca ptr; store volatile ptr %home, ptr %cell; %base = load volatile ptr, ptr %cell;"
)
PLACES = [*_HOMES, "generic-shared", "generic-global"]

INTEGER_ATOMICS = {
    name: name for name in ("xchg", "add", "sub", "and", "nand", "or", "xor", "umin")
}
INTEGER_ATOMICS |= {"max": "smax", "min": "smin", "umax": "umax", "uinc_wrap": "inc"}
INTEGER_ATOMICS |= {"udec_wrap": "dec", "usub_cond": "usub_cond", "usub_sat": "usub_sat"}
FLOAT_ATOMICS = {name: name for name in ("xchg", "fadd", "fsub", "fmin", "fmax", "fmaximum")}


def _pointer(place, offset):
    base = _HIDDEN if "generic" in place else "%base = bitcast ptr %home to ptr;"
    home = _HOMES[place.removeprefix("generic-")]
    return f"{_THREAD} {home} {base} %p = getelementptr i8, ptr %base, i32 {offset};"


@pytest.mark.parametrize("place", PLACES[:-1])
def test_accesses_of_every_shape_and_alignment(machine, place):
    checks = []
    for type_ in ["i1", "i8", "i16", "i24", "f16", "f32", "i64", "i128", "3*i8", "8*f16", "3*f32"]:
        bits = lanes(type_)[0] * bit_width(lanes(type_)[1])
        for align in (1, 4) if bits > 16 else (1, 2):
            start, t, mask = _pointer(place, 0), llvm(type_), (1 << bits) - 1
            start += f"""%q = getelementptr i8, ptr %p, i32 {align};
                store volatile i128 %a, ptr %p, align 16;"""
            if bits + 8 * align > 128:
                start += "%r = getelementptr i8, ptr %p, i32 16; store volatile i32 0, ptr %r;"
            value = f"%n = trunc i128 %b to i{bits}" if bits < 128 else "%n = or i128 %b, 0"
            store = f"""{start} {value}; %v = bitcast i{bits} %n to {t};
                store volatile {t} %v, ptr %q, align {align};"""

            def stored(a, b, mask=mask, at=8 * align):
                return a & ~(mask << at) | (b & mask) << at

            if bits % 8:  # the rest of the byte is unspecified
                checks.append(Check(f"{store} load volatile i1, ptr %q", type_, lambda a, b: b))
                continue
            checks.append(Check(f"{store} load volatile i128, ptr %p, align 16", "i128", stored))
            load = f"{start} load volatile {t}, ptr %q, align {align}"
            checks.append(Check(load, type_, lambda a, b, at=8 * align: a >> at))
    rng = random.Random(0)
    rows = [(rng.getrandbits(128), rng.getrandbits(128)) for _ in range(32)]
    sweep(machine, ["i128"] * 2, rows, checks, prelude=PRELUDE)


def _is_subnormal(type_, raw):
    return 0 < FORMATS[type_].magnitude(raw) < FORMATS[type_].least_normal


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("type_", ["i8", "i32", "i64", "f16", "f32", "f64"])
def test_uncontended_atomics(machine, type_, place):
    """Each check gives the old value and, above it, the new one."""
    t, bits = llvm(type_), bit_width(type_)
    start = f"{_pointer(place, bits // 8)} store volatile {t} %a, ptr %p;"
    end = f"""%new = load volatile {t}, ptr %p;
        %half = insertelement <2 x {t}> poison, {t} %old, i32 0;
        insertelement <2 x {t}> %half, {t} %new, i32 1"""
    names = [*(FLOAT_ATOMICS if type_ in FORMATS else INTEGER_ATOMICS).items()]
    if bits <= 16 or place not in ("shared", "global"):  # these share one path: a few will do
        names = names[PLACES.index(place) :: len(PLACES)]
    checks = []
    for name, operation in names:

        def oracle(a, b, operation=operation):
            new = updated(operation, type_, a, b)
            if type_ == "f32" and any(_is_subnormal(type_, x) for x in (a, b, new)):
                return None  # the hardware's atomic addition flushes them
            if operation in ("fmin", "fmax") and not FORMATS[type_].magnitude(a | b):
                return None  # either zero will do
            return a | new << bits

        code = f"{start} %old = atomicrmw volatile {name} ptr %p, {t} %b monotonic; {end}"
        checks.append(Check(code, f"2*{type_}", oracle))
    if type_ not in FORMATS:
        swap = f"""%pair = cmpxchg volatile ptr %p, {t} %b, {t} 5 acq_rel monotonic;
            %old = extractvalue {{{t}, i1}} %pair, 0;"""
        checks.append(
            Check(
                f"{start} {swap} {end}", f"2*{type_}", lambda a, b: a | (5 if a == b else a) << bits
            )
        )
    sweep(machine, [type_] * 2, operands([type_] * 2, 64), checks, prelude=PRELUDE)


@pytest.mark.parametrize("space", [1, 3])
@pytest.mark.parametrize("type_", ["i8", "i64", "f16", "f32", "f64"])
def test_contended_additions_all_count(machine, type_, space):
    """64 threads add 1 to two neighbours. Each sees a different old value."""
    t, is_float = llvm(type_), type_ in FORMATS
    add, one = ("fadd", "1.0") if is_float else ("add", "1")
    source = f"""target triple = "nvptx64-nvidia-cuda"
    @counters = internal addrspace({space}) global [4 x {t}] undef, align 16
    define ptx_kernel void @sweep(ptr %out) {{
        %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
        %side = and i32 %thread, 1
        %p = getelementptr {t}, ptr addrspace({space}) @counters, i32 %side
        store {t} zeroinitializer, ptr addrspace({space}) %p
        call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
        %old = atomicrmw {add} ptr addrspace({space}) %p, {t} {one} monotonic
        %q = getelementptr i64, ptr %out, i32 %thread
        store {t} %old, ptr %q
        ret void
    }}"""
    out = np.zeros(64, "u8")
    run(machine, source, 64, out, block=64)
    counts = [semantics.nearest(FORMATS[type_], n) if is_float else n for n in range(32)]
    assert sorted(out[::2].tolist()) == sorted(out[1::2].tolist()) == counts
