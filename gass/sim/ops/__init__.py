"""What each instruction means, one family to a module.

Each module's table maps an operation to its builder, which takes a `Binding` and returns the
function that runs the instruction on a set of lanes. Those in `control` move warps instead.
"""

from typing import Final

from gass.sim.binding import Builder
from gass.sim.ops import (
    access, approximate, atomic, collective, convert, floating, half, integer, logic, matrix,
)  # fmt: skip

_FAMILIES: Final = (
    integer, logic, floating, approximate, half, convert, access, atomic, collective, matrix,
)  # fmt: skip
OPERATIONS: Final[dict[str, Builder]] = {
    op: builder for family in _FAMILIES for op, builder in family.OPERATIONS.items()
}
