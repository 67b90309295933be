"""The public functions on a real GPU, with each library's arrays."""

import numpy as np
import pytest
from click.testing import CliRunner

from gass import tile
from gass.cli.main import main
from gass.tile import selection
from tests.support.tile_arrays import assert_near, attended, halves, isolate

pytestmark = pytest.mark.gpu

A, B, BIAS = halves(300, 200), halves(264, 200).T, halves(264)
EXPECTED = np.maximum(A.astype(np.float64) @ B + BIAS, 0)
QKV = [halves(2, 3, 300, 64, seed=seed) for seed in range(3)]


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)


def test_numpy():
    assert_near(tile.matmul(A, B, "relu", bias=BIAS, device="gpu"), EXPECTED)
    assert_near(tile.attention(*QKV, causal=True, device="gpu"), attended(*QKV, causal=True))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_pytorch(dtype):
    torch = pytest.importorskip("torch")
    kind = getattr(torch, dtype)
    a, b, bias, *qkv = (torch.tensor(x).to("cuda", kind) for x in (A, B.T, BIAS, *QKV))
    expected = (a.double() @ b.double().T + bias).relu().cpu().numpy()
    shifted = torch.cat([a.flatten()[:1], a.flatten()])[1:].view(a.shape)
    for operand in (a, shifted, a.clone().requires_grad_()):
        with torch.no_grad():
            found = tile.matmul(operand, b.T, lambda c, row: (c + row).relu(), [bias])
        assert found.is_cuda and found.dtype == kind
        assert_near(found.double().cpu().numpy(), expected, 1e-2)
    assert len(selection._kernels) == 1
    expected = attended(*(x.double().cpu().numpy() for x in qkv))
    assert_near(tile.attention(*qkv).double().cpu().numpy(), expected, 1e-2)


def test_pytorchs_current_stream():
    torch = pytest.importorskip("torch")
    a, b, bias = (torch.tensor(x).cuda() for x in (A, B.copy(), BIAS))
    late = torch.zeros_like(a)
    tile.matmul(late, b, "relu", bias=bias)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # on any other stream, the product would see zeros
        found = tile.matmul(late.copy_(a), b, "relu", bias=bias).cpu()
    assert_near(found.numpy(), EXPECTED)


def test_cupy():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        a, b, bias, *qkv = map(cupy.asarray, (A, B.T, BIAS, *QKV))
        for operand in (a, cupy.asarray(np.repeat(A, 2, 1))[:, ::2]):
            found = tile.matmul(operand, b.T, "relu", bias=bias)
            assert isinstance(found, cupy.ndarray)
            assert_near(found.get(), EXPECTED)
        assert_near(tile.attention(*qkv).get(), attended(*QKV))


def test_a_search_is_stored(tmp_path):
    assert_near(tile.matmul(A, B, "relu", bias=BIAS, search=True), EXPECTED)
    ((winner, _),) = selection._kernels.values()
    (stored,) = (tmp_path / "searches").iterdir()
    before = stored.stat().st_mtime_ns

    flags = ["--layout-b", "column", "--bias", "--activation", "relu", "--emit", "ll", "--search"]
    result = CliRunner().invoke(
        main, ["matmul", "300", "264", "200", "--arch", winner.arch, *flags]
    )
    assert result.stdout == winner.llvm
    assert [path.stat().st_mtime_ns for path in stored.parent.iterdir()] == [before]


def test_a_search_for_attention():
    assert_near(tile.attention(*QKV, search=True), attended(*QKV))
