"""Tensor-core fragments are laid out as the PTX manual draws them."""

from itertools import pairwise

import numpy as np
import pytest

from gass.sim import simulate
from tests.sim.harness import from_ptx

LANE = np.arange(32)
GROUP, MEMBER = LANE // 4, LANE % 4


def run(body, fragments, results, arch, bits=32):
    """Each lane has registers `r0`... from `fragments`' columns, and gives back `results` more."""
    inputs = np.concatenate([np.ascontiguousarray(f).view(f"u{bits // 8}") for f in fragments], 1)
    table = np.pad(inputs, ((0, 0), (0, results)))
    first, size = inputs.shape[1], bits // 8
    moves = [f"ld.global.b{bits} r{i}, [row+{size * i}];" for i in range(first)] + [body]
    moves += [f"st.global.b{bits} [row+{size * i}], r{i};" for i in range(first, first + results)]
    text = f""".entry k(.param .u64 rows) {{
        .reg .b64 row; .reg .b32 t, at; .reg .b{bits} r<64>;
        ld.param.u64 row, [rows]; mov.u32 t, %tid.x; mad.wide.u32 row, t, {table[0].nbytes}, row;
        {" ".join(moves)} }}"""
    simulate(from_ptx(text, arch), "k", (1, 1, 1), (len(table), 1, 1), [table])
    return table[:, first:].copy()


def fragment(matrix, across):
    """Each lane's elements, when it has `across` neighbouring columns of each tile of 8 rows."""
    rows, columns = matrix.shape
    return np.stack(
        [
            matrix[top + GROUP, left + MEMBER * across + i]
            for left in range(0, columns, 4 * across)
            for top in range(0, rows, 8)
            for i in range(across)
        ],
        axis=1,
    )


def tuples(*counts):
    starts = np.cumsum([0, *counts])
    return ["{" + ", ".join(f"r{i}" for i in range(*ends)) + "}" for ends in pairwise(starts)]


@pytest.mark.parametrize(
    ("shape", "types", "element", "total", "arch"),
    [
        ((16, 8), "f16.f16.f16.f16", "f2", "f2", "sm_75"),
        ((16, 16), "f16.f16.f16.f16", "f2", "f2", "sm_86"),
        ((16, 16), "f32.f16.f16.f32", "f2", "f4", "sm_90"),
        ((16, 4), "f32.tf32.tf32.f32", "f4", "f4", "sm_80"),
        ((8, 16), "s32.s8.s8.s32", "i1", "i4", "sm_75"),
        ((16, 16), "s32.u8.u8.s32", "u1", "i4", "sm_86"),
        ((8, 4), "f64.f64.f64.f64", "f8", "f8", "sm_80"),
    ],
)
def test_mma(shape, types, element, total, arch):
    rng, (m, k) = np.random.default_rng(0), shape
    a, b = (rng.integers(-5, 6, size).astype(element) for size in ((m, k), (8, k)))
    c = rng.integers(-5, 6, (m, 8)).astype(total)
    word, across = max(a.itemsize, 4), max(4 // a.itemsize, 1)
    fragments = [fragment(a, across), fragment(b, across), fragment(c, 2)]
    counts = [f[0].nbytes // word for f in fragments]
    *sources, result = tuples(*counts, counts[2])
    body = f"mma.sync.aligned.m{m}n8k{k}.row.col.{types} {result}, {', '.join(sources)};"
    got = run(body, fragments, counts[2], arch, 8 * word).view(total)
    assert (got == fragment(a.astype(float) @ b.T.astype(float) + c, 2)).all()


def test_stmatrix_and_ldmatrix_transpose():
    tiles = np.arange(128, dtype="u2").reshape(16, 8)
    body = """.shared .align 16 .b8 s[512]; mov.u32 at, s; mad.lo.u32 at, t, 16, at;
        stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [at], {r0, r1};
        ldmatrix.sync.aligned.m8n8.x2.shared.b16 {r2, r3}, [at];"""
    got = run(body, [fragment(tiles, 2)], 2, "sm_90").view("u2")
    assert (got == fragment(np.concatenate([tiles[:8].T, tiles[8:].T]), 2)).all()


def test_wgmma_from_unswizzled_shared_memory():
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-5, 6, (64, 16)).astype("f2") for _ in range(2))
    # Core matrices of 8 rows by 16 bytes: 128 bytes apart along K, and 256 along M or N.
    blocks = [x.reshape(8, 8, 2, 8).swapaxes(1, 2).reshape(128, 8) for x in (a, b)]
    body = f""".shared .align 128 .b8 s[4096]; .reg .b64 u, v; mov.u32 at, s;
        cvt.u64.u32 u, at; shr.u64 u, u, 4; add.u64 u, u, {16 << 32 | 8 << 16}; add.u64 v, u, 128;
        mad.lo.u32 at, t, 16, at;
        st.shared.v4.b32 [at], {{r0, r1, r2, r3}}; st.shared.v4.b32 [at+2048], {{r4, r5, r6, r7}};
        bar.sync 0; wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {tuples(8, 8)[1]}, u, v, 0, -1, 1, 0, 0;
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
    got = run(body, blocks, 8, "sm_90a").view("f4")
    product = -a.astype(float) @ b[:16].T
    assert (got == np.concatenate([fragment(rows, 2) for rows in np.split(product, 4)])).all()


@pytest.mark.parametrize(
    ("instruction", "bits", "term"),
    [
        ("m16n8k32.row.col.s32.s4.u4.s32", 4, lambda a, b: ((a ^ 8) - 8) * b),
        ("m16n8k128.row.col.s32.b1.b1.s32.xor.popc", 1, np.bitwise_xor),
    ],
)
def test_mma_on_fields_narrower_than_a_byte(instruction, bits, term):
    rng = np.random.default_rng(0)
    words = [rng.integers(0, 1 << 32, (rows, 4), "u4") for rows in (16, 8)]
    a, b = (w[..., None] >> np.arange(0, 32, bits) & (1 << bits) - 1 for w in words)
    body = f"mma.sync.aligned.{instruction} {{r3, r4, r5, r6}}, {{r0, r1}}, {{r2}}, {{0, 0, 0, 0}};"
    got = run(body, [fragment(w, 1) for w in words], 4, "sm_86").view("i4")
    assert (got == fragment(term(a[:, None], b).sum(axis=(2, 3)), 2)).all()
