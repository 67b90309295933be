"""Matrix multiplication on the tensor cores, and the moves that feed it."""

import re
from collections.abc import Callable, Sequence

from gass.isa.fields import Choice, Field, Implied, Mods, Number, always, choice, flag
from gass.isa.form import UNIFORM_OPERAND, Form
from gass.isa.forms.common import PP, RA, RB, RC, ROUND, UA, UB, UC, A, D, width_by
from gass.isa.forms.memory import BASE, narrow
from gass.isa.operands import UPT, Name

MATRICES = choice(72, "- 2 4")
PER_MATRIX = width_by({"2": 2, "4": 4})
TRANSPOSE = choice(78, "M88 MT88")

ACCUMULATOR = choice(76, "F16 F32")
F32 = always("F32", 76)
BF16, TF32 = always("BF16", 82), always("TF32", 83)
BYTES = [choice(76, "U8 S8"), choice(78, "U8 S8"), flag("SAT", 82)]
NIBBLES = [Choice({"U4": 1 << 83, "S4": 1 << 83 | 1 << 76}), Choice({"U4": 1 << 84, "S4": 1 << 84 | 1 << 78}), flag("SAT", 82)]


def _mma(
    op: str, shape: str, bits: int, types: Sequence[Choice], widths: tuple[int, int, int], since: int
) -> Form:
    """D = A B + C across a warp. `widths` are those of A, B and C, in registers for each lane."""
    a, b, c = A(width=widths[0]), RB(width=widths[1], slot=2), RC(width=widths[2], slot=4)
    if op == "IMMA":
        a, b, bits = a(suffix=".ROW"), b(suffix=".COL"), bits | 1 << 74
    opcode = {"HMMA": 0x23C, "IMMA": 0x237, "DMMA": 0x23F}[op]
    mods = [Choice({shape: bits}), *types]
    return Form(op, opcode, mods, [D(width=widths[2])], [a, b, c], since=since)


def _accumulators(mods: Mods) -> int:
    """A warpgroup's 128 threads share a tile of 64 by N results."""
    columns = int(re.findall(r"\d+", mods[0])[1])
    return columns // (4 if mods[1] == "F16" else 2)


def _tiles(depth: int, codes: Callable[[int], int], columns: Sequence[int]) -> Choice:
    return Choice({f"64x{n}x{depth}": codes(index) << 53 for index, n in enumerate(columns)})


GROUP = Implied(Name("gsb0"))
"""On the last multiplication of a group: WARPGROUP.DEPBAR counts those."""
ACCUMULATE = PP(file="UP", flip=7, default=UPT)
EVERY_8 = range(8, 257, 8)
HALF_TILES = _tiles(16, lambda index: index, EVERY_8)
TF32_TILES = _tiles(8, lambda index: 32 + index, EVERY_8)
BYTE_TILES = _tiles(32, lambda index: 3 * index, [8, 16, 24, *range(32, 257, 16)])


def _flags(**bits: int) -> Choice:
    """Any subset of these flags, in this order."""
    values = {"": 0}
    for name, at in bits.items():
        values |= {f"{old}.{name}".lstrip("."): was | 1 << at for old, was in values.items()}
    return Choice(values)


def _gmma(op: str, opcode: int, mods: Sequence[Choice], a: Field, both: Choice, b: Choice) -> list[Form]:
    """D = A B + C across a warpgroup, where a false predicate leaves C out.

    Four uniform registers hold the descriptors of A and of B in shared memory. If A is in
    registers, the first two are ignored.
    """
    d, c = D(width=_accumulators), RC(width=_accumulators)
    operands = {
        0x800: [UA(width=4, role="gdesc", select=both)],
        0xC00: [a, UB(width=4, role="gdesc", select=b)],
    }
    return [
        Form(op, opcode | kind, mods, [d], [*inputs, c, ACCUMULATE, *group], specific=True,
             bits=UNIFORM_OPERAND | (0 if group else 7 << 84))
        for kind, inputs in operands.items()
        for group in ([], [GROUP])
    ]  # fmt: skip


_FLOAT_INPUTS = RA(width=4, neg=72), _flags(negA=72, negB=63, tnspA=61, tnspB=62), _flags(negB=63, tnspB=62)
_PLAIN_INPUTS = RA(width=4), _flags(), _flags()
_SIGNS = Choice({"U8.U8": 0, "S8.U8": 1 << 76, "U8.S8": 1 << 82, "S8.S8": 1 << 76 | 1 << 82})

# fmt: off
FORMS = [
    *narrow(Form("LDSM", 0x83B, ["16", TRANSPOSE, MATRICES], [D(width=PER_MATRIX)]), BASE, UB),
    *narrow(Form("STSM", 0x844, ["16", TRANSPOSE, MATRICES], [], [RB(width=PER_MATRIX)],
                 scoreboards="read", since=90), BASE, UC),
    Form("MOVM", 0x23A, ["16.MT88"], [D], [RA]),

    _mma("HMMA", "1688",  0,       [always("F16")], (2, 1, 2), since=75),
    _mma("HMMA", "1688",  0,       [F32],           (2, 1, 4), since=75),
    _mma("HMMA", "1688",  0,       [F32, BF16],     (2, 1, 4), since=80),
    _mma("HMMA", "16816", 1 << 75, [always("F16")], (4, 2, 2), since=80),
    _mma("HMMA", "16816", 1 << 75, [F32],           (4, 2, 4), since=80),
    _mma("HMMA", "16816", 1 << 75, [F32, BF16],     (4, 2, 4), since=80),
    _mma("HMMA", "1684",  1 << 78, [F32, TF32],     (2, 1, 4), since=80),
    _mma("HMMA", "1688",  0,       [F32, TF32],     (4, 2, 4), since=80),
    _mma("IMMA", "8816",  0,                 BYTES, (1, 1, 2), since=75),
    _mma("IMMA", "16816", 1 << 86,           BYTES, (2, 1, 4), since=80),
    _mma("IMMA", "16832", 1 << 86 | 1 << 75, BYTES, (4, 2, 4), since=80),

    *_gmma("HGMMA", 0x1F0, [HALF_TILES, choice(75, "F16 F32")], *_FLOAT_INPUTS),
    *_gmma("HGMMA", 0x1F0, [HALF_TILES, always("F32.BF16", 75, 3)], *_FLOAT_INPUTS),
    *_gmma("HGMMA", 0x1F0, [TF32_TILES, always("F32.TF32", 75, 5)], *_FLOAT_INPUTS),
    *_gmma("IGMMA", 0x1F1, [BYTE_TILES, _SIGNS, flag("SAT", 75)], *_PLAIN_INPUTS),
    Form("WARPGROUP", 0x9C5, ["ARRIVE"], specific=True),
    Form("WARPGROUP", 0x9C5, [always("DEPBAR", 80), always("LE", 47)], [], [GROUP, Number(72, 3)],
         specific=True),
]
# fmt: on
