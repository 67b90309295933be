"""What can be said of a kernel without running it. Both compilers' bytes are read alike."""

from __future__ import annotations

from dataclasses import dataclass

from gass.compare.baseline import Build
from gass.compiler import Module
from gass.cubin.reader import read_cubin
from gass.isa.instruction import INSTRUCTION_BYTES
from gass.isa.operands import Label
from gass.passes.analysis.occupancy import occupancy_of, warps_per_scheduler
from gass.passes.analysis.timeline import LoopTiming
from gass.report.code import Code
from gass.runtime.launch import kernel_named


@dataclass(frozen=True)
class Figures:
    instructions: int
    registers: int
    spill_bytes: int
    local_bytes: int
    resident_warps: int
    bank_conflict_cycles: int
    loop_instructions: int | None
    """In one trip round the main loop, which the compilers may have unrolled differently."""
    modelled_cycles: float | None
    """A scheduler's cycles for one warp's trip round the main loop, at this occupancy."""


def as_build(module: Module) -> Build:
    return Build(module.cubin, {k.name: k.spill_bytes for k in module.kernels.values()})


def figures_of(
    build: Build, name: str, threads: int | None = None, dynamic_shared: int = 0
) -> Figures:
    image = read_cubin(build.cubin)
    kernel = kernel_named(image, name)
    code = Code(kernel, image.target)
    warps = occupancy_of(kernel, image.target, threads, dynamic_shared).warps
    loop = main_loop(code)
    bounds = loop.bounds(warps_per_scheduler(warps, image.target)) if loop else {}
    return Figures(
        instructions=_length(code),
        registers=kernel.registers,
        spill_bytes=build.spill_bytes.get(name, 0),
        local_bytes=kernel.stack_bytes,
        resident_warps=warps,
        bank_conflict_cycles=sum(code.conflicts),
        loop_instructions=len(loop.issues) if loop else None,
        modelled_cycles=round(max(bounds.values()), 1) if loop else None,
    )


def main_loop(code: Code) -> LoopTiming | None:
    """The longest of the innermost loops."""
    innermost = [timing for timing in code.loops if not timing.loop.children]
    return max(innermost, key=lambda timing: len(timing.issues), default=None)


def _length(code: Code) -> int:
    """Not counting the padding, or the branch to itself that follows the last instruction."""
    instrs = code.program.instrs
    last = max((at for at, instr in enumerate(instrs) if not instr.opcode.is_nop), default=0)
    targets = [src.address for src in instrs[last].srcs if isinstance(src, Label)]
    return last + (targets != [last * INSTRUCTION_BYTES])
