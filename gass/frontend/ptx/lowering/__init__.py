"""What each PTX instruction means, in generic operations. NVVM's intrinsics share these meanings.

To add an instruction, write a function of one `Use` in the module for its family, and register it
with `@meaning`. Control flow is not here: see `gass.frontend.ptx.body`.
"""

from gass.frontend.ptx.lowering import (
    asynchronous,
    bulk,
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
    video,
)

__all__ = [
    "asynchronous",
    "bulk",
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
    "video",
]
