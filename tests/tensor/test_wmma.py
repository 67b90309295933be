"""`wmma`: load three fragments, multiply them, and store the result."""

import re
from itertools import cycle, product

import numpy as np
import pytest

import gass
from tests.support import matrices
from tests.support.matrices import BITS, GPU, arch_of, encoded, names
from tools.support import nvidia

SHAPES = ("m16n16k16", "m32n8k16", "m8n32k16")
_LAYOUTS = cycle(product(("row", "col"), repeat=3))
# Shape, the factors' type, D's, C's, the first generation, and the layouts of A, B, and C and D.
PRODUCTS = [
    *(
        (shape, *types, next(_LAYOUTS))
        for types in [
            ("f16", "f32", "f32", 75),
            ("f16", "f16", "f16", 75),
            ("f16", "f16", "f32", 75),
            ("f16", "f32", "f16", 75),
            ("bf16", "f32", "f32", 80),
            ("s8", "s32", "s32", 75),
            ("u8", "s32", "s32", 75),
        ]
        for shape in SHAPES
    ),
    *(("m16n16k8", "tf32", "f32", "f32", 80, (x, x, x)) for x in ("row", "col")),
    *(("m8n8k4", "f64", "f64", "f64", 80, (x, x, x)) for x in ("row", "col")),
    ("m8n8k32", "s4", "s32", "s32", 75, ("row", "col", "row")),
    ("m8n8k128", "b1", "s32", "s32", 75, ("row", "col", "col")),
]
_PITCH = 288
"""The bytes from one row or column to the next."""
_MATRIX_BYTES = 32 * _PITCH
_LLVM_WORDS = {"f16": "<2 x half>", "f32": "float", "f64": "double"}


class Problem:
    def __init__(self, shape, factor, d, c, since, layouts):
        self.shape, self.since = shape, since
        self.types = dict(zip("abcd", (factor, factor, c, d)))
        self.layouts = dict(zip("abcd", (*layouts, layouts[2])))
        m, n, k = map(int, re.findall(r"\d+", shape))
        sizes, rng = {"a": (m, k), "b": (k, n), "c": (m, n), "d": (m, n)}, np.random.default_rng(1)
        values = {
            role: matrices.random_matrix(rng, self.types[role], *sizes[role]) for role in "abc"
        }
        a, b, addend = values.values()
        values["d"] = addend + ((a[:, :, None] ^ b).sum(1) if factor == "b1" else a @ b)
        self.memory = np.zeros((4, 32, _PITCH), "u1")
        self.counts = {}
        for place, (role, matrix) in zip(self.memory, values.items()):
            type_ = self.types[role]
            lines = encoded(matrix.T if self.layouts[role] == "col" else matrix, type_)
            place[: len(lines), : lines.shape[1]] = lines
            count = lines.size // 32 // max(4, BITS[type_] // 8)
            self.counts[role] = 8 if type_ == "f16" and role in "ab" else count

    def stride(self, role):
        return _PITCH * 8 // BITS[self.types[role]]

    def ptx(self, arch, space, dump=""):
        """With `dump`, that fragment's registers are the output."""
        types, layouts, wide = self.types, self.layouts, self.types["a"] == "f64"
        lists = {
            role: names("w" if wide else "r", self.counts[role], 8 * at)
            for at, role in enumerate("abcd")
        }
        code = [matrices.fill_shared(3 * _MATRIX_BYTES)] if space == ".shared" else []
        for at, role in enumerate("abc"):
            address = f"[{'s' if space == '.shared' else 'input'}+{at * _MATRIX_BYTES}]"
            name = (
                f"wmma.load.{role}.sync.aligned.{layouts[role]}.{self.shape}{space}.{types[role]}"
            )
            code.append(f"{name} {lists[role]}, {address}, {self.stride(role)};")
        named = "dc" if types["a"] == "f16" else "dabc"
        name = f"wmma.mma{'.xor.popc' * (types['a'] == 'b1')}.sync.aligned"
        name += f".{layouts['a']}.{layouts['b']}.{self.shape}.{'.'.join(map(types.get, named))}"
        code.append(f"{name} {', '.join(map(lists.get, 'dabc'))};")
        name = f"wmma.store.d.sync.aligned.{layouts['d']}.{self.shape}.global.{types['d']}"
        code.append(f"{name} [output], {lists['d']}, {self.stride('d')};")
        if dump:
            first = 8 * "abcd".index(dump)
            moves = (f"mov.b32 d{n}, r{first + n};" for n in range(self.counts[dump]))
            code[-1] = " ".join(moves) + matrices.store_words("d", self.counts[dump])
        return matrices.ptx_kernel(arch, "\n".join(code))

    def llvm(self):
        types, layouts, lines, values = self.types, self.layouts, [], {}

        def unpack(role, call):
            kind, count = _LLVM_WORDS.get(types[role], "i32"), self.counts[role]
            if count == 1:
                lines.append(f"%{role}0 = call {kind} {call}")
            else:
                whole = "{" + ", ".join([kind] * count) + "}"
                lines.append(f"%{role} = call {whole} {call}")
                lines.extend(
                    f"%{role}{n} = extractvalue {whole} %{role}, {n}" for n in range(count)
                )
            values[role] = ", ".join(f"{kind} %{role}{n}" for n in range(count))

        prefix = f"@llvm.nvvm.wmma.{self.shape}"
        for at, role in enumerate("abc"):
            lines.append(
                f"%p{at} = getelementptr i8, ptr addrspace(1) %input, i32 {at * _MATRIX_BYTES}"
            )
            name = f"{prefix}.load.{role}.{layouts[role]}.stride.{types[role]}.p1"
            unpack(role, f"{name}(ptr addrspace(1) %p{at}, i32 {self.stride(role)})")
        suffix = f"{types['d']}.{types['c']}" if types["a"] == "f16" else types["a"]
        name = (
            f"{prefix}.mma{'.xor.popc' * (suffix == 'b1')}.{layouts['a']}.{layouts['b']}.{suffix}"
        )
        unpack("d", f"{name}({values['a']}, {values['b']}, {values['c']})")
        name = f"{prefix}.store.d.{layouts['d']}.stride.{types['d']}.p1"
        lines.append(
            f"call void {name}(ptr addrspace(1) %output, {values['d']}, i32 {self.stride('d')})"
        )
        return matrices.llvm_kernel(lines)

    def check(self, source, machine, arch):
        output = np.zeros_like(self.memory[3])
        module = matrices.run(source, machine, arch, [self.memory[:3].copy(), output])
        np.testing.assert_array_equal(output, self.memory[3])
        return module


def _name(row):
    return "-".join((*row[:4], *row[5]))


@pytest.mark.parametrize(
    "machine, space",
    [("sm_75", ""), ("sm_90", ".shared"), pytest.param("gpu", ".shared", marks=pytest.mark.gpu)],
)
@pytest.mark.parametrize("row", PRODUCTS, ids=_name)
def test_ptx(row, machine, space):
    problem = Problem(*row)
    arch = "sm_80" if machine == "sm_75" and problem.since > 75 else arch_of(machine, problem.since)
    problem.check(problem.ptx(arch, space), machine, arch)


@pytest.mark.parametrize("machine", ["sm_86", GPU])
@pytest.mark.parametrize("row", PRODUCTS, ids=_name)
def test_intrinsics(row, machine):
    problem = Problem(*row)
    problem.check(problem.llvm(), machine, arch_of(machine, problem.since))


def test_the_stride_may_be_left_out():
    matrix = np.arange(32 * 8, dtype="f4").reshape(32, 8)
    body = f"""wmma.load.c.sync.aligned.row.m32n8k16.f32 {names("d", 8)}, [input];
    wmma.store.d.sync.aligned.col.m32n8k16.f32 [output], {names("d", 8)};"""
    output = np.zeros((8, 32), "f4")
    matrices.run(matrices.ptx_kernel("sm_86", body), "sm_86", "sm_86", [matrix, output])
    np.testing.assert_array_equal(output, matrix.T)


def test_a_generic_address_of_shared_memory_loads_whole_tiles():
    problem = Problem(*PRODUCTS[0])
    source = problem.ptx("sm_86", ".shared").replace("[s+", "[y+").replace("k16.shared", "k16")
    source = source.replace("bar.sync 0;", "bar.sync 0; cvt.u64.u32 y, s; cvta.shared.u64 y, y;")
    assert problem.check(source, "sm_86", "sm_86").sass.count("LDSM") == 2


@pytest.mark.parametrize("row", PRODUCTS[:6], ids=_name)
def test_accumulators_lie_as_ptxas_has_them(row):
    """The layout is not documented, but programs rely on it."""
    problem = Problem(*row)
    source = problem.ptx("sm_86", ".global", dump="d")
    ours, theirs = np.zeros((2, 8, 32), "u4")
    for cubin, output in (
        (gass.compile(source, "sm_86"), ours),
        (nvidia.ptxas(source, "sm_86"), theirs),
    ):
        gass.launch(cubin, "k", (1,), (32,), [problem.memory, output], device="sim")
    np.testing.assert_array_equal(ours, theirs)
