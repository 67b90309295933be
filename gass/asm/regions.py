"""Hand the regions that the author marked to the compiler's scheduler."""

from __future__ import annotations

from gass.errors import CompileError
from gass.ir.function import Block, Function
from gass.passes.context import Context


def schedule_regions(function: Function, regions: list[Block], context: Context) -> None:
    if regions:
        raise CompileError("unsupported: .schedule")
