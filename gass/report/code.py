"""A kernel's bytes as blocks, loops and live registers. Instructions go by their index."""

from __future__ import annotations

from typing import Final

from gass.cubin.image import Kernel
from gass.ir.function import Function
from gass.isa.codec import RAW
from gass.isa.instruction import INSTRUCTION_BYTES, Instr
from gass.isa.operands import Label
from gass.isa.target import Target
from gass.isa.timing import Access
from gass.passes.analysis.timeline import bank_conflicts, time_loops, time_path
from gass.verify.program import Program

_ALL: Final = -1


class Code:
    def __init__(self, kernel: Kernel, target: Target, anchor: str = "k0") -> None:
        self.kernel, self.target, self.anchor = kernel, target, anchor
        self.program = program = Program(kernel, target)
        self.instrs = [
            Instr("NOP", control=instr.control) if instr.op == RAW else instr
            for instr in program.instrs
        ]
        """As the timing model takes them: a word that gass cannot decode counts as a NOP."""
        self.index = {instr: at for at, instr in enumerate(self.instrs)}
        self.function = Function(kernel.name, "physical")
        self.spans = {self.function.new_block(): span for span in program.blocks.values()}
        self._link_blocks()
        self.loops = time_loops(self.function, target) if self.spans else []
        self.issues = time_path(self.instrs, target)
        """In the order of the code, as if no branch were taken."""
        self.conflicts = bank_conflicts(self.issues)
        self.live = self._count_live()
        """For each reachable instruction, the registers that hold a value across or from it."""
        self.depth = dict.fromkeys(self.spans, 0)
        for timing in self.loops:
            for block in timing.loop.blocks:
                self.depth[block] += 1

    def link(self, at: int) -> str:
        return f"#{self.anchor}-{address(at)}"

    def text(self, at: int) -> str:
        return self.program.codec.format(self.program.instrs[at])

    def _link_blocks(self) -> None:
        """Each block ends in a `switch` to its successors. A call also leads to what follows it."""
        starting = {span.start: block for block, span in self.spans.items()}
        for block, span in self.spans.items():
            last = self.instrs[span[-1]]
            following = [] if last.op == "RET" else self.program.successors(span[-1])
            if last.op == "CALL":
                following.append(span.stop)
            block.instrs = self.instrs[span.start : span.stop]
            block.instrs.append(
                Instr("switch", srcs=[starting[i] for i in following if i in starting])
            )
            for label in (source for source in last.srcs if type(source) is Label):
                named = starting.get(label.address // INSTRUCTION_BYTES)
                label.name = named.name if named else label.name
        self.function.blocks = list(self.spans)

    def _count_live(self) -> dict[int, int]:
        """A register is live from a write to a read. A guarded write may leave the old value."""
        program = self.program
        reads, writes = list(map(_mask, program.reads)), list(map(_mask, program.writes))
        written: dict[int, int] = {}

        def note_writes(span: range, so_far: int) -> int:
            for at in span:
                written[at] = so_far = so_far | writes[at]
            return so_far

        program.flow(0, note_writes, int.__or__)
        live_in = dict.fromkeys(program.blocks, 0)
        counts = dict.fromkeys(program.reachable(), 0)
        changed = True
        while changed:
            changed = False
            for span in reversed(program.blocks.values()):
                live = 0
                for successor in program.successors(span[-1]):
                    live |= live_in[successor]
                for at in reversed(span):
                    before = live & (_ALL if self.instrs[at].guard else ~writes[at]) | reads[at]
                    sides = (live | writes[at]) & written[at], before & written[at] & ~writes[at]
                    counts[at], live = max(side.bit_count() for side in sides), before
                changed |= live != live_in[span.start]
                live_in[span.start] = live
        return counts


def address(at: int) -> str:
    return f"{at * INSTRUCTION_BYTES:04x}"


def _mask(accesses: list[Access]) -> int:
    return sum({1 << reg.index for reg, _ in accesses if reg.kind == "R"})
