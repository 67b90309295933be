"""Matrix multiplication on the tensor cores, and the moves that feed it."""

import re
from collections.abc import Callable, Sequence

from gass.isa.fields import (
    Choice,
    Field,
    Implied,
    Mods,
    Number,
    Register,
    always,
    choice,
    flag,
    flags,
)
from gass.isa.form import LAST, UNIFORM_OPERAND, Form
from gass.isa.forms.addresses import BASE, OFFSET, SIGNED_OFFSET, narrow
from gass.isa.forms.common import PP, RA, RB, RC, ROUND, UA, UB, UC, A, D, between, width_by
from gass.isa.operands import UPT, Name

MATRICES = choice(72, "- 2 4")
PER_MATRIX = width_by({"2": 2, "4": 4})
TRANSPOSE = choice(78, "M88 MT88")
LDSM = Form("LDSM", 0x83B, ["16", TRANSPOSE, MATRICES], [D(width=PER_MATRIX)])

F32 = always("F32", 76)
BF16, TF32 = always("BF16", 82), always("TF32", 83)
BYTES = [choice(76, "U8 S8"), choice(78, "U8 S8"), flag("SAT", 82)]
NIBBLES = [
    Choice({"U4": 1 << 83, "S4": 1 << 83 | 1 << 76}),
    Choice({"U4": 1 << 84, "S4": 1 << 84 | 1 << 78}),
    flag("SAT", 82),
]
STEP = [
    A(width=2, select=choice(73, "ROW COL")),
    RB(width=2, slot=2, select=choice(74, "ROW COL")),
    RC(width=2),
]
TURING_A = RA(overlap="none")
XOR_POPC, AND_POPC = [always("XOR.POPC", 80)], [always("AND.POPC", 78, 5)]


def _fp8(at: int) -> Choice:
    """The types of A and B, as 8-bit floats."""
    return choice(at, "E4M3.E4M3 E5M2.E4M3 E4M3.E5M2 E5M2.E5M2")


def _mma(
    op: str,
    shape: str,
    bits: int,
    types: Sequence[Choice],
    widths: tuple[int, int, int],
    since: int,
    before: int = LAST,
    a: Register = A,
) -> Form:
    """D = A B + C across a warp. `widths` are those of A, B and C, in registers for each lane."""
    a, b, c = a(width=widths[0]), RB(width=widths[1], slot=2), RC(width=widths[2])
    if op in ("IMMA", "BMMA", "QMMA"):
        a, b, bits = a(suffix=".ROW"), b(suffix=".COL"), bits | 1 << 74
    opcode = {"HMMA": 0x23C, "IMMA": 0x237, "BMMA": 0x23D, "DMMA": 0x23F, "QMMA": 0x27A}[op]
    mods = [Choice({shape: bits}), *types]
    return Form(op, opcode, mods, [D(width=widths[2])], [a, b, c], since=since, before=before)


def _accumulators(mods: Mods) -> int:
    """A warpgroup's 128 threads share a tile of 64 by N results."""
    columns = int(re.findall(r"\d+", mods[0])[1])
    return columns // (4 if mods[1] == "F16" else 2)


def _tiles(depth: int, codes: Callable[[int], int], columns: Sequence[int]) -> Choice:
    return Choice({f"64x{n}x{depth}": codes(index) << 53 for index, n in enumerate(columns)})


GROUP = Implied(Name("gsb0"))
"""On the last wgmma of a group: WARPGROUP.DEPBAR counts those."""
ACCUMULATE = PP(file="UP", flip=7, default=UPT)
EVERY_8 = range(8, 257, 8)
HALF_TILES = _tiles(16, lambda index: index, EVERY_8)
TF32_TILES = _tiles(8, lambda index: 32 + index, EVERY_8)
FP8_TILES = _tiles(32, lambda index: index, EVERY_8)
INTEGER_COLUMNS = [8, 16, 24, *range(32, 257, 16)]
BYTE_TILES = _tiles(32, lambda index: 3 * index, INTEGER_COLUMNS)
BIT_TILES = _tiles(256, lambda index: index, INTEGER_COLUMNS)


def _gmma(
    op: str, opcode: int, mods: Sequence[Choice], a: Field, both: Choice, b: Choice
) -> list[Form]:
    """D = A B + C across a warpgroup, where a false predicate leaves C out.

    Four uniform registers hold the descriptors of A and of B in shared memory. If A is in
    registers, the first two are ignored.
    """
    d = D(width=_accumulators, max_alignment=4)
    c = RC(width=_accumulators, max_alignment=4, overlap="exact")
    groups: list[list[Field]] = [[], [GROUP]]
    operands: dict[int, list[Field]] = {
        0x800: [UA(width=4, role="gdesc", select=both)],
        0xC00: [a(overlap="exact"), UB(width=4, role="gdesc", select=b)],
    }
    return [
        Form(op, opcode | kind, mods, [d], [*inputs, c, ACCUMULATE, *group], specific=True,
             scoreboards="", bits=UNIFORM_OPERAND | (0 if group else 7 << 84))
        for kind, inputs in operands.items()
        for group in groups
    ]  # fmt: skip


_FLOAT_INPUTS = (
    RA(width=4, neg=72),
    flags(negA=72, negB=63, tnspA=61, tnspB=62),
    flags(negB=63, tnspB=62),
)
_FP8_INPUTS = RA(width=4, neg=72), flags(negA=72, negB=63), flags(negB=63)
_PLAIN_INPUTS = RA(width=4), flags(), flags()
_SIGNS = Choice({"U8.U8": 0, "S8.U8": 1 << 76, "U8.S8": 1 << 82, "S8.S8": 1 << 76 | 1 << 82})

# fmt: off
FORMS = [
    *between(0, 80, narrow(LDSM, BASE, UB, OFFSET(size=23, style="hex"))),
    *between(80, LAST, narrow(LDSM, BASE, UB, SIGNED_OFFSET)),
    *narrow(Form("STSM", 0x844, ["16", TRANSPOSE, MATRICES], [], [RB(width=PER_MATRIX)],
                 scoreboards="read", since=90), BASE, UC, SIGNED_OFFSET),
    Form("MOVM", 0x23A, ["16.MT88"], [D], [RA]),

    _mma("HMMA", "1688",  0,       [always("F16")], (2, 1, 2), since=75, before=80, a=TURING_A),
    _mma("HMMA", "1688",  0,       [F32],           (2, 1, 4), since=75, before=80, a=TURING_A),
    _mma("HMMA", "1688",  0,       [always("F16")], (2, 1, 2), since=80),
    _mma("HMMA", "1688",  0,       [F32],           (2, 1, 4), since=80),
    _mma("HMMA", "1688",  0,       [F32, BF16],     (2, 1, 4), since=80),
    _mma("HMMA", "16816", 1 << 75, [always("F16")], (4, 2, 2), since=80),
    _mma("HMMA", "16816", 1 << 75, [F32],           (4, 2, 4), since=80),
    _mma("HMMA", "16816", 1 << 75, [F32, BF16],     (4, 2, 4), since=80),
    _mma("HMMA", "1684",  1 << 78, [F32, TF32],     (2, 1, 4), since=80),
    _mma("HMMA", "1688",  0,       [F32, TF32],     (4, 2, 4), since=80),
    _mma("IMMA", "8816",  0,                 BYTES, (1, 1, 2), since=75),
    _mma("IMMA", "16816", 1 << 86,           BYTES, (2, 1, 4), since=80),
    _mma("IMMA", "16832", 1 << 86 | 1 << 75, BYTES, (4, 2, 4), since=80),
    _mma("IMMA", "8832",  1 << 85,           NIBBLES, (1, 1, 2), since=75, before=90),
    _mma("IMMA", "16832", 1 << 86 | 1 << 75, NIBBLES, (2, 1, 4), since=80, before=90),
    _mma("IMMA", "16864", 3 << 85,           NIBBLES, (4, 2, 4), since=80, before=90),
    _mma("BMMA", "88128",  0,       XOR_POPC, (1, 1, 2), since=75, before=90),
    _mma("BMMA", "168128", 1 << 75, XOR_POPC, (2, 1, 4), since=80, before=90),
    _mma("BMMA", "168256", 2 << 75, XOR_POPC, (4, 2, 4), since=80, before=90),
    _mma("BMMA", "88128",  0,       AND_POPC, (1, 1, 2), since=80),
    _mma("BMMA", "168128", 1 << 75, AND_POPC, (2, 1, 4), since=80),
    _mma("BMMA", "168256", 2 << 75, AND_POPC, (4, 2, 4), since=80),
    _mma("DMMA", "884",     0,       [ROUND], (2, 2, 4), since=80, before=90),
    _mma("DMMA", "8x8x4",   0,       [ROUND], (2, 2, 4), since=90),
    _mma("DMMA", "16x8x4",  1 << 76, [ROUND], (4, 2, 8), since=90),
    _mma("DMMA", "16x8x8",  2 << 76, [ROUND], (8, 4, 8), since=90),
    _mma("DMMA", "16x8x16", 3 << 76, [ROUND], (16, 8, 8), since=90),
    _mma("QMMA", "16832", 1 << 75, [always("F16"), _fp8(78)], (4, 2, 2), since=89, before=90),
    _mma("QMMA", "16832", 1 << 75, [always("F32", 77), _fp8(78)], (4, 2, 4), since=89, before=90),
    # Volta's shape, which takes several steps, each with a pair of the accumulators.
    Form("HMMA", 0x236, ["884.F16.F16", choice(79, "STEP0 STEP1")], [D(width=2)], STEP, before=80),
    Form("HMMA", 0x236, [always("884.F32", 76), choice(78, "F16 F32"),
                         choice(79, "STEP0 STEP1 STEP2 STEP3")], [D(width=2)], STEP, before=80),

    *_gmma("HGMMA", 0x1F0, [HALF_TILES, choice(75, "F16 F32")], *_FLOAT_INPUTS),
    *_gmma("HGMMA", 0x1F0, [HALF_TILES, always("F32.BF16", 75, 3)], *_FLOAT_INPUTS),
    *_gmma("HGMMA", 0x1F0, [TF32_TILES, always("F32.TF32", 75, 5)], *_FLOAT_INPUTS),
    *_gmma("QGMMA", 0x1F3, [FP8_TILES, choice(75, "F16 F32"), _fp8(76)], *_FP8_INPUTS),
    *_gmma("IGMMA", 0x1F1, [BYTE_TILES, _SIGNS, flag("SAT", 75)], *_PLAIN_INPUTS),
    *_gmma("BGMMA", 0x1F2, [BIT_TILES, *AND_POPC], *_PLAIN_INPUTS),
    Form("WARPGROUP", 0x9C5, ["ARRIVE"], scoreboards="", specific=True),
    Form("WARPGROUP", 0x9C5, [always("DEPBAR", 80), always("LE", 47)], [], [GROUP, Number(72, 3)],
         scoreboards="", waits=False, specific=True),
]
# fmt: on
