"""Print where ptxas puts the operands of each form that has a tuple, beside what the table allows.

    python -m tools.mine_operands sm_90a [ROUNDS [CUBIN ...]]

In each round, each line of tools/support/provocations.txt that has a wide operand becomes a kernel,
with a random number of bystanders, and inputs that die at the instruction or outlive it.

A row is a form, with the width of each operand. `2:8` says that operand 2 always starts at a
multiple of 8, and `2:8/4` that the table asks only for 4. `0~2 -4 0 (37)` says that in 37 cases
operand 2 died at the instruction, and that result 0 then started 4 below it or with it. An offset
that the table allows and ptxas never took is shown as `?-2`, and one that the table forbids and
ptxas took as `!-2`. Any CUBIN for the same target is counted in too.
"""

import random
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from math import gcd
from pathlib import Path

from gass.cubin.reader import read_cubin
from gass.isa.codec import codec_for
from gass.isa.fields import Register
from gass.isa.instruction import INSTRUCTION_BYTES
from gass.isa.layout import Layout
from tools.support.provoke import accepted, lines, statement

_MOST_BYSTANDERS = 24
_WARPGROUP_TYPES = {
    "k16.f32.f16.f16": ", 1, 1, 0",
    "k16.f16.f16.f16": ", 1, 1, 0",
    "k16.f32.bf16.bf16": ", 1, 1, 0",
    "k8.f32.tf32.tf32": ", 1, 1",
    "k32.f32.e4m3.e5m2": ", 1, 1",
    "k32.f16.e4m3.e5m2": ", 1, 1",
    "k32.s32.s8.u8": "",
    "k256.s32.b1.b1.and.popc": "",
}


def _vector(word, count):
    return "{" + ", ".join([word] * count) + "}"


def _warpgroup_lines():
    for types, options in _WARPGROUP_TYPES.items():
        for columns in (8, 16, 24, 32, 48, 64):
            words = columns // (4 if types.split(".")[1] == "f16" else 2)
            for factor in ("%l", _vector("%r", 4)):
                flags = options + ", 0" * (factor == "%l" and options.endswith("0"))
                for sums, accumulates in (("&r", "%p"), ("=r", "0")):
                    yield (
                        f"wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n{columns}"
                        f"{types} {_vector(sums, words)}, {factor}, %l, {accumulates}{flags};"
                        " wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0"
                    )


def _tensor_copy_lines():
    for rank in range(1, 6):
        copy, tile = f"cp.async.bulk.tensor.{rank}d", f"[%l, {_vector('%r', rank)}]"
        yield f"{copy}.shared::cluster.global.mbarrier::complete_tx::bytes [%r], {tile}, [%r]"
        yield f"{copy}.global.shared::cta.bulk_group {tile}, [%r]"
        yield f"cp.async.bulk.prefetch.tensor.{rank}d.L2.global {tile}"


def wide_lines(arch):
    """Lines of PTX that may have a tuple. Those with a branch would hide which values die."""
    chosen = [*lines(arch), *_warpgroup_lines(), *_tensor_copy_lines()]
    wide = (line for line in chosen if any(mark in line for mark in ("%l", "=l", "{")))
    return [line for line in wide if "call" not in line and "brx" not in line]


class _Words:
    """Hands out the words of 128-bit loads, with gaps, so that inputs lie anywhere in a tuple."""

    def __init__(self, rng):
        self.rng, self.used = rng, 0

    def take(self, bits):
        self.used += self.rng.choice([0, 0, 0, 1, 2, 3])
        if bits == 64:
            self.used += self.used % 2 + 2
            return f"{{x{self.used - 2}, x{self.used - 1}}}"
        self.used += 1
        return f"x{self.used - 1}"

    def loads(self):
        quads = [", ".join(f"x{n + i}" for i in range(4)) for n in range(0, self.used, 4)]
        loads = (f"ld.volatile.global.v4.b32 {{{quad}}}, [base]; " for quad in quads)
        return f".reg .b32 x<{self.used + 4}>; {''.join(loads)}"


def _varied(line, rng):
    """Free a product's result from its addend, or pin a lone result to a place in a tuple."""
    if line.startswith("mma") and rng.random() < 0.5:
        factors, _, addend = line.rpartition("{")
        return f"{factors}{{{addend.replace('%r', 'zero').replace('%l', 'zeros')}"
    if line.count("=") == line.count("=r") == 1 and line[0] != "{" and rng.random() < 0.5:
        words = ", ".join(rng.sample(["%last", "%r", "%r", "%r"], 4))
        return f"{line}; st.volatile.global.v4.b32 [base], {{{words}}}"
    return line


def _kernel(name, line, rng):
    """Up to three of the line at once, among bystanders, and perhaps under a tight cap."""
    uniform, outliving = rng.choice([0, 0, 0.5, 1]), rng.choice([0, 0, 0.3, 0.6])
    roomy = "wgmma" in line or "col.f64" in line or rng.random() < 0.5
    words = _Words(rng)
    body = statement(
        (" " if line[0] == "{" else "; ").join([_varied(line, rng)] * rng.randint(1, 3)),
        0,
        lambda index: rng.random() < uniform,
        lambda index: rng.random() < outliving,
        words.take if "%h" not in line and rng.random() < 0.6 else None,
    )
    places = range(rng.randrange(_MOST_BYSTANDERS))
    loads = "".join(f"ld.volatile.global.b32 by{at}, [base+{4 * at}]; " for at in places)
    stores = "".join(f"st.volatile.global.b32 [base+{4 * at}], by{at}; " for at in places)
    return (
        f".entry {name}(.param .b64 out, .param .align 8 .b8 values[2048])"
        f" {'.maxntid 128 .minnctapersm 1' if roomy else '.maxnreg 32'}"
        f" {{ .reg .b64 base, lane; .reg .b32 by<{_MOST_BYSTANDERS}>; ld.param.b64 base, [out];"
        " cvt.u64.u32 lane, %tid.x; mad.lo.u64 base, lane, 4096, base;"
        " .reg .b32 zero; .reg .b64 zeros; mov.b32 zero, 0; mov.b64 zeros, 0;"
        f" {loads}{words.loads()}{body} {stores}ret; }}"
    )


def ptxas_image(arch, chosen, seed):
    """Every fourth is unoptimised, which takes another way through ptxas's allocator."""

    def write(some):
        kernels = (_kernel(f"k{n}", x, random.Random(f"{seed} {x}")) for n, x in enumerate(some))
        header = f".version 8.7 .target {arch} .address_size 64"
        return "\n".join([header, *kernels]), dict(enumerate(some, 2))

    return read_cubin(accepted(chosen, write, arch, 0 if seed % 4 == 3 else 3))


@dataclass
class Habits:
    """What ptxas did with one form's operands, which go by their positions."""

    layout: Layout
    cases: int = 0
    alignments: dict[int, int] = field(default_factory=dict)
    chances: Counter = field(default_factory=Counter)
    """For a result and a source, how often the source died at the instruction."""
    overlaps: defaultdict = field(default_factory=lambda: defaultdict(set))
    """For those, by how much the result started above the source when they shared a register."""

    def record(self, instr, live_after):
        self.cases += 1
        operands = {
            at: operand.regs
            for at, operand in enumerate(instr.defs + instr.srcs)
            if operand.regs and operand.regs[0].kind in ("R", "UR") and not operand.regs[0].fixed
        }
        for at, regs in operands.items():
            start = regs[0].index - self.layout.fields[at].skew
            self.alignments[at] = gcd(self.alignments.get(at, 64), start)
        for to in (at for at in operands if at < len(instr.defs)):
            for at, regs in operands.items():
                if at < len(instr.defs) or regs[0].kind != operands[to][0].kind:
                    continue
                if not set(regs).isdisjoint(operands[to]):
                    self.overlaps[to, at].add(operands[to][0].index - regs[0].index)
                elif not live_after.isdisjoint(regs):
                    continue
                self.chances[to, at] += 1

    def allowed(self, to, at):
        """The offsets at which the table lets a result overlap a source."""
        result, source = self.layout.fields[to], self.layout.fields[at]
        if source.overlap != "any":
            return {0} if source.overlap == "exact" else set()
        step = min(result.alignment, source.alignment)
        return {offset for offset in range(1 - result.count, source.count) if offset % step == 0}


def habits(images):
    """By form, and the files and widths of its operands."""
    found = {}
    for image in images:
        codec = codec_for(image.target)
        for kernel in image.kernels.values():
            live = set()  # as if there were no branches, which only loses a few chances
            for at in reversed(range(0, len(kernel.code), INSTRUCTION_BYTES)):
                word = int.from_bytes(kernel.code[at : at + INSTRUCTION_BYTES], "little")
                if not (read := codec.read(word, at)):
                    continue
                layout, instr = read
                if layout.tuples:
                    key = layout.form, _shape(layout)
                    found.setdefault(key, Habits(layout)).record(instr, live)
                live = live - set(() if instr.guard else instr.written()) | set(instr.read())
    return list(found.values())


def _shape(layout):
    return " ".join(f"{f.file}*{f.count}" if type(f) is Register else "-" for f in layout.fields)


def _row(seen):
    layout, cells = seen.layout, []
    for at, mined in sorted(seen.alignments.items()):
        ours = layout.fields[at].alignment
        cells.append(f"{at}:{mined}" + f"/{ours}" * (mined != ours))
    for pair, chances in sorted(seen.chances.items()):
        taken, allowed = seen.overlaps[pair], seen.allowed(*pair)
        marked = (
            "?" * (n not in taken) + "!" * (n not in allowed) + str(n)
            for n in sorted(taken | allowed)
        )
        cells.append(f" {pair[0]}~{pair[1]} {' '.join(marked)} ({chances})")
    name = ".".join((layout.form.op, *layout.mods))
    return f"{name} [{_shape(layout)}] ({seen.cases})  {' '.join(cells)}"


def main(arch, rounds=20, *cubins):
    images = [ptxas_image(arch, wide_lines(arch), seed) for seed in range(int(rounds))]
    images += [read_cubin(Path(name).read_bytes()) for name in cubins]
    print(*sorted(map(_row, habits(images))), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
