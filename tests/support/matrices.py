"""Small matrices whose products are exact, in the tensor cores' types and register layouts."""

import numpy as np
import pytest

import gass
from gass.isa.target import target_named
from gass.runtime.gpu import local_target

BITS = {
    **{"f64": 64, "f32": 32, "s32": 32, "tf32": 32, "f16": 16, "bf16": 16},
    **{"e4m3": 8, "e5m2": 8, "s8": 8, "u8": 8, "s4": 4, "u4": 4, "b1": 1},
}
GPU = pytest.param("gpu", marks=pytest.mark.gpu)
_RANGES = {"s8": (-128, 128), "u8": (0, 256), "s4": (-8, 8), "u4": (0, 16), "b1": (0, 2)}


def random_matrix(rng, type_, *shape):
    return rng.integers(*_RANGES.get(type_, (-4, 5)), shape)


def encoded(values, type_):
    """Whole numbers as bytes. The last axis is contiguous."""
    values = np.ascontiguousarray(values)
    if type_ == "b1":
        return np.packbits(values.astype("u1"), axis=-1, bitorder="little")
    if BITS[type_] == 4:
        return (values[..., ::2] & 15 | values[..., 1::2] << 4).astype("u1")
    if type_ == "bf16":
        return (values.astype("f4").view("u4") >> 16).astype("u2").view("u1")
    if type_ == "e5m2":
        return (values.astype("f2").view("u2") >> 8).astype("u1")
    if type_ == "e4m3":
        halves = (values / 256).astype("f2").view("u2")
        return (halves >> 8 & 0x80 | halves >> 7 & 0x7F).astype("u1")
    kind = "i" if type_[0] in "su" else "f"
    return values.astype(f"{kind}{BITS[type_] // 8}").view("u1")


def registers(matrix, type_, per_lane=None):
    """A matrix as words, by register and lane. B is given transposed."""
    width = 4 * (per_lane or max(1, 32 // BITS[type_]))
    tiles = [
        encoded(matrix[row : row + 8, column : column + width], type_).view("u4").reshape(32, -1).T
        for column in range(0, matrix.shape[1], width)
        for row in range(0, len(matrix), 8)
    ]
    return np.concatenate(tiles)


def arch_of(machine, since=75):
    """The architecture to compile for. Skips the test if that is too old."""
    arch = local_target().name if machine == "gpu" else machine
    if target_named(arch).sm < since:
        pytest.skip(f"needs sm_{since}")
    return arch


def run(source, machine, arch, args, threads=32, **options):
    module = gass.compile(source, arch, **options)
    gass.launch(module, "k", (1,), (threads,), args, device="gpu" if machine == "gpu" else "sim")
    return module


def names(prefix, count, first=0):
    return "{" + ", ".join(f"{prefix}{first + n}" for n in range(count)) + "}"


def ptx_kernel(arch, body, buffers=("input", "output")):
    """Each buffer's address is in the register of its name, and `t` is the thread's index."""
    params = ", ".join(f".param .u64 p_{name}" for name in buffers)
    loads = "\n".join(f".reg .b64 {name}; ld.param.u64 {name}, [p_{name}];" for name in buffers)
    return f""".version 8.7
.target {arch}
.address_size 64
.visible .entry k({params}) {{
.reg .b32 t, s, n, i, r<200>, d<200>; .reg .b64 x, y, w<40>; .reg .pred p, q;
{loads}
mov.u32 t, %tid.x;
{body}
ret; }}
"""


def load_words(prefix, count, buffer="input", threads=32):
    """Thread `t` takes column `t` of a buffer of words."""
    loads = (f"ld.global.b32 {prefix}{n}, [x+{4 * threads * n}];" for n in range(count))
    return f"mad.wide.u32 x, t, 4, {buffer};" + "\n".join(loads)


def store_words(prefix, count, threads=32):
    stores = (f"st.global.b32 [x+{4 * threads * n}], {prefix}{n};" for n in range(count))
    return "mad.wide.u32 x, t, 4, output;" + "\n".join(stores)


def fill_shared(size, threads=32):
    """Copy `input` to the array `tile`, whose address goes into `s`."""
    return f""".shared .align 1024 .b8 tile[{size}]; mov.u32 s, tile; shl.b32 i, t, 2;
FILL: cvt.u64.u32 x, i; add.u64 x, x, input; ld.global.b32 n, [x];
{{ .reg .b32 to; add.u32 to, s, i; st.shared.b32 [to], n; }}
add.u32 i, i, {4 * threads}; setp.lt.u32 p, i, {size}; @p bra FILL;
bar.sync 0;"""


def llvm_kernel(lines, buffers=("input", "output"), header=""):
    params = ", ".join(f"ptr addrspace(1) %{name}" for name in buffers)
    thread = "%t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()"
    top = f'target triple = "nvptx64-nvidia-cuda"\n{header}\ndefine ptx_kernel void @k({params}) {{'
    return "\n".join([top, thread, *lines, "ret void }\n"])
