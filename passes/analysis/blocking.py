"""Where some lanes of a warp may wait for others: warp syncs, sleeps and polling loops."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

from gass.ir.function import Block
from gass.isa.attributes import VOLATILE
from gass.isa.effects import PURE, effects
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand, Reg
from gass.isa.queries import polls_mbarrier, source
from gass.passes.analysis.loop_nest import Cycle, LoopNest
from gass.passes.analysis.uses import DefUse

FULL_MASK: Final = Imm(0xFFFFFFFF)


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
    def mask(self) -> Operand:
        return FULL_MASK if self.full else source(self.instr, "mask")

    @property
    def constant_mask(self) -> int | None:
        return mask.value if type(mask := self.mask) is Imm else None

    @property
    def masks(self) -> list[Reg]:
        """The register that holds the mask, if any does."""
        return self.instr.read()


def warp_syncs(block: Block) -> list[WarpSync]:
    return [
        WarpSync(block, instr, _collective_after(block, at))
        for at, instr in enumerate(block.instrs)
        if instr.opcode.is_warp_sync
    ]


def _collective_after(block: Block, at: int) -> Instr:
    while effects(block.instrs[at := at + 1]) is PURE:
        pass
    return block.instrs[at]


def awaits_mbarrier(block: Block) -> bool:
    """Whether it is a loop of its own, which does no more than poll an mbarrier."""
    effective = [instr for instr in block.instrs[:-1] if effects(instr) is not PURE]
    polls = len(effective) == 1 and polls_mbarrier(effective[0])
    return polls and block in block.successors()


def polling_blocks(cycles: LoopNest, chains: DefUse) -> dict[Block, bool]:
    """A block in each cycle that is steered by what volatile or atomic reads in it return.

    The value tells whether the cycle *spins*: it repeats the very same read, so only another thread
    can end it. A cycle that retries with new operands, as a compare-and-swap loop does, need not.
    """
    looping = [instr for block in cycles.innermost for instr in block.instrs]
    if not any(map(_polls, looping)):
        return {}
    pending = [reg for instr in looping if _steers(instr) for reg in instr.read()]
    seen: set[Reg] = set()
    found: dict[Block, bool] = {}
    while pending:
        if (reg := pending.pop()) in seen or (instr := chains.definitions.get(reg)) is None:
            continue
        seen.add(reg)
        if (cycle := cycles.innermost.get(block := chains.blocks[instr])) is None:
            continue
        pending += instr.read()
        if _polls(instr):
            place = block if cycle.irreducible else cycle.header
            found[place] = found.get(place, False) or _repeats(instr, cycle, cycles, chains)
    return found


def _repeats(read: Instr, cycle: Cycle, cycles: LoopNest, chains: DefUse) -> bool:
    """Whether the read's operands are the same in every iteration."""
    pending = [reg for operand in read.srcs for reg in operand.regs]
    seen: set[Reg] = set()
    while pending:
        if (reg := pending.pop()) in seen or (instr := chains.definitions.get(reg)) is None:
            continue
        seen.add(reg)
        if cycles.contains(cycle, chains.blocks[instr]):
            if instr.op == "phi" or effects(instr) is not PURE:
                return False
            pending += instr.read()
    return True


def _polls(instr: Instr) -> bool:
    opcode = instr.opcode
    reads = opcode.access in ("load", "atomic") and opcode.space != "local"
    return instr.has(VOLATILE) if reads else polls_mbarrier(instr)


def _steers(instr: Instr) -> bool:
    """A value that is stored on the stack may come back to steer the cycle."""
    opcode = instr.opcode
    saves = opcode.access == "store" and opcode.space == "local"
    return instr.op == "branch" or opcode.is_exit or saves
