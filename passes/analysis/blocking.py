"""Where some lanes of a warp may wait for others: warp syncs, sleeps and polling loops."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

from gass.ir.function import Block
from gass.isa.effects import PURE, effects
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Reg
from gass.isa.timing import matches
from gass.passes.analysis.loop_nest import Cycle, Cycles

FULL_MASK: Final = Imm(0xFFFFFFFF)
_POLLING_OPS: Final = frozenset({"LDG", "LDS", "LD", "ATOMG", "ATOMS", "ATOM"})


@dataclass(frozen=True, slots=True, eq=False)
class WarpSync:
    block: Block
    instr: Instr
    collective: Instr
    """What it gathers the lanes for: a NOP if the program asked for the sync alone."""

    @property
    def full(self) -> bool:
        """Whether it waits for every lane that has not exited."""
        return all(type(mask) is Imm and mask.value == FULL_MASK.value for mask in self.instr.srcs)

    @property
    def constant_mask(self) -> int | None:
        mask = FULL_MASK if self.full else self.instr.srcs[0]
        return mask.value if type(mask) is Imm else None

    @property
    def masks(self) -> list[Reg]:
        """The register that holds the mask, if any does."""
        return self.instr.read()


def warp_syncs(block: Block) -> list[WarpSync]:
    return [
        WarpSync(block, instr, _collective_after(block, at))
        for at, instr in enumerate(block.instrs)
        if instr.op == "WARPSYNC"
    ]


def _collective_after(block: Block, at: int) -> Instr:
    while effects(block.instrs[at := at + 1]) is PURE:
        pass
    return block.instrs[at]


def sleeping_blocks(cycles: Cycles) -> list[Block]:
    """Lanes that sleep yield to the rest of their warp."""
    return [b for b in cycles.blocks if any(instr.op == "NANOSLEEP" for instr in b.instrs)]


def awaits_mbarrier(block: Block) -> bool:
    """Whether it is a loop of its own, which does no more than poll an mbarrier."""
    effective = [instr for instr in block.instrs[:-1] if effects(instr) is not PURE]
    polls = len(effective) == 1 and matches(effective[0], "SYNCS.PHASECHK")
    return polls and block in block.successors()


def polling_blocks(cycles: Cycles) -> dict[Block, bool]:
    """A block in each cycle that is steered by what volatile or atomic reads in it return.

    The value tells whether the cycle *spins*: it repeats the very same read, so only another thread
    can end it. A cycle that retries with new operands, as a compare-and-swap loop does, need not.
    """
    looping = [(block, instr) for block in cycles.innermost for instr in block.instrs]
    if not any(_polls(instr) for _, instr in looping):
        return {}
    defined = {reg: (block, instr) for block, instr in looping for reg in instr.written()}
    # A value that is stored on the stack may come back to steer the cycle.
    pending = [r for _, i in looping if i.op in ("branch", "EXIT", "STL") for r in i.read()]
    unseen = dict(defined)
    found: dict[Block, bool] = {}
    while pending:
        if (reg := pending.pop()) not in unseen:
            continue
        block, instr = unseen.pop(reg)
        pending += instr.read()
        if _polls(instr):
            cycle = cycles.innermost[block]
            place = block if cycle.irreducible else cycle.header
            found[place] = found.get(place, False) or _repeats(instr, cycle, cycles, defined)
    return found


def _repeats(
    read: Instr, cycle: Cycle, cycles: Cycles, defined: dict[Reg, tuple[Block, Instr]]
) -> bool:
    """Whether the read's operands are the same in every iteration."""
    pending = [reg for source in read.srcs for reg in source.regs]
    seen: set[Reg] = set()
    while pending:
        reg = pending.pop()
        if reg in defined and reg not in seen and cycles.contains(cycle, defined[reg][0]):
            seen.add(reg)
            source = defined[reg][1]
            if source.op == "phi" or effects(source) is not PURE:
                return False
            pending += source.read()
    return True


def _polls(instr: Instr) -> bool:
    volatile = instr.op in _POLLING_OPS and "volatile" in instr.notes
    return volatile or matches(instr, "SYNCS.PHASECHK")
