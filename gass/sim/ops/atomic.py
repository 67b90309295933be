"""Atomics and reductions. Lanes that name the same address take turns, lowest first."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Final

import numpy as np

from gass.sim.binding import Action, Binding, Builder, Reader
from gass.sim.faults import unmodelled
from gass.sim.floats import BF16, F16, F32, Array, Format, double_bits, odd_sum, takes_first
from gass.sim.lanes import Lanes
from gass.sim.ops.access import HINTS, checked_address
from gass.sim.ops.mbarrier import plain_arrival

Update = Callable[..., Array]
"""From the old contents and the instruction's data to the new contents: a row for each lane."""


def _swapped(old: Array, expected: Array, new: Array) -> Array:
    return np.where(np.all(old == expected, axis=1)[:, None], new, old)


_SPACES: Final = {"ATOMG": "global", "REDG": "global", "ATOMS": "shared"}
_INTEGER_TYPES: Final = {"32": "u4", "S32": "i4", "64": "u8", "S64": "i8", "128": "u8"}
_INTEGER_UPDATES: Final[dict[str, Update]] = {
    "ADD": np.add,
    "MIN": np.minimum,
    "MAX": np.maximum,
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "INC": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "DEC": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "EXCH": lambda old, new: new,
    "CAS": _swapped,
}
_FLOAT_TYPES: Final = {
    f"{name}{count}": kind
    for name, kind in (("F16", F16), ("BF16", BF16), ("F32", F32), ("F64", None))
    for count in ("", "x2", "x4", "x8")
}


def _add_doubles(old: Array, addend: Array) -> Array:
    x, y = old.view(np.float64), addend.view(np.float64)
    return double_bits(x + y, x, y, quiets=False)


def _float_update(b: Binding, name: str, kind: Format | None) -> Update:
    flush = b.flag("FTZ")
    b.allow(["RN"])
    if name not in (("ADD", "MIN", "MAX") if kind else ("ADD",)):
        raise unmodelled("this atomic on floating-point numbers")
    if kind is None:
        return _add_doubles

    def update(*operands: Array) -> Array:
        old, x = (kind.decode(kind.flush(v) if flush else v) for v in operands)
        new = (
            odd_sum(old, x)
            if name == "ADD"
            else np.where(takes_first(old, x, name == "MIN"), old, x)
        )
        return kind.flush(kind.encode(new)) if flush else kind.encode(new)

    return update


def _turns(places: Array) -> Iterator[Array]:
    """Split the lanes into rounds, none of which names a place twice."""
    order = np.argsort(places, kind="stable")
    ranks = np.arange(len(places)) - np.searchsorted(places[order], places[order])
    by_rank = order[np.argsort(ranks, kind="stable")]
    yield from np.split(by_rank, np.cumsum(np.bincount(ranks))[:-1])


class _Atomic:
    """One instruction. Its data, and the memory that it changes, are rows of `self.element`."""

    def __init__(self, b: Binding) -> None:
        b.allow(HINTS | {"SPIN"})
        self.memory, self.space = b.machine.memory, _SPACES.get(b.op, "generic")
        self.address = checked_address(b, self.space)
        self.data: list[list[Reader]]
        if b.flag("POPC"):
            name, self.data = b.choose({"INC": "ADD"}), [[b.constant(np.uint32(1))]]
        else:
            name = b.one_of([*_INTEGER_UPDATES, "CAST"])
            self.data = [b.words(index) for index in ((3, 4) if "CAS" in name else (3,))]
        self.size = 4 * len(self.data[0])
        self.reports_success = name == "CAST"

        if float_type := b.one_of(_FLOAT_TYPES, ""):
            kind = _FLOAT_TYPES[float_type]
            self.element = np.dtype(f"u{kind.width // 8 if kind else 8}")
            self.update = _float_update(b, name, kind)
        else:
            self.element = np.dtype(b.choose(_INTEGER_TYPES, "32"))
            self.update = _swapped if self.reports_success else _INTEGER_UPDATES[name]
        self.shared_can = not float_type and (self.size == 4 or name in ("EXCH", "CAS", "CAST"))

        result = b.defs[-1].regs if b.defs else ()
        self.writes = [b.register_writer(reg) for reg in result if not reg.fixed]
        self.report = b.writer(b.defs[0]) if not b.discards(b.defs[:-1]) else None

    def __call__(self, lanes: Lanes) -> None:
        """A generic atomic is not done in local memory, nor in shared memory if ATOMS lacks it.

        Its predicate says whether it was, so that the code can fall back on something else.
        """
        addresses, refused = self.address(lanes), np.zeros(lanes.size, bool)
        if self.space == "generic":
            refused = self.memory.in_window("local", addresses)
            if not self.shared_can:
                refused |= self.memory.in_window("shared", addresses)
        if self.report:
            self.report(lanes, ~refused)
        else:
            lanes.forbid(refused, "this atomic does not work on the space of {:#x}", addresses)
        if served := lanes.where(~refused):
            self._perform(served, addresses[~refused])

    def _perform(self, lanes: Lanes, addresses: Array) -> None:
        places = self.memory.locate(self.space, lanes, addresses, self.size, writes=True)
        cells, step = self.memory.bytes.view(self.element), self.element.itemsize
        indices = places[:, None] // step + np.arange(self.size // step)
        data = [
            np.stack([read(lanes) for read in words], axis=1).view(self.element)
            for words in self.data
        ]
        if isinstance(self.update, np.ufunc) and not self.writes:
            self.update.at(cells, indices, data[0])
            return
        old = np.empty_like(data[0])
        for turn in _turns(places):
            old[turn] = before = cells[indices[turn]]
            cells[indices[turn]] = self.update(before, *(operand[turn] for operand in data))
        if self.reports_success:  # 1 or 0, in place of the old contents
            swapped, old = np.all(old == data[0], axis=1), np.zeros_like(old)
            old[:, 0] = swapped
        for write, words in zip(self.writes, old.view(np.uint32).T):
            write(lanes, words)


def _atomic(b: Binding) -> Action:
    return plain_arrival(b) if b.flag("ARRIVE") else _Atomic(b)


OPERATIONS: Final[dict[str, Builder]] = dict.fromkeys(("ATOM", "RED", *_SPACES), _atomic)
