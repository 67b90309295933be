"""Generic operations on memory: accesses of any size and alignment, atomics, and address spaces."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import gcd
from typing import Final

import numpy as np

from gass.integers import ceil_div
from gass.interpreter.values import reader, width, writer
from gass.ir.evaluate import evaluate
from gass.ir.fragments import LANES_PER_ROW, TILE_ROWS, Fragment
from gass.ir.generic import type_of
from gass.isa.attributes import ALIGN, BANK
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand
from gass.isa.target import DATA_BANK, DRIVER_BANK
from gass.sim.binding import Action, Binding, Reader, Writer
from gass.sim.faults import unmodelled
from gass.sim.floats import Array
from gass.sim.lanes import Lanes

Locator = Callable[[Lanes, Array], Array]
"""From each lane's address to a row of the places of its bytes."""

_NARROW: Final = {"u8": "u1", "s8": "i1", "u16": "u2", "s16": "i2"}
_WIDEST_ACCESS: Final = 16
_UPDATES: Final[dict[str, Callable[..., int]]] = {
    "xchg": lambda old, x: x,
    "cas": lambda old, expected, x: x if old == expected else old,
    "nand": lambda old, x: ~(old & x),
    "inc": lambda old, x: 0 if old >= x else old + 1,
    "dec": lambda old, x: x if old == 0 or old > x else old - 1,
    "usub_cond": lambda old, x: old - x if old >= x else old,
    "usub_sat": lambda old, x: max(old - x, 0),
}
"""The atomics that are not named after a pure operation."""


def _locator(b: Binding, instr: Instr, size: int, writes: bool) -> Locator:
    memory, space, start = b.machine.memory, instr.mods[0], 0
    if space == "param":
        space, start = f"c{DRIVER_BANK}", b.machine.launch.target.params_at
    elif space == "constant":
        space = f"c{DATA_BANK if (bank := instr.get(BANK)) is None else bank}"
    unit = gcd(size, _WIDEST_ACCESS, instr.get(ALIGN) or _WIDEST_ACCESS)

    def locate(lanes: Lanes, addresses: Array) -> Array:
        places = memory.locate(space, lanes, addresses + start, unit, writes)
        if size > unit:  # the last piece must be within bounds too
            memory.locate(space, lanes, addresses + (start + size - unit), unit, writes)
        return np.asarray(places[:, None] + np.arange(size))

    return locate


def _size(values: Sequence[Operand]) -> int:
    return ceil_div(sum(map(width, values)), 8)


def _bytes_reader(b: Binding, values: Sequence[Operand]) -> Reader:
    """For each lane, the bits of these values one after another, as a row of bytes."""
    words = [[b.register(reg) for reg in value.regs] for value in values]
    widths = [width(value) for value in values]

    def read(lanes: Lanes) -> Array:
        parts = [np.stack([word(lanes) for word in each], 1).astype("<u4") for each in words]
        parts = [part.view(np.uint8) for part in parts]
        if not any(bits % 8 for bits in widths):
            return np.hstack([part[:, : bits // 8] for part, bits in zip(parts, widths)])
        parts = [np.unpackbits(part, 1, bits, "little") for part, bits in zip(parts, widths)]
        return np.packbits(np.hstack(parts), 1, "little")

    return read


def _bytes_writer(b: Binding, values: Sequence[Operand]) -> Writer:
    """The inverse of `_bytes_reader`."""
    writes = [[b.register_writer(reg) for reg in value.regs] for value in values]
    widths = [width(value) for value in values]
    by_bit = any(bits % 8 for bits in widths)
    ends = np.cumsum(widths) // (1 if by_bit else 8)

    def write(lanes: Lanes, data: Array) -> None:
        data = np.unpackbits(data, 1, bitorder="little") if by_bit else data
        for part, each in zip(np.hsplit(data, ends), writes):
            part = np.packbits(part, 1, "little") if by_bit else part
            words = np.zeros((lanes.size, 4 * len(each)), np.uint8)
            words[:, : part.shape[1]] = part
            for write_word, word in zip(each, words.view("<u4").T):
                write_word(lanes, word)

    return write


def _narrow_type(instr: Instr) -> np.dtype[np.generic] | None:
    return next((np.dtype(_NARROW[mod]) for mod in instr.mods if mod in _NARROW), None)


def _load(b: Binding, instr: Instr) -> Action:
    narrow, cells = _narrow_type(instr), b.machine.memory.bytes
    locate = _locator(b, instr, narrow.itemsize if narrow else _size(instr.defs), writes=False)
    address, write = reader(b, instr.srcs[0]), _bytes_writer(b, instr.defs)

    def load(lanes: Lanes) -> None:
        data = cells[locate(lanes, address(lanes))]
        write(lanes, data.view(narrow).astype("<u4").view(np.uint8) if narrow else data)

    return load


def _store(b: Binding, instr: Instr) -> Action:
    narrow, cells = _narrow_type(instr), b.machine.memory.bytes
    size = narrow.itemsize if narrow else _size(instr.srcs[1:])
    locate = _locator(b, instr, size, writes=True)
    address, data = reader(b, instr.srcs[0]), _bytes_reader(b, instr.srcs[1:])

    def store(lanes: Lanes) -> None:
        cells[locate(lanes, address(lanes))] = data(lanes)[:, :size]

    return store


def updated(operation: str, type_: str, old: int, *operands: int, flush: bool = False) -> int:
    """What an atomic operation leaves in memory."""
    value = Imm(0, type_)
    if operation in _UPDATES:
        return _UPDATES[operation](old, *operands) % (1 << width(value))
    instr = Instr(operation, ("ftz",) * flush, [value], [value, value])
    if (results := evaluate(instr, [old, *operands])) is None:
        raise unmodelled(f"the atomic operation '{operation}'")
    return results[0]


def _atomic(b: Binding, instr: Instr) -> Action:
    """Each lane in turn. A vector is updated element by element, but compared as one."""
    memory, size, type_ = b.machine.memory, _size(instr.defs), type_of(instr.defs[0])
    operation = "cas" if instr.op == "cas" else instr.mods[1]
    type_ = f"i{8 * size}" if operation == "cas" else type_
    step, locate = width(Imm(0, type_)) // 8, _locator(b, instr, size, writes=True)
    address, data = reader(b, instr.srcs[0]), _bytes_reader(b, instr.srcs[1:])
    write = _bytes_writer(b, instr.defs)
    flushes = operation in ("fadd", "fsub") and type_ == "f32"  # in global memory, as PTX says

    def number(row: Array, at: int) -> int:
        return int.from_bytes(row[at : at + step].tobytes(), "little")

    def atomic(lanes: Lanes) -> None:
        addresses, before = address(lanes), np.empty((lanes.size, size), np.uint8)
        far = _in_space(b, "global")(addresses) & (instr.mods[0] in ("global", "generic"))
        places = locate(lanes, addresses)[:, 0].tolist()
        for place, old, row, flush in zip(places, before, data(lanes), (far & flushes).tolist()):
            cells = memory.bytes[place : place + size]
            old[:] = cells
            for at in range(0, size, step):
                operands = (number(row, each) for each in range(at, len(row), size))
                new = updated(operation, type_, number(old, at), *operands, flush=flush)
                cells[at : at + step] = np.frombuffer(new.to_bytes(step, "little"), np.uint8)
        write(lanes, before)

    return atomic


def _in_space(b: Binding, space: str) -> Callable[[Array], Array]:
    memory = b.machine.memory
    if space != "global":
        return lambda addresses: memory.in_window(space, addresses)
    return lambda addresses: ~np.any([memory.in_window(s, addresses) for s in memory.windows], 0)


def _cast(b: Binding, instr: Instr) -> Action:
    """A second source is the generic address of the parameters."""
    space, size = instr.mods[0], b.machine.launch.kernel.param_bytes
    address, *parameters = (reader(b, source) for source in instr.srcs)
    window = b.constant(np.uint64(b.machine.memory.windows.get(space, 0)))
    start, write = parameters[0] if parameters else window, writer(b, instr.defs[0])

    def inside(addresses: Array, start: Array) -> Array:
        return addresses - start < size if parameters else _in_space(b, space)(addresses)

    functions: dict[str, Callable[[Array, Array], Array]]
    functions = {"to_generic": np.add, "from_generic": np.subtract, "in_space": inside}
    return lambda lanes: write(lanes, functions[instr.op](address(lanes), start(lanes)))


def _move_fragment(b: Binding, instr: Instr) -> Action:
    """Each lane moves its own elements. Those of less than a byte go a word at a time."""
    fragment, stores = Fragment.parse(instr.mods[1]), instr.op == "store_fragment"
    size, count = (fragment.bits // 8, fragment.per_lane) if fragment.bits >= 8 else (4, 1)
    corners = fragment.corners(TILE_ROWS if "rows" in instr.mods else 2 * TILE_ROWS)
    locate, cells = _locator(b, instr, size, stores), b.machine.memory.bytes
    start, stride = (reader(b, source) for source in instr.srcs[:2])
    data, write = _bytes_reader(b, instr.srcs[2:]), _bytes_writer(b, instr.defs)

    def move(lanes: Lanes) -> None:
        down, across = np.divmod(lanes.lane.astype(np.uint64), LANES_PER_ROW)
        pieces = []
        for row, column in ((r, c + at) for r, c in corners for at in range(count)):
            position = down + row, across * fragment.per_lane + column
            line, element = position[::-1] if "trans" in instr.mods else position
            offsets = (line * stride(lanes) + element) * fragment.bits // 8
            pieces.append(locate(lanes, start(lanes) + offsets))
        if stores:
            cells[np.hstack(pieces)] = data(lanes)
        else:
            write(lanes, cells[np.hstack(pieces)])

    return move


OPERATIONS: Final[dict[str, Callable[[Binding, Instr], Action]]] = {
    "load": _load,
    "store": _store,
    **dict.fromkeys(("atomic", "cas"), _atomic),
    **dict.fromkeys(("to_generic", "from_generic", "in_space"), _cast),
    **dict.fromkeys(("load_fragment", "store_fragment"), _move_fragment),
}
