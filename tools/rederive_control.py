"""Strip the control codes from ptxas's cubins, derive them again, and compare.

    python -m tools.rederive_control sm_90 [CASE ...]

For each case this prints ptxas's figure and then gass's: the cycles that one warp alone would take
to walk the code once, the same for its innermost loops, and the waits and reuse flags in those.
"""

import sys
from dataclasses import replace

from gass.cubin.reader import read_cubin
from gass.ir.function import Block, Function, Module
from gass.isa.instruction import INSTRUCTION_BYTES, SCOREBOARDS, Instr
from gass.isa.operands import PT, Label
from gass.passes.context import Context
from gass.passes.hazards.assign import assign_control
from gass.verify import verify
from gass.verify.program import DecodedKernel
from tools.corpus import case, cases
from tools.support.control_codes import code_of
from tools.support.nvidia import baseline_of


def lift(kernel, target):
    """A kernel as physical IR with no control codes, or None if it has indirect jumps or wgmma."""
    program = DecodedKernel(kernel, target)
    instrs = program.instrs
    if any(
        i.op in ("BRX", "raw", "WARPGROUP") or (i.op == "CALL" and len(i.srcs) > 2) for i in instrs
    ):
        return None
    end = max(program.reachable()) + 1
    labels = [s.address for i in instrs[:end] for s in i.srcs if isinstance(s, Label)]
    starts = sorted({*program.blocks, *(address // INSTRUCTION_BYTES for address in labels)})
    blocks = {start: Block(f"L{start}") for start in starts}
    for start, stop in zip(starts, [*starts[1:], end]):
        code = blocks[start].instrs = [instr.copy() for instr in instrs[start:stop]]
        for instr in code:
            if instr.srcs and isinstance(instr.srcs[-1], Label):
                instr.srcs[-1] = blocks[instr.srcs[-1].address // INSTRUCTION_BYTES]
        leaves = code and code[-1].op in ("BRA", "EXIT", "RET") and code[-1].srcs[0] is PT
        if stop in blocks and (not leaves or stop in program.successors(stop - 1)):
            code.append(Instr("fallthrough", srcs=[blocks[stop]]))
    return Function(kernel.name, "physical", list(blocks.values()))


def rederived(image):
    """The kernels of `image` that can be lifted, with gass's control codes.

    Return addresses are not adjusted for added NOPs, so kernels with calls are not fit to run.
    """
    kernels = {}
    for name, kernel in image.kernels.items():
        if function := lift(kernel, image.target):
            assign_control(function, Context(Module(image.target)))
            kernels[name] = replace(kernel, code=code_of(function, image.target))
    return replace(image, kernels=kernels)


def lone_warp_cycles(program, indices):
    """The time to issue these instructions in order, with every latency at its typical value."""
    now, boards, pipes = 0, [0] * SCOREBOARDS, {}
    for index in indices:
        control, unit = program.controls[index], program.units[index]
        now = max(now, *(at for board, at in enumerate(boards) if control.wait >> board & 1), 0)
        start = max(now, pipes.get(unit.pipe, 0))
        pipes[unit.pipe] = start + unit.issue
        now = now if unit.variable else start
        for board, latency in (control.read, 12), (control.write, unit.latency):
            if board is not None:
                boards[board] = max(boards[board], start + latency)
        now += program.cycles[index]
    return now


def figures(kernel, target):
    """(cycles for all the code, cycles for a turn of each innermost loop, its waits, its flags)"""
    program = DecodedKernel(kernel, target)
    ends = (block[-1] for block in program.blocks.values() if program.instrs[block[-1]].op == "BRA")
    loops = [range(to, end + 1) for end in ends for to in program.successors(end) if to <= end]
    loops = [list(a) for a in loops if not any(b != a and b[0] in a and b[-1] in a for b in loops)]
    turns = (lone_warp_cycles(program, x * 3) - lone_warp_cycles(program, x * 2) for x in loops)
    controls = [program.controls[index] for loop in loops for index in loop]
    return (
        lone_warp_cycles(program, program.reachable()),
        sum(turns),
        sum(control.wait != 0 for control in controls),
        sum(control.reuse.bit_count() for control in controls),
    )


def main(arch, *names):
    print(f"{'':28}{'all':>14}{'loops':>14}{'waits':>14}{'reuse':>14}  hazards")
    for each in map(case, names) if names else cases(arch=arch):
        theirs = read_cubin(baseline_of(each, arch))
        ours = rederived(theirs)
        if each.kernel in ours.kernels:
            pairs = zip(*(figures(x.kernels[each.kernel], x.target) for x in (theirs, ours)))
            print(f"{each.name:28}" + "".join(f"{a:8}{b:6}" for a, b in pairs), len(verify(ours)))


if __name__ == "__main__":
    main(*sys.argv[1:])
