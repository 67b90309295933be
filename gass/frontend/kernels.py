"""What both readers say about a kernel: its parameters and its block."""

from __future__ import annotations

from collections.abc import Sequence

from gass.errors import CompileError
from gass.integers import round_up
from gass.ir.function import Function, Parameter
from gass.isa.target import Target


def add_parameter(function: Function, target: Target, size: int, align: int) -> int:
    """Place a parameter after those that the function has, and give its offset.

    It is aligned within the constant bank, where the first parameter's place is less strictly so.
    """
    end = function.params[-1].offset + function.params[-1].size if function.params else 0
    offset = round_up(target.params_at + end, align) - target.params_at
    function.params.append(Parameter(offset, size))
    return function.params[-1].offset


def block_shape(extents: Sequence[int]) -> tuple[int, int, int] | None:
    if not extents:
        return None
    if len(extents) > 3 or min(extents) < 1 or max(extents) >= 1 << 32:
        raise CompileError(f"{tuple(extents)} is not the shape of a block")
    x, y, z = (*extents, 1, 1)[:3]
    return x, y, z
