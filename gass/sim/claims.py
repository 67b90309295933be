"""Assert, as each instruction runs, what the compiler claimed about it: see `gass.ir.claims`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Final, TypeVar

from gass.ir.claims import Claim
from gass.isa.operands import Operand
from gass.sim.binding import Action, Binding, Reader
from gass.sim.faults import FALSE_CLAIM, Fault
from gass.sim.lanes import Lanes
from gass.sim.ops.access import SPACES, address
from gass.sim.ops.control import Cohort, Transfer
from gass.sim.scheduler import Scheduler, Step

T = TypeVar("T")

_SPACES: Final = {
    op + letter: space for op in ("LD", "ST", "ATOM", "RED") for letter, space in SPACES.items()
}


class CheckingScheduler(Scheduler):
    _converged: Lanes | None = None
    """The cohort that last passed the test, and will pass it for as long as it runs."""

    def _bind(self, pc: int) -> Step:
        step = super()._bind(pc)
        claim = self._machine.launch.claims.get(pc, Claim())
        instr = self._decode(pc)
        b = Binding(self._machine, instr, pc)

        on_arrival: list[Action] = [self._require_converged] if claim.converged else []
        if claim.uniform_guard and instr.guard:
            on_arrival += _uniform(b, [instr.guard], 1)
        before = list(_uniform(b, b.srcs, claim.uniform_srcs))
        if claim.align > 1 and b.op in _SPACES:
            before.append(_aligned(b, claim.align))
        after = list(_uniform(b, b.defs, claim.uniform_defs))

        if step.guard:
            step = step._replace(guard=_between(on_arrival, step.guard, []))
        else:
            before = on_arrival + before
        if step.transfer:
            step = step._replace(transfer=_before_transfer(before, step.transfer))
        self._steps[pc] = step._replace(action=_between(before, step.action, after))
        return self._steps[pc]

    def _require_converged(self, lanes: Lanes) -> None:
        if lanes is self._converged or lanes.whole_warps:
            return
        claims = self._machine.launch.claims
        for warp in (self._warps[number] for number in lanes.warps.tolist()):
            paths = (*warp.ready, *warp.yielded)
            leaving = sum(path.mask for path in paths if claims.get(path.pc, Claim()).leaving)
            if absent := warp.live & ~warp.mask & ~leaving:
                message = f"the warp is converged here, but lanes {absent:#010x} are elsewhere"
                raise Fault(f"{FALSE_CLAIM} {message}", warp.first_thread(warp.mask))
        self._converged = lanes


def _uniform(b: Binding, operands: Sequence[Operand], mask: int) -> Iterator[Action]:
    def check(read: Reader, message: str, lanes: Lanes) -> None:
        lanes.require_uniform(read(lanes), message)

    for at, operand in enumerate(operands):
        for reg in operand.regs if mask >> at & 1 else ():
            if reg.kind in ("R", "P") and not reg.fixed:
                yield partial(check, b.register(reg), f"{FALSE_CLAIM} {reg} is uniform")


def _aligned(b: Binding, align: int) -> Action:
    read = address(b, _SPACES[b.op])
    message = f"{FALSE_CLAIM} the address is a multiple of {align}, but it is {{:#x}}"

    def check(lanes: Lanes) -> None:
        addresses = read(lanes)
        lanes.forbid(addresses & (align - 1) != 0, message, addresses)

    return check


def _between(
    before: list[Action], run: Callable[[Lanes], T], after: list[Action]
) -> Callable[[Lanes], T]:
    def checked(lanes: Lanes) -> T:
        for check in before:
            check(lanes)
        result = run(lanes)
        for check in after:
            check(lanes)
        return result

    return checked if before or after else run


def _before_transfer(checks: list[Action], transfer: Transfer) -> Transfer:
    def checked(cohort: Cohort) -> int | None:
        for check in checks:
            check(cohort.lanes)
        return transfer(cohort)

    return checked if checks else transfer
