"""Tensor instructions, whose operands are the widest, where registers are scarce."""

import re

import numpy as np
import pytest

from tests.support import matrices
from tests.support.matrices import GPU, arch_of, names, registers
from tests.tensor.test_wgmma import COMMIT, FENCE, MACHINES, Problem, wait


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


_TRIPS = 3


def _accumulators(problem, kinds, in_flight=0, around=("", "")):
    """A loop that adds the product to one accumulator for each kind, and then their weighted sum.

    Gives the code and its result. Accumulator `j` starts as the addend plus `j`.
    """
    count = len(problem.sums)
    start, body, end = [f".reg .b32 a<{count * len(kinds)}>;"], [], []
    expected = problem.addend.copy()
    for j, kind in enumerate(kinds):
        sums = [f"a{count * j + at}" for at in range(count)]
        start += [f"add.s32 {name}, d{at}, {j};" for at, name in enumerate(sums)]
        factor = names("r", 4) if kind == "registers" else "w0"
        adds = "p" if kind == "restarts" else "1"
        product = f"{problem.name} {names('a', count, count * j)}, {factor}, w1, {adds};"
        total, times = problem.addend + j, _TRIPS
        if kind == "restarts":
            product, total, times = f"setp.ne.u32 p, i, 1; {product}", 0, _TRIPS - 1
        elif kind == "branch":
            product = f"setp.eq.u32 p, i, 1; @p bra SKIP{j}; {product} SKIP{j}:"
            times -= 1
        elif kind == "twice":
            product, times = 2 * product, 2 * times
        body.append(product)
        if kind != "unused":
            end += [f"mad.lo.s32 d{at}, {name}, {j + 2}, d{at};" for at, name in enumerate(sums)]
            expected += (j + 2) * (total + times * problem.product)
    code = f"""{" ".join(start)} {around[0]} mov.u32 i, 0;
    AGAIN: {FENCE} {" ".join(body)} {COMMIT} {wait(in_flight)}
    add.u32 i, i, 1; setp.lt.u32 q, i, n; @q bra AGAIN; {wait()} {around[1]} {" ".join(end)}"""
    return code, expected


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(
    "n, kinds, in_flight, cap, opt",
    [
        (128, "shared shared shared shared", 0, None, 2),
        (256, "registers shared", 1, None, 0),
        (64, "branch restarts twice unused", 1, 62, 2),
        (24, "registers unused branch registers twice restarts", 0, 42, 1),
        (8, "registers " * 12, 1, 34, 2),
    ],
)
def test_accumulators_are_spilled(machine, n, kinds, in_flight, cap, opt):
    problem = Problem(n, "s32.s8.s8")
    code, expected = _accumulators(problem, kinds.split(), in_flight)
    assert "STL" in problem.check(code, machine, expected, _TRIPS, opt=opt, max_registers=cap)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("count, is_kept", [(64, True), (32, False)])
def test_a_release_is_ignored_only_if_it_leaves_no_room_for_a_product(machine, count, is_kept):
    problem = Problem(64, "s32.s8.s8")
    resizes = f"setmaxnreg.dec.sync.aligned.u32 {count};", "setmaxnreg.inc.sync.aligned.u32 128;"
    code, expected = _accumulators(problem, ["shared", "registers"], 0, resizes)
    sass = problem.check(code, machine, expected, _TRIPS, max_registers=128)
    assert ("USETMAXREG" in sass) == is_kept


def test_a_result_keeps_off_a_factor_that_is_never_waited_for():
    problem = Problem(16, "s32.s8.s8")
    product = f"{problem.name} {names('d', 8, 100)}, {{r0, r0, r1, r1}}, w1, 0;"
    sass = problem.check(FENCE + product + COMMIT, "sm_90a", problem.addend, opt=0)
    ((result, factor),) = re.findall(r"IGMMA\S* R(\d+), R(\d+)", sass)
    assert not 0 <= int(factor) - int(result) < 8
