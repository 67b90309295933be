"""Guess good options from a problem's shape and the GPU's size.

Each function gives its best guess, and then the others that a search should time.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from gass.integers import ceil_div
from gass.isa.target import Target
from gass.tile.devices import Device
from gass.tile.lower.context import Options

Shape = tuple[int, int, int]

_GROUP_TILES: Final[dict[Shape, float]] = {
    (128, 256, 64): 1.0,
    (256, 160, 64): 0.99,
    (128, 192, 64): 0.98,
    (128, 128, 64): 0.93,
    (64, 128, 64): 0.65,
    (128, 64, 64): 0.63,
    (64, 64, 64): 0.45,
}
"""How fast each tile goes with wgmma, where it fills the GPU, as a share of the fastest."""
_WARP_TILES: Final[dict[Shape, float]] = {
    (128, 128, 32): 1.0,
    (128, 64, 32): 0.8,
    (64, 128, 32): 0.8,
    (64, 64, 32): 0.6,
}
"""The same with mma.sync."""
_BANDS: Final = (2, 4, 8, 16, 32, 64)
_CACHED_BYTES: Final = 32 << 20
"""The keys and values that the L2 cache can be trusted to keep."""
_MOST_TRAFFIC: Final = 22
"""Past that, each head of a band streams from memory, as fast as its head size over its queries."""
_IMBALANCE_RATIO: Final = 1.02
_SEARCHED_TILES: Final = 3
_SEARCHED_BANDS: Final = (4, 16)
_SEARCHED_RANKS: Final = (1, 2)


@dataclass(frozen=True)
class Choice:
    options: Options
    block: tuple[int, int] | None = None
    """Attention's queries and keys for one step. Unlike an option, it shapes the program."""

    def but(self, **changes: object) -> Choice:
        return replace(self, options=replace(self.options, **changes))  # type: ignore[arg-type]


def matmul_tiles(target: Target) -> dict[Shape, float]:
    return _GROUP_TILES if target.has_wgmma else _WARP_TILES


def attention_blocks(target: Target, head_size: int) -> list[tuple[int, int]]:
    if target.has_wgmma:
        # Small heads leave more softmax for each matmul, which takes a third group to hide.
        return [(192, 128), (128, 128)] if head_size <= 64 else [(128, 128), (128, 64)]
    roomy = target.max_shared_per_block > 64 << 10 or head_size <= 64
    return [(128, 64), (64, 64)] if roomy else [(64, 64), (64, 32)]


def matmul_choices(m: int, n: int, device: Device) -> list[Choice]:
    speeds = matmul_tiles(device.target)

    def count(tile: Shape) -> int:
        return ceil_div(m, tile[0]) * ceil_div(n, tile[1])

    def waves(tile: Shape) -> int:
        return ceil_div(count(tile), device.multiprocessors)

    def choice(tile: Shape) -> Choice:
        # No more blocks than it takes to finish in so many waves: the rest would only burn power.
        blocks = ceil_div(count(tile), waves(tile)) if device.target.has_wgmma else 0
        return Choice(Options(tile=tile, blocks=blocks))

    tiles = sorted(speeds, key=lambda tile: waves(tile) * tile[0] * tile[1] / speeds[tile])
    best, *others = map(choice, tiles[:_SEARCHED_TILES])
    bands = [best.but(band=band) for band in _SEARCHED_BANDS if m > band * tiles[0][0]]
    return [best, *others, *bands, *_other_schedules(best, device)]


def attention_choices(
    heads: int, length: int, head_size: int, causal: bool, device: Device
) -> list[Choice]:
    def choice(block: tuple[int, int]) -> Choice:
        if not device.target.has_wgmma:
            return Choice(Options(), block)
        if not causal:
            return Choice(Options(blocks=device.multiprocessors, band=1), block)
        # Causal tiles differ in length. Unless some band shares them out evenly in advance, leave
        # that to the hardware, at the price of starting a new block for each.
        cached = [band for band in _BANDS if band * length * head_size * 4 <= _CACHED_BYTES]
        streamed = [band for band in _BANDS if band * head_size / block[0] <= _MOST_TRAFFIC]
        for band in max(cached, streamed, key=len):
            if _imbalance(heads, length, block, band, device.multiprocessors) <= _IMBALANCE_RATIO:
                return Choice(Options(blocks=device.multiprocessors, band=band), block)
        return Choice(Options(band=min(8, max(cached, default=2))), block)

    sizes = attention_blocks(device.target, head_size)
    if length < 2 * sizes[0][0]:
        sizes.sort(key=lambda block: ceil_div(length, block[0]) * block[0])
    best, *others = map(choice, sizes)
    if device.target.has_wgmma:
        others.append(best.but(blocks=device.multiprocessors - best.options.blocks))
    other_band = best.but(band=8 if best.options.band == 1 else 1)
    return [best, *others, other_band, *_other_schedules(best, device)]


def _imbalance(heads: int, length: int, block: tuple[int, int], band: int, blocks: int) -> float:
    """The busiest block's steps over the mean, as map-grid shares out causal tiles."""
    steps = np.array([ceil_div(end, block[1]) + 1 for end in range(length, 0, -block[0])])
    tiles = np.concatenate([steps.repeat(min(band, heads - h)) for h in range(0, heads, band)])
    waves = np.pad(tiles, (0, -len(tiles) % (2 * blocks))).reshape(-1, 2, blocks).sum(axis=0)
    return float((waves[0] + waves[1, ::-1]).max() * blocks / tiles.sum())


def _other_schedules(best: Choice, device: Device) -> list[Choice]:
    return [best.but(rank=rank) for rank in _SEARCHED_RANKS if device.target.has_wgmma]
