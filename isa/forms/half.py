"""Arithmetic on pairs of half-precision or bfloat16 numbers."""

from gass.isa.fields import Choice, always, choice, flag
from gass.isa.form import LAST, Form
from gass.isa.forms.common import (
    FA,
    FB,
    FLOAT_TEST,
    FTZ,
    FTZ_OR_FMZ,
    PP,
    PU,
    PV,
    RC,
    SAT,
    D,
    between,
)
from gass.isa.forms.floating import NAN_RULES
from gass.isa.operands import PT

# A source can supply one of its halves to both lanes.
HALVES = "- ? H0_H0 H1_H1"
HA = FA(select=choice(74, HALVES))
HB = FB(select=choice(60, HALVES), second=RC(neg=84, abs=83, select=choice(81, HALVES)))
# HFMA2.MMA runs on the tensor pipe, and cannot select halves.
MMA_B = FB(second=RC(neg=84, abs=83))
# On sm_75, HADD2 can also round a single-precision source, which is the way to narrow one.
NARROWING = "- F32 H0_H0 H1_H1"
HA_75 = FA(select=choice(74, NARROWING))
ADDEND_75 = FB(letter="C", style="f16x2", select=choice(60, NARROWING))
THIRD = RC(slot=4, neg=84, abs=83, select=choice(76, HALVES))

RELU = always("RELU", 79)
FLUSH = FTZ_OR_FMZ | Choice({"OOB@90": 1 << 76 | 1 << 80})
WIDEN = [always("F32", 78), FTZ, SAT]
UNWIDENED = FA(abs=None, slot=0)
COMBINE = choice(69, "AND OR XOR")
TEST = [FLOAT_TEST, FTZ, COMBINE]
PAIR_TEST = [FLOAT_TEST, flag("H_AND", 71), FTZ, COMBINE]


def _rows(style: str, kind: Choice, test_kind: Choice, since: int) -> list[Form]:
    """The forms for one type. Only HFMA2 and HMNMX2 can be older than `since`."""
    b, mma_b = HB(style=style), MMA_B(style=style)
    c, mma_c = b(letter="C", at=64), mma_b(letter="C", at=64)
    addend = c(at=32)
    mma, mma_srcs = [always("MMA"), kind, FTZ_OR_FMZ], [FA, mma_b, mma_c]
    # fmt: off
    return [
        Form("HFMA2",  0x031, [kind, FLUSH, SAT],      [D], [HA, b, c]),
        Form("HFMA2",  0x031, [kind, FLUSH, RELU],     [D], [HA, b, c], {PP: PT}, since=80),
        Form("HMNMX2", 0x040, [kind, FTZ, *NAN_RULES], [D], [HA, b, PP], since=80),
        Form("VHMNMX", 0x047, [kind, FTZ, *NAN_RULES], [D], [HA, b, THIRD, PP], since=90),
        *between(since, LAST, [
            Form("HADD2",  0x030, [kind, FTZ, SAT],        [D], [HA, addend], since=80),
            Form("HMUL2",  0x032, [kind, FTZ_OR_FMZ, SAT], [D], [HA, b]),
            Form("HFMA2",  0x035, [*mma, SAT],             [D], mma_srcs, since=80),
            Form("HFMA2",  0x035, [*mma, RELU],            [D], mma_srcs, {PP: PT}, since=80),
            Form("HSET2",  0x033, [test_kind, flag("BF", 71), *TEST], [D], [HA, addend, PP]),
            Form("HSETP2", 0x034, [test_kind, *PAIR_TEST], [PU, PV], [HA, addend, PP]),
        ]),
    ]
    # fmt: on


FORMS = [
    *_rows("f16x2", always(""), always(""), since=0),
    *between(80, LAST, _rows("bf16x2", always("BF16_V2", 85), always("BF16_V2", 65), since=90)),
    Form("HADD2", 0x030, [FTZ, SAT], [D], [HA_75, ADDEND_75], before=80),
    # The sum of two halves as one single-precision number, which is the way to widen a half.
    Form("HADD2", 0x030, WIDEN, [D], [HA, HB(letter="C", style="f16x2")], before=80),
    Form(
        "HADD2", 0x030, WIDEN, [D], [UNWIDENED, HB(letter="C", style="f16x2")], since=80, before=86
    ),
    Form("HADD2", 0x030, WIDEN, [D], [UNWIDENED, HB(letter="C", style="f16")], since=86),
]
