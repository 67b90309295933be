"""Branches, calls, reconvergence and barriers: the instructions that move warps.

Each returns the address at which the whole cohort goes on, or None if it has moved the warps one by
one. What happens to the paths within a warp is `gass.sim.warp`'s business.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

import numpy as np

from gass.isa.instruction import INSTRUCTION_BYTES
from gass.isa.target import WARP_SIZE
from gass.sim.binding import Binding, Reader, mapped
from gass.sim.external import call_external
from gass.sim.faults import Fault
from gass.sim.floats import Array
from gass.sim.lanes import FULL_MASK, Lanes
from gass.sim.warp import WARPSYNC_KINDS, Arrival, Path, Wait, Warp

_CODE_ADDRESS: Final = 0x7FD0_0000_0000
"""Where the kernel lies, for the instructions that use absolute addresses."""


class Cohort(NamedTuple):
    warps: list[Warp]
    lanes: Lanes
    enabled: Array | None
    """The guard's value in each lane; None if there is no guard."""

    def given(self, condition: Reader | None) -> Cohort:
        if condition is None:
            return self
        holds = condition(self.lanes)
        return self._replace(enabled=holds if self.enabled is None else holds & self.enabled)

    def masks(self) -> Iterator[tuple[Warp, int]]:
        """Each warp, and its enabled lanes."""
        if self.enabled is None:
            return ((warp, warp.mask) for warp in self.warps)
        return zip(self.warps, self.lanes.ballots(self.enabled).tolist())

    def groups(self, values: Array) -> Iterator[tuple[Warp, dict[int, int]]]:
        """Each warp, and the mask of its enabled lanes that have each value."""
        for (warp, enabled), row in zip(self.masks(), self.lanes.by_warp(values).tolist()):
            masks: dict[int, int] = {}
            for lane, value in enumerate(row):
                if enabled >> lane & 1:
                    masks[value] = masks.get(value, 0) | 1 << lane
            yield warp, masks

    def active(self) -> Lanes | None:
        return self.lanes if self.enabled is None else self.lanes.where(self.enabled)

    def firsts(self, read: Reader) -> list[int]:
        """An operand's value in each warp's first lane."""
        return list(read(self.lanes)[self.lanes.firsts].tolist())


Transfer = Callable[[Cohort], int | None]


def _condition(b: Binding) -> Reader | None:
    """Take the predicate that many of these have as their first source, besides the guard."""
    operand, b.srcs = b.srcs[0], b.srcs[1:]
    return None if b.discards([operand]) and not operand.neg else b.predicate(operand)


def _for_each_warp(
    b: Binding, step: Callable[[Warp, int], None], condition: Reader | None = None
) -> Transfer:
    """Apply `step` to the warps with enabled lanes. The others go straight on."""

    def transfer(cohort: Cohort) -> int | None:
        cohort = cohort.given(condition)
        if cohort.enabled is not None and not cohort.enabled.any():
            return b.next
        for warp, mask in cohort.masks():
            warp.pc = b.next
            if mask:
                step(warp, mask)
        return None

    return transfer


def _branch(b: Binding, condition: Reader | None) -> Transfer:
    target = b.immediate(-1)
    diverge = _for_each_warp(
        b, lambda warp, mask: warp.split([Path(target, mask), Path(b.next, warp.mask & ~mask)])
    )

    def branch(cohort: Cohort) -> int | None:
        cohort = cohort.given(condition)
        if cohort.enabled is not None and not cohort.enabled.all():
            return diverge(cohort)
        if target == b.address:
            raise Fault("runaway loop: a branch to itself")
        return target

    return branch


def _bra(b: Binding) -> Transfer:
    """Three kinds never split a path. .U branches if all its lanes are enabled (.U.ANY: if one is).
    .CONV also asks that they be all the live lanes of a mask, and .DIV branches where .CONV won't.
    """
    condition = _condition(b)
    if not (kind := b.one_of(("U", "CONV", "DIV"), "")):
        return _branch(b, condition)
    target, any_will_do, operand = b.immediate(-1), b.flag("ANY"), b.srcs[0]
    named, also = b.constant(np.uint32(FULL_MASK)), None
    if operand.regs and kind == "U":
        also = b.predicate(operand)
    elif operand.regs:
        named = mapped(np.invert, b.raw(operand)) if operand.neg else b.raw(operand)

    def branch(cohort: Cohort) -> None:
        cohort = cohort.given(condition).given(also)
        for (warp, enabled), mask in zip(cohort.masks(), cohort.firsts(named)):
            holds = enabled != 0 if any_will_do else enabled == warp.mask
            if kind != "U":
                holds &= enabled == mask & warp.live
            warp.pc = target if holds != (kind == "DIV") else b.next

    return branch


def _jump(b: Binding) -> Transfer:
    """BRX, CALL and RET. There is no call stack: the return address is in a register pair."""
    condition, absolute = _condition(b), b.flag("ABS")
    b.allow(("REL", "NOINC", "NODEC"))
    if not b.srcs[0].regs and not absolute:
        return _branch(b, condition)
    machine, register = b.machine, b.bits(0, 8)
    base = (b.immediate(1) if b.srcs[1:] else 0) - (_CODE_ADDRESS if absolute else 0)

    def jump(cohort: Cohort) -> None:
        cohort = cohort.given(condition)
        addresses = register(cohort.lanes)
        for address, name in machine.externals.items() if absolute else ():
            calls = (addresses == address) & (True if cohort.enabled is None else cohort.enabled)
            if callers := cohort.lanes.where(calls):
                addresses[calls] = call_external(machine, name, callers)
        for warp, masks in cohort.groups(addresses.view(np.int64) + base):
            paths = [Path(*path) for path in masks.items()]
            for pc, mask in paths:
                if pc % INSTRUCTION_BYTES or not 0 <= pc < len(machine.launch.kernel.code):
                    raise Fault(
                        f"a jump to {pc:#x}, which is no instruction", warp.first_thread(mask)
                    )
            warp.split([*paths, Path(b.next, warp.mask & ~sum(masks.values()))])

    return jump


def _in_place(b: Binding, step: Callable[[Warp, int], None]) -> Transfer:
    """`_for_each_warp`, for a step that leaves the running paths as they are."""

    def transfer(cohort: Cohort) -> int:
        for warp, mask in cohort.masks():
            if mask:
                step(warp, mask)
        return b.next

    return transfer


def _bssy(b: Binding) -> Transfer:
    barrier = b.defs[0].regs[0].index
    return _in_place(b, lambda warp, mask: warp.set_join(barrier, mask, mask))


def _bsync(b: Binding) -> Transfer:
    barrier = b.srcs[0].regs[0].index

    def arrive(warp: Warp, mask: int) -> None:
        if mask == warp.mask == warp.live:
            warp.leave_join(barrier, mask)
        else:
            warp.wait([Wait(b.address, mask, "BSYNC", barrier)])

    return _for_each_warp(b, arrive)


def _break(b: Binding) -> Transfer:
    condition = _condition(b)
    barrier = b.srcs[0].regs[0].index

    def leave(warp: Warp, mask: int) -> None:
        warp.resign(barrier, mask)

    return _for_each_warp(b, leave, condition)


def _from_warps(b: Binding, results: Callable[[Warp, int], tuple[int, ...]]) -> Transfer:
    """Set the results, in the enabled lanes, to values that each warp supplies."""
    writes = [b.writer(operand) for operand in b.defs]

    def transfer(cohort: Cohort) -> int:
        if lanes := cohort.active():
            values = np.array([results(warp, mask) for warp, mask in cohort.masks() if mask])
            for write, column in zip(writes, values[lanes.row].T):
                write(lanes, column)
        return b.next

    return transfer


def _bmov(b: Binding) -> Transfer:
    b.one_of(["32"])
    if b.srcs[0].regs[0].kind == "B":
        barrier, clears = b.srcs[0].regs[0].index, b.flag("CLEAR")

        def save(warp: Warp, mask: int) -> tuple[int]:
            members = warp.join_of(barrier, mask)
            if clears:
                warp.set_join(barrier, mask, 0)
            return (members,)

        return _from_warps(b, save)
    barrier, saved = b.defs[0].regs[0].index, b.bits(0)

    def restore(cohort: Cohort) -> int:
        for warp, masks in cohort.groups(saved(cohort.lanes)):
            for members, mask in masks.items():
                warp.set_join(barrier, mask, members)
        return b.next

    return restore


def _warpsync(b: Binding) -> Transfer:
    kind = b.one_of(WARPSYNC_KINDS, "plain")
    after = b.immediate(-1) if kind == "COLLECTIVE" else 0
    named = b.constant(np.uint32(FULL_MASK)) if b.flag("ALL") else b.bits(0)

    def synchronise(cohort: Cohort) -> int | None:
        members = named(cohort.lanes)
        whole = kind == "plain" and (members == FULL_MASK).all()
        if whole and cohort.enabled is None and all(w.mask == w.live for w in cohort.warps):
            return b.next
        for warp, masks in cohort.groups(members):
            warp.pc = b.next
            for key, mask in masks.items():
                if mask & ~key:
                    lane = warp.first_thread(mask & ~key)
                    raise Fault(f"the thread is not in its own mask, {key:#x}", lane)
            if masks:
                warp.wait([Wait(b.address, mask, kind, key, after) for key, mask in masks.items()])
        return None

    return synchronise


def _bar(b: Binding) -> Transfer:
    kind = b.one_of(("SYNC", "ARV", "RED"))
    reduction = b.one_of(("POPC", "AND", "OR")) if kind == "RED" else ""
    b.allow(["DEFER_BLOCKING"])
    vote = b.predicate(b.srcs[-1]) if reduction else b.constant(np.False_)
    counted = len(b.srcs) - bool(reduction) > 1
    barrier, threads = b.bits(0), b.bits(1) if counted else b.constant(np.uint32(0))
    # When both are registers they are one register, with the count in its high half.
    count_shift = 16 if counted and b.srcs[0].regs and b.srcs[1].regs else 0
    declared = b.machine.launch.kernel.barriers

    def arrive(cohort: Cohort) -> None:
        votes = cohort.lanes.ballots(vote(cohort.lanes)).tolist()
        rows = zip(cohort.masks(), cohort.firsts(barrier), cohort.firsts(threads), votes)
        for (warp, mask), number, count, ballot in rows:
            warp.pc = b.next
            if not mask:
                continue
            number, count = number & 15, count >> count_shift
            if number >= declared:
                raise Fault(f"barrier {number} is beyond the kernel's {declared}")
            if count % WARP_SIZE:
                raise Fault(f"a barrier's thread count, {count}, is not a multiple of {WARP_SIZE}")
            warp.block.requests[warp] = Arrival(
                number, count, kind != "ARV", reduction, ballot & mask
            )
            warp.wait([Wait(b.address, mask, "BAR", FULL_MASK)])

    return arrive


def _b2r(b: Binding) -> Transfer:
    b.one_of(["RESULT"])
    return _from_warps(b, lambda warp, mask: warp.reduction)


def _lepc(b: Binding) -> Transfer:
    address = _CODE_ADDRESS + (b.immediate(0) if b.srcs else b.address)
    return _from_warps(b, lambda warp, mask: (address,))


def _yield(b: Binding) -> Transfer:
    b.allow(("RAND", "WARP", "SYNCS"))  # how long to sleep, and what may end it early
    return _for_each_warp(b, lambda warp, _: warp.give_way(b.address))


def _trap(b: Binding) -> Transfer:
    def trap(warp: Warp, mask: int) -> None:
        raise Fault("trap", warp.first_thread(mask))

    b.one_of(("TRAP", "INT"))
    return _in_place(b, trap)


TRANSFERS: Final[dict[str, Callable[[Binding], Transfer]]] = {
    "BRA": _bra,
    **dict.fromkeys(("BRX", "BRXU", "CALL", "RET"), _jump),
    "LEPC": _lepc,
    "EXIT": lambda b: _for_each_warp(b, lambda w, mask: w.exit(mask, b.address), _condition(b)),
    "BPT": _trap,
    **dict.fromkeys(("YIELD", "NANOSLEEP"), _yield),
    "BSSY": _bssy,
    "BSYNC": _bsync,
    "BREAK": _break,
    "BMOV": _bmov,
    "WARPSYNC": _warpsync,
    "ENDCOLLECTIVE": lambda b: _for_each_warp(b, lambda warp, _: warp.end_collective()),
    "BAR": _bar,
    "B2R": _b2r,
}
