"""Instructions that look across lanes or warps, and the special registers."""

from gass.isa.fields import Choice, Field, Named, Number, always, choice, flag
from gass.isa.form import LAST, UNIFORM_OPERAND, Form
from gass.isa.forms.common import PP, PU, PU_OPT, RA, RB, RC, UA, UD, A, D, between, width_by
from gass.isa.operands import PT, RZ, URZ

# Runs of special registers, by the number of the first.
_SPECIAL = {
    0x00: "LANEID CLOCK VIRTCFG VIRTID",
    0x20: "TID TID.X TID.Y TID.Z",
    0x25: "CTAID.X CTAID.Y CTAID.Z NTID",
    0x2E: "LWINHI SWINHI SWINLO SWINSZ SMEMSZ SMEMBANKS LWINLO LWINSZ LMEMLOSZ LMEMHIOFF",
    0x38: "EQMASK LTMASK LEMASK GTMASK GEMASK REGALLOC BARRIERALLOC",
    0x43: "VIRTUALSMID VIRTUALENGINEID",
    0x50: "CLOCKLO CLOCKHI GLOBALTIMERLO GLOBALTIMERHI",
    0x64: " ".join(f"PM{n} PM_HI{n}" for n in range(8)),
}
_SPECIAL_90 = {0x87: "WARPGROUPID CgaCtaId GpcLocalCgaId"}


def _special(runs: dict[int, str]) -> Named:
    numbers = {
        f"SR_{name}": first + index
        for first, names in runs.items()
        for index, name in enumerate(names.split())
    }
    return Named(Choice({name: n << 72 for name, n in (numbers | {"SRZ": 0xFF}).items()}))


def _reads(special: Named) -> list[Form]:
    """CS2R has a fixed latency, and reads only counters and zero."""
    return [
        Form("S2R", 0x919, [], [D], [special]),
        Form("S2UR", 0x9C3, [], [UD], [special], guard="UP"),
        Form("CS2R", 0x805, [choice(80, "32 -")], [D(width=width_by({"32": 1}, 2))], [special]),
    ]


SHUFFLE = choice(58, "IDX UP DOWN BFLY")
LANE, CLAMP = Number(53, 5), Number(40, 13)
MATCHED = RA(width=width_by({"U64": 2}))
VOTE = choice(72, "ALL ANY EQ")
BARRIER, THREADS = Number(54, 4), Number(42, 12, least=1)
# A barrier's number, and how many threads it counts if not all. One register can hold both.
BARRIER_OPERANDS: list[tuple[int, list[Field]]] = [
    (0xB1D, [BARRIER]),
    (0xB1D, [BARRIER, THREADS]),
    (0x91D, [BARRIER, RB(zero=False)]),
    (0x51D, [RB]),
    (0x51D, [RB, THREADS]),
    (0x31D, [RB(zero=False)] * 2),
]
DEFER = flag("DEFER_BLOCKING", 80)
REDUCE = [always("RED", 78), choice(74, "POPC AND OR"), DEFER]
BARRIER_KINDS: list[tuple[list[Choice | str], list[Field]]] = [
    (["SYNC", DEFER], []),
    ([*REDUCE], [PP]),
]

# fmt: off
FORMS = [
    *between(0, 90, _reads(_special(_SPECIAL))),
    *between(90, LAST, _reads(_special(_SPECIAL | _SPECIAL_90))),
    Form("R2UR", 0x3C2, [],                 [PU_OPT, UD], [RA], before=90),
    Form("R2UR", 0x3C2, [always("OR", 84)], [PU, UD],     [RA], before=90),
    Form("R2UR", 0x2CA, [],                 [PU_OPT, UD], [A], since=90),
    Form("R2UR", 0x2CA, [always("OR", 84)], [PU, UD],     [A], since=90),

    Form("SHFL",  0x389, [SHUFFLE], [PU, D], [RA, RB, RC]),
    Form("SHFL",  0x589, [SHUFFLE], [PU, D], [RA, RB, CLAMP]),
    Form("SHFL",  0x989, [SHUFFLE], [PU, D], [RA, LANE, RC]),
    Form("SHFL",  0xF89, [SHUFFLE], [PU, D], [RA, LANE, CLAMP]),
    Form("VOTE",  0x806, [VOTE], [D(default=RZ), PU], [PP]),
    Form("VOTEU", 0x886, [VOTE], [UD(default=URZ), PU(file="UP")], [PP]),
    Form("MATCH", 0x3A1, [always("ANY", 79), flag("U64", 73)], [D], [MATCHED], {PU: PT}),
    Form("MATCH", 0x3A1, ["ALL", flag("U64", 73)], [PU, D], [MATCHED]),
    Form("REDUX", 0x3C4, [choice(78, "- OR XOR SUM MIN MAX"), flag("S32", 73)], [UD], [RA],
         since=80),

    Form("ELECT", 0x82F, [], [PU, UD], [PP], since=90),
    Form("ELECT", 0x82F, [], [PU, UD], [UA], bits=UNIFORM_OPERAND, since=90),

    *(
        Form("BAR", opcode, mods, [], [*srcs, *vote], scoreboards="read")
        for opcode, srcs in BARRIER_OPERANDS
        for mods, vote in BARRIER_KINDS
    ),
    *(
        Form("BAR", opcode, [always("ARV", 77)], [], srcs, scoreboards="read")
        for opcode, srcs in BARRIER_OPERANDS if len(srcs) == 2
    ),
    # The result of the last BAR.RED.
    Form("B2R", 0x31C, [always("RESULT", 78)], [D, PU_OPT]),
    Form("UCGABAR_ARV",  0x9C7, bits=UNIFORM_OPERAND, guard="UP", since=90),
    Form("UCGABAR_WAIT", 0xDC7, bits=UNIFORM_OPERAND, guard="UP", since=90),
    # Gives registers back to the block, or tries to take more.
    Form("USETMAXREG", 0x9C8, [always("DEALLOC.CTAPOOL", 72, 5)], [], [Number(32, 10)], {PU: PT},
         UNIFORM_OPERAND, guard="UP", specific=True),
    Form("USETMAXREG", 0x9C8, [always("TRY_ALLOC.CTAPOOL", 72, 6)], [PU(file="UP")],
         [Number(32, 10)],
         bits=UNIFORM_OPERAND, guard="UP", specific=True),
    # Waits for the kernel before this one, and lets the next one start.
    Form("ACQBULK", 0x82E, since=90),
    Form("PREEXIT", 0x82D, since=90),
]
# fmt: on
