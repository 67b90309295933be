"""Conversions. Those with a 64-bit side have opcodes of their own."""

from gass.isa.fields import Choice, always, choice, flag
from gass.isa.form import Form
from gass.isa.forms.common import FB, FTZ, RC, ROUND, A, B, D
from gass.isa.operands import RZ

TO_INTEGER = choice(78, "- FLOOR CEIL TRUNC")
NTZ = flag("NTZ", 77)
D2 = D(width=2)

# Sources, by type.
F16 = FB(style="f16", select=choice(60, "- H1"))
BF16 = F16(style="bf16")
F32 = FB
F64 = FB(style="f64", width=2)
I8 = B(select=choice(60, "- B1 B2 B3"))
I16 = B(select=choice(60, "- H1"))
I32 = B
I64 = B(width=2)

_FLOAT_CODES = {"F16": 1, "F32": 2, "F64": 3, "BF16": 4}


def _float(at: int, kind: str, spelled: bool) -> Choice:
    return always(kind * (spelled or kind != "F32"), at, _FLOAT_CODES[kind])


def to(kind: str, spelled: bool = False) -> Choice:
    """A floating-point result type. F32 goes unspelled, except in F2F."""
    return _float(75, kind, spelled)


def of(kind: str, spelled: bool = False) -> Choice:
    return _float(84, kind, spelled)


def _integers(sign_at: int, size_at: int, *sizes: int) -> Choice:
    return Choice(
        {
            f"{sign}{size}".replace("S32", ""): (sign == "S") << sign_at
            | (size.bit_length() - 4) << size_at
            for sign in "US"
            for size in sizes
        }
    )


def _since(*kinds: str) -> int:
    return 90 if "BF16" in kinds else 0


FLOATS = {"F16": F16, "BF16": BF16, "F32": F32, "F64": F64}
INTEGERS = {8: I8, 16: I16, 32: I32, 64: I64}
RESULTS = {"F16": D, "BF16": D, "F32": D, "F64": D2}
PACKED = [flag("RELU", 75), flag("SATFINITE", 77)]
PACK_A, PACK_B = A, B(style="f32")

# fmt: off
FORMS = [
    *(
        Form("F2F", 0x110 if "F64" in (result, kind) else 0x104,
             [FTZ, to(result, True), of(kind, True), ROUND], [RESULTS[result]], [source],
             since=_since(result, kind))
        for result in RESULTS for kind, source in FLOATS.items() if result != kind
    ),
    *(
        Form("FRND", 0x113 if kind == "F64" else 0x107,
             [to(kind), FTZ, TO_INTEGER], [RESULTS[kind]], [source],
             bits=_FLOAT_CODES[kind] << 84, since=_since(kind))
        for kind, source in FLOATS.items()
    ),
    *(
        Form("F2I", 0x111 if kind == "F64" or 64 in sizes else 0x105,
             [FTZ, _integers(72, 75, *sizes), of(kind), TO_INTEGER, NTZ], [result], [source],
             since=_since(kind))
        for sizes, result in (((8, 16, 32), D), ((64,), D2)) for kind, source in FLOATS.items()
    ),
    *(
        Form("I2F", 0x112 if kind == "F64" or size == 64 else 0x106,
             [to(kind), _integers(74, 84, size), ROUND], [result], [source], since=_since(kind))
        for kind, result in RESULTS.items() for size, source in INTEGERS.items()
    ),

    # The P forms run on the integer pipe, at a fixed latency.
    Form("I2FP", 0x045, [to("F32", True), choice(74, "U32 S32"), choice(78, "- ? ? RZ")], [D], [B],
         bits=2 << 84, since=86),
    # Two singles to a pair of halves, A in the high one.
    Form("F2FP", 0x03E, [*PACKED, flag("BF16", 76), "PACK_AB", choice(79, "- ? ? RZ")],
         [D], [PACK_A, PACK_B], {RC: RZ}, since=80, before=89),
    Form("F2FP", 0x03E, [*PACKED, choice(76, "F16 BF16"), "F32.PACK_AB", choice(79, "- ? ? RZ")],
         [D], [PACK_A, PACK_B], {RC: RZ}, since=89),
]
# fmt: on
