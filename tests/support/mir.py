"""Run passes on a function written as MIR text."""

from gass.ir.properties import Property
from gass.ir.text import parse_module, print_instr
from gass.ir.validate import validate
from gass.ir.validate_loops import validate_loops
from gass.passes.context import Context
from gass.passes.loop_form import canonicalise_loops
from gass.pipeline import Pipeline

_LOOP_PASSES = [step.run for step in Pipeline(2) if Property.CANONICAL_LOOPS in step.requires]


def after(passes, state, body, arch="sm_90", header=""):
    """The function once `passes` have run on it. `body` starts inside the entry block."""
    module = parse_module(
        f'gass-mir 2\ntarget {arch}\nfunction "k" {state} {header}\nentry:\n{body}'
    )
    (function,) = module.functions
    validate(function)
    for run in passes:
        if run in _LOOP_PASSES:
            canonicalise_loops(function)
        run(function, Context(module))
        validate(function)
        if run in _LOOP_PASSES:
            validate_loops(function)
    return function


def names(function):
    """Each instruction's operation and modifiers, in order."""
    return [instr.name for instr in function.instrs()]


def lines(function):
    return [print_instr(instr) for instr in function.instrs()]
