"""A tiled fp16 matrix product with ragged edges, and a leaky ReLU."""

import torch
import triton
import triton.language as tl


@triton.jit
def matmul(a, b, c, m, n, k, tile: tl.constexpr, depth: tl.constexpr):
    rows = tl.program_id(0) * tile + tl.arange(0, tile)[:, None]
    columns = tl.program_id(1) * tile + tl.arange(0, tile)[None, :]
    total = tl.zeros((tile, tile), tl.float32)
    for start in range(0, k, depth):
        inner = start + tl.arange(0, depth)
        x = tl.load(a + rows * k + inner[None, :], (rows < m) & (inner[None, :] < k), 0.0)
        y = tl.load(b + inner[:, None] * n + columns, (inner[:, None] < k) & (columns < n), 0.0)
        total = tl.dot(x, y, total)
    total = tl.where(total > 0, total, 0.01 * total)
    tl.store(c + rows * n + columns, total.to(tl.float16), (rows < m) & (columns < n))


def results(device):
    torch.manual_seed(0)
    m, n, k = 200, 272, 304
    a, b = torch.randn(m, k).half().to(device), torch.randn(k, n).half().to(device)
    c = torch.zeros(m, n, dtype=torch.float16, device=device)
    matmul[triton.cdiv(m, 128), triton.cdiv(n, 128)](a, b, c, m, n, k, tile=128, depth=32)
    return {"product": c.cpu().numpy()}
