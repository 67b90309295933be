"""The timing model, which the scheduler, the control codes, the annealer and the report share.

An instruction issues once the stall before it is over, its scoreboards have fallen, its pipe is
free and the register banks have caught up. Latencies are the typical ones of `isa.units`: the model
knows nothing of caches or of memory bandwidth. So it ranks code and explains it, but it does not
predict a time. Nothing here bears on correctness, but for what the reuse cache holds.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from math import exp, hypot
from typing import Final

from gass.isa.codec import Codec
from gass.isa.instruction import SCOREBOARDS, Control
from gass.isa.operands import Name, Reg
from gass.isa.queries import awaited_counters
from gass.isa.timing import Unit
from gass.passes.analysis.nodes import Node

SOURCE_READ_CYCLES: Final = 16
"""Until a variable-latency instruction has read its sources, if its queue is free."""
CONTENDED_READ_CYCLES: Final = 40
"""The same, behind other warps: with 32 of them, a store has been seen to take over 29."""
GUARD_CYCLES: Final = 13
"""From a comparison to a guard or a branch that uses it."""
BANK_SLACK_READS: Final = 1
"""A bank may be this far behind without holding up the warp."""
_DRAIN_CYCLES: Final = 33  # what a stall count of 0 takes
_YIELD_CYCLES: Final = 2
_TAKEN_BRANCH_CYCLES: Final = 10
_BOARD_NAMES: Final = tuple(f"SB{board}" for board in range(SCOREBOARDS))

BankReads = tuple[list[Reg], list[Reg]]
"""The even registers and the odd ones that an instruction takes from the register file."""
ReuseCache = dict[int, tuple[Reg, ...]]
"""The operand that each entry holds."""
Signal = tuple[int, int]
"""The cycle at which a raised counter will fall, and after what latency."""


def pipe_cycles(units: Iterable[Unit]) -> dict[str, int]:
    """For how long one warp's instructions hold each pipe."""
    cycles: dict[str, int] = defaultdict(int)
    for unit in units:
        cycles[unit.pipe] += unit.issue
    return cycles


def busy_cycles(units: Collection[Unit]) -> int:
    """For how long they hold the busiest resource: the issue slot, or a pipe."""
    return max(len(units), *pipe_cycles(units).values())


def cycles_per_warp(busy: float, alone: float, warps: float) -> float:
    """A scheduler's cycles for each of its `warps` that passes through some code.

    It is a smooth maximum of the cycles that each warp keeps it `busy`, and of the time that one
    would take `alone`, which they all share.
    """
    return hypot(busy, alone / warps)


def expected_wait(latency: int, elapsed: int) -> float:
    """Latencies vary, so an event is never certain to be over, only ever likelier."""
    return latency * exp(-elapsed / latency)


def stall_cycles(control: Control) -> int:
    """The least cycles from an instruction's issue to the next one's."""
    return (
        _YIELD_CYCLES if control.yields and control.stall == 1 else control.stall or _DRAIN_CYCLES
    )


def empties_reuse_cache(node: Node, control: Control) -> bool:
    """Whether another warp is likely to come next, and take the cache."""
    return control.yields or node.unit.pipe == "branch"


def pass_through_cache(cache: ReuseCache, node: Node, control: Control, codec: Codec) -> BankReads:
    """Each source takes or displaces its entry. Returns the reads that are left to the banks."""
    reads: BankReads = [], []
    for slot, regs, entries in node.cache_operands(codec):
        for entry in entries:
            if cache.pop(entry, None) != regs:
                reg, bank = regs[entry != entries[0]], reads[entry & 1]
                if reg not in bank:
                    bank.append(reg)
            if control.reuse & slot:
                cache[entry] = regs
    return reads


def read_operands(cache: ReuseCache, node: Node, control: Control, codec: Codec) -> BankReads:
    """The same among other warps. Memory and tensor instructions read at their own pace."""
    reads = pass_through_cache(cache, node, control, codec)
    if empties_reuse_cache(node, control):
        cache.clear()
    return ([], []) if node.unit.collector == "tensor" else reads


class Pipes:
    def __init__(self) -> None:
        self.free: dict[str, int] = defaultdict(int)
        """The cycle from which each pipe is free."""

    def occupy(self, unit: Unit, now: int) -> None:
        self.free[unit.pipe] = now + unit.issue


class Banks:
    """The cycle by which each bank, supplying one operand a cycle, will have caught up."""

    def __init__(self) -> None:
        self.even = self.odd = 0

    def ready(self, reads: BankReads) -> int:
        even, odd = self.even if reads[0] else 0, self.odd if reads[1] else 0
        return (even if even > odd else odd) - BANK_SLACK_READS

    def occupy(self, reads: BankReads, now: int) -> None:
        self.even = (self.even if self.even > now else now) + len(reads[0])
        self.odd = (self.odd if self.odd > now else now) + len(reads[1])


class Warp:
    """One warp that runs finished code, with a scheduler to itself."""

    def __init__(self) -> None:
        self.cycle = -1
        """When the latest instruction issued."""
        self.stalled_until = 0
        self.pipes, self.banks = Pipes(), Banks()
        self.counters: dict[str, list[Signal]] = defaultdict(list)
        """What has raised each scoreboard, or other counter, and is not yet waited for."""
        self.overrun = 0.0
        """What its waits so far are expected to add, since latencies vary."""

    def copy(self) -> Warp:
        """A warp in the same state, but with no overrun yet."""
        twin = Warp()
        twin.cycle, twin.stalled_until = self.cycle, self.stalled_until
        twin.pipes.free.update(self.pipes.free)
        twin.banks.even, twin.banks.odd = self.banks.even, self.banks.odd
        twin.counters.update((name, list(signals)) for name, signals in self.counters.items())
        return twin

    def issue(self, node: Node, control: Control, reads: BankReads) -> tuple[int, int, int, int]:
        """Returns when the stall, the scoreboards, the pipe and the banks each let it issue."""
        unit, opcode = node.unit, node.opcode
        waits = control.wait or opcode.awaits_count or opcode.is_wgmma_sync
        fallen = self._await(node, control) if waits else 0
        limits = self.stalled_until, fallen, self.pipes.free[unit.pipe], self.banks.ready(reads)
        self.cycle = now = max(limits)
        self.stalled_until = now + stall_cycles(control)
        self.pipes.occupy(unit, now)
        if reads[0] or reads[1]:
            self.banks.occupy(reads, now)
        if control.read is not None:
            self._raise(_BOARD_NAMES[control.read], min(unit.latency, SOURCE_READ_CYCLES))
        if control.write is not None:
            self._raise(_BOARD_NAMES[control.write], unit.latency)
        if opcode.is_wgmma:
            for source in node.instr.srcs:
                if isinstance(source, Name):
                    self._raise(source.name, unit.latency)
        return limits

    def take_branch(self) -> None:
        self.stalled_until = max(self.stalled_until, self.cycle + _TAKEN_BRANCH_CYCLES)

    def wait_for(self, counter: str, start: int, allowed: int = 0) -> int:
        """The cycle at which a wait from `start` on is over, if `allowed` may stay raised."""
        signals = self.counters[counter]
        if (count := len(signals) - allowed) <= 0:
            return 0
        falls, latency = max(signals[:count])
        del signals[:count]
        self.overrun += expected_wait(latency, latency + max(start - falls, 0))
        return falls

    def _await(self, node: Node, control: Control) -> int:
        fallen = 0
        for counter, allowed in awaited_counters(node.instr, control).items():
            fallen = max(fallen, self.wait_for(counter, self.stalled_until, allowed))
        return fallen

    def _raise(self, counter: str, latency: int) -> None:
        self.counters[counter].append((self.cycle + latency, max(latency, 1)))
