"""The tensor cores, and the moves that feed them.

A register holds a tile of 8 rows across a warp: each group of four lanes has one row, and each lane
one word of it. Larger matrices are tiles in column order. Products are summed in doubles and then
truncated once, which is within the hardware's error but not always its very bits.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Final, NamedTuple

import numpy as np

from gass.isa.target import WARP_SIZE
from gass.sim.binding import Action, Binding, Builder, Reader, Writer, join_words, themselves
from gass.sim.faults import unmodelled
from gass.sim.floats import BF16, E4M3, E5M2, F16, F32, Array, double_bits, double_fma
from gass.sim.lanes import Lanes
from gass.sim.ops.access import address


class Element(NamedTuple):
    storage: str
    decode: Callable[[Array], Array]


def _exactly(values: Array) -> Array:
    return values.astype(np.float64)


def _fields(bits: int, signed: bool) -> Element:
    """Integers narrower than a byte."""
    sign = signed << bits - 1

    def decode(packed: Array) -> Array:
        fields = packed[..., None] >> np.arange(0, 8, bits) & (1 << bits) - 1
        return _exactly((fields ^ sign) - sign).reshape(*packed.shape[:-1], -1)

    return Element("u1", decode)


_ELEMENTS: Final = {
    "F16": Element("u2", F16.decode),
    "BF16": Element("u2", BF16.decode),
    "TF32": Element("u4", lambda bits: F32.decode(bits & np.uint32(0xFFFF_E000))),
    "E4M3": Element("u1", E4M3.decode),
    "E5M2": Element("u1", E5M2.decode),
    "S8": Element("i1", _exactly),
    "U8": Element("u1", _exactly),
    "S4": _fields(4, signed=True),
    "U4": _fields(4, signed=False),
    "POPC": _fields(1, signed=False),
}


def registers_of(b: Binding, index: int) -> Reader:
    """A tuple's words, by warp, register and lane."""
    reads = [b.register(reg) for reg in b.srcs[index].regs]
    return lambda lanes: np.stack([read(lanes).reshape(-1, WARP_SIZE) for read in reads], axis=1)


def fragment(b: Binding, index: int, element: Element, rows: int) -> Reader:
    """A matrix for each warp. B comes transposed."""
    registers = registers_of(b, index)

    def read(lanes: Lanes) -> Array:
        words = registers(lanes)
        values = element.decode(words.view(element.storage))
        tiles = values.reshape(len(words), -1, rows, values.shape[-1] // 8)
        return tiles.transpose(0, 2, 1, 3).reshape(len(words), rows, -1)

    return read


class Accumulator:
    """The layout of C and D. Tiles are 8 by 8 whatever the type, so some take two registers."""

    def __init__(self, b: Binding, rows: int) -> None:
        self._kind = "S32" if b.op[0] in "IB" else b.one_of(("F16", "F32"))
        self._saturates = self._kind == "S32" and b.flag("SAT")
        self._rows = rows

    def values(self, words: Array) -> Array:
        if self._kind == "F16":
            values = F16.decode(words.view(np.uint16))
        else:
            values = F32.decode(words) if self._kind == "F32" else _exactly(words.view(np.int32))
            values = values.reshape(len(words), -1, 2, WARP_SIZE).swapaxes(2, 3)
        tiles = values.reshape(len(words), -1, self._rows, 8)
        return tiles.swapaxes(1, 2).reshape(len(words), self._rows, -1)

    def words(self, values: Array) -> Array:
        warps = len(values)
        tiles = values.reshape(warps, self._rows, -1, 8).swapaxes(1, 2)
        pairs = np.ascontiguousarray(tiles).reshape(warps, -1, WARP_SIZE, 2)
        words: Array
        if self._kind == "F16":
            words = F16.encode(pairs).astype(np.uint16).view(np.uint32)
        elif self._kind == "F32":
            words = F32.encode(pairs, "RZ").swapaxes(2, 3)
        else:
            pairs = np.clip(pairs, -(1 << 31), (1 << 31) - 1) if self._saturates else pairs
            words = pairs.astype(np.int64).astype(np.uint32).swapaxes(2, 3)
        return words.reshape(warps, -1, WARP_SIZE)


def _register_writer(b: Binding) -> Writer:
    """The counterpart of `registers_of`, for the result."""
    writes = [b.register_writer(reg) for operand in b.defs for reg in operand.regs]

    def write_all(lanes: Lanes, words: Array) -> None:
        for index, write in enumerate(writes):
            write(lanes, words[:, index].ravel())

    return write_all


def take_shape(b: Binding, pattern: str) -> re.Match[str]:
    if not b.mods or not (shape := re.fullmatch(pattern, b.mods.pop(0))):
        raise unmodelled(f"this shape of {b.op}")
    return shape


def input_types(b: Binding) -> tuple[Element, Element]:
    first = b.one_of(_ELEMENTS, "F16")
    return _ELEMENTS[first], b.choose(_ELEMENTS, first)


def product(a: Array, b_transposed: Array) -> Array:
    return np.asarray(a @ b_transposed.swapaxes(-1, -2))


def _mma(b: Binding) -> Action:
    rows = int(take_shape(b, r"(8|16)8\d+")[1])
    accumulator, (a_type, b_type) = Accumulator(b, rows), input_types(b)
    counts_differences = b.one_of(("AND", "XOR"), "") == "XOR"
    if b.one_of(("STEP0", "STEP1"), ""):
        raise unmodelled("HMMA by quarters of a warp")
    for operand in b.srcs:
        b.check(operand)
    left, right = fragment(b, 0, a_type, rows), fragment(b, 1, b_type, 8)
    addend, write = registers_of(b, 2), _register_writer(b)

    def multiply(lanes: Lanes) -> None:
        lanes.require_whole_warps()
        x, y = left(lanes), right(lanes)
        sums = product(x, 1 - y) + product(1 - x, y) if counts_differences else product(x, y)
        write(lanes, accumulator.words(sums + accumulator.values(addend(lanes))))

    return multiply


def _dmma(b: Binding) -> Action:
    """Doubles take two registers each, and accumulate by fused multiply-adds, in order."""
    rows, mode = int(take_shape(b, r"(8|16)x?8x?\d+")[1]), b.rounding()
    write = _register_writer(b)

    def doubles(index: int, height: int, across: int) -> Reader:
        """A matrix of which each lane has `across` neighbouring columns in each tile."""
        operand, words = b.srcs[index], registers_of(b, index)

        def bits(lanes: Lanes) -> Array:
            values = words(lanes)
            values = join_words(values[:, ::2], values[:, 1::2])
            tiles = values.reshape(len(values), -1, across, WARP_SIZE).swapaxes(2, 3)
            tiles = tiles.reshape(len(values), -1, height, 4 * across)
            return tiles.swapaxes(1, 2).reshape(len(values), height, -1)

        signed = b.signed(operand, bits, np.uint64(1 << 63))
        return lambda lanes: signed(lanes).view(np.float64)

    left, right, addend = doubles(0, rows, 1), doubles(1, 8, 1), doubles(2, rows, 2)

    def multiply(lanes: Lanes) -> None:
        lanes.require_whole_warps()
        x, y = np.broadcast_arrays(left(lanes)[:, :, None], right(lanes)[:, None])
        total = addend(lanes).ravel()
        for step in range(x.shape[-1]):
            total = double_fma(x[..., step].ravel(), y[..., step].ravel(), total, mode)
        words = double_bits(total).view(np.uint32).reshape(len(x), -1, WARP_SIZE, 4)
        write(lanes, words.swapaxes(2, 3).reshape(len(x), -1, WARP_SIZE))

    return multiply


def _transposed(words: Array) -> Array:
    """Transpose tiles of 8 by 8 halves, whose 32 words are the last axis."""
    halves = np.ascontiguousarray(words).view(np.uint16).reshape(-1, 8, 8)
    return halves.swapaxes(1, 2).copy().view(np.uint32).reshape(words.shape)


def _move_matrices(b: Binding) -> Action:
    """LDSM and STSM. Each lane of the first eight per matrix gives the address of one row."""
    b.one_of(["16"])
    turned, count = b.one_of(("M88", "MT88")) == "MT88", b.choose({"": 1, "2": 2, "4": 4}, "")
    memory, where, stores = b.machine.memory, address(b, "shared"), b.op == "STSM"
    data = registers_of(b, 3) if stores else None
    write = _register_writer(b)

    def move(lanes: Lanes) -> None:
        lanes.require_whole_warps()
        givers = Lanes(lanes.ids[lanes.lane < 8 * count])
        rows = memory.locate("shared", givers, where(givers), 16, stores)
        places = (rows[:, None] + np.arange(0, 16, 4)).reshape(-1, count, WARP_SIZE)
        words = data(lanes) if data else memory.read(places, 4)
        words = _transposed(words) if turned else words
        if stores:
            memory.write(places, 4, words)
        else:
            write(lanes, words)

    return move


def _movm(b: Binding) -> Action:
    b.allow(("16", "MT88"))

    def transpose(lanes: Lanes, words: Array) -> Array:
        lanes.require_whole_warps()
        return _transposed(words)

    return b.compute(transpose, themselves, b.bits(0))


OPERATIONS: Final[dict[str, Builder]] = {
    **dict.fromkeys(("HMMA", "IMMA", "BMMA", "QMMA"), _mma),
    "DMMA": _dmma,
    **dict.fromkeys(("LDSM", "STSM"), _move_matrices),
    "MOVM": _movm,
}
