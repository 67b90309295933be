"""Conversions. The general ones have a variable latency, and other opcodes if a side is 64 bits."""

from collections.abc import Iterator

from gass.isa.fields import Choice, always, choice, flag
from gass.isa.form import LAST, Form
from gass.isa.forms.common import FTZ, RA, RC, ROUND, SLOW_B, SLOW_FB, A, B, D, between
from gass.isa.forms.floating import SLOW_BF16, SLOW_F16
from gass.isa.operands import RZ

D2 = D(width=2)
NO_IMMEDIATE = "constant uniform"
# Each floating-point type's code, result and source.
FLOATS = {
    "F16": (1, D, SLOW_F16),
    "F32": (2, D, SLOW_FB),
    "F64": (3, D2, SLOW_FB(style="f64", width=2)),
    "BF16": (4, D, SLOW_BF16),
}
# Each integer size's source.
INTEGERS = {
    8: SLOW_B(select=choice(60, "- B1 B2 B3"), supplies=NO_IMMEDIATE),
    16: SLOW_B(select=choice(60, "- H1"), supplies=NO_IMMEDIATE),
    32: SLOW_B,
    64: SLOW_B(width=2, supplies=NO_IMMEDIATE),
}
STYLES = ("hex", "signed")
TO_INTEGER = choice(78, "- FLOOR CEIL TRUNC")
NTZ = flag("NTZ", 77)


def _float(at: int, kind: str) -> Choice:
    """The result's type (at bit 75) or the source's (at 84). F32 goes unspelled."""
    return always(kind.replace("F32", ""), at, FLOATS[kind][0])


def _integer(sign_at: int, size_at: int, size: int) -> Choice:
    bits = (size.bit_length() - 4) << size_at
    return Choice({f"U{size}": bits, f"S{size}".replace("S32", ""): bits | 1 << sign_at})


def _general() -> Iterator[Form]:
    for kind, (code, result, source) in FLOATS.items():
        double, since = kind == "F64", 90 if kind == "BF16" else 0
        mods = [FTZ, _float(75, kind), TO_INTEGER]
        opcode = 0x113 if double else 0x107
        yield Form("FRND", opcode, mods, [result], [source], bits=code << 84, since=since)
        for other, (other_code, other_result, _) in FLOATS.items():
            if other != kind:
                opcode = 0x110 if double or other == "F64" else 0x104
                mods = [FTZ, always(other, 75, other_code), always(kind, 84, code), ROUND]
                first = since if other != "BF16" else 80 if kind == "F32" else 90
                yield Form("F2F", opcode, mods, [other_result], [source], since=first)
        for size, integer in INTEGERS.items():
            wide = double or size == 64
            mods = [FTZ, _integer(72, 75, size), _float(84, kind), TO_INTEGER, NTZ]
            rounded = D2 if size == 64 else D
            yield Form("F2I", 0x111 if wide else 0x105, mods, [rounded], [source], since=since)
            for (name, bits), style in zip(_integer(74, 84, size).values.items(), STYLES):
                mods = [_float(75, kind), Choice({name: bits}), ROUND]
                srcs = [integer(style=style)]
                yield Form("I2F", 0x112 if wide else 0x106, mods, [result], srcs, since=since)


# The packing forms run on the integer pipe, at a fixed latency. A goes above B in the result, and a
# merged C above both.
RELU = flag("RELU", 75)
LIMITS = [flag("SATFINITE", 77), RELU]
TO_ZERO = choice(79, "- ? ? RZ")
HALF_80 = flag("BF16", 76)
HALF = choice(76, "F16.F32 BF16.F32")
BYTE = Choice({"E5M2": 1 << 87, "E4M3": 1 << 87 | 1 << 76})
FROM_BYTE = choice(73, "? ? E5M2 E4M3")
PACK_AB, MERGE_C = always("PACK_AB"), always("MERGE_C", 78)
PACK_B = Choice({"TF32.F32.PACK_B": 1 << 76 | 1 << 86 | 1 << 78 | 1 << 89})
PACK_AB_MERGE_C = Choice({"F32.PACK_AB_MERGE_C": 1 << 78 | 1 << 90})
UNPACK_B_MERGE_C = Choice({"F16.UNPACK_B_MERGE_C": 1 << 73 | 1 << 90})
UNPACK_B = always("UNPACK_B", 89)
SINGLE, SIGNED = B(style="f32"), B(style="signed")
TO_F32, NEAREST_OR_ZERO = always("F32", 75, 2), choice(78, "- ? ? RZ")
HALVES = B(supplies=NO_IMMEDIATE)
BYTES = HALVES(select=choice(88, "- H1"))
MERGED = RC(slot=4, select=choice(72, "- H1"))
NO_A, NO_C = {RA: RZ}, {RC: RZ}
NARROW = choice(76, "U8 S8 U16 S16")


def _packed_integers(saturate: Choice) -> list[Form]:
    """Below eight bits, C's suffix says how many of its bits are kept."""
    kinds = [
        (NARROW, MERGED, 0),
        (choice(76, "? ? ? ? U2 S2"), RC(slot=4, suffix=".28"), 3 << 72),
        (choice(76, "? ? ? ? ? ? U4 S4"), RC(slot=4, suffix=".24"), 2 << 72),
    ]
    return [
        Form("I2IP", 0x039, [types, "S32", saturate], [D], [A, SIGNED, merged], bits=bits)
        for types, merged, bits in kinds
    ]


# fmt: off
FORMS = [
    *_general(),
    Form("I2FP", 0x045, [TO_F32, "U32", NEAREST_OR_ZERO],             [D], [B], bits=2 << 84,
         since=86),
    Form("I2FP", 0x045, [TO_F32, always("S32", 74), NEAREST_OR_ZERO], [D], [SIGNED], bits=2 << 84,
         since=86),
    Form("I2I",  0x038, [NARROW, "S32.SAT"], [D], [SIGNED]),
    Form("F2IP", 0x043, [choice(76, "U8 S8"), "F32", choice(78, "- ? ? TRUNC"), flag("NTZ", 74),
                         RELU], [D], [A, SINGLE, MERGED], since=86),
    *between(0, 86, _packed_integers(always("SAT"))),
    *between(86, 90, _packed_integers(choice(74, "SAT - SATRELU"))),
    *between(90, LAST, _packed_integers(choice(74, "- SAT SATRELU"))),

    *between(80, 89, [
        Form("F2FP", 0x03E, [*LIMITS, HALF_80, PACK_AB, TO_ZERO], [D], [A, SINGLE], NO_C),
        Form("F2FP", 0x03E, [*LIMITS, HALF_80, MERGE_C, TO_ZERO], [D], [SINGLE, MERGED], NO_A),
    ]),
    *between(89, LAST, [
        Form("F2FP", 0x03E, [*LIMITS, HALF, PACK_AB, TO_ZERO], [D], [A, SINGLE], NO_C),
        Form("F2FP", 0x03E, [*LIMITS, HALF, MERGE_C, TO_ZERO], [D], [SINGLE, MERGED], NO_A),
        Form("F2FP", 0x03E, [*LIMITS, BYTE, PACK_AB_MERGE_C],  [D], [A, SINGLE, MERGED]),
        Form("F2FP", 0x03E, [*LIMITS, BYTE, UNPACK_B_MERGE_C], [D], [HALVES, MERGED], NO_A),
        Form("F2FP", 0x03E, [RELU, "F16", FROM_BYTE, UNPACK_B], [D], [BYTES], NO_A | NO_C),
        Form("F2FP", 0x03E, [RELU, PACK_B, TO_ZERO],           [D], [SINGLE], NO_A | NO_C,
             since=90),
    ]),
]
# fmt: on
