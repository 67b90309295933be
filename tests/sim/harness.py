"""Small kernels for the simulator's tests, from SASS text or through ptxas."""

import re

import numpy as np

from gass.cubin.image import Image, Kernel
from gass.cubin.reader import read_cubin
from gass.ir.function import Parameter
from gass.isa.codec import codec_for
from gass.isa.target import target_named
from gass.sim import simulate
from tools.support.nvidia import ptxas

# Leaves the thread's number in R0, and in R2:R3 the address of its word of the one buffer.
_PROLOGUE = """
    S2R R0, SR_TID.X
    ULDC.64 UR4, c[0x0][0x118]
    MOV R2, 0x4
    IMAD.WIDE R2, R0, R2, c[0x0][0x160]
"""


def assembled(body, **fields):
    """An sm_86 kernel `k`. Statements end at `;` or a new line, and `name:` defines `$name`."""
    lines, labels = [], {}
    for line in filter(None, map(str.strip, re.split(r"[;\n]", _PROLOGUE + body))):
        if line.endswith(":"):
            labels[line[:-1]] = hex(16 * len(lines))
        else:
            lines.append(line)
    target = target_named("sm_86")
    codec, code = codec_for(target), b""
    for line in lines:
        instr = codec.parse(re.sub(r"\$(\w+)", lambda match: labels[match[1]], line))
        code += codec.encode(instr, len(code)).to_bytes(16, "little")
    fields = {"registers": 32, "barriers": 4, "params": [Parameter(0, 8)]} | fields
    return Image(target, {"k": Kernel("k", code, **fields)})


def run_sass(body, threads=32, blocks=1, options=None, **fields):
    """What each thread has in R4 after `body`."""
    out = np.zeros(threads, np.uint32)
    image = assembled(body + "; STG.E [R2.64], R4; EXIT", **fields)
    simulate(image, "k", (blocks, 1, 1), (threads, 1, 1), [out], **(options or {}))
    return out.tolist()


def from_ptx(text, arch):
    return read_cubin(ptxas(f".version 8.7\n.target {arch}\n.address_size 64\n{text}", arch))


def row_kernel(name, body, inputs, outputs):
    """PTX in which each thread loads `%a`, `%b`... from its row of 64-bit cells, runs `body`, and
    stores `%x`, `%y`... after them. `inputs` and `outputs` are their widths."""
    names = [*"abcd"[: len(inputs)], *"xyzw"[: len(outputs)]]
    cells = list(enumerate(zip(names, [*inputs, *outputs])))
    loads = [f"ld.global.b{bits} %{n}, [row+{8 * i}];" for i, (n, bits) in cells[: len(inputs)]]
    stores = [f"st.global.b{bits} [row+{8 * i}], %{n};" for i, (n, bits) in cells[len(inputs) :]]
    return f"""
    .entry {name}(.param .u64 rows) {{
        .reg .b64 row; .reg .b32 i, t; .reg .pred p, q;
        {" ".join(f".reg .b{bits} %{n};" for _, (n, bits) in cells)}
        ld.param.u64 row, [rows];
        mov.u32 i, %ctaid.x; mov.u32 t, %tid.x; mad.lo.u32 i, i, 32, t;
        mad.wide.u32 row, i, {8 * len(cells)}, row;
        {" ".join(loads)} {body}; {" ".join(stores)}
    }}"""


def run_rows(image, name, rows, outputs=1, **options):
    """The results of a `row_kernel`, for a multiple of 32 rows."""
    table = np.array([[*row, *[0] * outputs] for row in rows], np.uint64)
    simulate(image, name, (len(rows) // 32, 1, 1), (32, 1, 1), [table], **options)
    return table[:, -outputs:].tolist()
