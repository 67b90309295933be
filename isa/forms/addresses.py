"""The kinds of address, as functions that put one in front of a form's sources."""

from dataclasses import replace

from gass.isa.fields import Field, Implied, Number, Register, choice, flag
from gass.isa.form import LAST, UNIFORM_OPERAND, Form
from gass.isa.forms.common import RA, between
from gass.isa.operands import RZ, URZ, Imm, physical, ref

BASE = RA(role="base", default=RZ)
SCALED = BASE(select=choice(78, "- X4 X8 X16"))
BASE_64 = BASE(width=2, suffix=".64", default=None)
NO_BASE = Implied(RZ, role="base", default=RZ)
NO_UNIFORM = Implied(URZ, role="uniform")
NO_OFFSET = Implied(Imm(0), role="offset")
OFFSET = Number(40, 24, "offset", role="offset", unsigned_alone=True)
SIGNED_OFFSET = OFFSET(unsigned_alone=False)
PAIR = [BASE(width=2), NO_UNIFORM, OFFSET]
LONG_PAIR = [BASE(width=2), NO_UNIFORM, OFFSET(at=32, size=32)]

POLICY = flag("POLICY", 101)
"""Before sm_90, marks a descriptor that holds a cache policy, and makes nvdisasm show it."""
USUAL_DESCRIPTOR = ref([physical("UR", 4), physical("UR", 5)])
"""What text that shows no descriptor is taken to mean."""


def uniform_only(uniform: Register) -> list[Field]:
    """`[UR4]`, with neither a base nor an offset."""
    return [NO_BASE, uniform(role="uniform"), NO_OFFSET]


def _with_uniform(form: Form, srcs: list[Field], bits: int = 0) -> Form:
    opcode = form.opcode & 0x1FF | 0x800
    return replace(form, opcode=opcode, srcs=srcs, bits=form.bits | bits | UNIFORM_OPERAND)


def narrow(form: Form, base: Register, uniform: Register, offset: Number = OFFSET) -> list[Form]:
    """The 32-bit addresses `[R2+8]` and `[R2+UR4+8]`."""
    return [
        replace(form, srcs=[base, NO_UNIFORM, offset, *form.srcs]),
        _with_uniform(form, [base, uniform(role="uniform", zero=False), offset, *form.srcs]),
    ]


def paired(form: Form) -> Form:
    """`[R2+8]`, where R2 is a pair."""
    return replace(form, srcs=[*PAIR, *form.srcs])


def plus_uniform(form: Form, uniform: Register, wide: int) -> list[Form]:
    """A uniform pair plus an unsigned register, `[R2.U32+UR4+8]`, or a pair, `[R2.64+UR4+8]`."""
    rest = [uniform(width=2, role="uniform", zero=False), OFFSET, *form.srcs]
    return [
        *between(0, 90, [_with_uniform(form, [BASE_64(default=RZ), *rest], wide)]),
        *between(0, 90, [_with_uniform(form, [BASE(suffix=".U32"), *rest])]),
        *between(90, LAST, [_with_uniform(form, [BASE_64(zero=False), *rest], wide)]),
        *between(90, LAST, [_with_uniform(form, [BASE(suffix=".U32", default=None), *rest])]),
    ]


def described(form: Form, descriptor: Register, bits: int, base: Register = BASE_64) -> list[Form]:
    """`desc[UR4][R2.64+8]`, from sm_80."""
    form = _with_uniform(form, [base, NO_UNIFORM, OFFSET, *form.srcs], bits)
    return with_descriptor(form, descriptor)


def with_descriptor(form: Form, descriptor: Register, width: int = 2) -> list[Form]:
    """`form` with a descriptor after its sources. nvdisasm shows that only from sm_90."""
    shown = descriptor(width=width, role="descriptor")
    hidden = shown(role="hidden descriptor", select=POLICY, default=USUAL_DESCRIPTOR)
    return [
        *between(80, 90, [replace(form, srcs=[*form.srcs, hidden])]),
        *between(90, LAST, [replace(form, srcs=[*form.srcs, shown])]),
    ]
