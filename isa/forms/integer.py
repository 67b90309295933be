"""Integer arithmetic, logic and moves, and their twins on the uniform datapath."""

from dataclasses import replace

from gass.isa.fields import Choice, Field, Implied, Number, always, choice, flag
from gass.isa.form import UNIFORM_OPERAND, Form, uniform_twin
from gass.isa.forms.common import (
    COMBINE,
    PP,
    PQ,
    PR,
    PU,
    PU_OPT,
    PV,
    PV_OPT,
    RC,
    SLOW_B,
    UA,
    UB,
    UC,
    UD,
    A,
    B,
    C,
    D,
)
from gass.isa.operands import NOT_PT, PT, RZ, Imm, Name

# Sources whose immediates print as signed, sources that can be negated, and, in the .X forms that
# take a carry, sources that can be complemented.
SB, SC = B(style="signed"), C(style="signed")
NA, NB, NC = A(neg=72), SB(neg=63, second=RC(neg=75)), SC(neg=63, second=RC(neg=75))
XA, XB, XC = NA(sign="~"), NB(sign="~"), NC(sign="~")
C_REG = RC(slot=4)
NC_REG = C_REG(neg=75)
XC_REG = NC_REG(sign="~")
D2, NC2 = D(width=2), NC(width=2, supplies="constant uniform")
XC2 = NC2(sign="~")

X = always("X", 74)
HI = always("HI", 80)
SX32 = always("SX32", 73)
U32 = choice(73, "U32 -")
TEST = choice(76, "F LT EQ LE GT NE GE T")
SHIFT = Number(75, 5)
LEA_B, LEA_XB, LEA_C = B(neg=63), B(neg=63, sign="~"), C(supplies="immediate")
LUT = Number(72, 8)
PLOP_LUTS = [Number(72, 8, low_at=64, low=3), Number(16, 8)]
SIGNS = [A(suffix=".SIGN"), B(suffix=".SIGN", supplies="constant uniform"), C_REG(suffix=".SIGN")]
UNIFORM_SIGNS = [field(suffix=".SIGN") for field in (UA, UB, UC)]
FUNNEL = [choice(76, "L R"), flag("W", 75), choice(73, "S64 U64 S32 U32"), flag("HI", 80)]
MIN_MAX = [choice(72, "U32 - U16x2 S16x2"), flag("RELU", 76)]
PREDICATES, UPREDICATES = Implied(Name("PR")), Implied(Name("UPR"))
ALL_BY_DEFAULT = Number(32, 32, default=Imm(0xFF))
BYTE = choice(76, "- B1 B2 B3")
NO_CARRY, NO_CARRIES = {PP: NOT_PT}, {PP: NOT_PT, PQ: NOT_PT}
DOT = Choice(
    {
        f"{shape}.{a}{bits}.{b}8": mode << 76 | (a == "S") << 73 | (b == "S") << 74
        for mode, shape, bits in ((0, "4A", 8), (1, "2A.LO", 16), (3, "2A.HI", 16))
        for a in "US"
        for b in "US"
    }
)


def _pairs(*fields: Field) -> list[Field]:
    return [field(width=2) for field in fields]


# fmt: off
TWINNED = [
    Form("IADD3", 0x010, [],  [D, PU_OPT, PV_OPT], [NA, NB, NC_REG], NO_CARRIES),
    Form("IADD3", 0x010, [X], [D, PU_OPT, PV_OPT], [XA, XB, XC_REG, PP, PQ]),
    Form("IMAD", 0x024, [U32],            [D],          [A, SB, NC], {PU: PT, PP: NOT_PT}),
    Form("IMAD", 0x024, [U32, X],         [D],          [A, SB, XC, PP], {PU: PT}),
    Form("IMAD", 0x025, ["WIDE", U32],    [D2, PU_OPT], [A, SB, NC2], NO_CARRY),
    Form("IMAD", 0x025, ["WIDE", U32, X], [D2, PU_OPT], [A, SB, XC2, PP]),

    # (A << shift) + B. With .HI, the high word of C:A << shift, where .SX32 makes C from A's sign.
    Form("LEA", 0x011, [],            [D, PU_OPT], [NA, LEA_B, SHIFT], {RC: RZ, PP: NOT_PT}),
    Form("LEA", 0x011, [X],           [D, PU_OPT], [XA, LEA_XB, SHIFT, PP], {RC: RZ}),
    Form("LEA", 0x011, [HI],          [D, PU_OPT], [NA, LEA_B, LEA_C, SHIFT], NO_CARRY),
    Form("LEA", 0x011, [HI, X],       [D, PU_OPT], [XA, LEA_XB, LEA_C, SHIFT, PP]),
    Form("LEA", 0x011, [HI, SX32],    [D, PU_OPT], [NA, LEA_B, SHIFT], {RC: RZ, PP: NOT_PT}),
    Form("LEA", 0x011, [HI, X, SX32], [D, PU_OPT], [XA, LEA_XB, SHIFT, PP], {RC: RZ}),

    Form("ISETP", 0x00C, [TEST, U32, COMBINE],       [PU, PV],    [A, SB, PP], {PR: PT}),
    Form("SEL",   0x007, [],                         [D],         [A, B, PP]),
    Form("LOP3",  0x012, ["LUT", flag("PAND", 80)],  [PU_OPT, D], [A, B, C_REG, LUT, PP]),
    Form("SHF",   0x019, FUNNEL,                     [D],         [A, B, C]),  # low, amount, high
    Form("SGXT",  0x01A, [flag("W", 75), U32],       [D],         [A, B]),
    Form("BMSK",  0x01B, [flag("W", 75)],            [D],         [A, B]),
]
# These exist only as their twins.
ADD_64 = [
    Form("IADD3", 0x017, ["64"],    [D2, PU_OPT, PV_OPT], _pairs(NA, NB, NC_REG), NO_CARRIES,
         since=90),
    Form("IADD3", 0x017, ["64", X], [D2, PU_OPT, PV_OPT], [*_pairs(XA, XB, XC_REG), PP, PQ],
         since=90),
]
# Finishes a wider comparison, given the result for the lower words.
ISETP_EX = Form("ISETP", 0x00C, [TEST, U32, COMBINE, always("EX", 72)], [PU, PV], [A, SB, PP, PR])
PRMT = Form("PRMT", 0x016, [choice(72, "- F4E B4E RC8 ECL ECR RC16")], [D], [A, B, C])
PLOP3 = Form("PLOP3", 0x81C, ["LUT"], [PU, PV], [PP, PQ, PR, *PLOP_LUTS])
COUNTS = [
    Form("FLO",  0x100, [U32, flag("SH", 74)], [D, PU_OPT], [SLOW_B(neg=63, sign="~")]),
    Form("BREV", 0x101, [],                    [D],         [SLOW_B]),
    Form("POPC", 0x109, [],                    [D],         [SLOW_B(neg=63, sign="~")]),
]

FORMS = [
    *TWINNED, PRMT, PLOP3, *COUNTS,
    replace(ISETP_EX, srcs=[A, SB, PP, PR(default=PT)], before=80),
    replace(ISETP_EX, since=80),
    replace(PLOP3, opcode=0x01F, srcs=[*SIGNS, LUT, PLOP_LUTS[1]]),
    replace(PLOP3, srcs=[PP, PQ, PR(file="UP"), *PLOP_LUTS], bits=1 << 67),
    Form("MOV",  0x002, [],             [D],         [B], bits=0xF << 72),
    Form("IMAD", 0x027, ["HI", U32],    [D, PU_OPT], [A, SB, NC2], NO_CARRY),
    Form("IMAD", 0x027, ["HI", U32, X], [D, PU_OPT], [A, SB, XC2, PP]),
    Form("IABS", 0x013, [],             [D],         [SB]),
    Form("IDP",  0x026, [DOT],          [D],         [A, B(supplies="constant uniform"), NC_REG]),
    Form("VABSDIFF",  0x014, [U32],                              [D, PU_OPT], [A, B, C]),
    Form("VABSDIFF4", 0x015, [choice(73, "U8 -"), flag("ACC", 75)], [D, PU_OPT], [A, B, C]),
    # The predicates as the bits of a byte, under a mask.
    Form("P2R",   0x003, [BYTE], [D],       [PREDICATES, A, SB], before=90),
    Form("P2R",   0x003, [BYTE], [D],       [PREDICATES, A, B], since=90),
    Form("R2P",   0x004, [], [PREDICATES],  [A(select=BYTE), B(supplies="constant uniform")]),
    Form("R2P",   0x804, [], [PREDICATES],  [A(select=BYTE), ALL_BY_DEFAULT]),
    Form("UP2UR", 0x883, [BYTE], [UD],      [UPREDICATES, UA, Number(32, 32)], bits=UNIFORM_OPERAND,
         guard="UP"),
    Form("UR2UP", 0x884, [], [UPREDICATES], [UA(select=BYTE), ALL_BY_DEFAULT], bits=UNIFORM_OPERAND,
         guard="UP"),

    # A true predicate asks for the minimum, and a false one for the maximum.
    Form("IMNMX",     0x017, [U32],   [D], [A, SB, PP], before=90),
    Form("VIMNMX",    0x048, MIN_MAX, [D], [A, SB, PP], {PU: PT, PV: PT}, since=90),
    Form("VIMNMX3",   0x00F, MIN_MAX, [D], [A, B, C_REG, PP], since=90),
    Form("VIADDMNMX", 0x046, MIN_MAX, [D], [A, NB(style="hex"), C, PP], since=90),
    Form("VIADD",     0x036, [flag("16x2", 73)], [D], [A, NB(style="hex")], since=90),

    # The uniform datapath.
    *map(uniform_twin, [*TWINNED, ISETP_EX, replace(PRMT, mods=[], srcs=[A, B, C_REG])]),
    *(replace(uniform_twin(form), opcode=0x0BD + index) for index, form in enumerate(COUNTS)),
    *map(uniform_twin, ADD_64),
    replace(uniform_twin(PLOP3), bits=0),
    replace(uniform_twin(PLOP3), opcode=0x29F, srcs=[*UNIFORM_SIGNS, LUT, PLOP_LUTS[1]]),
    Form("UMOV", 0x882, [], [UD], [Number(32, 32)], guard="UP"),
    Form("UMOV", 0xC82, [], [UD], [UB], bits=UNIFORM_OPERAND, guard="UP"),
]
# fmt: on
