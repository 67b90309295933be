"""Run one launch of a function, or of its cubin, and collect all that it leaves behind."""

from __future__ import annotations

import io
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from gass.cubin.image import Image, Kernel
from gass.interpreter.choices import Choices
from gass.interpreter.flatten import flatten
from gass.interpreter.scheduler import IrScheduler
from gass.interpreter.symbols import PARAMETERS, parameter_copy, place_symbols
from gass.ir.function import Function, Module
from gass.ir.properties import Property
from gass.isa.target import ADDRESS_BANK, DRIVER_BANK, RESERVED_REGISTERS
from gass.sim.floats import Array
from gass.sim.lanes import Lanes
from gass.sim.loader import Argument
from gass.sim.machine import Dim3, LaunchState, Machine
from gass.sim.memory import Memory
from gass.sim.scheduler import Scheduler
from gass.sim.simulator import execute

MEANINGFUL: Final = (
    Property.RECONVERGED,
    Property.WGMMA_FENCED,
    Property.TRAMPOLINES_BUILT,
    Property.BRANCHES_LOWERED,
)
"""The properties with which the same text means something else."""
_BARRIERS: Final = 16


@dataclass(frozen=True)
class Request:
    """A launch that has been checked. Its buffers are updated in place."""

    grid: Dim3
    block: Dim3
    args: Sequence[Argument]
    shared_bytes: int = 0
    timeout: float | None = 50.0
    """Seconds in which some thread must finish."""


Leftovers = tuple[dict[str, Array], str]
"""The bytes of each global variable, and what the kernel printed."""


def describe_kernel(function: Function) -> Kernel:
    """What a launch must know of a function that has no code yet."""
    return Kernel(
        function.name,
        code=b"",
        registers=RESERVED_REGISTERS,
        params=function.params,
        shared_bytes=function.shared_bytes,
        barriers=_BARRIERS,
        max_threads=function.max_threads,
        required_threads=function.required_threads,
    )


def interpret(
    function: Function,
    module: Module,
    properties: Container[Property],
    image: Image,
    request: Request,
    choices: Choices,
) -> Leftovers:
    """`image` has the module's variables, and need have no kernels. A fault is a LaunchError."""
    if copy := parameter_copy(function, image.target):
        variables = {**image.variables, PARAMETERS: copy}
        image = replace(image, variables=variables, addresses=[*image.addresses, PARAMETERS])
    layout = place_symbols(function, module, image, choices)
    code = flatten(function, module.target, properties, layout, choices)
    kernel = describe_kernel(function)
    kernel.shared_bytes, kernel.stack_bytes = layout.shared_bytes, layout.frame_bytes

    def make_scheduler(machine: Machine) -> Scheduler:
        if copy:
            parameters = machine.memory.bank(DRIVER_BANK)
            _variable(machine.memory, image, PARAMETERS)[:] = parameters[: copy.size]
        return IrScheduler(machine, code, choices, request.timeout)

    launch = LaunchState(image.target, kernel, request.grid, request.block, None, io.StringIO())
    launch = replace(launch, files=code.files, junk=choices.junk)
    return _run(image, launch, request, make_scheduler)


def run_cubin(image: Image, name: str, request: Request) -> Leftovers:
    kernel = image.kernels[name]
    launch = LaunchState(image.target, kernel, request.grid, request.block, None, io.StringIO())
    return _run(image, launch, request, lambda machine: Scheduler(machine, request.timeout, True))


def _run(
    image: Image,
    launch: LaunchState,
    request: Request,
    make_scheduler: Callable[[Machine], Scheduler],
) -> Leftovers:
    memory = execute(image, launch, request.args, request.shared_bytes, make_scheduler)
    names = (name for name in image.addresses if name in image.variables and name != PARAMETERS)
    assert isinstance(launch.output, io.StringIO)
    return {name: _variable(memory, image, name).copy() for name in names}, launch.output.getvalue()


def _variable(memory: Memory, image: Image, name: str) -> Array:
    address = memory.bank(ADDRESS_BANK).view(np.uint64)[[image.addresses.index(name)]]
    if not (size := image.variables[name].size):
        return memory.bytes[:0]
    (place,) = memory.locate("generic", Lanes(np.zeros(1, int)), address, 1)
    return memory.bytes[place : place + size]
