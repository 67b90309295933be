"""What may be under way at a point in finished code, going by the control codes that it has.

The code may be another compiler's, so this reads the codes where `passes.hazards` chooses them.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from gass.isa.codec import Codec
from gass.isa.instruction import Control
from gass.passes.analysis.nodes import raised_scoreboards
from gass.passes.analysis.timing_model import ReuseCache, pass_through_cache
from gass.passes.perturb.nodes import EVERYTHING, MASK_BITS, MEMORY, SearchNode, mask_of


def conflicting_accesses(node: SearchNode) -> int:
    """The pending writes and reads that must be over before an instruction issues."""
    writes = node.read_mask | node.write_mask | MEMORY * (node.unit.pipe == "lsu")
    return writes | node.write_mask << MASK_BITS


@dataclass(slots=True)
class Pending:
    accesses: dict[tuple[str, int], int] = field(default_factory=dict)
    """The registers yet to be written, and in the bits above them, those yet to be read.

    The key is their in-order queue, and the mask of the scoreboards that cover them: the
    instruction's own, and those of any that entered the queue later.
    """
    cached: ReuseCache = field(default_factory=dict)
    """The registers that each entry of the reuse cache may hold, since no yield is sure to act."""

    def copy(self) -> Pending:
        return Pending(dict(self.accesses), dict(self.cached))

    def wait(self, scoreboards: int) -> int:
        """Wait for a mask of scoreboards. Returns the accesses that are then over."""
        over = 0
        for key in [key for key in self.accesses if key[1] & scoreboards]:
            over |= self.accesses.pop(key)
        return over

    def issue(self, node: SearchNode, control: Control, codec: Codec) -> None:
        """Let an instruction issue, once its waits are over."""
        pass_through_cache(self.cached, node, control, codec)
        unit, unknown, raised = node.unit, node.opcode.is_raw, raised_scoreboards(control)
        if unit.variable or (unknown and raised):
            reading = mask_of(reg for reg, _ in node.reads if unit.reads_late(reg)) << MASK_BITS
            results = EVERYTHING if unknown else node.write_mask | MEMORY * (not node.movable)
            if control.write is None and not node.write_mask:
                reading |= results
            self._enqueue(unit.read_queue and f"read {unit.read_queue}", raised, reading)
            self._enqueue(unit.queue, 0 if control.write is None else 1 << control.write, results)

    def merge(self, other: Pending) -> bool:
        """Add what is pending on another path, and say whether that added anything."""
        before = self.copy()
        for key, accesses in other.accesses.items():
            self.accesses[key] = self.accesses.get(key, 0) | accesses
        for entry, regs in other.cached.items():
            self.cached[entry] = tuple(dict.fromkeys(self.cached.get(entry, ()) + regs))
        return self != before

    def _enqueue(self, queue: str, boards: int, new: int) -> None:
        accesses = self.accesses
        if queue and boards:
            for key in [key for key in accesses if key[0] == queue and boards & ~key[1]]:
                wider = queue, key[1] | boards
                accesses[wider] = accesses.pop(key) | accesses.get(wider, 0)
        accesses[queue, boards] = accesses.get((queue, boards), 0) | new
