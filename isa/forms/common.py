"""The fields that sit in the same bits in most instructions."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from gass.isa.fields import Mods, Register, choice, flag
from gass.isa.form import Form, Source
from gass.isa.operands import PT

# The result, and the three sources. B and C may also be immediates, constants or uniform registers.
D = Register("R", 16)
A = Register("R", 24, slot=1)
B = Source("B", 32)
C = Source("C", 64)
# The same places in instructions that take only registers there, and have no reuse cache.
RA = Register("R", 24)
RB = Register("R", 32)
RC = Register("R", 64)
UD = Register("UR", 16)
UA = Register("UR", 24)
UB = Register("UR", 32)
UC = Register("UR", 64)

# Predicate results and sources. The text leaves out an _OPT one when it is PT.
PU = Register("P", 81)
PV = Register("P", 84)
PP = Register("P", 87, neg=90, sign="!")
PQ = Register("P", 77, neg=80, sign="!")
PR = Register("P", 68, neg=71, sign="!")
PU_OPT = PU(default=PT)
PV_OPT = PV(default=PT)
PP_OPT = PP(default=PT)

# Floating-point sources, which take -x and |x|.
FA = A(neg=72, abs=73)
FB = B(neg=63, abs=62, second=RC(neg=75, abs=74), style="f32")
FC = FB(letter="C", at=64)

# The source of an operation of variable latency, whose unit has no reuse cache.
SLOW_B, SLOW_FB = B(cached=False), FB(cached=False)

FTZ = flag("FTZ", 80)
FTZ_OR_FMZ = FTZ | flag("FMZ", 76)
SAT = flag("SAT", 77)
ROUND = choice(78, "- RM RP RZ")
FLOAT_TEST = choice(76, "F LT EQ LE GT NE GE NUM NAN LTU EQU LEU GTU NEU GEU T")
COMBINE = choice(74, "AND OR XOR")


def between(since: int, before: int, forms: Iterable[Form]) -> list[Form]:
    """Those of `forms` that exist in this range of targets, narrowed to it."""
    spans = ((form, max(form.since, since), min(form.before, before)) for form in forms)
    return [
        form
        if (first, end) == (form.since, form.before)
        else replace(form, since=first, before=end)
        for form, first, end in spans
        if first < end
    ]


def width_by(widths: dict[str, int], otherwise: int = 1) -> Callable[[Mods], int]:
    """An operand's width, as the first of the instruction's modifiers that is in `widths` says."""
    return lambda mods: next((widths[mod] for mod in mods if mod in widths), otherwise)
