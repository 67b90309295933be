"""A kernel's bytes, decoded, with every path that they can take.

Instructions go by their index. A call leads into its subroutine, and a return to the instruction
after each call that can reach it. Code that nothing reaches, such as padding, is left out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from itertools import pairwise
from typing import Final, TypeVar

from gass.cubin.image import Kernel
from gass.isa.codec import codec_for
from gass.isa.instruction import INSTRUCTION_BYTES, Control, Instr
from gass.isa.operands import PT, Imm, Label, Reg
from gass.isa.queries import emptied_scoreboards, is_indirect_call, loads_number, result, source
from gass.isa.target import Target
from gass.isa.timing import timing_for
from gass.verify.hazard import Hazard, Place

DRAIN_CYCLES: Final = 32
"""What a stall count of 0 takes."""


State = TypeVar("State")


def keeps_apart(guard: Reg, reg: Reg) -> bool:
    """Whether two instructions with opposite senses of `guard` never meet in `reg`.

    No lane takes part in both. But all lanes share a uniform register, and some may run each.
    """
    return guard.kind == "UP" or reg.kind in ("R", "P")


def _is_conditional(instr: Instr) -> bool:
    opcode = instr.opcode
    if opcode.is_trap:
        return instr.guard is not None or "TRAP" not in instr.mods
    is_direct = opcode.is_branch and not opcode.is_indirect
    tests_lanes = is_direct and (len(instr.srcs) > 2 or "DIV" in instr.mods or "CONV" in instr.mods)
    return instr.guard is not None or tests_lanes or source(instr, "predicate") is not PT


class DecodedKernel:
    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.kernel = kernel
        self.codec = codec_for(target)
        self.timing = timing = timing_for(target)
        self.instrs = self.codec.decode_all(kernel.code)
        described = list(map(timing.describe, self.instrs))
        self.opcodes = [opcode for opcode, _, _, _ in described]
        self.units = [unit for _, unit, _, _ in described]
        self.reads = [reads for _, _, reads, _ in described]
        self.writes = [writes for _, _, _, writes in described]
        self.controls = [instr.control or Control() for instr in self.instrs]
        self.waits = [control.wait for control in self.controls]
        for index, opcode in enumerate(self.opcodes):
            if opcode.awaits_count:
                self.waits[index] |= emptied_scoreboards(self.instrs[index])
        self.cycles = [control.stall or DRAIN_CYCLES for control in self.controls]

        self.strays: list[int] = []
        """The instructions from which control can leave the code."""
        self._jumps = {i: self._next(i) for i, x in enumerate(self.opcodes) if x.is_transfer}
        self._link_returns()
        self.blocks: dict[int, range] = self._reachable_blocks()
        """By first instruction, in order."""

    def successors(self, index: int) -> list[int]:
        """The instructions that may run next."""
        count = len(self.instrs)
        if index not in self._jumps:
            return [index + 1] if index + 1 < count else []
        return [each for each in self._jumps[index] if 0 <= each < count]

    def reachable(self) -> Iterator[int]:
        for block in self.blocks.values():
            yield from block

    def flow(
        self,
        initial: State,
        transfer: Callable[[range, State], State],
        join: Callable[[State, State], State],
    ) -> None:
        """Run a forward dataflow. The last `transfer` of each block is with its final state."""
        entering = {0: initial} if self.blocks else {}
        work, queued = list(entering), set(entering)
        while work:
            start = heappop(work)
            queued.remove(start)
            block = self.blocks[start]
            leaving = transfer(block, entering[start])
            for successor in self.successors(block[-1]):
                before = entering.get(successor)
                after = entering[successor] = leaving if before is None else join(before, leaving)
                if after != before and successor not in queued:
                    queued.add(successor)
                    heappush(work, successor)

    def distance(self, first: int, second: int) -> int | None:
        """The fewest cycles of stall from one instruction to another, if there is a path."""
        work = [(self.cycles[first], each) for each in sorted(self.successors(first))]
        seen = set()
        while work:
            cycles, index = heappop(work)
            if index == second:
                return cycles
            if index not in seen:
                seen.add(index)
                for successor in self.successors(index):
                    heappush(work, (cycles + self.cycles[index], successor))
        return None

    def hazard(
        self,
        kind: str,
        detail: str,
        producer: int | None,
        consumer: int,
        found: int | None = None,
        needed: int | None = None,
    ) -> Hazard:
        earlier = None if producer is None else self._place(producer)
        return Hazard(self.kernel.name, kind, detail, earlier, self._place(consumer), found, needed)

    def _place(self, index: int) -> Place:
        return Place(index * INSTRUCTION_BYTES, self.codec.format(self.instrs[index]))

    def _next(self, index: int) -> list[int]:
        """Where a branch may go. A return's destinations are added later."""
        instr, opcode = self.instrs[index], self.opcodes[index]
        addresses = []
        if opcode.is_indirect:
            addresses = self.kernel.branch_targets.get(index * INSTRUCTION_BYTES) or [-1]
        elif opcode.is_call and "ABS" in instr.mods:
            return [index + 1]  # into the driver's code, and back
        elif is_indirect_call(instr):
            addresses = list(self.kernel.subroutines) or [-1]
        elif opcode.is_branch or opcode.is_call:
            addresses = [src.address for src in instr.srcs if isinstance(src, Label)]
        following = [-1 if at % INSTRUCTION_BYTES else at // INSTRUCTION_BYTES for at in addresses]
        return [*following, index + 1] if _is_conditional(instr) else following

    def _link_returns(self) -> None:
        returns_of: dict[int, list[int]] = {}
        calls = {i: self.successors(i) for i in self._jumps if self.opcodes[i].is_call}
        links = []
        for call, following in calls.items():
            for entry in following:
                if entry != call + 1:
                    if entry not in returns_of:
                        returns_of[entry] = self._returns_from(entry)
                    links += [
                        (back, call + 1)
                        for back in returns_of[entry]
                        if self._may_return(back, call)
                    ]
        for back, site in links:
            self._jumps[back].append(site)

    def _may_return(self, back: int, call: int) -> bool:
        """False if a call through a pointer has its return address where this RET won't look."""
        if not is_indirect_call(self.instrs[call]):
            return True
        address = Imm((call + 1) * INSTRUCTION_BYTES)
        index = call - 1
        while index >= 0 and index not in self._jumps:
            move = self.instrs[index]
            if loads_number(move) and source(move, "a") == address:
                return result(move) in source(self.instrs[back], "address").regs
            index -= 1
        return True

    def _returns_from(self, entry: int) -> list[int]:
        """The returns of the subroutine at `entry`, stepping over the calls that it makes."""
        seen, work = {entry}, [entry]
        while work:
            index = work.pop()
            over = self.opcodes[index].is_call and index + 1 < len(self.instrs)
            for successor in [index + 1] if over else self.successors(index):
                if successor not in seen:
                    seen.add(successor)
                    work.append(successor)
        return [index for index in sorted(seen) if self.opcodes[index].is_return]

    def _reachable_blocks(self) -> dict[int, range]:
        count = len(self.instrs)
        ends = {index + 1 for index in self._jumps}.union(*self._jumps.values(), [count])
        bounds = [0, *sorted(end for end in ends if 0 < end <= count)]
        blocks = {start: range(start, end) for start, end in pairwise(bounds)}
        seen, work = {0}, [0] if count else []
        while work:
            last = blocks[work.pop()][-1]
            following = self.successors(last)
            if following != self._jumps.get(last, [last + 1]):
                self.strays.append(last)
            work += [start for start in following if start not in seen]
            seen.update(following)
        return {start: block for start, block in blocks.items() if start in seen}
