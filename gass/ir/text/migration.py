"""Bring a module that was parsed from an earlier version of MIR up to today's.

Versions share one syntax, and differ in names and in the shape of a few instructions. Each step
below takes a module from one version to the next. The steps spell every name as that version did,
and never change once they are released.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Final

from gass.ir.function import Module

_OPERATIONS_1: Final = {
    "to_byte_floats": "to_fp8",
    "from_byte_floats": "from_fp8",
    "await_grids": "griddepcontrol_wait",
    "release_registers": "setmaxnreg_dec",
    "claim_registers": "setmaxnreg_inc",
    "load_tiles": "ldmatrix",
    "store_tiles": "stmatrix",
    "transpose_tile": "movmatrix",
    "commit_copies": "async_commit_group",
    "await_copies": "async_wait_group",
    "commit_bulk": "bulk_commit_group",
    "fence_products": "wgmma_fence",
    "commit_products": "wgmma_commit",
    "await_products": "wgmma_wait",
}
_PASSES_1: Final = {
    "recompute-after-loops": "rematerialise",
    "take-turns": "serialise-lanes",
    "hold-product-registers": "extend-wgmma-liveness",
    "settle-products": "insert-wgmma-fences",
    "lower-commands": "lower-tma",
    "space-copies": "fix-ldgsts-hazard",
}
_SPLIT_2: Final = {
    "lower-tma": ("lower-tma", "isolate-instructions"),
    "lower-branches": ("build-trampolines", "lower-reductions", "lower-branches"),
}
"""The passes that now share the work of one, in their order."""
_NEW_PASSES_2: Final = frozenset(
    {
        *_PASSES_1.values(),
        *("simplify-cfg", "place-tma-operands", "isolate-instructions"),
        *("build-trampolines", "lower-reductions"),
    }
)
_ATTRIBUTES_1: Final = {
    "awaited": "must_complete",
    "in_turn": "waterfall",
    "funnel": "trampoline",
    "after_wait": "after_wgmma_wait",
    "landmark": "scheduling_barrier",
}
_NEW_ATTRIBUTES_2: Final = frozenset(
    {
        *_ATTRIBUTES_1.values(),
        *("source_file", "source_column", "inlined_from", "aligned", "unordered"),
        *("return_offset", "partial_warp"),
        *("converged", "uniform_guard", "uniform_defs", "uniform_srcs"),
    }
)


def _rename_to_version_2(module: Module) -> None:
    history = module.history
    history.passes = [_renamed(name, _PASSES_1, _NEW_PASSES_2) for name in history.passes]
    for function in module.functions:
        for instr in function.instrs():
            instr.op = _OPERATIONS_1.get(instr.op, instr.op)
            if instr.notes:
                instr.notes = {
                    _renamed(key, _ATTRIBUTES_1, _NEW_ATTRIBUTES_2): value
                    for key, value in instr.notes.items()
                }


def _renamed(name: str, renames: Mapping[str, str], taken: frozenset[str]) -> str:
    """A plug-in's own name that gass has since taken gets a prefix, and so gains no meaning."""
    return f"user_{name}" if name in taken else renames.get(name, name)


def _split_passes(module: Module) -> None:
    history = module.history
    history.passes = [new for old in history.passes for new in _SPLIT_2.get(old, (old,))]


def _mark_return_offsets(module: Module) -> None:
    """The addition that gives a return address was the first after a bare LEPC."""
    for block in (block for function in module.functions for block in function.blocks):
        after_lepc = False
        for instr in block.instrs:
            if after_lepc and instr.op == "IADD3":
                instr.notes, after_lepc = {**instr.notes, "return_offset": 1}, False
            after_lepc |= instr.op == "LEPC" and not instr.srcs


_STEPS: Final[dict[int, tuple[Callable[[Module], None], ...]]] = {
    1: (
        _rename_to_version_2,
        _split_passes,
        _mark_return_offsets,
    )
}
"""By the version that they start from, in the order in which they run."""

OLDEST_VERSION: Final = min(_STEPS)


def migrate(module: Module, version: int) -> None:
    """The module has not been validated, so a step leaves alone what it does not recognise."""
    for start, steps in _STEPS.items():
        for step in steps if start >= version else ():
            step(module)
