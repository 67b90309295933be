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
from gass.sim.binding import Action, Binding, Builder, Reader, join_words, themselves
from gass.sim.faults import unmodelled
from gass.sim.floats import BF16, E4M3, E5M2, F16, F32, Array
from gass.sim.lanes import Lanes
from gass.sim.ops.access import address, no_effect

_WARPGROUP: Final = 4
_SWIZZLE_BYTES: Final = (16, 128, 64, 32)
"""The width of a row in shared memory, by a descriptor's top two bits."""


class Element(NamedTuple):
    storage: str
    decode: Callable[[Array], Array]


def _exactly(values: Array) -> Array:
    return values.astype(np.float64)


_ELEMENTS: Final = {
    "F16": Element("u2", F16.decode),
    "BF16": Element("u2", BF16.decode),
    "TF32": Element("u4", lambda bits: F32.decode(bits & np.uint32(0xFFFF_E000))),
    "E4M3": Element("u1", E4M3.decode),
    "E5M2": Element("u1", E5M2.decode),
    "S8": Element("i1", _exactly),
    "U8": Element("u1", _exactly),
}


def _registers(b: Binding, index: int) -> Reader:
    """A tuple's words, by warp, register and lane."""
    reads = [b.register(reg) for reg in b.srcs[index].regs]
    return lambda lanes: np.stack([read(lanes).reshape(-1, WARP_SIZE) for read in reads], axis=1)


def _matrix(b: Binding, index: int, element: Element, rows: int) -> Reader:
    """A matrix for each warp. B comes transposed."""
    registers = _registers(b, index)

    def read(lanes: Lanes) -> Array:
        words = registers(lanes)
        values = element.decode(words.view(element.storage))
        tiles = values.reshape(len(words), -1, rows, values.shape[-1] // 8)
        return tiles.transpose(0, 2, 1, 3).reshape(len(words), rows, -1)

    return read


class _Accumulator:
    """C and D. Their tiles are 8 by 8 whatever the type, so a 32-bit tile takes two registers."""

    def __init__(self, b: Binding, index: int, rows: int) -> None:
        b.check(b.srcs[index])
        self._kind = "S32" if b.op[0] == "I" else b.one_of(("F16", "F32"))
        self._saturates = self._kind == "S32" and b.flag("SAT")
        self._rows, self._read = rows, _registers(b, index)
        self._writes = [b.register_writer(reg) for reg in b.defs[0].regs]

    def read(self, lanes: Lanes) -> Array:
        words = self._read(lanes)
        if self._kind == "F16":
            values = F16.decode(words.view(np.uint16))
        else:
            values = F32.decode(words) if self._kind == "F32" else _exactly(words.view(np.int32))
            values = values.reshape(len(words), -1, 2, WARP_SIZE).swapaxes(2, 3)
        tiles = values.reshape(len(words), -1, self._rows, 8)
        return tiles.swapaxes(1, 2).reshape(len(words), self._rows, -1)

    def write(self, lanes: Lanes, values: Array) -> None:
        warps = len(values)
        tiles = values.reshape(warps, self._rows, -1, 8).swapaxes(1, 2)
        pairs = np.ascontiguousarray(tiles).reshape(warps, -1, WARP_SIZE, 2)
        if self._kind == "F16":
            words = F16.encode(pairs).astype(np.uint16).view(np.uint32)
        elif self._kind == "F32":
            words = F32.encode(pairs, "RZ").swapaxes(2, 3)
        else:
            pairs = np.clip(pairs, -(1 << 31), (1 << 31) - 1) if self._saturates else pairs
            words = pairs.astype(np.int64).swapaxes(2, 3)
        for write, word in zip(self._writes, words.reshape(warps, -1, WARP_SIZE).swapaxes(0, 1)):
            write(lanes, word.ravel())


def _shape(b: Binding, pattern: str) -> re.Match[str]:
    if not b.mods or not (shape := re.fullmatch(pattern, b.mods.pop(0))):
        raise unmodelled(f"this shape of {b.op}")
    return shape


def _input_types(b: Binding) -> tuple[Element, Element]:
    first = b.one_of(_ELEMENTS, "F16")
    return _ELEMENTS[first], b.choose(_ELEMENTS, first)


def _product(a: Array, b_transposed: Array) -> Array:
    return np.asarray(a @ b_transposed.swapaxes(-1, -2))


def _mma(b: Binding) -> Action:
    rows = int(_shape(b, r"(8|16)8\d+")[1])
    accumulator, (a_type, b_type) = _Accumulator(b, 2, rows), _input_types(b)
    b.check(b.srcs[0])
    b.check(b.srcs[1])
    left, right = _matrix(b, 0, a_type, rows), _matrix(b, 1, b_type, 8)

    def multiply(lanes: Lanes) -> None:
        lanes.require_whole_warps()
        accumulator.write(lanes, _product(left(lanes), right(lanes)) + accumulator.read(lanes))

    return multiply


def _shared_matrix(
    b: Binding, lanes: Lanes, descriptors: Array, rows: Array, element: Element, transposed: bool
) -> Array:
    """For each warp, 32 bytes of these rows of the matrix that its descriptor describes."""
    size = np.dtype(element.storage).itemsize
    fields = descriptors.view(np.int64)[lanes.firsts, None, None]
    start, leading, stride = ((fields >> at & 0x3FFF) << 4 for at in (0, 16, 32))
    width = np.take(_SWIZZLE_BYTES, fields >> 62 & 3)
    row, column = rows[..., None], np.arange(32 // size)

    # Memory holds blocks of 8 lines of `width` bytes. A line is part of a row, or if `transposed`,
    # of a column.
    line, byte = (column, row * size) if transposed else (row, column * size)
    across, down = leading, stride
    if transposed:
        across, down = np.where(width == 16, (stride, leading), (leading, stride))
    addresses = start + line // 8 * down + byte // width * across + line % 8 * width + byte % width
    addresses ^= ((addresses >> 7) - (fields >> 49 & 7) & width // 16 - 1) << 4

    memory = b.machine.memory
    owners = Lanes(np.repeat(lanes.ids[lanes.firsts], addresses[0].size), distinct=False)
    places = memory.locate("shared", owners, addresses.ravel(), size)
    return element.decode(memory.read(places, size).view(element.storage)).reshape(addresses.shape)


def _warpgroup_mma(b: Binding) -> Action:
    """Each warp of the four computes its own 16 rows, at once."""
    columns = np.arange(int(_shape(b, r"64x(\d+)x\d+")[1]))
    at = int(b.srcs[0].regs[0].kind == "R")  # A in registers comes before the descriptors
    accumulator, (a_type, b_type) = _Accumulator(b, at + 1, 16), _input_types(b)
    flags = set(filter(None, b.srcs[at].select.split(".")))
    if unknown := flags - {"negA", "negB", "tnspA", "tnspB"}:
        raise unmodelled(f"the selector .{min(unknown)} on {b.op}")
    sign = -1 if ("negA" in flags) ^ ("negB" in flags) ^ b.srcs[0].neg else 1
    words, accumulates = [b.register(reg) for reg in b.srcs[at].regs], b.predicate(b.srcs[at + 2])

    def shared_a(lanes: Lanes) -> Array:
        quarter = lanes.warps % b.machine.launch.block_warps % _WARPGROUP
        descriptors = join_words(words[0](lanes), words[1](lanes))
        rows = quarter[:, None] * 16 + np.arange(16)
        return _shared_matrix(b, lanes, descriptors, rows, a_type, "tnspA" in flags)

    left = _matrix(b, 0, a_type, 16) if at else shared_a

    def multiply(lanes: Lanes) -> None:
        lanes.require_whole_warps()
        descriptors = join_words(words[2](lanes), words[3](lanes))
        right = _shared_matrix(b, lanes, descriptors, columns, b_type, "tnspB" in flags)
        kept = np.where(accumulates(lanes)[lanes.firsts, None, None], accumulator.read(lanes), 0.0)
        accumulator.write(lanes, sign * _product(left(lanes), right) + kept)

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
    data = _registers(b, 3) if stores else None
    writes = [b.register_writer(reg) for operand in b.defs for reg in operand.regs]

    def move(lanes: Lanes) -> None:
        lanes.require_whole_warps()
        givers = Lanes(lanes.ids[lanes.lane < 8 * count])
        rows = memory.locate("shared", givers, where(givers), 16, stores)
        places = (rows[:, None] + np.arange(0, 16, 4)).reshape(-1, count, WARP_SIZE)
        words = data(lanes) if data else memory.read(places, 4)
        words = _transposed(words) if turned else words
        if stores:
            memory.write(places, 4, words)
        for index, write in enumerate(writes):
            write(lanes, words[:, index].ravel())

    return move


def _movm(b: Binding) -> Action:
    b.allow(("16", "MT88"))

    def transpose(lanes: Lanes, words: Array) -> Array:
        lanes.require_whole_warps()
        return _transposed(words)

    return b.compute(transpose, themselves, b.bits(0))


OPERATIONS: Final[dict[str, Builder]] = {
    **dict.fromkeys(("HMMA", "IMMA"), _mma),
    **dict.fromkeys(("HGMMA", "IGMMA", "QGMMA"), _warpgroup_mma),
    **dict.fromkeys(("LDSM", "STSM"), _move_matrices),
    "MOVM": _movm,
    "WARPGROUP": no_effect(("ARRIVE", "DEPBAR", "LE")),
}
