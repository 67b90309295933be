"""Branches, calls, reconvergence and waits. A label is always the last source."""

from gass.isa.fields import Distance, Named, Number, Register, always, choice, flag
from gass.isa.form import UNIFORM_OPERAND, Form
from gass.isa.forms.common import PP, PP_OPT, RA, RB, UA, D
from gass.isa.operands import PT

LABEL = Distance(34, 48)
LABEL_90 = Distance(34, 56, low_at=16, low=8)
BARRIER = Register("B", 16)
ADDRESS = RA(width=2)
SCOREBOARD = Named(choice(44, "SB0 SB1 SB2 SB3 SB4 SB5"))
NOINC = flag("NOINC", 86)
ALWAYS = {PP: PT}


def _jumps(label: Distance, since: int, before: int) -> list[Form]:
    """A jump through a register goes to the label's address plus the register's value."""
    added = label(role="joined")
    on = {"since": since, "before": before}
    # fmt: off
    return [
        Form("BRA",  0x947, [choice(32, "- U DIV CONV")], [], [PP_OPT, label], **on),
        # .DIV branches if the lanes in the mask are not all here, and .CONV if they are.
        Form("BRA",  0x947, [choice(32, "? ? DIV CONV")], [],
             [PP_OPT, UA(neg=30, sign="~"), label], bits=UNIFORM_OPERAND, **on),
        Form("BRX",  0x949, [],             [], [PP_OPT, ADDRESS, added(bare=True)], **on),
        Form("CALL", 0x944, ["REL", NOINC], [], [PP_OPT, label], **on),
        Form("CALL", 0x344, ["REL", NOINC], [], [PP_OPT, ADDRESS, added], **on),
        Form("RET",  0x950, [choice(85, "REL"), flag("NODEC", 86)], [], [PP_OPT, ADDRESS, added],
             **on),
    ]
    # fmt: on


# fmt: off
FORMS = [
    *_jumps(LABEL, since=0, before=90),
    *_jumps(LABEL_90, since=90, before=1000),
    Form("EXIT",  0x94D, [], [], [PP_OPT]),
    Form("BPT",   0x95C, [always("TRAP", 84, 3)], [], [Number(34, 3, least=1)]),
    Form("NOP",   0x918),
    Form("YIELD", 0x946, unused=ALWAYS),

    Form("BSSY",  0x945, [], [BARRIER], [Distance(34, 30)], ALWAYS),
    Form("BSYNC", 0x941, [], [],        [BARRIER], ALWAYS),
    Form("BREAK", 0x942, [], [],        [PP_OPT, BARRIER]),
    Form("BMOV",  0x355, ["32", flag("CLEAR", 84)], [D], [BARRIER(at=24)]),
    Form("BMOV",  0x356, ["32"], [BARRIER(at=24)], [RB]),

    Form("WARPSYNC", 0x948, [],                      [], [Number(32, 32)], ALWAYS, before=90),
    Form("WARPSYNC", 0x348, [flag("EXCLUSIVE", 86)], [], [RB], ALWAYS, before=90),
    Form("WARPSYNC", 0x948, ["ALL"],                 [], [], ALWAYS, since=90),
    Form("WARPSYNC", 0x348, [flag("EXCLUSIVE", 85)], [], [RA], ALWAYS, since=90),
    Form("WARPSYNC", 0x348, [always("COLLECTIVE", 86)], [], [RA, LABEL_90], ALWAYS, since=90),
    Form("ENDCOLLECTIVE", 0x91B, unused=ALWAYS, since=90),

    # Waits until at most this many of the operations counted by the scoreboard are pending.
    Form("DEPBAR", 0x91A, [always("LE", 47)], [], [SCOREBOARD, Number(38, 6)]),
]
# fmt: on
