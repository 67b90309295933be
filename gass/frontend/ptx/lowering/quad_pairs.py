"""`mma.m8n8k4` on halves, a shape from Volta, done with shuffles and multiply-adds.

The warp computes four separate products. Each belongs to a *quad pair*: four neighbouring lanes,
and the four that are 16 further on. The first quad holds rows 0 to 3 of A and columns 0 to 3 of B,
and the second the rest.
"""

from __future__ import annotations

from functools import cache
from typing import Final

from gass.frontend.emitter import ALL_LANES, Emitter, i32
from gass.isa.operands import Operand

_SIZE: Final = 8
_DEPTH: Final = 4


def multiply(
    e: Emitter, factors: list[tuple[list[Operand], bool]], sums: list[Operand], single: bool
) -> list[Operand]:
    """Each factor is its two words, and whether they run along the summed dimension. `sums` are
    f32, in the order that an accumulator of f32 has if `single`, and else of one of f16."""
    lane = e.make("sreg.laneid", "i32")
    pair, upper = e.op("and", lane, 12), e.op("and", e.shift("lshr", lane, 2), 4)

    @cache
    def line(which: int, offset: int) -> list[Operand]:
        """A row of A or a column of B: `offset` plus what depends on the lane."""
        index = e.op("and", lane, ((3, 0), (1, 2))[single][which])
        index = e.op("add", e.op("or", index, upper) if which == 0 else index, offset)
        quad = e.op("or", pair, e.shift("shl", e.op("and", index, 4), 2))
        within, (words, along) = e.op("and", index, 3), factors[which]
        if along:
            halves = e.unpack(_fetch(e, words, e.op("or", quad, within)), "i16")
        else:
            holders = (_fetch(e, words, e.op("or", quad, k)) for k in range(_DEPTH))
            amount = e.shift("shl", within, 4)
            halves = [e.resize(e.shift("lshr", four, amount), "i16") for four in holders]
        return [e.make("fcvt", "f32", e.bitcast(half, "f16")) for half in halves]

    results = []
    for at, total in zip(range(_SIZE), sums):
        row, column = (at & 2, at & 5) if single else (0, at)
        for a, b in zip(line(0, row), line(1, column)):
            total = e.op("fma", a, b, total)
        results.append(total)
    return results


def as_singles(e: Emitter, words: list[Operand]) -> list[Operand]:
    """An accumulator of f16, which has a row in each lane, in the order that one of f32 has."""
    lane, pairs = e.make("sreg.laneid", "i32"), []
    for column, row in ((0, 0), (0, 2), (2, 0), (2, 2)):
        four = _fetch(e, words[column : column + 2], e.op("or", e.op("and", lane, ~2), row))
        pairs.append(
            e.resize(e.shift("lshr", four, e.shift("shl", e.op("and", lane, 2), 4)), "i32")
        )
    return pairs


def _fetch(e: Emitter, words: list[Operand], lane: Operand) -> Operand:
    sources = ([word, lane, i32(31), ALL_LANES] for word in words)
    return e.pack([e.emit("shfl.idx", ["i32", "i1"], each)[0] for each in sources], "i64")
