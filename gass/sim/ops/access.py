"""Loads, stores and asynchronous copies. Fences do nothing: every access is seen at once."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final

import numpy as np

from gass.isa.operands import Const
from gass.sim.binding import Action, Binding, Builder, Reader, mapped, nothing
from gass.sim.floats import Array
from gass.sim.lanes import Lanes
from gass.sim.machine import Copy

HINTS: Final = frozenset(
    {"E", "U", "BYPASS", "LTC64B", "LTC128B", "LTC256B"}
    | {"EF", "EL", "LU", "EU", "NA"}
    | {"CONSTANT", "STRONG", "MMIO", "PRIVATE", "CTA", "SM", "GPU", "SYS"}
)
"""Modifiers for caching, eviction and ordering."""
SPACES: Final = {"G": "global", "S": "shared", "L": "local", "": "generic"}
"""By the letter that ends the operation's name."""

_CACHE_CONTROLS: Final = ("E", "IVALL", "IV", "WB", "RS", "PF1", "PF2", "PML2", "DML2", "RML2")
_ELEMENTS: Final = {"U8": "u1", "S8": "i1", "U16": "u2", "S16": "i2", "": "u4"}
_WORD_COUNTS: Final = {"": 1, "64": 2, "128": 4}
_SCALES: Final = {"": 1, "X4": 4, "X8": 8, "X16": 16}


def address(b: Binding, space: str, at: int = 0) -> Reader:
    """The address in the three sources from `at`."""
    base, uniform = b.srcs[at : at + 2]
    b.check(base, selects=_SCALES)
    unit = np.uint64 if space in ("global", "generic") else np.uint32
    scale = unit(_SCALES[base.select])
    offset: Array = np.array(b.immediate(at + 2), np.int64).astype(unit)
    first = b.raw(base, 4 * len(base.regs))
    if scale != 1:
        first = mapped(lambda values: values * scale, first)
    if b.discards([uniform]):
        return mapped(lambda values: values.astype(unit, copy=False) + offset, first)
    second = b.bits(at + 1, 4 * len(uniform.regs))
    return lambda lanes: first(lanes).astype(unit, copy=False) + second(lanes) + offset


def checked_address(b: Binding, space: str, at: int = 0) -> Reader:
    """`address`, of an instruction whose last source may be a descriptor that must be intact."""
    read, last = address(b, space, at), b.srcs[-1].regs
    if len(b.srcs) <= at + 3 or not last or last[0].kind != "UR":
        return read
    low_word = b.register(last[0])

    def checked(lanes: Lanes) -> Array:
        lanes.forbid(low_word(lanes) != 0, f"{last[0]} does not hold a memory descriptor")
        return read(lanes)

    return checked


def _size(b: Binding) -> tuple[np.dtype[np.generic], int]:
    """The type of each register's share of an access, and the number of registers."""
    b.allow(HINTS)
    return np.dtype(b.choose(_ELEMENTS, "")), b.choose(_WORD_COUNTS, "")


def _load_from(b: Binding, space: str, where: Reader) -> Action:
    element, count = _size(b)
    memory, size = b.machine.memory, element.itemsize
    writes = [b.register_writer(reg) for reg in b.defs[0].regs]

    def load(lanes: Lanes) -> None:
        places = memory.locate(space, lanes, where(lanes), size * count)
        for index, write in enumerate(writes):
            write(lanes, memory.read(places + 4 * index if index else places, size).view(element))

    return load


def _load(b: Binding) -> Action:
    space = SPACES[b.op[2:]]
    return _load_from(b, space, checked_address(b, space))


def _load_constant(b: Binding) -> Action:
    constant = b.srcs[0]
    assert isinstance(constant, Const)
    offset = np.uint32(constant.offset % (1 << 32))
    where = mapped(lambda x: x + offset, b.bits(1)) if b.srcs[1:] else b.constant(offset)
    return _load_from(b, f"c{constant.bank}", where)


def _store(b: Binding) -> Action:
    space, (element, count) = SPACES[b.op[2:]], _size(b)
    memory, size = b.machine.memory, element.itemsize
    where, words = checked_address(b, space), b.words(3)

    def store(lanes: Lanes) -> None:
        places = memory.locate(space, lanes, where(lanes), size * count, writes=True)
        for index, read in enumerate(words):
            memory.write(places + 4 * index if index else places, size, read(lanes))

    return store


def _copy(b: Binding) -> Action:
    """LDGSTS reads now, and writes only when its group is waited for.

    A false predicate stores zeros. With .ZFILL, the misalignment of the global address is the
    number of bytes at the end that are zeros too.
    """
    machine, memory = b.machine, b.machine.memory
    size, partial = 4 * _size(b)[1], b.flag("ZFILL")
    target, source = address(b, "shared"), checked_address(b, "global", 3)
    wanted, offsets = b.predicate(b.srcs[6]), np.arange(size)

    def copy(lanes: Lanes) -> None:
        data, reads = np.zeros((lanes.size, size), np.uint8), wanted(lanes)
        if readers := lanes.where(reads):
            addresses = source(readers)
            zeros = addresses & np.uint64(size - 1 if partial else 0)
            counts = size - zeros.astype(np.int64)
            places = memory.locate("global", readers, addresses - zeros, size, counts=counts)
            data[reads] = memory.bytes[places[:, None] + offsets] * (offsets < counts[:, None])
        places = memory.locate("shared", lanes, target(lanes), size, writes=True)
        groups = machine.committed[lanes.warp]
        machine.copies.append(
            Copy(lanes.warp, groups, places[:, None] + offsets[::4], data.view("u4"))
        )

    return copy


def _async_commit_group(b: Binding) -> Action:
    machine, control = b.machine, b.control
    scoreboard = (control.write if b.op == "LDGDEPBAR" else control.read) if control else None

    def commit(lanes: Lanes) -> None:
        machine.committed[lanes.warps] += 1
        if scoreboard is not None:
            machine.copy_scoreboards |= 1 << scoreboard

    return commit


def _depbar(b: Binding) -> Action:
    """Waits until one scoreboard is low enough (.LE), and until those in a set are at zero."""
    machine, limits = b.machine, {}
    if b.flag("LE"):
        limits[1 << int(b.name(0).removeprefix("SB"))] = b.immediate(1)
    if len(b.srcs) != 2:
        limits[b.immediate(-1)] = 0

    def wait(lanes: Lanes) -> None:
        for scoreboards, left_pending in limits.items():
            if machine.copy_scoreboards & scoreboards:
                machine.complete_copies(lanes.warps, left_pending)

    return wait


def _query_space(b: Binding) -> Action:
    """Whether a generic address is in a space. D is the shared memory of a one-block cluster."""
    b.allow(["E"])
    memory, letter = b.machine.memory, b.one_of("GSLD").replace("D", "S")

    def inside(addresses: Array) -> Array:
        if letter != "G":
            return memory.in_window(SPACES[letter], addresses)
        return ~(memory.in_window("shared", addresses) | memory.in_window("local", addresses))

    return b.compute(inside, address(b, "generic"))


def _no_effect(mods: Iterable[str] = ()) -> Builder:
    def build(b: Binding) -> Action:
        b.allow(mods)
        return nothing

    return build


OPERATIONS: Final[dict[str, Builder]] = {
    **{f"LD{letter}": _load for letter in SPACES},
    **{f"ST{letter}": _store for letter in SPACES},
    **dict.fromkeys(("LDC", "ULDC"), _load_constant),
    "LDGSTS": _copy,
    **dict.fromkeys(("LDGDEPBAR", "UTMACMDFLUSH"), _async_commit_group),
    "DEPBAR": _depbar,
    "QSPC": _query_space,
    "MEMBAR": _no_effect({"SC", "ALL", "VC", *HINTS}),
    "FENCE": _no_effect(("VIEW", "ASYNC", "S", "G")),
    **dict.fromkeys(("CCTL", "CCTLL"), _no_effect(_CACHE_CONTROLS)),
    **dict.fromkeys(("NOP", "ERRBAR", "CGAERRBAR", "PMTRIG", "ACQBULK", "PREEXIT"), _no_effect()),
}
