"""Instructions that look across lanes or warps, and the special registers."""

from gass.isa.fields import Choice, Named, Number, Register, always, choice, flag
from gass.isa.form import Form
from gass.isa.forms.common import PP, PU, PU_OPT, RA, RB, RC, UD, A, D, width_by
from gass.isa.operands import PT, RZ, URZ

# Runs of special registers, by the number of the first.
_SPECIAL = {
    0x00: "LANEID",
    0x02: "VIRTCFG VIRTID",
    0x20: "TID TID.X TID.Y TID.Z",
    0x25: "CTAID.X CTAID.Y CTAID.Z",
    0x2F: "SWINHI",
    0x38: "EQMASK LTMASK LEMASK GTMASK GEMASK",
    0x50: "CLOCKLO CLOCKHI GLOBALTIMERLO GLOBALTIMERHI",
    0x88: "CgaCtaId",
}
SPECIAL = Named(
    Choice(
        {
            f"SR_{name}": (first + index) << 72
            for first, names in _SPECIAL.items()
            for index, name in enumerate(names.split())
        }
        | {"SRZ": 0xFF << 72}
    )
)

SHUFFLE = choice(58, "IDX UP DOWN BFLY")
LANE, CLAMP = Number(53, 5), Number(40, 13)
VOTE = choice(72, "ALL ANY EQ")
BARRIER, THREADS = Number(54, 4), Number(42, 12, least=1)
DEFER = flag("DEFER_BLOCKING", 80)
REDUCE = [always("RED", 78), choice(74, "POPC AND OR"), DEFER]

# fmt: off
FORMS = [
    Form("S2R",  0x919, [],                   [D],                            [SPECIAL]),
    Form("S2UR", 0x9C3, [],                   [UD],                           [SPECIAL], guard="UP"),
    Form("CS2R", 0x805, [choice(80, "32 -")], [D(width=width_by({"32": 1}, 2))], [SPECIAL]),
    Form("R2UR", 0x3C2, [flag("OR", 84)],     [PU_OPT, UD],                   [A], before=90),
    Form("R2UR", 0x2CA, [flag("OR", 84)],     [PU_OPT, UD],                   [A], since=90),

    Form("SHFL",  0x389, [SHUFFLE], [PU, D], [RA, RB, RC]),
    Form("SHFL",  0x589, [SHUFFLE], [PU, D], [RA, RB, CLAMP]),
    Form("SHFL",  0x989, [SHUFFLE], [PU, D], [RA, LANE, RC]),
    Form("SHFL",  0xF89, [SHUFFLE], [PU, D], [RA, LANE, CLAMP]),
    Form("VOTE",  0x806, [VOTE], [D(default=RZ), PU], [PP]),
    Form("VOTEU", 0x886, [VOTE], [UD(default=URZ), PU(file="UP")], [PP]),
    Form("MATCH", 0x3A1, [always("ANY", 79), flag("U64", 73)], [D], [RA(width=width_by({"U64": 2}))],
         {PU: PT}),
    Form("MATCH", 0x3A1, ["ALL", flag("U64", 73)], [PU, D], [RA(width=width_by({"U64": 2}))]),
    Form("REDUX", 0x3C4, [choice(78, "- OR XOR SUM MIN MAX"), flag("S32", 73)], [UD], [RA], since=80),

    Form("BAR", 0xB1D, ["SYNC", DEFER], [], [BARRIER]),
    Form("BAR", 0xB1D, ["SYNC", DEFER], [], [BARRIER, THREADS]),
    Form("BAR", 0xB1D, REDUCE, [], [BARRIER, PP]),
    Form("BAR", 0xB1D, REDUCE, [], [BARRIER, THREADS, PP]),
    Form("B2R", 0x31C, [always("RESULT", 78)], [D, PU_OPT]),
]
# fmt: on
