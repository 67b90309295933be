"""Instructions that look across the lanes of a warp, and the special registers.

Only the lanes of the running path take part: a collective never waits for the others.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

import numpy as np

from gass.isa.target import WARP_SIZE
from gass.sim.binding import Action, Binding, Builder, themselves
from gass.sim.faults import unmodelled
from gass.sim.floats import Array
from gass.sim.lanes import Lanes, pack_masks
from gass.sim.machine import Machine

Special = Callable[[Machine, Lanes], Array | int]

# From a lane, the operand, and the bits that number the lane's segment, to the lane that it reads.
_SHUFFLES: Final[dict[str, Callable[[Array, Array, Array], Array]]] = {
    "IDX": lambda lane, operand, segment: lane & segment | operand & ~segment,
    "UP": lambda lane, operand, segment: lane - operand,
    "DOWN": lambda lane, operand, segment: lane + operand,
    "BFLY": lambda lane, operand, segment: lane ^ operand,
}
_VOTES: Final[dict[str, Callable[[Array, Array], Array]]] = {
    "ALL": np.equal,
    "ANY": lambda ballot, present: ballot != 0,
    "EQ": lambda ballot, present: (ballot == 0) | (ballot == present),
}
_REDUCTIONS: Final[dict[str, np.ufunc]] = {
    "": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "SUM": np.add,
    "MIN": np.minimum,
    "MAX": np.maximum,
}


def _axes(name: str, index: Callable[[Machine, Array], tuple[Array, ...]]) -> dict[str, Special]:
    def axis(number: int) -> Special:
        return lambda machine, lanes: index(machine, lanes.ids)[number]

    return {f"SR_{name}.{letter}": axis(number) for number, letter in enumerate("XYZ")}


def _packed_thread_index(machine: Machine, lanes: Lanes) -> Array:
    x, y, z = machine.thread_index(lanes.ids)
    return np.asarray(x | y << 16 | z << 26)


# The low words of the clocks bring their high words along, for CS2R.
_SPECIALS: Final[dict[str, Special]] = {
    "SRZ": lambda machine, lanes: 0,
    **_axes("TID", Machine.thread_index),
    **_axes("CTAID", Machine.block_index),
    "SR_TID": _packed_thread_index,
    "SR_LANEID": lambda machine, lanes: lanes.lane,
    "SR_EQMASK": lambda machine, lanes: 1 << lanes.lane,
    "SR_LTMASK": lambda machine, lanes: (1 << lanes.lane) - 1,
    "SR_LEMASK": lambda machine, lanes: (2 << lanes.lane) - 1,
    "SR_GTMASK": lambda machine, lanes: -2 << lanes.lane,
    "SR_GEMASK": lambda machine, lanes: -1 << lanes.lane,
    "SR_VIRTID": lambda machine, lanes: lanes.warp % machine.launch.block_warps << 8 | lanes.lane,
    "SR_VIRTCFG": lambda machine, lanes: machine.launch.target.max_warps << 8 | WARP_SIZE,
    "SR_VIRTUALSMID": lambda machine, lanes: 0,
    "SR_SMEMSZ": lambda machine, lanes: machine.memory.shared_bytes,
    "SR_CgaCtaId": lambda machine, lanes: 0,
    "SR_SWINHI": lambda machine, lanes: machine.memory.windows["shared"] >> 32,
    "SR_CLOCK": lambda machine, lanes: machine.clock,
    "SR_CLOCKLO": lambda machine, lanes: machine.clock,
    "SR_CLOCKHI": lambda machine, lanes: machine.clock >> 32,
    "SR_GLOBALTIMERLO": lambda machine, lanes: machine.clock,
    "SR_GLOBALTIMERHI": lambda machine, lanes: machine.clock >> 32,
}


def _read_special(b: Binding) -> Action:
    name, machine = b.name(0), b.machine
    b.allow(["32"])
    if name not in _SPECIALS:
        raise unmodelled(f"the special register {name}")
    special = _SPECIALS[name]
    return b.compute(np.asarray, lambda lanes: np.full(lanes.size, special(machine, lanes)))


def _shfl(b: Binding) -> Action:
    mode = b.one_of(_SHUFFLES)

    def shuffle(lanes: Lanes, value: Array, operand: Array, clamp: Array) -> tuple[Array, Array]:
        """A lane that is not running supplies zero."""
        segment = clamp >> 8 & 31
        bound = lanes.lane & segment | clamp & 31 & ~segment
        source = _SHUFFLES[mode](lanes.lane, operand & 31, segment)
        valid = source >= bound if mode == "UP" else source <= bound
        return valid, lanes.by_warp(value)[lanes.row, np.where(valid, source, lanes.lane)]

    return b.compute_all(shuffle, themselves, *map(b.bits, range(3)))


def _vote(b: Binding) -> Action:
    verdict = b.choose(_VOTES)

    def vote(lanes: Lanes, flags: Array) -> tuple[Array, Array]:
        ballots = lanes.ballots(flags)
        return ballots[lanes.row], verdict(ballots, lanes.masks)[lanes.row]

    return b.compute_all(vote, themselves, b.predicate(b.srcs[0]))


def _peers(lanes: Lanes, values: Array) -> Array:
    """For each lane, the running lanes of its warp that hold the same value."""
    same = lanes.by_warp(values)[lanes.row] == values[:, None]
    return np.asarray(pack_masks(same) & lanes.masks[lanes.row])


def _match(b: Binding) -> Action:
    value = b.bits(0, 8 if b.flag("U64") else 4)
    if b.one_of(("ANY", "ALL")) == "ANY":
        return b.compute(_peers, themselves, value)

    def match_all(lanes: Lanes, values: Array) -> tuple[Array, Array]:
        peers = _peers(lanes, values)
        agree = peers == lanes.masks[lanes.row]
        return agree, peers * agree

    return b.compute_all(match_all, themselves, value)


def _redux(b: Binding) -> Action:
    reduction, value = b.choose(_REDUCTIONS, ""), b.integer(0, signed=b.flag("S32"))
    return b.compute(
        lambda lanes, x: reduction.reduceat(x, lanes.firsts)[lanes.row], themselves, value
    )


def _r2ur(b: Binding) -> Action:
    """The first lane's value, and whether a lane's own differs. .OR adds that to the predicate."""
    earlier = b.predicate(b.defs[0]) if b.flag("OR") else b.constant(np.False_)

    def results(lanes: Lanes, values: Array, earlier: Array) -> tuple[Array, Array]:
        taken = values[lanes.firsts][lanes.row]
        return earlier | (taken != values), taken

    return b.compute_all(results, themselves, b.bits(0), earlier)


def _elect(b: Binding) -> Action:
    """The first lane among those for which a predicate holds, or that a mask names."""
    source = b.srcs[0]

    def named(lanes: Lanes) -> Array:
        return np.asarray(b.raw(source)(lanes) >> lanes.lane & 1 != source.neg)

    def results(lanes: Lanes, willing: Array) -> tuple[Array, Array]:
        leader = lanes.by_warp(willing).argmax(axis=1)[lanes.row]
        return willing & (lanes.lane == leader), leader

    willing = named if source.regs[0].kind == "UR" else b.predicate(source)
    return b.compute_all(results, themselves, willing)


OPERATIONS: Final[dict[str, Builder]] = {
    **dict.fromkeys(("S2R", "S2UR", "CS2R"), _read_special),
    **dict.fromkeys(("VOTE", "VOTEU"), _vote),
    "SHFL": _shfl,
    "MATCH": _match,
    "REDUX": _redux,
    "R2UR": _r2ur,
    "ELECT": _elect,
}
