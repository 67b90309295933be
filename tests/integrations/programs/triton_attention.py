"""Causal attention with an online softmax."""

import torch
import triton
import triton.language as tl


@triton.jit
def attention(q, k, v, out, length, scale, width: tl.constexpr, tile: tl.constexpr):
    head = tl.program_id(1) * length * width + tl.arange(0, width)
    rows = tl.program_id(0) * tile + tl.arange(0, tile)
    queries = tl.load(q + rows[:, None] * width + head[None, :])
    peak = tl.full((tile,), float("-inf"), tl.float32)
    mass = tl.zeros((tile,), tl.float32)
    total = tl.zeros((tile, width), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * tile, tile):
        columns = start + tl.arange(0, tile)
        keys = tl.load(k + columns[None, :] * width + head[:, None])
        scores = tl.dot(queries, keys) * scale
        scores = tl.where(rows[:, None] >= columns[None, :], scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        values = tl.load(v + columns[:, None] * width + head[None, :])
        total = tl.dot(weights.to(tl.float16), values, total * decay[:, None])
        mass, peak = mass * decay + tl.sum(weights, 1), higher
    tl.store(out + rows[:, None] * width + head[None, :], (total / mass[:, None]).to(tl.float16))


def results(device):
    torch.manual_seed(0)
    heads, length, width = 4, 256, 64
    q, k, v = (torch.randn(heads, length, width).half().to(device) for _ in range(3))
    out = torch.zeros_like(q)
    attention[length // 64, heads](q, k, v, out, length, width**-0.5, width=width, tile=64)
    return {"attention": out.cpu().numpy()}
