"""Arithmetic on pairs of half-precision or bfloat16 numbers."""

from gass.isa.fields import Choice, always, choice, flag
from gass.isa.form import Form
from gass.isa.forms.common import FA, FB, FLOAT_TEST, FTZ, FTZ_OR_FMZ, PP, PU, PV, RC, SAT, A, D
from gass.isa.forms.floating import NAN_RULES
from gass.isa.operands import PT

# A source can supply one of its halves to both lanes.
HALVES = "- ? H0_H0 H1_H1"
HA = FA(select=choice(74, HALVES))
HB = FB(select=choice(60, HALVES), second=RC(neg=84, abs=83, select=choice(81, HALVES)))
# HFMA2.MMA runs on the tensor pipe, and cannot select halves.
MMA_B = FB(second=RC(neg=84, abs=83))

RELU = always("RELU", 79)
COMBINE = choice(69, "AND OR XOR")


def _rows(style: str, kind: Choice, test_kind: Choice, since: int, all_since: int) -> list[Form]:
    """The forms for one type. Those other than HFMA2 and HMNMX2 exist from `all_since`."""
    b, mma_b = HB(style=style), MMA_B(style=style)
    c, mma_c = b(letter="C", at=64), mma_b(letter="C", at=64)
    addend = c(at=32)
    mma = [always("MMA"), kind, FTZ_OR_FMZ]
    test = [FLOAT_TEST, FTZ, COMBINE]
    # fmt: off
    return [
        Form("HADD2",  0x030, [kind, FTZ, SAT],          [D], [HA, addend], since=all_since),
        Form("HMUL2",  0x032, [kind, FTZ_OR_FMZ, SAT],   [D], [HA, b], since=all_since),
        Form("HFMA2",  0x031, [kind, FTZ_OR_FMZ, SAT],   [D], [HA, b, c], since=since),
        Form("HFMA2",  0x031, [kind, FTZ_OR_FMZ, RELU],  [D], [HA, b, c], {PP: PT}, since=80),
        Form("HFMA2",  0x035, [*mma, SAT],  [D], [FA, mma_b, mma_c], since=80),
        Form("HFMA2",  0x035, [*mma, RELU], [D], [FA, mma_b, mma_c], {PP: PT}, since=80),
        Form("HMNMX2", 0x040, [kind, FTZ, *NAN_RULES],   [D], [HA, b, PP], since=80),
        Form("HSET2",  0x033, [test_kind, flag("BF", 71), *test], [D], [HA, addend, PP],
             since=all_since),
        Form("HSETP2", 0x034, [test_kind, FLOAT_TEST, flag("H_AND", 71), FTZ, COMBINE], [PU, PV],
             [HA, addend, PP], since=all_since),
    ]
    # fmt: on


FORMS = [
    *_rows("f16x2", always(""), always(""), since=0, all_since=0),
    *_rows("bf16x2", always("BF16_V2", 85), always("BF16_V2", 65), since=80, all_since=90),
    # The sum of two halves as one single-precision number: the way to widen a half.
    Form("HADD2", 0x030, [always("F32", 78), FTZ, SAT], [D], [HA, HB(letter="C", style="f16x2")]),
]
