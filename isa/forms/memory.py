"""Loads, stores and atomics.

An address is three sources: a base register, a uniform register or URZ, and a signed offset. From
sm_80, an access to global or generic memory also names a descriptor, as its last source.
"""

from collections.abc import Sequence
from dataclasses import replace

from gass.isa.fields import (
    Choice, Constant, Field, Implied, Number, Register, always, choice, flag,
)  # fmt: skip
from gass.isa.form import UNIFORM_OPERAND, Form
from gass.isa.forms.common import PP_OPT, PU, RA, RB, RC, UB, UC, UD, D, width_by
from gass.isa.operands import PT, RZ, URZ, physical, ref

BASE = RA(role="base")
NO_UNIFORM = Implied(URZ, role="uniform")
OFFSET = Number(40, 24, "offset", role="offset")
SCALED = BASE(select=choice(78, "- X4 X8 X16"))
PAIR = [BASE(width=2), NO_UNIFORM, OFFSET]
LONG_PAIR = [*PAIR[:2], OFFSET(at=32, size=32)]
PAIR_64 = [BASE(width=2, suffix=".64"), NO_UNIFORM, OFFSET]

WIDTH = width_by(
    {"64": 2, "S64": 2, "F64": 2, "128": 4, "F32x2": 2, "F32x4": 4}
    | {"F16x4": 2, "F16x8": 4, "BF16x4": 2, "BF16x8": 4}
)
LOADED, DATA, DATA2 = D(width=WIDTH), RB(width=WIDTH), RC(width=WIDTH)

E = always("E", 72)
SIZE = choice(73, "U8 S8 U16 S16 - 64 128")
CONSTANT_SIZE = choice(73, "U8 S8 U16 S16 - 64")
EVICT = choice(84, "EF - EL LU EU NA")
PREFETCH = choice(68, "- LTC64B LTC128B LTC256B@80")
ORDER = choice(77, "- ? ? ? ? STRONG.SM ? STRONG.GPU MMIO.GPU ? STRONG.SYS ? MMIO.SYS")
LOAD_ORDER = ORDER | always("CONSTANT", 77, 4)
ORDER_75 = [choice(79, "CONSTANT - STRONG MMIO"), choice(77, "CTA SM GPU SYS")]

REDUCTION = choice(87, "ADD MIN MAX INC DEC AND OR XOR")
ATOMIC = REDUCTION | always("EXCH", 87, 8)
TYPE = choice(73, "- S32 64 F32.FTZ.RN F16x2.RN S64 F64.RN")
TYPE_90 = choice(73, "- S32 64 S64")
CAS_TYPE = choice(73, "- S32 64 ? 128@90")
SHARED_TYPE = choice(73, "- S32 64")
FLOAT_ATOMIC = choice(88, "ADD MIN MAX")
FLOAT_TYPE = choice(
    73,
    "F16x2.RN F16x4.RN F16x8.RN BF16x2.RN BF16x4.RN BF16x8.RN ? ? ?"
    " F32.FTZ.RN F32x2.FTZ.RN F32x4.FTZ.RN F32.RN F32x2.RN F32x4.RN F64.RN",
)
# Bits that say "the base is 64 bits wide" and "the uniform register is a descriptor".
WIDE, ATOMIC_WIDE = 1 << 90, 1 << 70
DESCRIBED, ATOMIC_DESCRIBED = 1 << 76, 1 << 71
POLICY = flag("POLICY", 101)
"""Before sm_90, marks a descriptor that holds a cache policy, and makes nvdisasm show it."""
USUAL_DESCRIPTOR = ref([physical("UR", 4), physical("UR", 5)])


def _with_uniform(opcode: int) -> int:
    return opcode & 0x1FF | 0x800


def narrow(form: Form, base: Register, uniform: Register) -> list[Form]:
    """`form` with a 32-bit address before its sources, without and with a uniform register."""
    added = [base, uniform(role="uniform", zero=False), OFFSET, *form.srcs]
    return [
        replace(form, srcs=[base, NO_UNIFORM, OFFSET, *form.srcs]),
        replace(form, opcode=_with_uniform(form.opcode), srcs=added, bits=UNIFORM_OPERAND),
    ]


def described(form: Form) -> list[Form]:
    """`form`, whose last source is a descriptor. nvdisasm shows that only from sm_90."""
    *srcs, last = form.srcs
    hidden = last(width=2, role="hidden descriptor", select=POLICY, default=USUAL_DESCRIPTOR)
    form = replace(form, bits=form.bits | UNIFORM_OPERAND)
    rows = [
        replace(form, srcs=[*srcs, hidden], since=max(form.since, 80), before=min(form.before, 90)),
        replace(form, srcs=[*srcs, last(width=2, role="descriptor")], since=max(form.since, 90)),
    ]
    return [row for row in rows if row.since < row.before]


def wide(form: Form, uniform: Register, bits: int) -> list[Form]:
    """`form` from sm_80, with a 64-bit address before its sources and a descriptor after them."""
    srcs = [*PAIR_64, *form.srcs, uniform]
    return described(replace(form, opcode=_with_uniform(form.opcode), srcs=srcs, bits=bits))


def wide_75(form: Form, uniform: Register, wide_bit: int = WIDE) -> list[Form]:
    """`form` on sm_75: a pair, or a uniform pair plus a pair or one unsigned register."""
    form = replace(form, mods=[*form.mods, *ORDER_75], before=80)
    rest: Sequence[Field] = [uniform(width=2, role="uniform", zero=False), OFFSET, *form.srcs]
    added = replace(form, opcode=_with_uniform(form.opcode), bits=UNIFORM_OPERAND)
    return [
        replace(form, srcs=[*PAIR, *form.srcs]),
        replace(added, srcs=[PAIR_64[0], *rest], bits=UNIFORM_OPERAND | wide_bit),
        replace(added, srcs=[BASE(suffix=".U32"), *rest]),
    ]


def _ordered(form: Form, order: Choice = ORDER) -> Form:
    return replace(form, mods=[*form.mods, order])


# fmt: off
LDG  = Form("LDG", 0x381, [E, EVICT, PREFETCH, SIZE], [LOADED], unused={PU: PT})
LD   = Form("LD",  0x980, [E, EVICT, PREFETCH, SIZE], [LOADED])
STG  = Form("STG", 0x386, [E, EVICT, SIZE], [], [DATA], scoreboards="read")
ST   = Form("ST",  0x385, [E, EVICT, SIZE], [], [DATA], scoreboards="read")
RED  = Form("RED", 0x98E, [E, REDUCTION, EVICT, TYPE], [], [DATA], scoreboards="read", before=90)
ATOMS = [
    Form(op, opcode, [E, ATOMIC, EVICT, TYPE], [PU, LOADED], [DATA], before=90)
    for op, opcode in (("ATOMG", 0x3A8), ("ATOM", 0x38A))
]
# sm_90 gives floating-point atomics their own opcodes.
REDS_90 = [
    replace(RED, op="REDG", opcode=opcode, mods=[E, kind, EVICT, types], since=90, before=1000)
    for opcode, kind, types in ((0x98E, REDUCTION, TYPE_90), (0x9A6, FLOAT_ATOMIC, FLOAT_TYPE))
]
ATOMS_90 = [
    Form(op, opcode, [E, kind, EVICT, types], [PU, LOADED], [DATA], since=90)
    for op, opcode, kind, types in (
        ("ATOMG", 0x9A8, ATOMIC, TYPE_90 | always("128", 73, 4)),
        ("ATOM",  0x98A, ATOMIC, TYPE_90 | always("128", 73, 4)),
        ("ATOMG", 0x9A3, FLOAT_ATOMIC, FLOAT_TYPE),
        ("ATOM",  0x9A2, FLOAT_ATOMIC, FLOAT_TYPE),
    )
]
# Compare and swap takes the expected value and then the new one, and no descriptor.
SPIN = choice(87, "CAS CAST ? CAST.SPIN")
SWAPS = [
    Form(op, opcode, [E, kind, EVICT, CAS_TYPE], [PU, LOADED], [*PAIR, DATA, DATA2])
    for op, opcode, kind in (("ATOMG", 0x3A9, always("CAS")), ("ATOM", 0x38B, SPIN))
]

FORMS = [
    # Global and generic memory.
    *(row for form in (LDG, LD) for row in wide(_ordered(form, LOAD_ORDER), UB, WIDE | DESCRIBED)),
    *(row for form in (STG, ST) for row in wide(_ordered(form), UC, WIDE | DESCRIBED)),
    *(row for form in (RED, *REDS_90) for row in wide(_ordered(form), UC, WIDE | ATOMIC_DESCRIBED)),
    *(row for form in ATOMS + ATOMS_90
      for row in wide(_ordered(form), UC, ATOMIC_WIDE | ATOMIC_DESCRIBED)),
    *(replace(_ordered(form), since=80) for form in SWAPS),
    *wide_75(LDG, UB),
    *wide_75(LD, UB)[1:],
    *(row for form in (STG, RED) for row in wide_75(form, UC)),
    *wide_75(ST, UC)[1:],
    # With no uniform register, a generic access has room for a 32-bit offset.
    replace(wide_75(LD, UB)[0], srcs=LONG_PAIR),
    replace(wide_75(ST, UC)[0], srcs=[*LONG_PAIR, DATA2]),
    *(row for form in ATOMS for row in wide_75(form, UC, ATOMIC_WIDE)),
    *(replace(form, mods=[*form.mods, *ORDER_75], before=80) for form in SWAPS),

    # Shared and local memory.
    *narrow(Form("LDS", 0x984, [SIZE], [LOADED], since=80), SCALED, UB),
    *narrow(Form("LDS", 0x984, [flag("U", 76), SIZE], [LOADED], before=80), SCALED, UB),
    *narrow(Form("STS", 0x388, [SIZE], [], [DATA], scoreboards="read"), SCALED, UC),
    *narrow(Form("LDL", 0x983, [EVICT, SIZE], [LOADED]), BASE, UB),
    *narrow(Form("STL", 0x387, [EVICT, SIZE], [], [DATA], scoreboards="read"), BASE, UC),
    *narrow(Form("ATOMS", 0x38C, [ATOMIC, SHARED_TYPE], [LOADED], [DATA]), SCALED, UC),
    Form("ATOMS", 0x38D, [SPIN, CAS_TYPE], [LOADED], [SCALED, NO_UNIFORM, OFFSET, DATA, DATA2]),
    # Adds the number of active lanes that name each address.
    Form("ATOMS", 0xF8C, [always("POPC.INC.32", 87, 10)], [D], [SCALED, UC(role="uniform"), OFFSET],
         bits=UNIFORM_OPERAND, since=80, before=90),
    Form("ATOMS", 0xF8C, [always("POPC.INC.32", 87, 11)], [D], [SCALED, UC(role="uniform"), OFFSET],
         bits=UNIFORM_OPERAND, since=90),

    # Constant memory.
    Form("LDC",  0xB82, [CONSTANT_SIZE, choice(78, "- IL IS ISL")], [LOADED],
         [Constant(bytewise=True), RA(role="index", default=RZ)]),
    Form("ULDC", 0xAB9, [CONSTANT_SIZE], [UD(width=WIDTH)], [Constant(bytewise=True)], guard="UP"),

    # Asynchronous copies: the shared address, the global address, and a predicate that, when false,
    # stores zeros.
    *described(Form(
        "LDGSTS", 0xFAE,
        ["E", choice(81, "BYPASS -"), EVICT, choice(71, "- LTC64B LTC128B LTC256B"),
         choice(73, "? ? ? ? - 64 128"), flag("ZFILL", 82)],
        [],
        [D(role="base"), NO_UNIFORM, OFFSET(at=44, size=20), *PAIR_64[:2], OFFSET(at=32, size=12),
         PP_OPT, UC],
        bits=ATOMIC_WIDE | DESCRIBED,
    )),
    Form("LDGDEPBAR", 0x9AF, since=80),

    # Fences and caches.
    Form("MEMBAR", 0x992, [choice(79, "SC ALL - MMIO"), choice(76, "CTA SM GPU SYS ? VC")]),
    Form("ERRBAR", 0x9AB),
    Form("CGAERRBAR", 0x5AB, since=90),
    Form("FENCE", 0x3C6, ["VIEW.ASYNC", choice(72, "S G")], since=90),
    Form("CCTL", 0x98F, [always("IVALL", 87, 4)], unused={RA: RZ}),
]
# fmt: on
