"""From a tile program to a kernel: check the options, run the passes, emit, and compile."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import gass
from gass.errors import CompileError
from gass.isa.target import MAX_BLOCK_THREADS, WARP_SIZE, target_named
from gass.tile.check import check_program, need
from gass.tile.emit.kernel import Emitted, emit
from gass.tile.ir import Program
from gass.tile.launcher import Launcher
from gass.tile.lower.context import Context, Options, Plan
from gass.tile.lower.passes import PASSES, run_passes
from gass.tile.lower.shared_layout import lay_out_shared
from gass.tile.operands import operands_for
from gass.tile.schedule.find import METHODS
from gass.tile.schedule.show import describe, timeline

_WITHOUT_SOLVER = (
    "OR-Tools is not installed and no solved schedule matches, so this is the greedy one: "
    "install gass[solver] for the best\n"
)


@dataclass(frozen=True)
class Kernel:
    """A tile program, lowered for one target. Call it on one array for each tensor."""

    program: Program
    arch: str
    options: Options
    _emitted: Emitted = field(repr=False)
    _plan: Plan | None = field(repr=False)

    def __call__(self, *arrays: Any, device: str = "auto") -> Literal["gpu", "sim"]:
        """Update the stored tensors in place, and say where the kernel ran."""
        return self._launcher.start(operands_for(self.program, arrays), device)

    @property
    def grid(self) -> int:
        return self._emitted.grid

    @property
    def threads(self) -> int:
        return self._emitted.threads

    @property
    def shared_bytes(self) -> int:
        return self._emitted.shared_bytes

    @property
    def schedule(self) -> str:
        """The main loop's schedule, and a timeline of its steady state."""
        if self._plan is None:
            return "no loop is pipelined"
        return show_plan(self._plan)

    @property
    def llvm(self) -> str:
        return self._emitted.llvm

    @cached_property
    def module(self) -> gass.Module:
        """What `gass.compile` makes of `llvm`."""
        return gass.compile(self.llvm, self.arch)

    @cached_property
    def _launcher(self) -> Launcher:
        return Launcher(self.program, self._emitted, self.module.cubin)


def show_plan(plan: Plan) -> str:
    drawn = timeline(plan.graph, plan.machine, plan.solution.schedule)
    remark = _WITHOUT_SOLVER if plan.lacked_solver else ""
    return f"{remark}{describe(plan.graph, plan.solution)}\n\n{drawn}"


def compile(program: Program, arch: str = "sm_86", options: Options | None = None) -> Kernel:
    """Lower a program to LLVM IR. The kernel compiles that when it is first needed."""
    lowered, context = _start(program, arch, options)
    with _naming(program):
        for _ in run_passes(lowered, context):
            pass
        size, limit = lay_out_shared(lowered).size, context.target.max_shared_per_block
        need(size <= limit, f"its tiles need {size} bytes of shared memory, and {arch} has {limit}")
        emitted = emit(lowered, context.target)
    return Kernel(program.clone(), arch, context.options, emitted, context.plan)


def lower(
    program: Program, arch: str = "sm_86", options: Options | None = None
) -> Iterator[tuple[str, Program]]:
    """Each pass's name, with the program as that pass leaves it."""
    lowered, context = _start(program, arch, options)
    with _naming(program):
        for name in run_passes(lowered, context):
            yield name, lowered.clone()


@contextmanager
def _naming(program: Program) -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        raise CompileError(f"in '{program.name}': {error}") from error


def _start(program: Program, arch: str, options: Options | None) -> tuple[Program, Context]:
    need(isinstance(program, Program), f"expected a tile program, not {type(program).__name__}")
    target, options = target_named(str(arch)), options or Options()
    _check_options(options)
    with _naming(program):
        need(not program.attrs, "it is already lowered: compile the plain program")
        check_program(program)
        has_bf16 = any(value.type.element == "bf16" for value in program.body.values())
        need(not has_bf16 or target.bf16_operations, f"{arch} has no bf16")
    lowered = program.clone()
    lowered.attrs["arch"] = target.name
    return lowered, Context(target, options)


def _check_options(options: Options) -> None:
    need(isinstance(options, Options), f"expected Options, not {type(options).__name__}")
    tile = options.tile
    fits = isinstance(tile, tuple | list) and len(tile) == 3
    fits = fits and all(type(size) is int and 0 < size <= 512 and size % 16 == 0 for size in tile)
    need(fits, f"the tile must be three multiples of 16, up to 512, not {tile!r}")
    limits = {"warps": (0, MAX_BLOCK_THREADS // WARP_SIZE // 2), "rank": (0, 15)}
    for name, (low, high) in {**limits, "blocks": (0, 2**20), "band": (1, 2**10)}.items():
        value = getattr(options, name)
        need(type(value) is int and low <= value <= high, f"{name} must be from {low} to {high}")
    need(options.schedule in METHODS, f"the schedule must be one of {', '.join(METHODS)}")
    optional = [name for name, step in PASSES.items() if step.optional]
    need(not isinstance(options.disable, str), "`disable` takes a tuple of names")
    for name in options.disable:
        need(name in optional, f"cannot leave out {name!r}; choose from {', '.join(optional)}")
