"""`matmul`, `attention` and calling a `Kernel`, as a user would, in the simulator."""

import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import gass
from gass import tile
from gass.tile import selection
from gass.tile.programs import matmul_program
from gass.tile.schedule import cache, find
from tests.support.tile_arrays import assert_near, attended, halves, install_gpu, isolate

matmul, attention = partial(tile.matmul, device="sim"), partial(tile.attention, device="sim")
A, B = halves(40, 72), halves(72, 24)
PRODUCT = A.astype(np.float64) @ B
Q = halves(1, 1, 8, 64)


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)


def compiled():
    return [kernel for kernel, _ in selection._kernels.values()]


def test_importing_gass_loads_none_of_it():
    code = "import gass, sys; gass.tile; assert 'numpy' not in sys.modules; gass.tile.matmul"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("arch", [None, "sm_90a"])
def test_a_product(arch):
    found = matmul(A, B, arch=arch)
    assert found.dtype == np.float16 and found.flags.c_contiguous
    assert_near(found, PRODUCT)
    assert compiled()[0].arch == (arch or "sm_86")


def test_column_major_operands_are_read_as_they_lie():
    assert_near(matmul(np.asfortranarray(A), np.asfortranarray(B)), PRODUCT)
    assert [tensor.shape for tensor in compiled()[0].program.tensors.values()][:2] == [
        (72, 40),
        (24, 72),
    ]


def test_other_layouts_are_copied():
    shifted = np.concatenate([A.ravel()[:1], A.ravel()])[1:].reshape(A.shape)
    read_only = np.broadcast_to(A, A.shape)
    for a in (
        shifted,
        np.repeat(A, 2, 1)[:, ::2],
        A[::-1].copy()[::-1],
        A.astype(">f2"),
        read_only,
    ):
        assert_near(matmul(a, B, arch="sm_90a"), PRODUCT)
    assert len(compiled()) == 1


def test_an_array_times_its_own_transpose():
    assert_near(matmul(A, A.T, arch="sm_90a"), A.astype(np.float64) @ A.T)


@pytest.mark.parametrize(("m", "n", "k"), [(0, 3, 2), (3, 0, 2), (3, 5, 0), (1, 1, 1), (1, 9, 3)])
def test_empty_and_tiny_sizes(m, n, k):
    a, b, bias = halves(m, k), halves(k, n), halves(n)
    found = matmul(a, b, bias=bias, prologues=(lambda x: x + 1, None))
    assert_near(found, (a + 1).astype(np.float64) @ b + bias)


def test_an_epilogue_with_every_shape_of_extra():
    extras = [halves(24), halves(40, 1).astype(np.float32), halves(24, 40).T, np.array(3, "i4")]

    def epilogue(c, row, column, matrix, scalar):
        return (c + row) * column - matrix * scalar

    found = matmul(A, B, epilogue, extras, dtype=np.float32)
    assert found.dtype == np.float32
    assert_near(found, epilogue(PRODUCT, *(extra.astype(np.float64) for extra in extras)), 1e-5)


def test_the_bias_comes_before_a_named_epilogue():
    biased = PRODUCT + (bias := halves(1, 24))
    assert_near(matmul(A, B, "leaky_relu", bias=bias), np.where(biased < 0, biased / 100, biased))


def test_prologues_and_sums_in_f16():
    found = matmul(A, B, prologues=("relu", lambda b: b * 2), accumulate=np.float16)
    assert_near(found, np.maximum(A, 0).astype(np.float64) @ B * 2, 1e-2)


def test_a_function_is_known_by_what_it_does():
    for factor in (2, 3, 2):
        assert_near(matmul(A, B, lambda c, factor=factor: c * factor), PRODUCT * factor)
    assert len(compiled()) == 2


def test_options_replace_the_heuristic():
    options = tile.Options(tile=(32, 32, 16), schedule="sequential")
    assert_near(matmul(A, B, options=options), PRODUCT)
    assert compiled()[0].grid == 2


def test_bfloat16_from_ml_dtypes():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    a, b = A.astype(bfloat16), np.asfortranarray(B.astype(bfloat16))
    found = matmul(a, b)
    assert found.dtype == bfloat16
    assert_near(found, a.astype(np.float64) @ b.astype(np.float64), 1e-2)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_pytorch_on_the_cpu(dtype):
    torch = pytest.importorskip("torch")
    a, b, bias = (torch.tensor(x).to(getattr(torch, dtype)) for x in (A, B.T.copy(), halves(48)))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(gass.LaunchError, match="gradient"):
        matmul(torch.autograd.forward_ad.make_dual(a, a.clone()), b.T)
    with pytest.raises(gass.LaunchError, match="'a' needs a gradient"):
        matmul(a.requires_grad_(), b.T)
    with torch.no_grad():
        found = matmul(a, b.T, bias=bias[::2], dtype=torch.float32)
    a = a.detach()
    assert found.dtype == torch.float32 and not found.requires_grad
    assert_near(found.numpy(), (a.double() @ b.double().T + bias[::2]).detach().numpy())
    assert not matmul(a[:, :0], b.T[:0]).any()
    with pytest.raises(gass.LaunchError, match="a PyTorch array on the CPU, but 'b' is a NumPy"):
        matmul(a, B)


def test_every_entry_point_refuses_a_tensor_that_needs_a_gradient(monkeypatch):
    class Tensor:
        requires_grad, layout, device = True, "strided", SimpleNamespace(type="cpu")

    torch = SimpleNamespace(Tensor=Tensor, strided="strided", is_grad_enabled=lambda: True)
    monkeypatch.setitem(sys.modules, "torch", torch)
    a, tracked, kernel = halves(16, 16), Tensor(), tile.compile(matmul_program(16, 16, 16))
    calls = [
        lambda: tile.matmul(a, tracked),
        lambda: tile.matmul(a, a, bias=tracked),
        lambda: tile.matmul(a, a, lambda c, x: c + x, [tracked]),
        lambda: tile.attention(a, a, tracked),
        lambda: kernel(tracked, a, a),
        lambda: kernel(a, a, tracked),
    ]
    for call in calls:
        with pytest.raises(gass.LaunchError, match="needs a gradient"):
            call()


@pytest.mark.parametrize(("arch", "causal", "scale"), [(None, True, None), ("sm_90a", False, 0.2)])
def test_attention(arch, causal, scale):
    q, k, v = (halves(2, 45, 2, 64, seed=seed).swapaxes(1, 2) for seed in range(3))
    assert_near(attention(q, k, v, causal, scale, arch=arch), attended(q, k, v, causal, scale))


def test_attention_of_nothing():
    assert attention(*[Q[:, :, :0]] * 3).shape == (1, 1, 0, 64)


def test_without_the_solver_the_schedule_is_greedy_and_says_so(monkeypatch, tmp_path):
    monkeypatch.setattr(find, "find_spec", lambda name: None)
    monkeypatch.setattr(cache, "SHIPPED", tmp_path / "absent.json")
    assert_near(matmul(A, B), PRODUCT)
    assert "OR-Tools is not installed" in compiled()[0].schedule
    assert "(greedy)" in compiled()[0].schedule


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: matmul(A, A),
            r"cannot multiply \(40, 72\) by \(40, 72\): 72 columns, but 40 rows",
        ),
        (lambda: matmul(A[0], B), "'a' must be a matrix"),
        (lambda: matmul(A, B.astype("f4")), "'b' must hold f16 or bf16, not f32"),
        (lambda: matmul(A.tolist(), B), "'a' must be a NumPy, PyTorch or CuPy array, not list"),
        (lambda: matmul(A, B, bias=halves(40)), r"\(40,\), which does not broadcast to \(40, 24\)"),
        (lambda: matmul(A, B, bias=np.ones(24)), "'bias' must hold .*, not float64"),
        (lambda: matmul(A, B, "rely"), "cannot fuse 'rely': give a function, or one of relu"),
        (lambda: matmul(A, B, "relu", [A]), "`extras` need an epilogue that is a function"),
        (lambda: matmul(A, B, lambda c, d: c), "the epilogue must take 1 tile"),
        (lambda: matmul(A, B, lambda c, d: c, B), "`extras` must be a list"),
        (lambda: matmul(A, B, lambda c: 1), "the epilogue must return a tile"),
        (lambda: matmul(A, B, lambda c: max(c, 0)), "a tile has no value until it runs"),
        (lambda: matmul(A, B, lambda c: np.maximum(c, 0)), "the epilogue failed on tiles"),
        (lambda: matmul(A, B, lambda c: c + B), "expected a tile or a number"),
        (lambda: matmul(A, B, lambda c: c / c.row_sum()), "must be pointwise"),
        (lambda: matmul(A, B, prologues="relu"), "`prologues` must be a pair"),
        (lambda: matmul(A, B, dtype=float), "`dtype` must be f16 or bf16 or f32"),
        (lambda: matmul(A, B, accumulate="bf16"), "`accumulate` must be f32 or f16"),
        (lambda: matmul(A, B, arch="sm_70"), "sm_70"),
        (lambda: matmul(A, B, device="cuda"), "unknown device 'cuda'"),
        (lambda: matmul(A, B, search=True), "a search needs a GPU"),
        (lambda: matmul(A, B, options=tile.Options(), search=True), "give one or the other"),
        (lambda: matmul(A, B, options={"band": 2}), "expected Options, not dict"),
        (lambda: attention(Q[0], Q[0], Q[0]), r"'q' must be \(batch, heads, length, head size\)"),
        (lambda: attention(Q, Q[:, :, :4], Q), r"but 'k' has \(1, 1, 4, 64\)"),
        (lambda: attention(*[Q[..., :32]] * 3), "the head size must be 64 or 128, not 32"),
        (lambda: attention(Q, Q, Q.astype("f8")), "'v' must hold f16 or bf16, not float64"),
        (lambda: attention(Q, Q, Q, scale=0), "`scale` must be a positive number"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(gass.GassError, match=message):
        call()


def test_a_kernel_is_called_on_its_tensors():
    kernel = tile.compile(matmul_program(40, 24, 72), options=tile.Options(tile=(64, 64, 32)))
    out = np.empty((40, 24), np.float16)
    assert kernel(np.asfortranarray(A), B, out, device="sim") == "sim"
    assert_near(out, PRODUCT)
    assert (kernel.grid, kernel.threads) == (1, 128)
    assert "interval" in kernel.schedule and "tensor" in kernel.schedule
    for arrays, message in [
        ((A, B), r"takes 3 arrays \(a, b, c\), not 2"),
        ((A, B, out.T), r"'c' must be f16 \(40, 24\), not f16 \(24, 40\)"),
        ((A, B, np.asfortranarray(out)), "'c' is written: it must be contiguous"),
        ((A, B, B[:40]), "'c' is written, so it must not overlap 'b'"),
    ]:
        with pytest.raises(gass.LaunchError, match=message):
            kernel(*arrays, device="sim")


def test_arrays_on_a_gpu_stay_there_and_use_the_current_stream(monkeypatch):
    driver = install_gpu(monkeypatch)
    on_gpu = sys.modules["cupy"].ndarray
    a, b, bias = on_gpu(np.repeat(A, 2, 0)[::2]), on_gpu(B.T.copy()).T, halves(24)
    found = tile.matmul(a, b, "relu", bias=on_gpu(bias))
    assert_near(found.host, np.maximum(PRODUCT + bias, 0))
    assert driver.streams == [7] and compiled()[0].arch == "sm_90a"
    for call, message in [
        (lambda: tile.matmul(a, B), "'a' is a CuPy array on GPU 0, but 'b' is a NumPy array"),
        (lambda: tile.matmul(a, b, device="sim"), "out of the simulator's reach"),
        (lambda: tile.matmul(a, b, arch="sm_86"), "sm_86 code does not run on Simulated GPU"),
    ]:
        with pytest.raises(gass.LaunchError, match=message):
            call()
