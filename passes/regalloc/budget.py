"""How many registers a kernel may have.

A kernel's register count is its highest register, plus one, plus the two that the hardware keeps.
"""

from __future__ import annotations

from math import prod
from typing import Final

from gass.errors import CompileError
from gass.ir.function import Function
from gass.isa.target import MAX_BLOCK_THREADS, MAX_REGISTERS, WARP_SIZE
from gass.passes.context import Context

MIN_REGISTERS: Final = 16
"""The lowest cap that leaves room for the stack pointer and a wide instruction's operands."""


def register_limit(function: Function, context: Context) -> int:
    """The hard cap on the register count, from the launch bounds and from the user."""
    caps = [cap for cap in (function.max_registers, context.max_registers) if cap is not None]
    limit = min(MAX_REGISTERS, _limit_from_bounds(function, context), *caps)
    if limit < MIN_REGISTERS:
        raise CompileError(f"a cap of {limit} registers is too low: the least is {MIN_REGISTERS}")
    return limit


def _limit_from_bounds(function: Function, context: Context) -> int:
    """The most registers with which the blocks that the launch bounds promise are all resident."""
    shape = function.required_threads or function.max_threads
    if shape is None:
        return MAX_REGISTERS
    target = context.target
    warps = -(-min(prod(shape), MAX_BLOCK_THREADS) // WARP_SIZE)
    blocks = function.min_blocks or 1
    if blocks > target.max_blocks or blocks * warps > target.max_warps:
        blocks = 1  # No register count makes so many fit: the hint was meant for another GPU.
    return target.registers_for(max(1, blocks * warps))
