"""`mma`, in every shape and type, and the moves of 8 by 8 tiles."""

import re

import numpy as np
import pytest

import gass
from gass.errors import CompileError
from tests.support import matrices
from tests.support.matrices import BITS, GPU, arch_of, names, registers
from tools.support import nvidia

MACHINES = ["sm_75", "sm_86", "sm_89", "sm_90", GPU]
# Shape, the types of D, A, B and C, further modifiers, and the first generation to have it.
PRODUCTS = [
    ("m16n8k8", "f16.f16.f16.f16", "", 75),
    ("m16n8k8", "f32.f16.f16.f32", "", 75),
    ("m16n8k16", "f16.f16.f16.f16", "", 80),
    ("m16n8k16", "f32.f16.f16.f32", "", 80),
    ("m16n8k8", "f32.bf16.bf16.f32", "", 80),
    ("m16n8k16", "f32.bf16.bf16.f32", "", 80),
    ("m16n8k4", "f32.tf32.tf32.f32", "", 80),
    ("m16n8k8", "f32.tf32.tf32.f32", "", 80),
    ("m8n8k4", "f64.f64.f64.f64", "", 80),
    *((f"m16n8k{k}", "f64.f64.f64.f64", "", 90) for k in (4, 8, 16)),
    ("m8n8k16", "s32.s8.u8.s32", "", 75),
    ("m16n8k16", "s32.u8.s8.s32", ".satfinite", 80),
    ("m16n8k32", "s32.s8.s8.s32", ".satfinite", 80),
    ("m16n8k32", "s32.u8.u8.s32", "", 80),
    ("m8n8k32", "s32.s4.u4.s32", "", 75),
    ("m16n8k32", "s32.u4.s4.s32", "", 80),
    ("m16n8k64", "s32.s4.s4.s32", "", 80),
    ("m8n8k128", "s32.b1.b1.s32", ".xor.popc", 75),
    ("m16n8k128", "s32.b1.b1.s32", ".and.popc", 80),
    ("m16n8k256", "s32.b1.b1.s32", ".xor.popc", 80),
    ("m16n8k32", "f32.e4m3.e5m2.f32", "", 89),
    ("m16n8k32", "f16.e5m2.e4m3.f16", "", 89),
    ("m16n8k16", "f32.e4m3.e4m3.f32", "", 89),
]
_LLVM_WORDS = {"f16": "<2 x half>", "f32": "float", "f64": "double"}


def _operands(shape, types, option):
    """The registers of A, B and C, and those of the result."""
    m, n, k = map(int, re.findall(r"\d+", shape))
    d, a, b, c = types.split(".")
    rng = np.random.default_rng(k)
    left, right = matrices.random_matrix(rng, a, m, k), matrices.random_matrix(rng, b, n, k)
    addend = matrices.random_matrix(rng, c, m, n)
    if option == ".satfinite":
        addend = np.where(addend > 0, 2**31 - 9, 9 - 2**31)
    total = (left[:, None] ^ right).sum(2) if "xor" in option else left @ right.T
    total = np.clip(total + addend, -(2**31), 2**31 - 1)
    inputs = [registers(left, a), registers(right, b), registers(addend, c, 2)]
    return inputs, registers(total, d, 2)


def _as_ptx(arch, name, counts):
    lists, first = [], 0
    for count in counts:
        lists.append(
            names("w", count // 2, first // 2) if "f64" in name else names("r", count, first)
        )
        first += count
    code = [matrices.load_words("r", first)]
    if "f64" in name:
        code += [f"mov.b64 w{n // 2}, {names('r', 2, n)};" for n in range(0, first, 2)]
        code.append(f"{name} {names('w', counts[2] // 2, 30)}, {', '.join(lists)};")
        code += [f"mov.b64 {names('d', 2, n)}, w{30 + n // 2};" for n in range(0, counts[2], 2)]
    else:
        code.append(f"{name} {names('d', counts[2])}, {', '.join(lists)};")
    return matrices.ptx_kernel(arch, "\n".join([*code, matrices.store_words("d", counts[2])]))


def _ptx_name(shape, types, option):
    before, after = ("", option) if "popc" in option else (option, "")
    return f"mma.sync.aligned.{shape}.row.col{before}.{types}{after}"


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("shape, types, option, since", PRODUCTS)
def test_ptx_multiplies(machine, shape, types, option, since):
    inputs, expected = _operands(shape, types, option)
    arch = arch_of(machine, since if machine == "gpu" else 0)
    source = _as_ptx(arch, _ptx_name(shape, types, option), [len(part) for part in inputs])
    if int(arch[3:5]) < since:
        with pytest.raises(CompileError, match=rf"'mma\.sync.*{shape}.* needs sm_{since}"):
            gass.compile(source, arch)
        return
    output = np.zeros_like(expected)
    matrices.run(source, machine, arch, [np.concatenate(inputs), output])
    np.testing.assert_array_equal(output, expected)


@pytest.mark.parametrize("machine", ["sm_90", GPU])
@pytest.mark.parametrize("shape, types, option, since", PRODUCTS[1::2])
def test_intrinsics_multiply(machine, shape, types, option, since):
    inputs, expected = _operands(shape, types, option)
    d, a, b, c = types.split(".")
    suffix = {"f16": f"{d}.{c}", "e4m3": types, "e5m2": types}.get(a, a if a == b else f"{a}.{b}")
    before, after = (option, "") if "popc" in option else ("", option)
    words = 2 if a == "f64" else 1
    kinds = [_LLVM_WORDS.get(t, "i32") for t, x in zip((a, b, c), inputs) for _ in x[::words]]
    lines = []
    for n, kind in enumerate(kinds):
        lines.append(
            f"%p{n} = getelementptr [32 x {kind}], ptr addrspace(1) %input, i32 {n}, i32 %t"
        )
        lines.append(f"%v{n} = load {kind}, ptr addrspace(1) %p{n}")
    kind, count = kinds[-1], len(expected) // words
    result = "{" + ", ".join([kind] * count) + "}"
    arguments = ", ".join(f"{kind} %v{n}" for n, kind in enumerate(kinds))
    lines.append(
        f"%d = call {result} @llvm.nvvm.mma{before}.{shape}.row.col{after}.{suffix}({arguments})"
    )
    for n in range(count):
        lines.append(
            f"%q{n} = getelementptr [32 x {kind}], ptr addrspace(1) %output, i32 {n}, i32 %t"
        )
        lines.append(f"%d{n} = extractvalue {result} %d, {n}")
        lines.append(f"store {kind} %d{n}, ptr addrspace(1) %q{n}")

    def by_value(array):
        return array.reshape(-1, words, 32).transpose(0, 2, 1).copy()

    output = np.zeros_like(by_value(expected))
    buffers = [by_value(np.concatenate(inputs)), output]
    matrices.run(matrices.llvm_kernel(lines), machine, arch_of(machine, since), buffers)
    np.testing.assert_array_equal(output, by_value(expected))


@pytest.mark.parametrize("layouts", ["row.col", "col.row"])
@pytest.mark.parametrize("total", ["f16", "f32"])
def test_quad_pairs_agree_with_ptxas(layouts, total):
    rng, count = np.random.default_rng(0), BITS[total] // 4
    parts = [("f16", 4), (total, count)]
    values = [(t, matrices.random_matrix(rng, t, n, 32 * 32 // BITS[t])) for t, n in parts]
    inputs = np.concatenate([matrices.encoded(matrix, t).view("u4") for t, matrix in values])
    name = f"mma.sync.aligned.m8n8k4.{layouts}.{total}.f16.f16.{total}"
    source = _as_ptx("sm_86", name, [2, 2, count])
    ours, theirs = np.zeros((2, count, 32), "u4")
    matrices.run(source, "sm_86", "sm_86", [inputs, ours])
    gass.launch(nvidia.ptxas(source, "sm_86"), "k", (1,), (32,), [inputs, theirs], device="sim")
    np.testing.assert_array_equal(ours, theirs)


def _tiles(count, transposed):
    halves = np.arange(4 * 64, dtype="u2").reshape(4, 8, 8)
    held = halves[:count].swapaxes(1, 2) if transposed else halves[:count]
    return halves, held.copy().view("u4").reshape(count, 32)


@pytest.mark.parametrize("machine", ["sm_75", "sm_90", GPU])
@pytest.mark.parametrize("count, trans", [(1, ".trans"), (2, ""), (4, ""), (4, ".trans")])
def test_ldmatrix(machine, count, trans):
    (halves, expected), arch = _tiles(count, trans), arch_of(machine)
    address = "cvt.u64.u32 y, s; cvta.shared.u64 y, y;" if count == 2 else ""
    body = f"""{matrices.fill_shared(512)} mad.lo.u32 s, t, 16, s; {address}
    ldmatrix.sync.aligned.m8n8.x{count}{trans}{"" if address else ".shared"}.b16
        {names("d", count)}, [{"y" if address else "s"}];
    {matrices.store_words("d", count)}"""
    output = np.zeros_like(expected)
    matrices.run(matrices.ptx_kernel(arch, body), machine, arch, [halves, output])
    np.testing.assert_array_equal(output, expected)


@pytest.mark.parametrize("machine", ["sm_90", GPU])
@pytest.mark.parametrize("count, trans", [(1, ""), (2, ".trans"), (4, "")])
def test_stmatrix(machine, count, trans):
    (halves, words), arch = _tiles(count, trans), arch_of(machine, 90)
    body = f""".shared .align 16 .b8 tile[512]; mov.u32 s, tile; mad.lo.u32 n, t, 16, s;
    {matrices.load_words("r", count)}
    stmatrix.sync.aligned.m8n8.x{count}{trans}.shared.b16 [n], {names("r", count)};
    bar.sync 0; mad.lo.u32 n, t, 4, s;
    {" ".join(f"ld.shared.b32 d{at}, [n+{128 * at}];" for at in range(count))}
    {matrices.store_words("d", count)}"""
    output = np.zeros_like(halves[:count])
    matrices.run(matrices.ptx_kernel(arch, body), machine, arch, [words, output])
    np.testing.assert_array_equal(output, halves[:count])


@pytest.mark.parametrize("machine", ["sm_75", GPU])
def test_movmatrix_after_divergence(machine):
    (halves, expected), arch = _tiles(1, True), arch_of(machine)
    body = f"""mov.u32 i, 0;
    AGAIN: {matrices.load_words("r", 1).replace("global", "volatile.global")}
    add.u32 i, i, 1; setp.lt.u32 p, i, t; @p bra AGAIN;
    movmatrix.sync.aligned.m8n8.trans.b16 d0, r0; {matrices.store_words("d", 1)}"""
    output = np.zeros_like(expected)
    matrices.run(matrices.ptx_kernel(arch, body), machine, arch, [halves, output])
    np.testing.assert_array_equal(output, expected)


@pytest.mark.parametrize(
    "arch, line, message",
    [
        ("sm_86", "stmatrix.sync.aligned.m8n8.x1.shared.b16 [s], {r0}", "stmatrix.* needs sm_90"),
        ("sm_75", "cp.async.ca.shared.global [s], [x], 4", r"cp\.async.* needs sm_80"),
        ("sm_90", "wgmma.fence.sync.aligned", "wgmma.* needs sm_90a"),
        ("sm_86", "fence.proxy.async", "needs sm_90"),
        ("sm_86", "cp.async.cg.shared.global [s], [x], 8", "is not supported"),
        (
            "sm_86",
            "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {d0, d1}, {r0}",
            "wrong number",
        ),
        ("sm_86", "mma.sync.aligned.m16n8k8.row.row.f16.f16.f16.f16 {d0}, {r0}", "not supported"),
        ("sm_86", "mma.sync.aligned.m16n8k8.row.col.f16.s8.s8.f16 {d0}, {r0}", "not supported"),
        ("sm_86", "mma.sp.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {d0}, {r0}", r"'mma\.sp"),
        ("sm_86", "wmma.load.a.sync.aligned.col.m8n8k32.s4 {d0}, [x]", "not supported"),
        ("sm_90a", "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {d0}, x", "wrong number"),
    ],
)
def test_refusals(arch, line, message):
    with pytest.raises(CompileError, match=message):
        gass.compile(matrices.ptx_kernel(arch, f"{line};"), arch)
