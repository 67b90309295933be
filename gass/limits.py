"""How large an input may be. docs/reference/limits.md lists these, and those that a target sets.

Each is far above what a real kernel needs. They turn a damaged or absurd input into a message,
where it would otherwise run until the memory is gone.
"""

from typing import Final, NamedTuple

from gass.errors import CompileError

INTEGER_BITS: Final = 1 << 13
VALUE_SCALARS: Final = 1 << 16
"""In one vector, or in one array or struct that is loaded, stored or passed whole."""
KERNEL_VALUES: Final = 1 << 22
"""In a PTX kernel, while its calls are being inlined."""
DIGITS: Final = 1000
"""In one number, in PTX or MIR."""

VARIABLE_BYTES: Final = 1 << 40
DATA_BYTES: Final = 1 << 30
"""In a variable that has an initial value, which the cubin must hold."""
ALIGNMENT: Final = 1 << 16

INCLUDE_DEPTH: Final = 32
EXPANDED_LINES: Final = 1 << 20
"""What the loops and includes of SASS text may add."""


class Allowance(NamedTuple):
    """The processor time and the memory that LLVM's process may use for one job."""

    seconds: float
    memory: int

    def for_input(self, size: int) -> "Allowance":
        return Allowance(self.seconds + size / 10_000, self.memory + size * 1000)


LLVM_READING: Final = Allowance(10, 2 << 30)
LLVM_OPTIMISING: Final = Allowance(300, 16 << 30)


def require_within(needed: int, limit: int, what: str) -> None:
    """`what` is a plural, such as "bytes of parameters"."""
    if needed > limit:
        raise CompileError(f"{needed} {what} are {needed - limit} over the limit of {limit}")
