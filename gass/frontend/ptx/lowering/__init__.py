"""Lowers each PTX instruction to generic operations. NVVM's intrinsics are lowered through these.

To add an instruction, write a function of one `Use` in the module for its family, and register it
with `@lowers`. Control flow is not here: see `gass.frontend.ptx.body`.
"""

from gass.frontend.ptx.lowering import (
    asynchronous,
    comparisons,
    conversions,
    fences,
    floating,
    integers,
    matrices,
    mbarriers,
    memory,
    refused,
    threads,
    tma,
    video,
)

__all__ = [
    "asynchronous",
    "comparisons",
    "conversions",
    "fences",
    "floating",
    "integers",
    "matrices",
    "mbarriers",
    "memory",
    "refused",
    "threads",
    "tma",
    "video",
]
