"""Textures and surfaces. gass reads and checks these instructions, but generates none.

A texture instruction has two results and two sources, each a tuple. The first two channels of the
mask go to the second result, and any others to the first. The first source holds the coordinates,
and the second what the modifiers add. With .SCR the two share the same words evenly. The widths
thus depend on the operands that give the shape and the mask, so each kind of those has its own row.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

from gass.isa.fields import (
    Choice,
    Field,
    Misfit,
    Mods,
    Named,
    Number,
    Register,
    always,
    choice,
    flag,
)
from gass.isa.form import LAST, UNIFORM_OPERAND, Form
from gass.isa.forms.addresses import BASE, NO_OFFSET, NO_UNIFORM
from gass.isa.forms.common import PU_OPT, RA, RB, RC, UB, D, between, width_by
from gass.isa.forms.memory import DATA, LOADED, ORDER, SCOPE_75, SIZE
from gass.isa.operands import RZ, Imm

_ADD_A_WORD = {"LB", "LL", "AOFFI", "DC", "MS"}


@dataclass(frozen=True, kw_only=True)
class Channels(Number):
    """A mask with this many of red, green, blue and alpha."""

    count: int

    def pack(self, value: int) -> int:
        return super().pack(self._checked(value))

    def unpack(self, bits: int) -> int:
        return self._checked(super().unpack(bits))

    def _checked(self, mask: int) -> int:
        if mask.bit_count() != self.count:
            raise Misfit(f"the mask must have {self.count} channels")
        return mask


@dataclass(frozen=True)
class Words(Field):
    """The first or the second source of a fetch. The text leaves out one that holds nothing."""

    register: Register
    coordinates: int
    has_handle: bool

    def sized(self, mods: Mods) -> Field:
        widths = self.coordinates, self.has_handle + len(_ADD_A_WORD.intersection(mods))
        if "SCR" in mods:
            widths = min(2, (sum(widths) + 1) // 2), min(2, sum(widths) // 2)
        width = widths[self.register is RB]
        return self.register(width=width, zero=False) if width else self.register(default=RZ)


class Handle(NamedTuple):
    """A way to say which texture or surface is meant."""

    opcode: int
    """What it adds to the operation's."""
    srcs: Sequence[Field]
    mods: Sequence[Choice] = ()
    bits: int = 0
    since: int = 0
    before: int = LAST


IN_BANK = Handle(0xA00, [Number(54, 5), Number(40, 14)], before=90)
IN_SOURCES = Handle(0x201, [], [always("B", 59)], before=90)
IN_UNIFORM = Handle(
    0xE00, [UB(at=40, width=2, zero=False), Number(46, 8)], bits=UNIFORM_OPERAND, since=75
)
SURFACE_HANDLES = [
    IN_BANK,
    Handle(0x801, [RC(zero=False)], before=90),
    IN_UNIFORM._replace(srcs=[UB(at=40, zero=False), Number(46, 8)]),
]

SHAPES = choice(61, "1D 2D 3D CUBE ARRAY_1D ARRAY_2D ? ARRAY_CUBE")
QUERY = Named(choice(62, "TEX_HEADER_DIMENSION TEX_HEADER_TEXTURE_TYPE TEX_HEADER_SAMPLER_POS"))
SCALAR, PACKED = flag("SCR", 60), choice(79, "- F16.RN F16.RZ")
OFFSETS, COMPARE, NODEP = flag("AOFFI", 76), flag("DC", 78), flag("NODEP", 90)
EVICT_NORMALLY = 1 << 84
# For each shape of TXD, the words of its coordinates and of its derivatives.
GRADIENTS = {"1D": (1, 2), "2D": (2, 4), "ARRAY_1D": (2, 2), "ARRAY_2D": (3, 4)}


def _result_width(channels: int, mods: Mods) -> int:
    return 2 if channels > 1 and "F16" not in mods else 1


RESULTS = {
    Channels(72, 4, count=count): [
        RC(width=partial(_result_width, count - 2)),
        D(width=partial(_result_width, count)),
    ]
    for count in (1, 2, 3, 4)
}


def _fetches(
    op: str, opcode: int, handle: Handle, mods: Sequence[Choice], srcs: list[Field], shapes: str
) -> Iterator[Form]:
    shape = Named(Choice({name: SHAPES.values[name] for name in shapes.split()}))
    for mask, results in RESULTS.items():
        shown = mask(default=Imm(0xF)) if mask.count == 4 else mask
        yield Form(op, opcode + handle.opcode, mods, [PU_OPT, *results],
                   [*srcs, *handle.srcs, shape, shown], bits=handle.bits | EVICT_NORMALLY,
                   since=handle.since, before=handle.before)  # fmt: skip


def _textures(handle: Handle) -> Iterator[Form]:
    bound, in_sources = handle.mods, handle is IN_SOURCES
    # The shapes are grouped by their number of coordinates.
    # fmt: off
    operations = [
        ("TEX",  0x160, {1: "1D", 2: "2D ARRAY_1D", 3: "3D CUBE ARRAY_2D", 4: "ARRAY_CUBE"},
         [*bound, PACKED, choice(87, "- LZ LB LL"), OFFSETS, COMPARE, flag("NDV", 77)]),
        ("TLD",  0x166, {1: "1D", 2: "2D ARRAY_1D", 3: "3D ARRAY_2D"},
         [*bound, PACKED, choice(87, "? LZ ? LL"), OFFSETS, flag("MS", 78), flag("CL", 77)]),
        ("TLD4", 0x163, {2: "2D", 3: "CUBE ARRAY_2D", 4: "ARRAY_CUBE"},
         [choice(87, "R G B A"), *bound, OFFSETS, COMPARE]),
    ]
    # fmt: on
    srcs: list[Field]
    for op, opcode, groups, mods in operations:
        for coordinates, shapes in groups.items():
            srcs = [Words(register, coordinates, in_sources) for register in (RA, RB)]
            yield from _fetches(op, opcode, handle, [SCALAR, *mods, NODEP], srcs, shapes)
    for shape, (coordinates, slopes) in GRADIENTS.items():
        srcs = [RA(width=coordinates + in_sources, zero=False), RB(width=slopes)]
        yield from _fetches("TXD", 0x16C, handle, [*bound, NODEP], srcs, shape)
    for mask, results in RESULTS.items():
        srcs = [RA(width=1 + in_sources, zero=False), QUERY, *handle.srcs, mask]
        yield Form("TXQ", 0x16F + handle.opcode, [*bound, NODEP], results, srcs, bits=handle.bits,
                   since=handle.since, before=handle.before)  # fmt: skip


def _surfaces() -> Iterator[Form]:
    shape = choice(61, "1D 1D_BUFFER 1D_ARRAY 2D 2D_ARRAY 3D")
    widths = width_by({"1D_ARRAY": 2, "2D": 2, "2D_ARRAY": 3, "3D": 3})
    address = [BASE(width=widths, default=None, zero=False), NO_UNIFORM, NO_OFFSET]
    orders = [(0, 80, [always("STRONG", 79, 2), SCOPE_75]), (80, LAST, [ORDER])]
    for handle, (since, before, order) in product(SURFACE_HANDLES, orders):
        mods = [always("D.BA", 72), shape, SIZE, *order, choice(59, "IGN - TRAP")]
        bits = handle.bits | EVICT_NORMALLY
        rows = [
            Form("SULD", 0x199 + handle.opcode, mods, [PU_OPT, LOADED], [*address, *handle.srcs],
                 bits=bits),
            Form("SUST", 0x19D + handle.opcode, mods, [], [*address, DATA, *handle.srcs],
                 bits=bits, scoreboards="read"),
        ]  # fmt: skip
        yield from between(max(since, handle.since), min(before, handle.before), rows)


FORMS = [
    *(form for handle in (IN_BANK, IN_SOURCES, IN_UNIFORM) for form in _textures(handle)),
    *_surfaces(),
]
