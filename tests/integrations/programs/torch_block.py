"""A transformer block under torch.compile, forward and backward."""

import torch
from torch import nn
from torch._inductor.async_compile import AsyncCompile


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        place = torch.arange(x.shape[1], device=x.device)
        scores = (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(place > place[:, None], -torch.inf)
        x = x + self.mix((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def results(device):
    AsyncCompile.warm_pool()  # or Inductor would compile the first kernels in this process
    torch.manual_seed(0)
    block = Block(128, 4).to(device)
    x = torch.randn(4, 48, 128).to(device).requires_grad_()
    compiled = torch.compile(block, fullgraph=True)
    AsyncCompile.wait_pool_ready()
    y = compiled(x)
    y.backward(torch.randn(y.shape).to(device))
    found = {"y": y, "x": x.grad} | {name: p.grad for name, p in block.named_parameters()}
    return {name: value.detach().cpu().numpy() for name, value in found.items()}
