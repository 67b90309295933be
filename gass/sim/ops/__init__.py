"""What each instruction means, one family to a module.

Each module's table maps an operation to its builder, which takes a `Binding` and returns the
function that runs the instruction on a set of lanes. Those in `control` move warps instead.
"""

from typing import Final

from gass.sim.binding import Builder
from gass.sim.ops import (
    access,
    approximate,
    atomic,
    collective,
    control,
    convert,
    floating,
    half,
    integer,
    logic,
    matrix,
    mbarrier,
    registers,
    tma,
    wgmma,
)

TRANSFERS: Final = {**control.TRANSFERS, "WARPGROUP": wgmma.synchronise}
OPERATIONS: Final[dict[str, Builder]] = {
    **integer.OPERATIONS,
    **logic.OPERATIONS,
    **floating.OPERATIONS,
    **approximate.OPERATIONS,
    **half.OPERATIONS,
    **convert.OPERATIONS,
    **access.OPERATIONS,
    **atomic.OPERATIONS,
    **mbarrier.OPERATIONS,
    **tma.OPERATIONS,
    **registers.OPERATIONS,
    **collective.OPERATIONS,
    **matrix.OPERATIONS,
    **wgmma.OPERATIONS,
}
