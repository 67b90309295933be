"""A kernel's bytes as blocks, loops and live registers. Instructions go by their index."""

from __future__ import annotations

from gass.cubin.image import Kernel
from gass.isa.instruction import INSTRUCTION_BYTES
from gass.isa.operands import Label, Reg
from gass.isa.target import Target
from gass.passes.analysis.flat_code import as_function
from gass.passes.analysis.liveness import Liveness
from gass.passes.analysis.timeline import bank_conflicts, time_loops, time_path
from gass.verify.program import DecodedKernel


class Code:
    def __init__(self, kernel: Kernel, target: Target, anchor: str = "k0") -> None:
        self.kernel, self.target, self.anchor = kernel, target, anchor
        self.program = program = DecodedKernel(kernel, target)
        self.instrs = program.instrs
        self.index = {instr: at for at, instr in enumerate(self.instrs)}
        self.function, self.spans = as_function(self.instrs, program.blocks.values(), self._next)
        self._name_labels()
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
        return self.program.codec.format(self.instrs[at])

    def _next(self, at: int) -> list[int]:
        """As the page draws it: a call also leads to what follows it, and a return nowhere."""
        opcode = self.instrs[at].opcode
        return [] if opcode.is_return else self.program.successors(at) + [at + 1] * opcode.is_call

    def _name_labels(self) -> None:
        names = {span.start: block.name for block, span in self.spans.items()}
        for span in self.spans.values():
            for label in self.instrs[span[-1]].srcs:
                if type(label) is Label:
                    label.name = names.get(label.address // INSTRUCTION_BYTES, label.name)

    def _count_live(self) -> dict[int, int]:
        """A register is live from a write to a read. A guarded write may leave the old value."""
        program = self.program
        function, spans = as_function(self.instrs, program.blocks.values(), program.successors)
        live_out = function.analysis(Liveness).live_out
        written: dict[int, frozenset[Reg]] = {}  # by then, on some path: the rest hold no value

        def note_writes(span: range, so_far: frozenset[Reg]) -> frozenset[Reg]:
            for at in span:
                new = {reg for reg in self.instrs[at].written() if reg.kind == "R"} - so_far
                written[at] = so_far = so_far | new if new else so_far
            return so_far

        program.flow(frozenset[Reg](), note_writes, frozenset.union)
        counts = dict.fromkeys(program.reachable(), 0)
        for block, span in spans.items():
            live = set(live_out[block])
            for at in reversed(span):
                instr = self.instrs[at]
                after = written[at] & live.union(instr.written())
                live.difference_update(() if instr.guard else instr.written())
                live.update(instr.read())
                before = (written[at] & live).difference(instr.written())
                counts[at] = max(len(after), len(before))
        return counts


def address(at: int) -> str:
    return f"{at * INSTRUCTION_BYTES:04x}"
