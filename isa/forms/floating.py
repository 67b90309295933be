"""Single and double precision arithmetic."""

from gass.isa.fields import Choice, always, choice, flag
from gass.isa.form import Form
from gass.isa.forms.common import (
    COMBINE,
    FA,
    FB,
    FC,
    FLOAT_TEST,
    FTZ,
    FTZ_OR_FMZ,
    PP,
    PU,
    PV,
    ROUND,
    SAT,
    SLOW_FB,
    D,
)

# An addition's second source counts as C, although its register may sit in B's place.
ADDEND = FC(at=32)
DD, DA, DB, DC = D(width=2), FA(width=2), FB(width=2, style="f64"), FC(width=2, style="f64")

SLOW_F16 = SLOW_FB(style="f16", select=choice(60, "- H1"))
SLOW_BF16 = SLOW_F16(style="bf16")

SCALE = choice(84, "? D8 D4 D2 - M2 M4 M8")
DOUBLE_TEST = choice(76, "MIN LT EQ LE GT NE GE NUM NAN LTU EQU LEU GTU NEU GEU MAX")
NAN_RULES = [flag("NAN@80", 81), flag("XORSIGN@86", 82)]
FUNCTION = choice(74, "COS SIN EX2 LG2 RCP RSQ ? ? SQRT TANH")
HIGH_WORD_FUNCTION = Choice({"RCP64H": 6 << 74, "RSQ64H": 7 << 74})

# fmt: off
FORMS = [
    Form("FADD",  0x021, [FTZ, ROUND, SAT],               [D],      [FA, ADDEND]),
    Form("FMUL",  0x020, [FTZ_OR_FMZ, SCALE, ROUND, SAT], [D],      [FA, FB]),
    Form("FFMA",  0x023, [FTZ_OR_FMZ, ROUND, SAT],        [D],      [FA, FB, FC]),
    Form("FMNMX", 0x009, [FTZ, *NAN_RULES],               [D],      [FA, FB, PP]),
    Form("FSEL",  0x008, [FTZ],                           [D],      [FA, FB, PP]),
    Form("FSET",  0x00A, ["BF", FLOAT_TEST, FTZ, COMBINE], [D],     [FA, FB, PP]),
    Form("FSETP", 0x00B, [FLOAT_TEST, FTZ, COMBINE],      [PU, PV], [FA, FB, PP]),
    Form("FCHK",  0x102, [],                              [PU],     [FA(slot=0), SLOW_FB]),
    Form("MUFU",  0x108, [FUNCTION],                      [D],      [SLOW_FB]),
    Form("MUFU",  0x108, [HIGH_WORD_FUNCTION],            [D],      [SLOW_FB(style="f64")]),
    Form("MUFU",  0x108, [FUNCTION, always("F16", 73)],   [D],      [SLOW_F16], before=90),
    Form("MUFU",  0x108, [FUNCTION, always("F16", 72)],   [D],      [SLOW_F16], since=90),
    Form("MUFU",  0x108, [FUNCTION, always("BF16", 73)],  [D],      [SLOW_BF16], since=90),

    Form("DADD",  0x029, [ROUND],                [DD],     [DA, DC]),
    Form("DMUL",  0x028, [ROUND],                [DD],     [DA, DB]),
    Form("DFMA",  0x02B, [ROUND],                [DD],     [DA, DB, DC]),
    Form("DSETP", 0x02A, [DOUBLE_TEST, COMBINE], [PU, PV], [DA, DC(at=32), PP]),
]
# fmt: on
