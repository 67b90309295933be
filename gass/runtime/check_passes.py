"""`gass.check_passes`: run a launch after every pass, and name the first that changes the result.

Each result is held against the one before, bit for bit, so that a change which is allowed is
forgiven once, and hides nothing later. Where two differ, more runs decide whether they may:

- If the earlier IR may contract, both run again with every multiply-add unfused.
- The earlier IR runs with other choices of what is left open: see `gass.interpreter.differences`.
"""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Final

import numpy as np

from gass.compiler import Module, finish
from gass.cubin.build import build_image
from gass.cubin.image import Image
from gass.cubin.reader import read_cubin
from gass.errors import CompileError, LaunchError, PipelineError
from gass.interpreter import Choices, Request, describe_kernel, interpret, run_cubin
from gass.interpreter.differences import by_chance, differs, unexplained
from gass.interpreter.launch import MEANINGFUL, Leftovers
from gass.ir import function as ir
from gass.ir.properties import Property
from gass.ir.text.parser import parse_module
from gass.ir.text.printer import print_module
from gass.manager.passes import Pass
from gass.manager.program import Program
from gass.manager.reading import read_program
from gass.manager.runner import run_passes
from gass.manager.standard import properties_of
from gass.passes.generic.variables import address_slots, constant_offsets
from gass.pipeline import Pipeline, passes_to_come
from gass.runtime.arguments import Arguments, Array
from gass.runtime.launch import check_launch, simulated_values

_SAMPLES: Final = 20
_LEAST_TIMEOUT_SECONDS: Final = 5.0
_SLOWDOWN: Final = 30
"""A run hangs if no thread finishes in so many times as long as the slowest run so far took."""
_PRINTED: Final = "what it prints"
_ENCODING: Final = Pass("encoding", "physical", finish, plugin="the cubin, unlike the final IR,")

Outcome = dict[str, Array]
"""All that a launch leaves behind, by the name that a message gives it."""


class WrongPassError(PipelineError):
    """A pass changed what a launch computes. `name` is the pass's."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


def check_passes(
    source: object,
    kernel: str | None,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    args: Sequence[object],
    shared_bytes: int = 0,
    *,
    arch: str = "sm_86",
    opt: int = 2,
    pipeline: Pipeline | None = None,
    max_registers: int | None = None,
    fmad: bool | None = None,
    relaxed_atomics: bool = False,
    stack_bytes: int | None = None,
    timeout: float = 50.0,
) -> Module:
    """`gass.compile`, with this launch interpreted after every pass. The arrays stay as they are.

    Raises `WrongPassError` for the first pass that changes the result, or makes it fault or hang.
    `kernel` may be None if there is only one. In no run may `timeout` seconds pass without a
    thread's finishing.
    """
    default = Pipeline(opt)
    if not isinstance(pipeline, Pipeline | None):
        raise PipelineError(f"expected a gass.Pipeline, not a {type(pipeline).__name__}")
    options = opt, max_registers, fmad, stack_bytes, bool(relaxed_atomics)
    program = read_program(source, str(arch), *options)
    steps = passes_to_come(pipeline or default, program)
    checker = _Checker(program, Trial(kernel, grid, block, args, shared_bytes, timeout))
    watches_llvm = any(step.plugin and step.state == "llvm" for step in steps)

    def observe(step: Pass | None, program: Program, seconds: float = 0) -> None:
        if program.state != "llvm":
            checker.check(program.module, step)
        elif watches_llvm and (module := _translated(program)):
            checker.check(module, step)

    observe(None, program)
    run_passes(program, steps, observe)
    module = finish(program)
    checker.check_cubin(read_cubin(module.cubin))
    return module


def _translated(program: Program) -> ir.Module | None:
    """What LLVM IR would become with no more plug-ins, if it can do without them."""
    trial = replace(program, module=copy.copy(program.module))
    trial.module.history = copy.deepcopy(program.module.history)
    steps = passes_to_come(Pipeline(trial.module.history.opt), trial)
    try:
        run_passes(trial, [step for step in steps if step.state == "llvm"])
    except CompileError:
        return None
    return trial.module


@dataclass
class Trial:
    """The launch that the user asked for, to be run again and again on copies of its arrays."""

    kernel: str | None
    grid: int | Sequence[int]
    block: int | Sequence[int]
    args: Sequence[object]
    shared_bytes: int
    timeout: float
    slowest: float | None = None

    def function_in(self, module: ir.Module) -> ir.Function:
        functions = {function.name: function for function in module.functions}
        if self.kernel is None and len(functions) == 1:
            (self.kernel,) = functions
        if self.kernel not in functions:
            problem = f"no kernel is named {self.kernel!r}" if self.kernel else "name the kernel"
            raise LaunchError(f"{problem}; there is {', '.join(functions) or 'none'}")
        return functions[self.kernel]

    def interpret(self, module: ir.Module, choices: Choices) -> Outcome:
        function = self.function_in(module)
        variables = replace(module, functions=[])
        image = build_image(variables, constant_offsets(module), address_slots(module))
        image.kernels[function.name] = describe_kernel(function)
        properties = properties_of(module, function.state)
        run = partial(interpret, function, module, properties, image, choices=choices)
        return self.run(image, run)

    def request(self, image: Image) -> tuple[Request, Outcome]:
        """A launch on copies of the arrays, and those copies."""
        shape = self.grid, self.block, self.shared_bytes
        kernel, grid, block, shared_bytes = check_launch(image, self.kernel or "", *shape)
        values = simulated_values(Arguments(kernel, self.args), copies=True)
        timeout = self.timeout
        if self.slowest is not None:
            timeout = min(timeout, max(_LEAST_TIMEOUT_SECONDS, _SLOWDOWN * self.slowest))
        buffers = {
            f"argument {index}": _elements(*(getattr(x, "array", x) for x in (value, arg)))
            for index, (value, arg) in enumerate(zip(values, self.args))
            if not isinstance(value, bytes)
        }
        return Request(grid, block, values, shared_bytes, timeout), buffers

    def run(self, image: Image, execute: Callable[[Request], Leftovers]) -> Outcome:
        (request, outcome), started = self.request(image), time.monotonic()
        variables, printed = execute(request)
        self.slowest = max(self.slowest or 0, time.monotonic() - started)
        for name, data in variables.items():
            outcome[f"the variable '{name}'"] = data if len(data) % 4 else data.view(np.uint32)
        return outcome | {_PRINTED: np.array(["\n".join(sorted(printed.split("\n")))], object)}


def _elements(data: Any, like: Any) -> Any:
    """Bytes, as the numbers that the array `like` holds."""
    if like.dtype.kind == "c":
        return data.view(like.real.dtype.newbyteorder("=")).reshape(*like.shape, 2)
    if like.dtype.kind in "fiu":
        return data.view(like.dtype.newbyteorder("=")).reshape(like.shape)
    return data


@dataclass(frozen=True)
class _Stage:
    """The kernel between two passes."""

    run: Callable[[Choices], Outcome]
    outcome: Outcome
    contracts: bool = False


class _Checker:
    def __init__(self, program: Program, launch: Trial) -> None:
        self.program, self.launch = program, launch
        self.last: _Stage | None = None
        self.seen: tuple[str, set[Property]] | None = None

    def check(self, module: ir.Module, step: Pass | None) -> None:
        function = self.launch.function_in(module)
        text = print_module(replace(module, functions=[function], history=ir.History()))
        history = copy.deepcopy(module.history)
        meaning = text, set(properties_of(module, function.state)).intersection(MEANINGFUL)
        if meaning == self.seen:
            return
        self.seen = meaning

        def run_again(choices: Choices) -> Outcome:
            """The passes change the IR in place, so only its text is left."""
            return self.launch.interpret(replace(parse_module(text), history=history), choices)

        contracts = any("contract" in instr.mods for instr in function.instrs())
        outcome = self._outcome(step, partial(self.launch.interpret, module, Choices()))
        self._advance(step, _Stage(run_again, outcome, contracts))

    def check_cubin(self, image: Image) -> None:
        run = partial(self.launch.run, image, partial(run_cubin, image, self.launch.kernel or ""))
        self.launch.request(image)  # a launch that its registers do not allow is no pass's fault
        self._advance(_ENCODING, _Stage(lambda choices: run(), self._outcome(_ENCODING, run)))

    def _outcome(self, step: Pass | None, run: Callable[[], Outcome]) -> Outcome:
        try:
            return run()
        except LaunchError as error:
            if self.last is None or step is None:
                raise LaunchError(f"{self._where()}: before any pass: {error}") from None
            hangs = "deadlock:" in str(error) or "runaway loop:" in str(error)
            effect = f"makes the launch {'hang' if hangs else 'fault'}: {error}"
            raise self._blame(step, effect) from None

    def _advance(self, step: Pass | None, stage: _Stage) -> None:
        if self.last and step and (wrong := _wrong_elements(self.last, stage)):
            name, elements = next(iter(wrong.items()))
            change = _describe(name, self.last.outcome[name], stage.outcome[name], elements)
            raise self._blame(step, f"changes {change}")
        self.last = stage

    def _where(self) -> str:
        return f"{', '.join(self.program.names)}: in {self.launch.kernel}"

    def _blame(self, step: Pass, effect: str) -> WrongPassError:
        who = step.plugin or f"the pass '{step.name}'"
        return WrongPassError(f"{self._where()}: {who} {effect}", step.name)


def _wrong_elements(before: _Stage, after: _Stage) -> dict[str, Array]:
    """For each part of the outcome that has any, the elements that should not have changed."""
    old, new, fuses = before.outcome, after.outcome, True
    names = [name for name in old if name in new and old[name].shape == new[name].shape]
    changed = {name: differs(old[name], new[name]).ravel() for name in names}
    if before.contracts and _nonempty(changed):
        with suppress(LaunchError):
            old, new, fuses = (
                before.run(Choices(fuses=False)),
                after.run(Choices(fuses=False)),
                False,
            )
            changed = {
                name: x & differs(old[name], new[name]).ravel() for name, x in changed.items()
            }

    wrong = changed = _nonempty(changed)
    samples: dict[str, list[Array]] = {name: [] for name in changed}
    for seed in range(1, _SAMPLES + 1):
        if not wrong:
            break
        try:
            sample = before.run(Choices(seed, fuses))
        except LaunchError:  # as when an undefined value becomes an address
            continue
        for name in wrong:
            samples[name].append(sample[name].ravel())
        wrong = _nonempty(
            {
                name: changed[name]
                & unexplained(old[name].ravel(), new[name].ravel(), samples[name])
                for name in wrong
            }
        )
    return {n: x for n, x in wrong.items() if x.sum() > by_chance(old[n].ravel(), samples[n])}


def _nonempty(elements: dict[str, Array]) -> dict[str, Array]:
    return {name: chosen for name, chosen in elements.items() if chosen.any()}


def _describe(name: str, before: Array, after: Array, wrong: Array) -> str:
    if name == _PRINTED:
        old, new = (set(text[0].split("\n")) for text in (before, after))
        return f"{name}: {min(new - old, default='')!r} for {min(old - new, default='')!r}"
    at, others = int(wrong.argmax()), int(wrong.sum()) - 1
    index = ", ".join(map(str, np.unravel_index(at, before.shape)))
    change = f"{name}, element [{index}], from {before.flat[at]!s} to {after.flat[at]!s}"
    return f"{change} (and {others} more of {before.size})" if others else change
