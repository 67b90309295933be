"""How many registers a kernel may have.

A kernel's register count is its highest register, plus one, plus the two that the hardware keeps.
"""

from __future__ import annotations

from math import prod
from typing import Final

from gass.errors import CompileError
from gass.integers import ceil_div
from gass.ir.function import Block, Function
from gass.isa import setmaxnreg
from gass.isa.attributes import TRAMPOLINE
from gass.isa.target import MAX_BLOCK_THREADS, MAX_REGISTERS, WARP_SIZE
from gass.passes.context import Context

MIN_REGISTERS: Final = 16
"""The lowest cap that leaves room for the stack pointer and a wide instruction's operands."""
RAISED_CAP: Final = 24
"""What a kernel gets in place of a lower cap that it cannot keep, as from ptxas."""
TRAMPOLINE_REGISTERS: Final = 7
"""Trampolines are built after allocation, from registers that it has left."""


def register_limit(function: Function, context: Context) -> int:
    """The hard cap on the register count, in the part of the kernel where it is highest."""
    resizes = filter(None, map(setmaxnreg.new_count, function.instrs()))
    most = min(MAX_REGISTERS, max([launch_limit(function, context), *resizes]))
    return most - _set_aside(function)


def block_limits(function: Function, context: Context) -> dict[Block, int]:
    """The cap in each block: the least count that a warp may have anywhere in it."""
    limits = dict.fromkeys(function.blocks, start := launch_limit(function, context))
    if setmaxnreg.any_setmaxnreg(function.instrs()):
        for block, counts in counts_at_entry(function, start).items():
            resizes = filter(None, map(setmaxnreg.new_count, block.instrs))
            limits[block] = min(MAX_REGISTERS, *counts, *resizes)
    aside = _set_aside(function)
    return {block: limit - aside for block, limit in limits.items()}


def cap_if_unbounded(function: Function, context: Context, cap: int) -> None:
    """A pass that applies ptxas's `--maxrregcount`, which a kernel's own bounds override."""
    if not (function.max_registers or function.required_threads or function.max_threads):
        function.max_registers = cap


def _has_trampolines(function: Function) -> bool:
    return any(instr.has(TRAMPOLINE) for instr in function.instrs())


def _set_aside(function: Function) -> int:
    return (
        TRAMPOLINE_REGISTERS if function.state != "physical" and _has_trampolines(function) else 0
    )


def counts_at_entry(function: Function, start: int) -> dict[Block, frozenset[int]]:
    """The counts with which warps may come to each block."""
    counts = {function.blocks[0]: frozenset([start])}
    pending = [function.blocks[0]]
    while pending:
        block = pending.pop()
        resizes = [count for instr in block.instrs if (count := setmaxnreg.new_count(instr))]
        leaving = frozenset(resizes[-1:]) or counts[block]
        for successor in block.successors():
            if not leaving <= (known := counts.get(successor, frozenset())):
                counts[successor] = known | leaving
                pending.append(successor)
    return counts


def launch_limit(function: Function, context: Context) -> int:
    """The hard cap on the count that warps start with, from the launch bounds and from the user."""
    own, users = function.max_registers or MAX_REGISTERS, context.max_registers
    if users is not None and users < MIN_REGISTERS:
        raise CompileError(f"a cap of {users} registers is too low: the least is {MIN_REGISTERS}")
    own = own if own >= MIN_REGISTERS else RAISED_CAP
    limit = min(MAX_REGISTERS, _limit_from_bounds(function, context), own, users or own)
    if limit < MIN_REGISTERS + TRAMPOLINE_REGISTERS and _has_trampolines(function):
        return RAISED_CAP
    return limit


def _limit_from_bounds(function: Function, context: Context) -> int:
    """The most registers with which the blocks that the launch bounds promise are all resident."""
    shape = function.required_threads or function.max_threads
    if shape is None:
        return MAX_REGISTERS
    target = context.target
    warps = ceil_div(min(prod(shape), MAX_BLOCK_THREADS), WARP_SIZE)
    blocks = function.min_blocks or 1
    if blocks > target.max_blocks or blocks * warps > target.max_warps:
        blocks = 1  # No register count makes so many fit: the hint was meant for another GPU.
    return target.registers_for(max(1, blocks * warps))
