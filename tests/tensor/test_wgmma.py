"""`wgmma`: its types and operands, and what keeps its registers safe while it is in flight."""

import re

import numpy as np
import pytest

import gass
from gass.errors import CompileError
from tests.support import matrices
from tests.support.matrices import BITS, GPU, encoded, names, registers
from tools import corpus

MACHINES = ["sm_90a", GPU]
THREADS = 128
FENCE, COMMIT = "wgmma.fence.sync.aligned;", "wgmma.commit_group.sync.aligned;"
WITH_WGMMA = [case for case in corpus.cases("triton", "sm_90") if case.target("sm_90") == "sm_90a"]
_A_BYTES = 64 * 32
_STRIDES = (128 >> 4) << 16 | (256 >> 4) << 32
"""Blocks of 8 by 16 bytes: the next along K is 128 bytes on, and the next 8 rows 256."""


def wait(groups=0):
    return f"wgmma.wait_group.sync.aligned {groups};"


def _blocks(matrix, type_, transposed):
    blocks = matrix.reshape(-1, 8, 2, matrix.shape[1] // 2).swapaxes(1, 2)
    return encoded(blocks.swapaxes(2, 3) if transposed else blocks, type_).ravel()


def _by_thread(matrix, type_, per_lane=None):
    return np.hstack([registers(rows, type_, per_lane) for rows in np.split(matrix, 4)])


class Problem:
    """A is in r0 to r3, and behind the descriptor w0. B is behind w1, and C in the d registers."""

    def __init__(self, n=16, types="f32.f16.f16", transposed=""):
        self.total, a, b = types.split(".")
        k, rng = 256 // BITS[a], np.random.default_rng(n)
        left, right = matrices.random_matrix(rng, a, 64, k), matrices.random_matrix(rng, b, n, k)
        self.addend, self.product = matrices.random_matrix(rng, "f32", 64, n), left @ right.T
        parts = _blocks(left, a, "a" in transposed), _blocks(right, b, "b" in transposed)
        self.shared = np.concatenate(parts)
        self.factor, self.sums = _by_thread(left, a), _by_thread(self.addend, self.total, 2)
        self.name = f"wgmma.mma_async.sync.aligned.m64n{n}k{k}.{types}"

    def multiply(self, a="w0", rest="1, 1, 1, 0, 0", into=0):
        return f"{self.name} {names('d', len(self.sums), into)}, {a}, w1, {rest};"

    def by_registers(self):
        return self.multiply(names("r", 4), "1, 1, 1, 0")

    def source(self, code):
        count = len(self.sums)
        body = f"""{matrices.fill_shared(len(self.shared), THREADS)}
        fence.proxy.async.shared::cta; bar.sync 0;
        bfe.u32 n, s, 4, 14; cvt.u64.u32 w0, n; or.b64 w0, w0, {_STRIDES};
        add.u64 w1, w0, {_A_BYTES >> 4}; ld.param.u64 y, [p_number]; cvt.u32.u64 n, y;
        {matrices.load_words("r", 4, "factor", THREADS)}
        {matrices.load_words("d", count, "output", THREADS)}
        {code}
        {matrices.store_words("d", count, THREADS)}"""
        return matrices.ptx_kernel("sm_90a", body, ("input", "factor", "output", "number"))

    def check(self, code, machine, expected, number=0, **options):
        if machine == "gpu" and not matrices.arch_of(machine).startswith("sm_90"):
            pytest.skip("needs sm_90")
        output = self.sums.copy()
        args = [self.shared, self.factor, output, np.uint64(number)]
        module = matrices.run(self.source(code), machine, "sm_90a", args, THREADS, **options)
        np.testing.assert_array_equal(output, _by_thread(expected, self.total, 2))
        return module.sass


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("a", ["w0", names("r", 4)])
@pytest.mark.parametrize(
    "n, types, scales",
    [
        (8, "f16.f16.f16", (1, 1)),
        (256, "f32.f16.f16", (-1, 1)),
        (24, "f32.bf16.bf16", (1, -1)),
        (40, "f32.tf32.tf32", (-1, -1)),
        (32, "f32.e4m3.e5m2", (1, 1)),
        (16, "f16.e5m2.e4m3", (-1, 1)),
        (48, "s32.s8.u8", ()),
        (8, "s32.u8.s8", ()),
    ],
)
def test_types(machine, a, n, types, scales):
    problem = Problem(n, types)
    transposes = [0] * (1 + (a == "w0")) if types.endswith("f16") else []
    multiply = problem.multiply(a, ", ".join(map(str, [1, *scales, *transposes])))
    expected = problem.addend + int(np.prod(scales)) * problem.product
    problem.check(FENCE + multiply + COMMIT + wait(), machine, expected)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("transposed, flags", [("a", "1, 0"), ("b", "0, 1"), ("ab", "1, 1")])
def test_transposes(machine, transposed, flags):
    problem = Problem(transposed=transposed)
    code = FENCE + problem.multiply(rest=f"0, 1, 1, {flags}") + COMMIT + wait()
    problem.check(code, machine, problem.product)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("opt", [0, 2])
def test_a_loop_that_starts_afresh_and_commits_after_its_end(machine, opt):
    problem = Problem()
    code = f"""mov.u32 i, 0; {FENCE}
    AGAIN: setp.ne.u32 p, i, 0; {problem.multiply(rest="p, 1, 1, 0, 0")}
    add.u32 i, i, 1; setp.lt.u32 q, i, n; @q bra AGAIN; {COMMIT} {wait()}"""
    sass = problem.check(code, machine, 3 * problem.product, 3, opt=opt)
    assert sass.count("WARPGROUP.DEPBAR") == 1


@pytest.mark.parametrize("machine", MACHINES)
def test_a_factor_in_flight_round_a_loop_keeps_its_registers(machine):
    problem = Problem()
    busywork = " ".join(f"ld.volatile.shared.b32 r{n}, [s];" for n in range(10, 50))
    code = f"""mov.u32 i, 0;
    AGAIN: {wait()} {matrices.load_words("r", 4, "factor", THREADS).replace("ld", "ld.volatile")}
    {FENCE} {problem.by_registers()} {COMMIT} {busywork}
    add.u32 i, i, 1; setp.lt.u32 q, i, n; @q bra AGAIN; {wait()}"""
    sass = problem.check(code, machine, problem.addend + 4 * problem.product, 4)
    assert sass.count("WARPGROUP.DEPBAR") == 2


@pytest.mark.parametrize("machine", MACHINES)
def test_results_that_nobody_wants_keep_their_registers(machine):
    problem = Problem()
    spare = problem.multiply(rest="0, 1, 1, 0, 0", into=100)
    busywork = " ".join(f"ld.volatile.shared.b32 r{n}, [s];" for n in range(10, 50))
    code = FENCE + spare + problem.multiply() + COMMIT + busywork + wait()
    sass = problem.check(code, machine, problem.addend + problem.product)
    assert sass.count("WARPGROUP.DEPBAR") == 1


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("opt", [0, 2])
def test_spilling_an_accumulator_waits_for_it_first(machine, opt):
    problem, extras = Problem(64), range(10, 60)
    loads = " ".join(f"ld.volatile.global.b32 r{n}, [input];" for n in extras)
    stores = " ".join(f"st.volatile.global.b32 [input], r{n};" for n in extras)
    code = FENCE + problem.multiply() + COMMIT + loads + stores + wait()
    sass = problem.check(code, machine, problem.addend + problem.product, opt=opt, max_registers=64)
    assert "STL" in sass and sass.count("WARPGROUP.DEPBAR") == 2


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("number", [0, 1])
def test_under_a_branch_that_is_not_known_to_be_uniform(machine, number):
    problem = Problem()
    code = f"""shr.u32 i, t, 7; setp.eq.u32 q, i, n; @q bra SKIP;
    {FENCE} {problem.multiply()} {problem.by_registers()} {COMMIT} {wait()} SKIP:"""
    problem.check(code, machine, problem.addend + 2 * number * problem.product, number)


def test_registers_are_where_ptxas_would_put_them():
    problem = Problem(8)
    code = FENCE + problem.by_registers() + COMMIT + wait()
    sass = gass.compile(problem.source(code), "sm_90a").sass
    assert min(map(int, re.search(r"HGMMA\S* R(\d+), R(\d+)", sass).groups())) >= 24


def test_a_shape_that_the_type_lacks_is_refused():
    problem = Problem(40, "s32.s8.s8")
    with pytest.raises(CompileError, match=r"has no wgmma\.m64n40k32"):
        gass.compile(problem.source(problem.multiply(rest="1")), "sm_90a")


@pytest.mark.parametrize("case", WITH_WGMMA, ids=str)
def test_triton_kernels_gain_no_waits_or_fences(case):
    text = case.ir("sm_90").read_text()
    sass = gass.compile(text, "sm_90a", fmad=True).sass
    assert sass.count("WARPGROUP.DEPBAR") == text.count("wgmma.wait_group")
    assert sass.count("WARPGROUP.ARRIVE") == text.count("call void @llvm.nvvm.wgmma.fence")
