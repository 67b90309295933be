"""Run passes over a program, one pass after another, and blame the right one for a failure."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from time import perf_counter

from gass.errors import CompileError, GassError, InternalError, PipelineError
from gass.ir.claims import checking
from gass.ir.function import Function
from gass.ir.properties import Property
from gass.ir.validate import validate
from gass.ir.validate_loops import validate_loops
from gass.manager.checks import check_function
from gass.manager.contracts import Properties
from gass.manager.llvm import lend_module, take_back_module
from gass.manager.loading import describe
from gass.manager.passes import Pass
from gass.manager.program import Program
from gass.passes.loop_form import canonicalise_loops

Observer = Callable[[Pass, Program, float], None]
"""Told of each pass once it has run, with the seconds that it took."""


def run_passes(program: Program, steps: Sequence[Pass], observer: Observer | None = None) -> None:
    program.check(steps)
    for function in program.module.functions:
        function.invalidate()  # the caller may have edited it
    for step in steps:
        started, had = perf_counter(), program.properties
        program.record(step)
        if step.state == "llvm":
            with program.located():
                _run_on_llvm(step, program)
        else:
            for function in program.module.functions:
                with program.located(function):
                    if Property.CANONICAL_LOOPS in step.requires:
                        _provide_loops(step, function, program, had)
                    run = _run_plugin if step.plugin else _run_own
                    run(step, function, program)
        if step.plugin and step.plugin not in program.suspects:
            program.suspects.append(step.plugin)
        if observer:
            observer(step, program, perf_counter() - started)


def run_module_passes(program: Program, steps: Sequence[Pass]) -> Sequence[Pass]:
    """Run `steps` up to the last that looks beyond one function, and give the rest."""
    program.check(steps)
    ends = [at + 1 for at, step in enumerate(steps) if step.whole_module or step.state == "llvm"]
    split = max(ends, default=0)
    run_passes(program, steps[:split])
    return steps[split:]


def run_function_passes(program: Program, function: Function, steps: Sequence[Pass]) -> None:
    """Take one function through such a rest. The caller records it, once all have been through."""
    history = replace(program.module.history, passes=list(program.module.history.passes))
    alone = replace(program.module, functions=[function], history=history)
    run_passes(replace(program, module=alone), steps)


def _run_on_llvm(step: Pass, program: Program) -> None:
    if not step.plugin:
        with blaming_gass(program, f"pass {step.name}"):
            step.run(program)
        return
    module = lend_module(program)
    with _blaming_plugin(step, "failed"):
        result = step.run(module, program.context)
    with _blaming_plugin(step, "left invalid IR"):
        take_back_module(program, module if result is None else result)


def _provide_loops(step: Pass, function: Function, program: Program, had: Properties) -> None:
    if Property.CANONICAL_LOOPS not in had:
        with blaming_gass(program, f"the loops before pass {step.name}"):
            canonicalise_loops(function)


def _run_own(step: Pass, function: Function, program: Program) -> None:
    with blaming_gass(program, f"pass {step.name}"):
        with function.analyses.caching():
            step.run(function, program.context)
        if not step.keeps_analyses:
            function.invalidate()
        if checking():
            validate(function)
            if Property.CANONICAL_LOOPS in program.properties:
                validate_loops(function)


def _run_plugin(step: Pass, function: Function, program: Program) -> None:
    """Nothing is cached meanwhile, so a plug-in may edit and ask again without a word."""
    function.invalidate()
    with _blaming_plugin(step, "failed"):
        if isinstance(step.run(function, program.context), Function | list):
            raise InternalError("it must change the function in place, and return nothing")
    with _blaming_plugin(step, "left invalid IR"):
        if function.state != step.leaves:
            raise InternalError(f"the state must be '{step.leaves}', not {function.state!r}")
        check_function(function, program.context, program.properties)


@contextmanager
def collector_paused() -> Iterator[None]:
    """The IR is many small objects that stay alive, and Python would scan them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def blaming_gass(program: Program, what: str) -> Iterator[None]:
    try:
        with collector_paused():
            yield
    except InternalError as error:
        raise program.failure(f"{what}: {error}") from error
    except GassError:
        raise
    except Exception as error:
        raise program.failure(f"{what}: {describe(error)}") from error


@contextmanager
def _blaming_plugin(step: Pass, how: str) -> Iterator[None]:
    try:
        yield
    except CompileError as error:  # the pass's own way to refuse an input
        raise CompileError(f"{step.plugin}: {error}") from error
    except Exception as error:
        raise PipelineError(f"{step.plugin} {how}: {describe(error)}") from error
