"""Copies that run in the background, and the barriers in shared memory that count them."""

from collections.abc import Sequence
from dataclasses import replace

from gass.isa.fields import Choice, Field, Mods, always, choice, flag
from gass.isa.form import LAST, UNIFORM_OPERAND, Form
from gass.isa.forms.addresses import (
    BASE,
    BASE_64,
    NO_BASE,
    NO_UNIFORM,
    OFFSET,
    SIGNED_OFFSET,
    uniform_only,
    with_descriptor,
)
from gass.isa.forms.common import PP_OPT, PU, RB, UA, UB, UC, UD, D, between
from gass.isa.forms.memory import ATOMIC_WIDE, DATA, DESCRIBED, EVICT, REDUCTION
from gass.isa.operands import URZ

WHOLE_WORDS = choice(73, "? ? ? ? - 64 128")
PREFETCH = choice(71, "- LTC64B LTC128B LTC256B")
SHARED_OFFSET = SIGNED_OFFSET(at=44, size=20)
GLOBAL = [BASE_64, NO_UNIFORM, SIGNED_OFFSET(at=32, size=12)]
# The shared address, the global address, and a predicate that, when false, stores zeros.
LDGSTS = Form(
    "LDGSTS",
    0xFAE,
    ["E", choice(81, "BYPASS -"), EVICT, PREFETCH, WHOLE_WORDS, flag("ZFILL", 82)],
    [],
    [BASE(at=16), NO_UNIFORM, SHARED_OFFSET, *GLOBAL, PP_OPT],
    bits=UNIFORM_OPERAND | ATOMIC_WIDE | DESCRIBED,
)
# If the shared address has a uniform register, the descriptor is its upper word alone, in the next.
LDGSTS_UNIFORM = replace(
    LDGSTS, opcode=0xDAE, srcs=[BASE(at=16), UC(role="uniform", zero=False), *LDGSTS.srcs[2:]]
)

MBARRIER = [BASE, UC(role="uniform"), OFFSET]
ARRIVE = [
    always("ARRIVE.TRANS64"),
    choice(73, "- TMASK RED"),
    flag("OPTOUT", 75),
    choice(84, "- A1T0 A0T1 A0TR A0TX ART0"),
]
PHASE = [always("PHASECHK.TRANS64", 70), flag("TRYWAIT", 72)]
REMOTE = [BASE_64(zero=False), NO_UNIFORM, OFFSET, DATA]

DIMENSIONS = choice(79, "1D 2D 3D 4D 5D")
IM2COL = flag("IM2COL", 82)
LOAD_OPTIONS = Choice(
    {"IM2COL": 1 << 82, "MULTICAST": 1 << 75, "IM2COL.MULTICAST": 1 << 82 | 1 << 75}
)
BULK_TYPE = choice(81, "- S32 U64 S64 F16.RN F32.RN F32.FTZ.RN F64.RN BF16.RN")


def _coordinates(mods: Mods) -> int:
    return next(int(mod[0]) for mod in mods if mod in DIMENSIONS.values)


# A tensor copy names a run of uniform registers, and then the address of its tensor map. The run
# holds the shared address unless it is a prefetch, a load's mbarrier, and the coordinates.
TENSOR_MAP = uniform_only(UA(width=2))


def _tile(addresses: int) -> list[Field]:
    return [*uniform_only(UB(width=lambda mods: addresses + _coordinates(mods))), *TENSOR_MAP]


LOADED_TILE, STORED_TILE, PREFETCHED_TILE = _tile(2), _tile(1), _tile(0)
# A bulk copy names where to, where from, and how many 16 bytes. A global address is a pair, and so
# is a shared destination, with its mbarrier.
TO_SHARED = [*uniform_only(UB(width=2)), *uniform_only(UA(width=2)), UC]
FROM_SHARED = [*uniform_only(UB(width=2)), *uniform_only(UA), UC]


def _bulk(op: str, opcode: int, mods: Sequence[Choice | str], srcs: Sequence[Field]) -> list[Form]:
    """A copy that the whole warp issues once, without and with a cache policy."""
    form = Form(op, opcode, mods, [], srcs, bits=UNIFORM_OPERAND, guard="UP", scoreboards="read")
    policy = UB(at=40, width=2, role="desc")
    return [form, replace(form, srcs=[*srcs, policy], bits=UNIFORM_OPERAND | 1 << 76)]


# fmt: off
FORMS = [
    *with_descriptor(LDGSTS, UC),
    *with_descriptor(LDGSTS_UNIFORM, UC(skew=1), width=1),
    Form("LDGDEPBAR", 0x9AF, since=80),
    Form("ARRIVES", 0x9B0, [always("LDGSTSBAR.64", 73, 5), choice(70, "- ARVCNT@90 TRANSCNT@90")],
         [],
         MBARRIER, bits=UNIFORM_OPERAND, scoreboards="read", since=80),

    *between(90, LAST, [
        Form("SYNCS", 0x9A7, ARRIVE, [D(width=2)], [*MBARRIER, RB], bits=UNIFORM_OPERAND),
        Form("SYNCS", 0x5A7, PHASE,  [PU],         [*MBARRIER, RB], bits=UNIFORM_OPERAND),
        Form("SYNCS", 0x9B1, ["CCTL", choice(72, "IV WB")], [], MBARRIER, bits=UNIFORM_OPERAND),
        Form("SYNCS", 0x5B2, [always("EXCH.64", 72)], [UD(width=2)],
             [NO_BASE, UA(role="uniform"), OFFSET, UB(width=2)], bits=UNIFORM_OPERAND, guard="UP"),

        # A store to another block of the cluster. The pair holds its address and an mbarrier's.
        Form("STAS",  0xDBD, [WHOLE_WORDS], [], REMOTE, {UC: URZ}, UNIFORM_OPERAND | 1 << 90,
             scoreboards="read"),
        Form("REDAS", 0xDBE, [REDUCTION, choice(73, "- S32 64")], [], REMOTE, {UC: URZ},
             UNIFORM_OPERAND | 1 << 72, scoreboards="read"),

        *_bulk("UTMALDG",  0x5B4, [DIMENSIONS],                    LOADED_TILE),
        *_bulk("UTMALDG",  0x3B4, [DIMENSIONS, LOAD_OPTIONS],      [*LOADED_TILE, UC]),
        *_bulk("UTMASTG",  0x3B5, [DIMENSIONS, IM2COL],            STORED_TILE),
        *_bulk("UTMAREDG", 0x3B6, [DIMENSIONS, IM2COL, REDUCTION], STORED_TILE),
        *_bulk("UTMAPF",   0x5B8, ["L2", DIMENSIONS],              PREFETCHED_TILE),
        *_bulk("UBLKCP",   0x3BA, [always("S.G", 73), flag("MULTICAST", 75)], TO_SHARED),
        *_bulk("UBLKCP",   0x3BA, [choice(73, "? ? G.S S.S")],     FROM_SHARED),
        *_bulk("UBLKRED",  0x3BB, [choice(73, "? ? G.S S.S"), REDUCTION, BULK_TYPE], FROM_SHARED),
        *_bulk("UBLKPF",   0x3BC, ["L2"],                          [*TENSOR_MAP, UC]),
        Form("UTMACCTL", 0x9B9, [choice(82, "IV PF")], [], TENSOR_MAP, bits=UNIFORM_OPERAND,
             guard="UP", scoreboards="read"),
        Form("UTMACMDFLUSH", 0x9B7, guard="UP", scoreboards="read"),
    ]),
]
# fmt: on
