"""The operations that only flattened code has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Final

import numpy as np

from gass.isa.operands import Operand
from gass.sim.binding import Action, Binding, Builder, Reader, join_words
from gass.sim.external import call_driver, call_external
from gass.sim.faults import Fault
from gass.sim.floats import Array
from gass.sim.lanes import Lanes
from gass.sim.ops import TRANSFERS as MACHINE_TRANSFERS
from gass.sim.ops.control import Cohort, Transfer
from gass.sim.warp import Path, Warp


def _word(b: Binding, source: Operand) -> Reader:
    if source.regs and "P" in source.regs[0].kind:
        return b.predicate(source)
    b.check(source)
    return b.raw(source)


def _move(b: Binding) -> Action:
    return b.compute_all(lambda *words: [*map(np.copy, words)], *(_word(b, x) for x in b.srcs))


def _call(b: Binding) -> Action:
    """The callee's address, and then its arguments. With .ABS, they follow the convention."""
    machine, conventional = b.machine, b.flag("ABS")
    b.allow(("NORETURN", "NOINC"))
    words = b.words(1) if conventional else [_word(b, source) for source in b.srcs]
    writes = [b.writer(result) for result in b.defs]

    def call(lanes: Lanes) -> None:
        columns: Array = np.stack([word(lanes) for word in words], axis=1)
        results = np.zeros(lanes.size, np.uint64)
        for at, address in enumerate(join_words(columns[:, 0], columns[:, 1]).tolist()):
            thread = int(lanes.ids[at])
            if (name := machine.externals.get(address)) is None:
                raise Fault(f"a call to {address:#x}, which is no function", thread)
            if conventional:
                call_external(machine, name, Lanes(lanes.ids[at : at + 1]))
            else:
                results[at] = call_driver(machine, name, thread, columns[at, 2:])
        for at, write in enumerate(writes):
            write(lanes, results >> 32 * at)

    return call


def _deliver(b: Binding) -> Action:
    """The results of wgmmas come now, even if their group is still open."""
    return lambda lanes: b.machine.deliver_wgmmas(lanes.warps, left_pending=-1)


def _for_some_warps(
    b: Binding, concerns: Callable[[Warp], object], step: Callable[[Warp], None]
) -> Transfer:
    def transfer(cohort: Cohort) -> int | None:
        if not (concerned := [warp for warp in cohort.warps if concerns(warp)]):
            return b.next
        for warp in cohort.warps:
            warp.pc = b.next
        for warp in concerned:
            step(warp)
        return None

    return transfer


def _start(b: Binding) -> Transfer:
    """Hands each warp back to the scheduler, which may have an order of its own for them."""
    return _for_some_warps(b, lambda warp: True, lambda warp: None)


def _rejoin(b: Binding) -> Transfer:
    """Take along the lanes that wait here, and then let the earliest path of the warp run."""

    def step(warp: Warp) -> None:
        lanes = warp.mask | sum(path.mask for path in warp.ready if path.pc == b.next)
        others, warp.ready = [path for path in warp.ready if path.pc != b.next], []
        warp.split([Path(b.next, lanes), *others])

    return _for_some_warps(b, lambda warp: warp.ready, step)


def _spin(b: Binding) -> Transfer:
    """Once in so many rounds of a loop, let the rest of the warp run."""
    period, rounds = b.immediate(0), Counter[Warp]()

    def is_due(warp: Warp) -> bool:
        if not (warp.ready or warp.yielded):
            del rounds[warp]
            return False
        rounds[warp] += 1
        return rounds[warp] % period == 0

    return _for_some_warps(b, is_due, lambda warp: warp.give_way(b.address))


def _meet(b: Binding) -> Transfer:
    """WARPSYNC.COLLECTIVE, without its cost where every warp is whole."""
    masks, wait = b.bits(0), MACHINE_TRANSFERS["WARPSYNC"](b)

    def meet(cohort: Cohort) -> int | None:
        lanes, named = cohort.lanes, masks(cohort.lanes)
        live = np.array([warp.live for warp in cohort.warps], np.uint32)
        whole = (lanes.masks == live).all() and not (live[lanes.row] & ~named).any()
        return b.next if whole else wait(cohort)

    return meet


def _part(b: Binding) -> Transfer:
    """ENDCOLLECTIVE, for the lanes that had to wait at `meet`."""

    def waited(warp: Warp) -> bool:
        return any(path.mask & warp.mask for path in warp.after_collective)

    return _for_some_warps(b, waited, Warp.end_collective)


OPERATIONS: Final[dict[str, Builder]] = {"move": _move, "call": _call, "deliver": _deliver}
TRANSFERS: Final[dict[str, Callable[[Binding], Transfer]]] = {
    "start": _start,
    "rejoin": _rejoin,
    "spin": _spin,
    "meet": _meet,
    "part": _part,
}
