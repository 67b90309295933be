"""What is under way at a point in finished code: scoreboarded accesses, and cached operands.

A variable-latency instruction owes the reading of its sources and the writing of its results. Such
*debts* are grouped by the in-order queue that they stand in and by the scoreboards that settle
them: the instruction's own, and those of any that entered the queue later.
"""

from __future__ import annotations

from typing import Final

from gass.isa.codec import RAW
from gass.isa.instruction import Control
from gass.passes.perturb.nodes import EVERYTHING, MEMORY, WIDTH, Node, bits, raised

Flight = dict[tuple[str, int], int]
"""By (queue, mask of scoreboards): the registers to be written, and above them those to be read.

Under (CACHE, entry) are the registers that this entry of the reuse cache may hold.
"""
CACHE: Final = "cache"


def conflicts(node: Node) -> int:
    """The debts that must be settled before an instruction issues."""
    return node.reads | node.writes | node.writes << WIDTH | MEMORY * (node.unit.pipe == "lsu")


def settle(flight: Flight, mask: int) -> int:
    """Wait for these scoreboards. Gives the debts that this settles."""
    settled = 0
    for key in [key for key in flight if key[0] != CACHE and key[1] & mask]:
        settled |= flight.pop(key)
    return settled


def issue(flight: Flight, node: Node, control: Control) -> None:
    """Let an instruction issue, once its waits are over."""
    for source in node.sources:
        for entry in source.entries:
            flight.pop((CACHE, entry), None)
            if control.reuse & source.slot:
                flight[CACHE, entry] = source.regs
    unit, unknown = node.unit, node.instr.op == RAW
    if unit.variable or (unknown and raised(control)):
        late = bits(reg for reg, _ in node.read_ports if unit.reads_late(reg))
        results = EVERYTHING if unknown else node.writes | MEMORY * (not node.movable)
        reading = late << WIDTH | (results if control.write is None and not node.writes else 0)
        _enqueue(flight, unit.read_queue and f"read {unit.read_queue}", raised(control), reading)
        _enqueue(flight, unit.queue, 0 if control.write is None else 1 << control.write, results)


def _enqueue(flight: Flight, queue: str, boards: int, debts: int) -> None:
    if queue and boards:
        for key in [key for key in flight if key[0] == queue and boards & ~key[1]]:
            wider = queue, key[1] | boards
            flight[wider] = flight.pop(key) | flight.get(wider, 0)
    flight[queue, boards] = flight.get((queue, boards), 0) | debts


def merge(flight: Flight, other: Flight) -> bool:
    """Add `other` to `flight`, and say whether that added anything."""
    news = {
        key: debts for key, debts in other.items() if debts | flight.get(key, 0) != flight.get(key)
    }
    for key, debts in news.items():
        flight[key] = flight.get(key, 0) | debts
    return bool(news)
