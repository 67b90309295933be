"""The modifiers that only ask for speed, and are all that a lowering may leave unread."""

from __future__ import annotations

from typing import Final

_L1_EVICTION: Final = (
    "L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate"
)
_L2_EVICTION: Final = "L2::evict_normal L2::evict_unchanged L2::evict_first L2::evict_last"
_ACCESS: Final = f"{_L1_EVICTION} {_L2_EVICTION} L2::cache_hint cs"

_ROWS: Final = {
    "ld": f"{_ACCESS} lu L2::64B L2::128B L2::256B",
    "st": _ACCESS,
    "atom red": "L2::cache_hint",
    # These instructions are hints from end to end.
    "prefetch prefetchu applypriority discard": f"global local L1 L2 {_L2_EVICTION}",
    "createpolicy": f"range fractional cvt global L2 b64 {_L2_EVICTION}",
    "cp.async.bulk.prefetch": (
        "tensor 1d 2d 3d 4d 5d tile im2col im2col::w im2col::w::128 global L2 L2::cache_hint"
    ),
}
HINTS: Final = {
    opcode: frozenset(mods.split()) for opcodes, mods in _ROWS.items() for opcode in opcodes.split()
}
"""By opcode, as `LOWERINGS` spells it."""
