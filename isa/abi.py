"""The functions that the driver links in, and NVIDIA's convention for calling them.

Arguments go in registers from R4 up, each aligned to its size, and the result comes back in R4.
R20 and R21 hold the absolute address to return to, and R1 the stack pointer.
"""

from __future__ import annotations

from dataclasses import dataclass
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

NORETURN: Final = ("NORETURN",)
"""The modifiers of a CALL to a function that does not return, until it is lowered."""


@dataclass(frozen=True, slots=True)
class CallingConvention:
    """Registers go by their index in their file."""

    callee_address: int
    """The pair through which gass calls. The arguments follow it."""
    first_argument: int
    """The result comes back here too."""
    return_address: int
    least_registers: int
    """The callee assumes that the kernel has this many."""
    scratch_registers: tuple[int, ...]
    """What a callee may overwrite, besides every predicate."""
    scratch_uniform_registers: int
    """Those below this."""
    scratch_barriers: int
    """The convergence barriers below this."""


NVIDIA_CONVENTION: Final = CallingConvention(
    callee_address=2,
    first_argument=4,
    return_address=20,
    least_registers=24,
    scratch_registers=(0, *range(3, 16), 20, 21),
    scratch_uniform_registers=36,
    scratch_barriers=6,
)
