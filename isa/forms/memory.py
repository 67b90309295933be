"""Loads, stores, atomics and fences.

An address is three sources: a base register, a uniform register or URZ, and a signed offset. From
sm_80, an access to global or generic memory also names a descriptor, as its last source. The rows
here leave the address out, and `addresses` adds each kind that the operation can take.
"""

from dataclasses import replace

from gass.isa.fields import Choice, Constant, always, choice, flag
from gass.isa.form import LAST, UNIFORM_OPERAND, Form
from gass.isa.forms.addresses import (
    BASE,
    BASE_64,
    LONG_PAIR,
    NO_OFFSET,
    NO_UNIFORM,
    OFFSET,
    PAIR,
    SCALED,
    described,
    narrow,
    paired,
    plus_uniform,
)
from gass.isa.forms.common import PU, RA, RB, RC, UA, UB, UC, UD, D, between, width_by
from gass.isa.operands import PT, RZ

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

REDUCTION = choice(87, "ADD MIN MAX INC DEC AND OR XOR")
ATOMIC = REDUCTION | always("EXCH", 87, 8)
SWAP = choice(87, "CAS CAST ? CAST.SPIN")
TYPE = choice(73, "- S32 64 F32.FTZ.RN F16x2.RN S64 F64.RN")
BITS_TYPE = choice(73, "- S32 64 ? 128@90")
# sm_90 gives floating-point atomics their own opcodes.
INTEGER_TYPE = choice(73, "- S32 64 S64")
TYPE_90 = INTEGER_TYPE | BITS_TYPE
FLOAT_ATOMIC = choice(88, "ADD MIN MAX")
FLOAT_TYPE = choice(
    73,
    "F16x2.RN F16x4.RN F16x8.RN BF16x2.RN BF16x4.RN BF16x8.RN ? ? ?"
    " F32.FTZ.RN F32x2.FTZ.RN F32x4.FTZ.RN F32.RN F32x2.RN F32x4.RN F64.RN",
)

# The strength and scope of an access are two fields on sm_75, and one from sm_80.
ORDER = choice(77, "- ? ? ? ? STRONG.SM ? STRONG.GPU MMIO.GPU ? STRONG.SYS ? MMIO.SYS")
SCOPE_75 = choice(77, "CTA SM GPU SYS")
ORDERS = {
    "load": (choice(79, "CONSTANT - STRONG MMIO"), ORDER | always("CONSTANT", 77, 4)),
    "store": (choice(79, "? - STRONG MMIO"), ORDER),
    "atomic": (choice(79, "? - STRONG"), ORDER),
}
# Bits that say "the base is 64 bits wide" and "the uniform register is a descriptor".
WIDE, ATOMIC_WIDE = 1 << 90, 1 << 70
DESCRIBED, ATOMIC_DESCRIBED = 1 << 76, 1 << 71


def ordered(kind: str, forms: list[Form]) -> list[Form]:
    strength_75, order = ORDERS[kind]
    return [
        *between(0, 80, (replace(f, mods=[*f.mods, strength_75, SCOPE_75]) for f in forms)),
        *between(80, LAST, (replace(f, mods=[*f.mods, order]) for f in forms)),
    ]


def _access(kind: str, form: Form, plain: Form) -> list[Form]:
    """A load or store with each kind of 64-bit address. `plain` is the one with only a pair."""
    uniform = UB if kind == "load" else UC
    return ordered(
        kind,
        [*described(form, uniform, WIDE | DESCRIBED), plain, *plus_uniform(form, uniform, WIDE)],
    )


def _atomic(form: Form, wide: int) -> list[Form]:
    plain = replace(paired(form), unused={RC: RZ} if form.defs else {})
    old = between(0, 80, [plain, *plus_uniform(form, UC, wide)])
    old += between(90, LAST, [paired(form)] * bool(form.defs))  # for the shared memory of a cluster
    base = BASE_64(zero=form.since >= 90 or not form.defs)
    return ordered("atomic", [*described(form, UC, wide | ATOMIC_DESCRIBED, base), *old])


# fmt: off
LDG = Form("LDG", 0x381, [E, EVICT, PREFETCH, SIZE], [LOADED], unused={PU: PT})
LDG_U = replace(LDG, mods=[E, EVICT, PREFETCH, always("U.128", 73, 7)])
LD  = Form("LD",  0x980, [E, EVICT, PREFETCH, SIZE], [LOADED])
STG = Form("STG", 0x386, [E, EVICT, SIZE], [], [DATA], scoreboards="read")
ST  = Form("ST",  0x385, [E, EVICT, SIZE], [], [DATA], scoreboards="read")
REDUCTIONS = [
    Form("RED",  0x98E, [E, REDUCTION, EVICT, TYPE],          [], [DATA], before=90),
    Form("REDG", 0x98E, [E, REDUCTION, EVICT, INTEGER_TYPE],  [], [DATA], since=90),
    Form("REDG", 0x9A6, [E, FLOAT_ATOMIC, EVICT, FLOAT_TYPE], [], [DATA], since=90),
]
ATOMICS = [
    Form("ATOMG", 0x3A8, [E, ATOMIC, EVICT, TYPE],             [PU, LOADED], [DATA], before=90),
    Form("ATOM",  0x38A, [E, ATOMIC, EVICT, TYPE],             [PU, LOADED], [DATA], before=90),
    Form("ATOMG", 0x3A8, [E, ATOMIC, EVICT, TYPE_90],          [PU, LOADED], [DATA], since=90),
    Form("ATOM",  0x38A, [E, ATOMIC, EVICT, TYPE_90],          [PU, LOADED], [DATA], since=90),
    Form("ATOMG", 0x3A3, [E, FLOAT_ATOMIC, EVICT, FLOAT_TYPE], [PU, LOADED], [DATA], since=90),
    Form("ATOM",  0x3A2, [E, FLOAT_ATOMIC, EVICT, FLOAT_TYPE], [PU, LOADED], [DATA], since=90),
]
ATOMS, ATOMS_UNIFORM = narrow(
    Form("ATOMS", 0x38C, [ATOMIC, BITS_TYPE], [LOADED], [DATA]), SCALED, UC
)
QSPC = Form("QSPC", 0x3AA, [E, choice(73, "G L S D@90")], [PU, D])
CACHE = choice(87, "PF1 PF2 WB IV ? RS")
SHARED_SUM = [SCALED, UC(role="uniform"), OFFSET]

FORMS = [
    # Global and generic memory. A generic access with only a pair has room for a 32-bit offset.
    *_access("load",  LDG, paired(LDG)),
    *between(0, 80, _access("load", LDG_U, paired(LDG_U))),
    *_access("load",  LD,  replace(LD, srcs=LONG_PAIR)),
    *_access("store", STG, paired(STG)),
    *_access("store", ST,  replace(ST, srcs=[*LONG_PAIR, DATA2])),
    *(row for form in REDUCTIONS for row in _atomic(replace(form, scoreboards="read"), WIDE)),
    *(row for form in ATOMICS for row in _atomic(form, ATOMIC_WIDE)),
    # Compare and swap takes the expected value and then the new one, and no descriptor.
    *ordered("atomic", [
        Form("ATOMG", 0x3A9, [E, "CAS", EVICT, BITS_TYPE], [PU, LOADED], [*PAIR, DATA, DATA2],
             since=80),
        Form("ATOMG", 0x3A9, [E, "CAS", EVICT, BITS_TYPE], [PU, LOADED],
             [*PAIR, DATA(zero=False), DATA2], before=80),
        Form("ATOM",  0x38B, [E, SWAP, EVICT, BITS_TYPE],  [PU, LOADED], [*PAIR, DATA, DATA2]),
    ]),
    # Asks whether a generic address is global, local, shared, or shared across the cluster.
    paired(QSPC),
    *plus_uniform(QSPC, UB, WIDE),

    # Shared and local memory.
    *narrow(Form("LDS",   0x984, [flag("U", 76), SIZE], [LOADED], before=80), SCALED, UB),
    *narrow(Form("LDS",   0x984, [SIZE],                [LOADED], since=80), SCALED, UB),
    *narrow(Form("STS",   0x388, [SIZE], [], [DATA], scoreboards="read"), SCALED, UC),
    *narrow(Form("LDL",   0x983, [EVICT, SIZE],         [LOADED]), BASE, UB),
    *narrow(Form("STL",   0x387, [EVICT, SIZE],         [], [DATA], scoreboards="read"), BASE, UC),
    replace(ATOMS, unused={RC: RZ}, before=80),
    replace(ATOMS, since=80),
    ATOMS_UNIFORM,
    Form("ATOMS", 0x38D, [SWAP, BITS_TYPE], [LOADED], [SCALED, NO_UNIFORM, OFFSET, DATA, DATA2]),
    # POPC.INC adds the number of active lanes that name each address. ARRIVE is for an mbarrier.
    Form("ATOMS", 0xF8C, [Choice({"POPC.INC.32": 10 << 87, "ARRIVE.64": 9 << 87 | 2 << 73})],
         [LOADED], SHARED_SUM, bits=UNIFORM_OPERAND, since=80, before=90),
    Form("ATOMS", 0xF8C, [always("POPC.INC.32", 87, 11)], [D], SHARED_SUM, bits=UNIFORM_OPERAND,
         since=90),

    # Constant memory.
    Form("LDC",  0xB82, [CONSTANT_SIZE, choice(78, "- IL IS ISL")], [LOADED],
         [Constant(bytewise=True), RA(role="index", default=RZ)]),
    Form("ULDC", 0xAB9, [CONSTANT_SIZE], [UD(width=WIDTH)], [Constant(bytewise=True)], guard="UP"),
    Form("ULDC", 0xABB, [CONSTANT_SIZE], [UD(width=WIDTH)],
         [Constant(bytewise=True), UA(role="index")], bits=UNIFORM_OPERAND, guard="UP"),

    # Fences and caches.
    Form("MEMBAR",    0x992, [choice(79, "SC ALL - MMIO@80"), choice(76, "CTA SM GPU SYS ? VC")],
         scoreboards="read"),
    Form("ERRBAR",    0x9AB),
    Form("CGAERRBAR", 0x5AB, since=90),
    Form("ACQBULK",   0x82E, since=90),
    Form("FENCE",     0x3C6, ["VIEW.ASYNC", choice(72, "S G")], scoreboards="write", since=90),
    Form("CCTL",      0x98F, [always("IVALL", 87, 4)], unused={RA: RZ}, scoreboards=""),
    Form("CCTL",      0x98F, [E, CACHE | choice(87, "? " * 9 + "PML2@80 DML2@80 RML2@80")], [],
         LONG_PAIR, scoreboards="read"),
    Form("CCTLL",     0x990, [CACHE], [], [BASE, NO_UNIFORM, OFFSET], scoreboards="read"),
    Form("CCTLL",     0xD90, [CACHE], [], [BASE, UB(role="uniform", zero=False), NO_OFFSET],
         bits=UNIFORM_OPERAND, scoreboards="read"),
]
# fmt: on
