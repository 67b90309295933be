"""The functions that the driver links in, and NVIDIA's convention for calling them.

Arguments go in registers from R4 up, each aligned to its size, and the result comes back in R4.
R20 and R21 hold the absolute address to return to, and R1 the stack pointer.
"""

from __future__ import annotations

from typing import Final, NamedTuple


class Signature(NamedTuple):
    results: tuple[str, ...]
    parameters: tuple[str, ...]
    returns: bool = True


DRIVER_FUNCTIONS: Final = {
    "vprintf": Signature(("i32",), ("i64", "i64")),
    "malloc": Signature(("i64",), ("i64",)),
    "free": Signature((), ("i64",)),
    # The message, the file, the line, the function, and the size of a character.
    "__assertfail": Signature((), ("i64", "i64", "i32", "i64", "i64"), returns=False),
}

FIRST_ARGUMENT: Final = 4
RETURN_ADDRESS: Final = 20
LEAST_REGISTERS: Final = 24
"""The callee assumes that the kernel has this many."""

# What a callee may overwrite, besides every predicate.
SCRATCH_REGISTERS: Final = (0, *range(3, 16), RETURN_ADDRESS, RETURN_ADDRESS + 1)
SCRATCH_UNIFORM_REGISTERS: Final = 36
"""Those below this."""
SCRATCH_BARRIERS: Final = 6
"""The convergence barriers below this."""
