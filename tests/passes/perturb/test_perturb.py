"""Every move leaves correct code, and the search finds what the model can see."""

from functools import cache, partial
from random import Random

import pytest

import gass
from gass.cubin.reader import read_cubin
from gass.isa.codec import codec_for
from gass.passes.perturb import moves
from gass.passes.perturb.anneal import Annealer, refine_function
from gass.passes.perturb.cost import WindowCost, kernel_cost
from gass.passes.perturb.window import open_window
from gass.plugin import works_on
from gass.tune.code import KernelCode
from tests.support.tuning import SERIAL, cubin_of
from tests.test_corpus import built, check
from tools import corpus
from tools.support import nvidia


def instrs_of(cubin, kernel="k"):
    image = read_cubin(cubin)
    return codec_for(image.target).decode_all(image.kernels[kernel].code)


def refined(text, seed=0, move_set="all"):
    code = KernelCode(cubin_of(text), "k")
    list(Annealer(code.listing, Random(seed), move_set).sweep())
    return code.take()


def scrambled(cubin, kernel, walks):
    """At a temperature where every move is accepted, and in cold code as much as in hot."""
    code = KernelCode(cubin, kernel)
    annealer = Annealer(code.listing, Random(0))
    annealer.windows = code.listing.windows
    annealer.weights = list(map(len, annealer.windows))
    for _ in range(walks):
        annealer.wander(20, 1e9)
    return code.take()


@pytest.mark.parametrize(
    ("name", "arch", "compiler"),
    [
        ("sgemm_64x64", "sm_86", "ptxas"),
        ("calls", "sm_90", "ptxas"),
        ("interpreter", "sm_90", "ptxas"),
        ("reduce_shuffle", "sm_75", "ptxas"),
        ("triton_matmul_int8", "sm_90", "ptxas"),
        ("dgemm_tiled", "sm_86", "gass"),
        ("spmv_csr", "sm_90", "gass"),
        ("hgemm_mma", "sm_90", "gass"),
    ],
)
def test_any_walk_leaves_correct_code(name, arch, compiler):
    case = corpus.case(name)
    cubin = nvidia.baseline_of(case, arch) if compiler == "ptxas" else built(case, arch).cubin
    changed = scrambled(cubin, case.kernel, 12)
    assert changed is not None, "the verifier found a hazard"
    assert changed != cubin
    check(case, arch, changed)


def test_loads_come_to_overlap():
    ops = [instr.op for instr in instrs_of(refined(SERIAL))]
    assert ops.index("FMUL") > max(at for at, op in enumerate(ops) if op == "LDG")


def test_sips_moves_do_as_much_for_loads():
    before, after = (
        kernel_cost(KernelCode(cubin, "k").listing)
        for cubin in (cubin_of(SERIAL), refined(SERIAL, move_set="sip"))
    )
    assert after < 0.6 * before


def test_a_seed_repeats_the_search():
    assert refined(SERIAL, 5) == refined(SERIAL, 5) != cubin_of(SERIAL)


def conflicts(cubin):
    listing = KernelCode(cubin, "k").listing
    (span,) = listing.windows
    window = open_window(listing, span)
    return WindowCost(listing, span).bank_conflicts(window.nodes, window.controls)[1]


def test_multiply_adds_are_ordered_for_reuse():
    pairs = [(0, 4), (2, 6), (0, 6), (2, 4)] * 3
    lines = [f"FFMA R{8 + 2 * at}, R{a}, R{b}, RZ" for at, (a, b) in enumerate(pairs[:10])]
    text = "\n".join([*lines, "EXIT"])
    assert conflicts(refined(text)) < conflicts(cubin_of(text))


@cache
def outcomes(text, move):
    """The code that one move can make of a window, over many tries."""
    listing = KernelCode(cubin_of(text), "k").listing
    window = open_window(listing, listing.windows[0])
    state, random = moves.realise(window, window.as_it_stands()), Random(0)
    return [found for _ in range(60) if (found := move(state, random))]


def test_renaming_takes_a_dead_register_of_the_other_bank():
    text = "MOV R3, R10\nMOV R5, R3\nFADD R2, R10, R10\nFFMA R4, R2, R6, R8\nSTS [R5], R4\nEXIT"
    renamed = outcomes(text, moves.rename_across_banks)
    sums = {(str(s.nodes[2].instr.defs[0]), str(s.nodes[3].instr.srcs[0])) for s in renamed}
    assert sums - {("R2", "R2")} == {("R3", "R3")}


def test_renaming_leaves_a_register_that_a_store_may_still_read():
    text = "MOV R3, R10\nSTS [RZ], R3\nFADD R2, R10, R10\nFFMA R4, R2, R6, R8\nSTS [RZ], R4\nEXIT"
    assert not outcomes(text, moves.rename_across_banks)


def test_a_scoreboard_changes_together_with_its_wait():
    text = "LDS R2, [RZ]\nFADD R3, R2, R2\nEXIT"
    found = [state.controls for state in outcomes(text, moves.reassign_scoreboard)]
    assert {load.write for load, _ in found} == set(range(6))
    assert all(add.wait == 1 << load.write for load, add in found)


def test_a_yield_takes_the_reuse_flag_away():
    text = "FFMA R8, R0, R2, R4\nFFMA R9, R0, R3, R5\nEXIT"
    first = {(s.controls[0].yields, s.controls[0].reuse) for s in outcomes(text, moves.flip_yield)}
    assert first == {(True, 0), (False, 1)}


def test_memory_accesses_stay_in_order():
    text = "STS [R0], R1\nMOV R6, R7\nLDS R2, [R3]\nMOV R8, R7\nSTS [R4], R5\nEXIT"
    found = outcomes(text, moves.shift_one) + outcomes(text, moves.shift_group)
    orders = {tuple(n for n in state.plan.order if n % 2 == 0) for state in found}
    assert orders == {(0, 2, 4)}


def test_warpgroup_instructions_and_their_registers_stay():
    case = corpus.case("triton_gemm_leaky_relu")
    cubin = nvidia.baseline_of(case, "sm_90")
    codec = codec_for(read_cubin(cubin).target)
    fixed = [
        [(at, codec.encode(x)) for at, x in enumerate(code) if x.op in ("HGMMA", "WARPGROUP")]
        for code in (instrs_of(c, case.kernel) for c in (cubin, scrambled(cubin, case.kernel, 10)))
    ]
    assert fixed[0] and fixed[0] == fixed[1]


@pytest.mark.parametrize("name", ["saxpy", "mandelbrot", "reduce_shuffle"])
def test_the_highest_level_is_correct_and_repeatable(name):
    case = corpus.case(name)
    module = built(case, "sm_90", 3)
    check(case, "sm_90", module)
    assert module.cubin == gass.compile(case.ir("sm_90"), "sm_90", 3).cubin


def test_only_the_highest_level_searches():
    assert [opt for opt in range(4) if "perturb" in gass.Pipeline(opt).names()] == [3]


def test_the_pass_improves_unscheduled_code():
    case, pipeline = corpus.case("stencil7"), gass.Pipeline(0)
    plain = gass.compile(case.ir("sm_90"), "sm_90", 0).cubin
    search = works_on("physical", "search")(partial(refine_function, work=40_000))
    pipeline.insert(search, after="link-returns")
    module = gass.compile(case.ir("sm_90"), "sm_90", 0, pipeline)
    check(case, "sm_90", module)
    before, after = (kernel_cost(KernelCode(c, case.kernel).listing) for c in (plain, module.cubin))
    assert after < before
