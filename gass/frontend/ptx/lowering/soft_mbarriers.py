"""Mbarriers made of ordinary atomics, for targets that lack the hardware's.

An mbarrier is 64 opaque bits of shared memory, so the layout is ours to choose. Each change is a
compare-and-swap loop.
"""

from __future__ import annotations

from typing import Final

from gass.frontend.emitter import Emitter
from gass.isa.operands import Operand

# From the lowest bit: arrivals pending, arrivals expected in each phase, the phase, and bytes
# pending. The last may be negative for a while, so it lies where a borrow harms nothing.
_EXPECTED, _PHASE, _BYTES = 20, 40, 41
COUNT_MASK: Final = (1 << _EXPECTED) - 1
_OUTSTANDING: Final = -(1 << _BYTES) | COUNT_MASK
_ACCESS: Final = {"align": 8}


def _field(e: Emitter, count: Operand, position: int = 0) -> Operand:
    return e.shift("shl", e.resize(count, "i64"), position)


def initialise(e: Emitter, barrier: Operand, count: Operand) -> None:
    state = e.op("or", _field(e, count), _field(e, count, _EXPECTED))
    e.emit("store.shared", (), [barrier, state], _ACCESS)


def arrive(e: Emitter, barrier: Operand, count: Operand, size: Operand, drops: bool) -> Operand:
    """Count arrivals and bytes, and start a new phase if none are pending. Gives the old state."""
    change = e.op("sub", _field(e, size, _BYTES), _field(e, count))
    if drops:
        change = e.op("sub", change, _field(e, count, _EXPECTED))
    e.effect("fence.acq_rel.cta")
    (first,) = e.emit("load.shared.relaxed.cta", ["i64"], [barrier], _ACCESS)
    before, attempt, done = e.block, e.function.new_block(), e.function.new_block()
    e.effect("jump", attempt)
    e.start(attempt)
    old = e.phi((before, first))
    new = e.op("add", old, change)
    expected = e.op("and", e.shift("lshr", new, _EXPECTED), COUNT_MASK)
    renewed = e.op("or", e.op("xor", new, 1 << _PHASE), expected)
    new = e.select(e.compare("eq", e.op("and", new, _OUTSTANDING), 0), renewed, new)
    (found,) = e.emit("cas.shared.relaxed.cta", ["i64"], [barrier, old, new], _ACCESS)
    attempt.instrs[0].srcs += [attempt, found]
    e.effect("branch", e.compare("ne", found, old), attempt, done)
    e.start(done)
    return found


def is_over(e: Emitter, barrier: Operand, phase: Operand, by_parity: bool) -> Operand:
    awaited = _field(e, phase, _PHASE) if by_parity else phase
    (state,) = e.emit("load.shared.acquire.cta", ["i64"], [barrier], _ACCESS)
    return e.compare("ne", e.op("and", e.op("xor", state, awaited), 1 << _PHASE), 0)
