"""A matrix product whose tiles move by the TMA, through descriptors made on the host."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def descriptors(a, b, c, depth, tile: tl.constexpr):
    row, column = tl.program_id(0) * tile, tl.program_id(1) * tile
    total = tl.zeros((tile, tile), tl.float32)
    for start in range(0, depth, tile):
        total = tl.dot(a.load([row, start]), b.load([start, column]), total)
    c.store([row, column], total.to(tl.float16))


def results(device):
    torch.manual_seed(0)
    a, b, c = (torch.randn(200, 200).half().to(device) for _ in range(3))
    described = (TensorDescriptor.from_tensor(matrix, [64, 64]) for matrix in (a, b, c))
    descriptors[4, 4](*described, 200, tile=64)
    return {"product": c.cpu().numpy()}
