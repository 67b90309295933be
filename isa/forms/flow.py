"""Branches, calls, reconvergence and waits. A label is always the last source."""

from dataclasses import replace

from gass.isa.fields import (
    Choice,
    Constant,
    Distance,
    Implied,
    Named,
    Number,
    Register,
    always,
    choice,
    flag,
)
from gass.isa.form import LAST, UNIFORM_OPERAND, Form
from gass.isa.forms.common import PP, PP_OPT, RA, RB, UA, D, between
from gass.isa.operands import PT, Imm

LABEL = Distance(34, 48)
LABEL_90 = Distance(34, 56, low_at=16, low=8)
BARRIER = Register("B", 16)
ADDRESS = RA(width=2)
SCOREBOARD = Named(choice(44, "SB0 SB1 SB2 SB3 SB4 SB5"))
SAVED_PC = Named(choice(31, "Rpc.LO Rpc.HI"))
NOINC, NODEC = flag("NOINC", 86), flag("NODEC", 86)
BRANCH = choice(32, "- U DIV CONV") | Choice({"U.ANY@90": 1 << 32 | 1 << 84})
SLEEP = [flag("RAND", 86), flag("WARP", 85), flag("SYNCS@90", 84)]
UNLINKED = Implied(Imm(0))
"""An absolute address, which stays zero until a relocation fills it in."""
ALWAYS = {PP: PT}


def _jumps(label: Distance) -> list[Form]:
    """A relative jump through a register goes to the label's address plus the register's value."""
    added = label(role="joined")
    distance = added(bare=True, default=Imm(0))
    # fmt: off
    return [
        Form("BRA",  0x947, [BRANCH], [], [PP_OPT, label]),
        # .DIV branches if the lanes in the mask are not all here, and .CONV if they are.
        Form("BRA",  0x947, [choice(32, "? ? DIV CONV")], [], [PP_OPT, UA(neg=30, sign="~"), label],
             bits=UNIFORM_OPERAND, since=80),
        Form("BRA",  0x547, [always("U", 32), flag("ANY", 84)], [],
             [PP_OPT, Register("UP", 24, neg=27, sign="!"), label], bits=UNIFORM_OPERAND, since=90),
        Form("BRX",  0x949, [], [], [PP_OPT, ADDRESS, distance]),
        Form("BRXU", 0x958, [], [], [PP_OPT, UA(width=2), distance], bits=UNIFORM_OPERAND),
        Form("CALL", 0x944, ["REL", NOINC], [], [PP_OPT, label]),
        Form("CALL", 0x344, ["REL", NOINC], [], [PP_OPT, ADDRESS, added]),
        Form("RET",  0x950, ["REL", NODEC], [], [PP_OPT, ADDRESS, added]),
    ]
    # fmt: on


# fmt: off
CONTROL = [
    *between(0, 90, _jumps(LABEL)),
    *between(90, LAST, _jumps(LABEL_90)),
    Form("CALL",  0x343, ["ABS", NOINC],             [], [PP_OPT, ADDRESS]),
    Form("CALL",  0x943, ["ABS", NOINC],             [], [PP_OPT, UNLINKED]),
    Form("RET",   0x950, [always("ABS", 85), NODEC], [],
         [PP_OPT, ADDRESS, UNLINKED(role="joined")]),
    Form("EXIT",  0x94D, [], [], [PP_OPT]),
    Form("BPT",   0x95C, [choice(84, "? ? ? TRAP INT")], [], [Number(34, 3, least=1)]),
    Form("YIELD", 0x946, unused=ALWAYS),

    # BSSY notes which lanes are here, BSYNC waits for them, and BREAK takes this lane off the list.
    Form("BSSY",  0x945, [], [BARRIER], [Distance(34, 30)], ALWAYS),
    Form("BSYNC", 0x941, [], [],        [BARRIER], ALWAYS),
    Form("BREAK", 0x942, [], [],        [PP_OPT, BARRIER]),

    Form("WARPSYNC", 0x948, [],                         [], [Number(32, 32)], ALWAYS, before=90),
    Form("WARPSYNC", 0xB48, [],                         [], [Constant()], ALWAYS, before=90),
    Form("WARPSYNC", 0x348, [flag("EXCLUSIVE@80", 86)], [], [RB], ALWAYS, before=90),
    Form("WARPSYNC", 0x948, ["ALL"],                    [], [], ALWAYS, since=90),
    Form("WARPSYNC", 0x348, [flag("EXCLUSIVE", 85)],    [], [RA], ALWAYS, since=90),
    Form("WARPSYNC", 0x348, [always("COLLECTIVE", 86)], [], [RA, LABEL_90], ALWAYS, since=90),
    Form("WARPSYNC", 0x948, [always("COLLECTIVE.ALL", 86)], [], [LABEL_90], ALWAYS, since=90),

    # Waits until the scoreboard counts at most this many operations, and for all those in the set.
    Form("DEPBAR", 0x91A, [always("LE", 47)], [], [SCOREBOARD, Number(38, 6)]),
    Form("DEPBAR", 0x91A, [always("LE", 47)], [],
         [SCOREBOARD, Number(38, 6), Number(32, 6, "set", least=1)]),
    Form("DEPBAR", 0x91A, [],                 [], [Number(32, 6, "set", least=1)]),

    *(
        row
        for opcode, time in ((0x35D, RB), (0x95D, Number(32, 32)), (0xB5D, Constant()))
        for row in (
            Form("NANOSLEEP", opcode, SLEEP, [], [time], ALWAYS),
            Form("NANOSLEEP", opcode, SLEEP, [], [PP, time]),
        )
    ),
]

FORMS = [
    *(replace(form, scoreboards="") for form in CONTROL),
    Form("NOP",    0x918),
    Form("PMTRIG", 0x801, [], [], [Number(32, 16)], ALWAYS),
    Form("ENDCOLLECTIVE", 0x91B, unused=ALWAYS, since=90),
    Form("BMOV",   0x355, ["32", flag("CLEAR", 84)], [D], [BARRIER(at=24)], scoreboards="write"),
    Form("BMOV",   0x356, ["32"], [BARRIER(at=24)], [RB], scoreboards="read"),
    # The address of this instruction, or of a label.
    Form("LEPC",   0x34E, [], [D(width=2)], before=90),
    Form("LEPC",   0x94E, [], [D(width=2)], [Distance(26, 56)], since=90),
    Form("RPCMOV", 0x352, ["32"], [SAVED_PC], [RB]),
    Form("RPCMOV", 0x353, ["32"], [D], [SAVED_PC]),
]
# fmt: on
