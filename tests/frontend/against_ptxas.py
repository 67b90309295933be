"""Runs one-line programs as gass compiles them and as NVIDIA's tools do, and compares the results.

In a line, `?f32` stands for an input of that generic type and `=f32` for an output. `?i32<40` is an
input below 40. All the lines of a family make one kernel, and each thread has its own inputs.
"""

import re

import numpy as np

import gass
from gass.ir.floats import FORMATS, PAIRS
from gass.ir.generic import bit_width
from tools.support import nvidia
from tools.support.values import operands, same

THREADS = 192
_SLOT_BYTES = 8 * THREADS
_MARK = re.compile(r"([?=])(i\d+|b?f\d+(?:x2)?)(?:<(\d+))?")
_LLVM_TYPES = {
    **{"f16": "half", "bf16": "bfloat", "f32": "float", "f64": "double"},
    **{"f16x2": "<2 x half>", "bf16x2": "<2 x bfloat>"},
}


class Family:
    def __init__(self, lines):
        self.columns = []
        self.slots = []  # (line, mark, type) for each column
        self.lines = [self._declare(line) for line in lines]

    def _declare(self, line):
        """The line with `@n@` for each operand, and the slots that it reads and writes."""
        marks = _MARK.findall(line)
        types, first = [type_ for mark, type_, _ in marks if mark == "?"], len(self.slots)
        groups = (operands(types[n : n + 3], THREADS, n) for n in range(0, len(types), 3))
        inputs = (column for rows in groups for column in zip(*rows))
        for mark, type_, limit in marks:
            column = next(inputs) if mark == "?" else [0] * THREADS
            self.columns.append([value % int(limit or 1 << 64) for value in column])
            self.slots.append((line, mark, type_))
        numbers = iter(range(first, len(self.slots)))
        text = _MARK.sub(lambda _: f"@{next(numbers)}@", line)
        mine = list(enumerate(self.slots))[first:]
        return text, *([(n, type_) for n, (_, m, type_) in mine if m == mark] for mark in "?=")

    def ptx(self, arch):
        body = []
        for text, inputs, outputs in self.lines:
            for n, type_ in inputs + outputs:
                bits = bit_width(type_)
                body.append(f".reg .{'pred' if bits == 1 else f'b{bits}'} v{n};")
            for n, type_ in inputs:
                place, bits = f"[base+{n * _SLOT_BYTES}]", bit_width(type_)
                if bits == 1:
                    body.append(f"ld.global.u32 t, {place}; setp.ne.u32 v{n}, t, 0;")
                else:
                    body.append(f"ld.global.b{bits} v{n}, {place};")
            body.append("{" + re.sub(r"@(\d+)@", r"v\1", text) + ";}")
            for n, type_ in outputs:
                place, bits = f"[base+{n * _SLOT_BYTES}]", bit_width(type_)
                if bits == 1:
                    body.append(f"selp.u32 t, 1, 0, v{n}; st.global.u32 {place}, t;")
                else:
                    body.append(f"st.global.b{bits} {place}, v{n};")
        return "\n".join(
            [
                f".version 8.7\n.target {arch}\n.address_size 64",
                ".visible .entry k(.param .u64 p) { .reg .b64 base; .reg .b32 t;",
                "ld.param.u64 base, [p]; mov.u32 t, %tid.x; mad.wide.u32 base, t, 8, base;",
                *body,
                "ret; }\n",
            ]
        )

    def llvm(self):
        body = []
        for index, (text, inputs, outputs) in enumerate(self.lines):
            for n, _ in inputs + outputs:
                body.append(f"%p{n} = getelementptr i8, ptr %base, i64 {n * _SLOT_BYTES}")
            body += [f"%v{n} = load {_LLVM_TYPES.get(t, t)}, ptr %p{n}" for n, t in inputs]
            text = re.sub(r"%([a-z])\b", rf"%\g<1>.{index}", text)
            body += re.sub(r"@(\d+)@", r"%v\1", text).split(" ; ")
            body += [f"store {_LLVM_TYPES.get(t, t)} %v{n}, ptr %p{n}" for n, t in outputs]
        return "\n".join(
            [
                'target triple = "nvptx64-nvidia-cuda"',
                "define ptx_kernel void @k(ptr %data) {",
                "%thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()",
                "%base = getelementptr i64, ptr %data, i32 %thread",
                *body,
                "ret void }\n",
            ]
        )

    def run(self, cubin):
        data = np.array(self.columns, np.uint64)
        gass.launch(cubin, "k", (1,), (THREADS,), [data], device="sim")
        return data.tolist()

    def differences(self, ours, theirs, ulps):
        found = {}
        for n, (have, want) in enumerate(zip(self.run(ours), self.run(theirs))):
            line, _, type_ = self.slots[n]
            for thread, (a, b) in enumerate(zip(have, want)):
                if not _agree(type_, a, b, ulps):
                    given = [
                        hex(column[thread])
                        for column, slot in zip(self.columns, self.slots)
                        if slot[:2] == (line, "?")
                    ]
                    found.setdefault(line, f"{line} of {given}: {a:#x}, not {b:#x}")
        return list(found.values())


def _agree(type_, a, b, ulps):
    if type_ in PAIRS:
        return all(_agree(PAIRS[type_], a >> n & 0xFFFF, b >> n & 0xFFFF, ulps) for n in (0, 16))
    return same(type_, a, b) or (type_ in FORMATS and abs(a - b) <= ulps)


def ptx_differences(lines, arch="sm_90", ulps=0):
    family = Family(lines)
    text = family.ptx(arch)
    return family.differences(gass.compile(text, arch), nvidia.ptxas(text, arch), ulps)


def llvm_differences(lines, arch="sm_90", ulps=0):
    family = Family(lines)
    text = family.llvm()
    return family.differences(gass.compile(text, arch), nvidia.baseline(text, arch), ulps)
