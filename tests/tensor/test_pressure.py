"""Tensor instructions, whose operands are the widest, where registers are scarce."""

import re

import numpy as np
import pytest

from tests.support import matrices
from tests.support.matrices import GPU, arch_of, names, registers


def _tiled_f64(arch, counts, shape, rows, columns, bystanders):
    """Twice over, multiply each of `rows` tiles of A by each of `columns` tiles of B."""
    a, b, c = counts
    b_at, c_at = a * rows, a * rows + b * columns
    total = c_at + c * rows * columns + bystanders
    code = [f".reg .b32 u<{2 * total}>; .reg .b64 v<{total}>;", matrices.load_words("u", 2 * total)]
    code += [f"mov.b64 v{n}, {names('u', 2, 2 * n)};" for n in range(total)]
    code.append('mov.u32 i, 0; AGAIN: .pragma "nounroll";')
    for at, (row, column) in enumerate(np.ndindex(rows, columns)):
        sums = names("v", c, c_at + c * at)
        factors = f"{names('v', a, a * row)}, {names('v', b, b_at + b * column)}"
        code.append(f"mma.sync.aligned.{shape}.row.col.f64.f64.f64.f64 {sums}, {factors}, {sums};")
    code.append("add.u32 i, i, 16; setp.lt.u32 p, i, 32; @p bra AGAIN; bar.sync 0;")
    code += [f"mov.b64 {names('d', 2, 2 * n)}, v{c_at + n};" for n in range(total - c_at)]
    code.append(matrices.store_words("d", 2 * (total - c_at)))
    return matrices.ptx_kernel(arch, "\n".join(code))


@pytest.mark.parametrize("machine", ["sm_90", GPU])
@pytest.mark.parametrize("rows, columns, cap", [(1, 1, None), (3, 2, None), (2, 3, 56)])
@pytest.mark.parametrize("shape", ["m8n8k4", "m16n8k4", "m16n8k8", "m16n8k16"])
def test_f64_products_in_every_shape(machine, shape, rows, columns, cap):
    m, n, k = map(int, re.findall(r"\d+", shape))
    arch, rng = arch_of(machine, 90), np.random.default_rng(k)
    left = matrices.random_matrix(rng, "f64", rows, m, k)
    right = matrices.random_matrix(rng, "f64", columns, n, k)
    addends = matrices.random_matrix(rng, "f64", rows, columns, m, n)
    sums = addends + 2 * np.einsum("rmk,cnk->rcmn", left, right)
    bystanders = rng.integers(0, 2**32, (6, 32), "u4")

    def words(tiles):
        return [*(registers(tile, "f64", 2) for tile in tiles.reshape(-1, m, n)), bystanders]

    inputs = np.concatenate([*(registers(x, "f64") for x in (*left, *right)), *words(addends)])
    expected = np.concatenate(words(sums))
    source = _tiled_f64(arch, (m * k // 32, n * k // 32, m * n // 32), shape, rows, columns, 3)
    output = np.zeros_like(expected)
    module = matrices.run(source, machine, arch, [inputs, output], max_registers=cap)
    np.testing.assert_array_equal(output, expected)
    starts = re.findall(r"DMMA\S* R\d+, R(\d+)", module.sass)
    assert starts and not any(int(start) % (m * k // 16) for start in starts)
