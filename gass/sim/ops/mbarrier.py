"""Barriers that live in shared memory (mbarrier). Code reads and builds their words directly.

A barrier's 64 bits hold a phase in the top bit, and counters that count up to zero: the arrivals
that each phase expects, those still pending, and from sm_90 the bytes in transit. When nothing is
pending or in transit, the phase flips and the pending count starts again.
"""

from __future__ import annotations

from typing import Final, NamedTuple

import numpy as np

from gass.sim.binding import Action, Binding, Builder, Reader, nothing, themselves
from gass.sim.faults import Fault
from gass.sim.floats import Array
from gass.sim.lanes import Lanes
from gass.sim.machine import Machine
from gass.sim.ops.access import address

_PHASE: Final = 1 << 63


class _Counter(NamedTuple):
    at: int
    bits: int

    def get(self, word: int) -> int:
        """Its value, as a number that is not above zero."""
        return -(-(word >> self.at) % (1 << self.bits))

    def put(self, word: int, value: int) -> int:
        mask = (1 << self.bits) - 1 << self.at
        return word & ~mask | value << self.at & mask


class _Layout(NamedTuple):
    expected: _Counter
    pending: _Counter
    in_transit: _Counter

    def updated(self, word: int, arrivals: int, transit: int, drops: bool = False) -> int:
        word = self.expected.put(word, self.expected.get(word) + arrivals * drops)
        word = self.pending.put(word, self.pending.get(word) + arrivals)
        word = self.in_transit.put(word, self.in_transit.get(word) - transit)
        if self.pending.get(word) or self.in_transit.get(word):
            return word
        return self.pending.put(word ^ _PHASE, self.expected.get(word))


_PLAIN: Final = _Layout(_Counter(0, 30), _Counter(32, 31), _Counter(0, 0))
_WITH_TRANSFERS: Final = _Layout(_Counter(1, 20), _Counter(43, 20), _Counter(21, 21))

# The arrivals and the expected bytes of each kind of SYNCS.ARRIVE, as (constant, times operand).
_ARRIVALS: Final = {
    "": ((1, 0), (0, 1)),
    "A1T0": ((1, 0), (0, 0)),
    "A0T1": ((0, 0), (1, 0)),
    "A0TR": ((0, 0), (0, 1)),
    "A0TX": ((0, 0), (0, -1)),
    "ART0": ((0, 1), (0, 0)),
}


def _end_phase(machine: Machine, barrier: int) -> None:
    machine.wake(barrier)
    if machine.memory.background:
        machine.memory.background.hand_over(barrier)


def _count_deliveries(machine: Machine, barrier: int) -> None:
    """Somebody waits, so let the copies that report here finish, up to the end of the phase."""
    background, words = machine.memory.background, machine.memory.bytes.view(np.uint64)
    while background and background.deliveries[barrier]:
        delivery, word = background.deliveries[barrier].pop(0), int(words[barrier // 8])
        background.counted[barrier].append(delivery)
        words[barrier // 8] = after = _WITH_TRANSFERS.updated(word, 0, -delivery.size)
        if (word ^ after) & _PHASE:
            _end_phase(machine, barrier)
            return


def _arrive(b: Binding, kind: str, operand: Reader, drops: bool = False) -> Action:
    """Each lane in turn updates its barrier, and gets the word from before."""
    machine, memory, where = b.machine, b.machine.memory, address(b, "shared")
    layout = _WITH_TRANSFERS if b.machine.launch.target.has_mbarrier_tx else _PLAIN

    writes, words = [b.writer(result) for result in b.defs], memory.bytes.view(np.uint64)

    def arrive(lanes: Lanes) -> None:
        indices = memory.locate("shared", lanes, where(lanes), 8, writes=True) // 8
        before = np.empty(lanes.size, np.uint64)
        for turn, (index, value) in enumerate(zip(indices.tolist(), operand(lanes).tolist())):
            before[turn] = word = int(words[index])
            arrivals, transit = (constant + times * value for constant, times in _ARRIVALS[kind])
            if layout.pending.get(word) + arrivals > 0:
                raise Fault("more arrivals than the mbarrier's phase expects", int(lanes.ids[turn]))
            words[index] = after = layout.updated(word, arrivals, transit, drops)
            if (word ^ after) & _PHASE:
                _end_phase(machine, 8 * index)
                machine.interrupted = machine.has_signalled = True
        for write in writes:
            write(lanes, before)

    return arrive


def plain_arrival(b: Binding) -> Action:
    """ATOMS.ARRIVE, before sm_90."""
    b.allow(["64"])
    return _arrive(b, "A1T0", b.constant(np.uint32(0)))


def _after_copies(b: Binding) -> Action:
    """ARRIVES: an arrival, or a byte less in transit, once the lane's copies are done."""
    b.allow(("LDGSTSBAR", "64", "ARVCNT"))
    arrive = _arrive(b, "A0TX" if b.flag("TRANSCNT") else "A1T0", b.constant(np.uint32(1)))

    def finish(lanes: Lanes) -> None:
        b.machine.complete_copies(lanes.warps, left_pending=-1)  # even those not committed
        arrive(lanes)

    return finish


def _syncs(b: Binding) -> Action:
    b.allow(("TRANS64", "64", "TRYWAIT", "TMASK", "RED", "IV", "WB"))
    kind, memory = b.one_of(("ARRIVE", "PHASECHK", "EXCH", "CCTL")), b.machine.memory
    if kind == "CCTL":
        return nothing
    if kind == "ARRIVE":
        return _arrive(b, b.one_of(_ARRIVALS, ""), b.bits(3), drops=b.flag("OPTOUT"))
    where = address(b, "shared")

    def places(lanes: Lanes) -> Array:
        return memory.locate("shared", lanes, where(lanes), 8)

    def has_moved_on(places: Array, parity: Array) -> Array:
        return np.asarray(memory.read(places + 4, 4) ^ parity >= 1 << 31)

    def poll(lanes: Lanes, places: Array, parity: Array) -> Array:
        for barrier in np.unique(places[~has_moved_on(places, parity)]).tolist():
            _count_deliveries(b.machine, barrier)
        over = has_moved_on(places, parity)
        for warp, barrier in dict(zip(lanes.warp[~over].tolist(), places[~over].tolist())).items():
            b.machine.park(warp, barrier)
        return over

    def exchange(places: Array, new: Array) -> Array:
        old = memory.read(places, 8)
        memory.write(places, 8, new)
        return old

    if kind == "PHASECHK":
        return b.compute(poll, themselves, places, b.bits(3))
    return b.compute(exchange, places, b.bits(3, 8))


OPERATIONS: Final[dict[str, Builder]] = {"SYNCS": _syncs, "ARRIVES": _after_copies}
