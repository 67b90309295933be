"""The evaluator of PTX, against answers that were worked out in other ways."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest

from tools.fuzz.campaign import check_seeds
from tools.fuzz.program import REGION, ROW, IllFormedError, Node, Program, sequence
from tools.fuzz.ptx import oracle, spell
from tools.fuzz.ptx.meanings import meaning
from tools.support.values import operands

LOOP = "and.b32 %r1, %lane, 1; L:; {}; sub.s32 %r1, %r1, 1; setp.eq.s32 %p1, %r1, 0; @%p1 bra L"
"""Odd lanes go round twice."""
BALLOT = "vote.sync.ballot.b32 %r0, %yes, -1"


def results(code):
    """What each lane of a warp has in %r0."""
    kernel = Node(f".entry k0; {code}; st.global.u32 [%own+{REGION}], %r0; ret")
    program = Program(0, sequence(kernel), {}, False, None, 32, 32)
    (out,) = oracle.expected([program], spell.module([program], "sm_90"))
    return out.view("<u4")[REGION // 4 :: ROW // 4][:32].tolist()


def test_lanes_that_have_left_a_loop_meet_those_still_in_it():
    code = LOOP.format("vote.sync.ballot.b32 %r2, !%yes, -1") + f"; {BALLOT}"
    assert results(code) == [0x55555555, 0xAAAAAAAA] * 16


@pytest.mark.parametrize(
    "code",
    [
        LOOP.format(BALLOT) + "; vote.sync.any.pred %p0, %yes, -1",
        LOOP.format("bar.sync 0") + "; bar.sync 0",
        LOOP.format("shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1"),
        "ld.const.u32 %r0, [%const+64]",
        "AGAIN:; bra AGAIN",
    ],
    ids=["unlike votes", "unaligned barrier", "exited source", "out of bounds", "endless"],
)
def test_a_kernel_with_no_defined_result_gets_none(code):
    with pytest.raises(IllFormedError):
        results(code)


@pytest.mark.parametrize("op", ["add", "sub", "mul", "div"])
@pytest.mark.parametrize("bits", [16, 32, 64])
def test_each_rounding_picks_the_right_neighbour_of_the_exact_result(op, bits):
    def decode(raw):
        return np.array(raw, f"u{bits // 8}").view(f"f{bits // 8}")[()]

    function = getattr(operator, op.replace("div", "truediv"))
    for row in operands([f"f{bits}"] * 2, 200):
        got = {m: decode(meaning(f"{op}.r{m}.f{bits}").compute(*row)) for m in "nzmp"}
        a, b = map(decode, row)
        with np.errstate(all="ignore"):
            assert repr(got["n"]) == repr(function(a, b))
            if not all(map(math.isfinite, (a, b, got["m"], got["p"]))):
                continue
            exact = function(Fraction(float(a)), Fraction(float(b)))
            assert float(got["m"]) <= exact <= float(got["p"])
            assert got["p"] == (
                got["m"] if float(got["m"]) == exact else np.nextafter(got["m"], got["p"])
            )
        assert got["z"] == min(got["m"], got["p"], key=abs)


def test_ptxas_agrees_with_it():
    outcome = check_seeds(range(60, 80), "sm_90", language="ptx", compiler="ptxas")
    assert not outcome.failures and outcome.coverage.kernels["simulated"] == 20
