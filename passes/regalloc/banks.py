"""Bank conflicts: which values should sit in different register banks.

There are two banks, even and odd, and each delivers one operand a cycle. An instruction that issues
every cycle therefore wants its two operands in different banks; a slower one suffers only when
three share a bank. An operand that the previous instruction of the pipe read in the same position
comes from the reuse cache, and does not count.

Choosing banks is then a maximum cut. A tuple's slots are fixed in theirs; the other bundles choose
greedily, the one under the strongest pull first, and may change their minds once.
"""

from __future__ import annotations

from heapq import heappop, heappush
from itertools import combinations
from typing import Final

from gass.ir.function import Function
from gass.isa.operands import Operand, Reg
from gass.isa.timing import Timing
from gass.passes.regalloc.bundles import Bundle, Bundles
from gass.passes.regalloc.ranges import Frequencies

BankConflicts = dict[Reg, list[tuple[Reg, float]]]
"""The bank-conflict graph. For each value: others, with the cycles lost if they share its bank."""

_COST_PER_PAIR: Final = {(1, 2): 1.0, (1, 3): 0.4, (2, 3): 0.25}
"""By the instruction's issue interval and the number of operands that it fetches."""
_CACHED_PAIR_WEIGHT: Final = 0.25


def bank_conflicts(function: Function, frequencies: Frequencies, timing: Timing) -> BankConflicts:
    conflicts: BankConflicts = {}
    for block in function.blocks:
        previous: dict[str, list[Operand]] = {}
        for instr in block.instrs:
            unit = timing.unit(instr)
            if not unit.reuses or unit.issue > 2:
                continue
            cached = previous.get(unit.pipe, ())
            previous[unit.pipe] = instr.srcs
            fetched: list[Reg] = []
            named: dict[Reg, None] = {}
            for slot, source in enumerate(instr.srcs):
                regs = source.regs
                if len(regs) == 1 and regs[0].virtual and regs[0].kind == "R":
                    named[regs[0]] = None
                    if regs[0] not in fetched and not (
                        slot < len(cached) and cached[slot].regs == regs
                    ):
                        fetched += regs
            if len(named) < 2:
                continue
            # A stall clears the cache, so a lone pair is better apart even so.
            operands, weight = (
                (fetched, 1.0) if len(fetched) > 1 else (list(named), _CACHED_PAIR_WEIGHT)
            )
            if cost := _COST_PER_PAIR.get((unit.issue, len(operands))):
                cost *= weight * frequencies[block]
                for one, other in combinations(operands, 2):
                    conflicts.setdefault(one, []).append((other, cost))
                    conflicts.setdefault(other, []).append((one, cost))
    return conflicts


def choose_banks(
    bundles: Bundles, conflicts: BankConflicts, least_frequency: float = 0
) -> dict[Bundle, int]:
    """The best parity for each bundle of one slot that has conflicts and runs this often."""
    edges: dict[Bundle, dict[Bundle, float]] = {}
    odd_is_worse: dict[Bundle, float] = {}
    for value, others in conflicts.items():
        bundle = bundles.of[value]
        if len(bundle.slots) > 1 or bundle.frequency < least_frequency:
            continue
        mine, pull = edges.setdefault(bundle, {}), odd_is_worse.get(bundle, 0)
        for neighbour, cycles in others:
            other = bundles.of[neighbour]
            if len(other.slots) > 1:
                pull += cycles if bundles.slot[neighbour] & 1 else -cycles
            elif other.frequency >= least_frequency:
                mine[other] = mine.get(other, 0) + cycles
        odd_is_worse[bundle] = pull

    order = list(edges)
    rank = {bundle: at for at, bundle in enumerate(order)}
    queue = sorted((-abs(odd_is_worse[bundle]), at) for at, bundle in enumerate(order))
    banks: dict[Bundle, int] = {}
    while queue:
        bundle = order[heappop(queue)[1]]
        if bundle not in banks:
            pull = odd_is_worse[bundle]
            bank = banks[bundle] = int(pull < 0) if pull else len(banks) & 1
            for other, cycles in edges[bundle].items():
                odd_is_worse[other] += cycles if bank else -cycles
                if other not in banks:
                    heappush(queue, (-abs(odd_is_worse[other]), rank[other]))
    for bundle in order:
        if odd_is_worse[bundle] and banks[bundle] == (odd_is_worse[bundle] > 0):
            bank = banks[bundle] = banks[bundle] ^ 1
            for other, cycles in edges[bundle].items():
                odd_is_worse[other] += 2 * (cycles if bank else -cycles)
    return banks


def bank_pull(
    bundle: Bundle, bundles: Bundles, conflicts: BankConflicts, banks: dict[Bundle, int]
) -> float:
    """How many more cycles a bundle of one slot loses in the odd bank than in the even one."""
    pull = 0.0
    for value in bundle.values:
        for neighbour, cycles in conflicts.get(value, ()):
            other = bundles.of[neighbour]
            bank = bundles.slot[neighbour] & 1 if len(other.slots) > 1 else banks.get(other)
            if bank is not None:
                pull += cycles if bank else -cycles
    return pull
