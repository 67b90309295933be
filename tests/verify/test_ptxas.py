"""The verifier and the timing tables against code that gass did not make."""

import random
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pytest

from gass.cubin.reader import read_cubin
from gass.isa.instruction import INSTRUCTION_BYTES
from gass.isa.target import target_named
from gass.isa.timing import timing_for
from gass.verify import verify
from gass.verify.program import DecodedKernel
from tools.corpus import case
from tools.mine_latencies import least_distances, ptxas_images, tabled
from tools.mutants import AIMED, mutants, patched
from tools.support.nvidia import baseline_of, ptxas

ARCHES = ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90")
RANDOM_KERNELS = 80

# Read-after-write distances as Mesa's NAK publishes them (sm75_ and sm80_instr_latencies.rs), for
# the pairs that ptxas's code does not bring as close as they may be. By register file and writers:
# the figure for most readers, then the exceptions.
_NAK_UNIFORM = {
    "UR uniform": "6 uniform=4 umov,voteu=7 xu,memory,fp64=9 branch=10 uldc=12",
    "UR uldc,umov,voteu": "2 branch=3 uldc=5",
    "UP uniform": "11 uniform=4 alu=6 branch=9",
}
_NAK_TURING = _NAK_UNIFORM | {
    "R alu,vote": "6 alu,vote=4 fma,lo,wide=5 hi=3 mma0=8",
    "R fma": "6 alu,vote=5 fma,lo,wide=4 hi=2 mma0=8",
    "R lo": "6 alu,vote=3 fma,lo,hi=2 wide=4 mma0=8",
    "R hi": "6 alu,vote=5 fma=4 lo,hi=2 mma0=8",
    "R cs2r": "6 hi=4 mma0=8",
    "R half,hset,hwide": "8 half,hset,hwide,hi=6",
    "R fp64": "9 fp64=8 hi=7",
    "R mma0": "10 hi=8",
    "R mma1": "14 hi=12",
    "P alu,vote": "12 alu=4 fma,wide=5",
    "P fma,wide": "12 alu=5 fma,wide=4",
    "P hset": "14 alu,fma,wide=8 hset=6",
    "P fp64": "15 alu,fma,wide=9 fp64=8",
}
_COMMON = "fp64=6 mma0,mma1,mma2,wgmma=7 xu,r2ur,branch=4"
_NAK_AMPERE = _NAK_UNIFORM | {
    "R alu,vote": f"5 alu,vote=4 hi=3 {_COMMON}",
    "R fma": f"5 fma,lo,wide=4 hi=2 {_COMMON}",
    "R lo": f"3 fma,lo,hi=2 wide=4 memory=5 {_COMMON}",
    "R hi": f"5 fma,lo=4 hi=2 wide=6 {_COMMON}",
    "R cs2r": f"6 hi=4 memory=5 {_COMMON}",
    "R half": f"5 half=4 hi=3 {_COMMON}",
    "R hset": f"5 hset=4 hi=3 {_COMMON}",
    "R hwide": f"5 hi=3 {_COMMON}",
    "R fp64": "10 hi=8 mma0,mma1,mma2=11 fp64,xu,r2ur,branch=6 memory=7",
    "R mma0": "13 hi,xu,r2ur=11 mma0,mma1,mma2=14 memory=12",
    "R mma1": "16 hi,xu,r2ur=14 memory=15",
    "R mma2": "24 hi,xu,r2ur=22 memory=23",
    "P alu,vote": "13 alu=4 fma,wide=5",
    "P fma,wide": "13 alu=5 fma,wide=4",
    "P hset": "13 alu,fma,wide=5",
    "P fp64": "14 alu,fma,wide,fp64=6",
}

# With A in registers, ptxas brings a warpgroup's wgmmas closer than any in the corpus.
_WGMMA = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {c0,c1,c2,c3}, {a0,a1,a2,a3}"
CHAINED_WGMMAS = f""".version 8.7 .target sm_90a .address_size 64
.entry k(.param .b64 out, .param .b64 tile) {{
    .reg .b32 a<4>, c<4>; .reg .b64 at, d;
    ld.param.b64 at, [out]; ld.param.b64 d, [tile];
    ld.global.v4.b32 {{a0,a1,a2,a3}}, [at]; ld.global.v4.b32 {{c0,c1,c2,c3}}, [at+16];
    wgmma.fence.sync.aligned; {_WGMMA}, d, 1,1,1,0; {_WGMMA}, d, 1,1,-1,0;
    wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
    st.global.v4.b32 [at], {{c0,c1,c2,c3}}; ret;
}}"""


def published(arch, file, writer, reader):
    if (arch, file, writer, reader) == ("sm_90", "R", "fp64", "fp64"):
        return None  # Ampere's figure is too short on an H100
    for heading, row in (_NAK_TURING if arch == "sm_75" else _NAK_AMPERE).items():
        if heading.split()[0] == file and writer in heading.split()[1].split(","):
            usual, *exceptions = (cell.split("=") for cell in row.split())
            found = [figure for readers, figure in exceptions if reader in readers.split(",")]
            return int((found or usual)[0])
    return None


@pytest.mark.parametrize("arch", ARCHES)
def test_ptxas_code_is_clean(arch):
    images = ptxas_images(arch, RANDOM_KERNELS)
    assert len(images) > 30
    assert [str(hazard) for image in images for hazard in verify(image)] == []


@pytest.mark.parametrize("name", ["calls", "wide_ints", "interpreter", "warp_partial"])
@pytest.mark.parametrize("arch", ["sm_86", "sm_90"])
def test_every_instruction_but_the_padding_is_reached(name, arch):
    image = read_cubin(baseline_of(case(name), arch))
    program = DecodedKernel(image.kernels[case(name).kernel], image.target)
    reached = set(program.reachable())
    left = [x.op for i, x in enumerate(program.instrs) if i not in reached and x.op != "NOP"]
    assert left == ["BRA"]


@pytest.mark.parametrize("arch", ARCHES)
def test_no_latency_is_below_ptxas_or_a_published_figure(arch):
    units = timing_for(target_named(arch)).units.values()
    scoreboarded = {"xu", "memory", "branch"} | {
        u.kind for u in units if u.name == "r2ur" and u.variable
    }
    chained = [read_cubin(ptxas(CHAINED_WGMMAS, "sm_90a", "-O3"))] if arch == "sm_90" else []
    mined = least_distances([*ptxas_images(arch, RANDOM_KERNELS), *chained], ["raw"])
    mined = {pair: least for pair, least in mined.items() if pair[2] not in scoreboarded}
    floors = {
        pair: min(least, published(arch, *pair[1:]) or least) for pair, least in mined.items()
    }
    assert len(floors) > 120
    assert {pair: floor for pair, floor in floors.items() if tabled(arch, *pair) < floor} == {}


MUTATED = (
    *("barrier_join", "bitonic_sort", "diamonds", "drifting_lanes", "histogram", "interpreter"),
    *("mandelbrot", "prefix_scan", "reduce_shuffle", "spmv_csr", "stencil7", "transpose"),
)


@pytest.mark.parametrize("arch", ["sm_86", "sm_90"])
def test_aimed_mutants_are_rejected(arch):
    seen = Counter()
    for each in map(case, MUTATED):
        image = read_cubin(baseline_of(each, arch))
        kernel = image.kernels[each.kernel]
        program = DecodedKernel(kernel, image.target)
        taken = Counter()
        for mutant in mutants(program, AIMED * 2, random.Random(each.name)):
            path = mutant.path
            backward = any(b <= a for a, b in pairwise(path))
            crosses = not program.blocks.keys().isdisjoint(path[1:])
            where = "back edge" if backward else "across blocks" if crosses else "in a block"
            taken[mutant.kind, where] += 1
            if taken[mutant.kind, where] > 4:
                continue
            seen.update((mutant.kind, where, "all"))
            changed = replace(kernel, code=patched(kernel.code, mutant.words(program)))
            victims = {h.consumer.address for h in verify(replace(image, kernels={"k": changed}))}
            assert path[-1] * INSTRUCTION_BYTES in victims, (each, mutant)
    assert seen["all"] > 200
    kinds = ("stall", "predicate", "wait", "overwrite", "reuse", "across blocks", "back edge")
    assert min(seen[kind] for kind in kinds) >= 5, seen
