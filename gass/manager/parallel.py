"""Compile a module's kernels in several processes.

Once the module's variables have their places, no pass of gass's looks beyond its own function. So
each forked worker takes a kernel through the remaining passes, and sends it back.
"""

from __future__ import annotations

import io
import multiprocessing
import pickle
from collections.abc import Sequence
from functools import partial
from types import MappingProxyType
from typing import Any

from gass.ir.function import Block, Function
from gass.manager.passes import Pass
from gass.manager.processes import run_forked
from gass.manager.program import Program
from gass.manager.runner import blaming_gass, run_function_passes


def run_in_parallel(program: Program, steps: Sequence[Pass], jobs: int) -> None:
    """As `run_function_passes`, for each function. A daemon may have no children."""
    functions = program.module.functions
    if multiprocessing.current_process().daemon:
        for function in functions:
            run_function_passes(program, function, steps)
        return
    tasks = [partial(_compile_kernel, program, function, steps) for function in functions]
    with blaming_gass(program, "compiling in parallel"):
        functions[:] = map(_unpack, run_forked(tasks, jobs))


def _compile_kernel(program: Program, function: Function, steps: Sequence[Pass]) -> bytes:
    run_function_passes(program, function, steps)
    file = io.BytesIO()
    _Packer(file).dump((function, [block.instrs for block in function.blocks]))
    return file.getvalue()


class _Packer(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if type(value) is Block:  # its code goes apart, or pickle would recurse along branches
            return Block, (value.name,)
        if type(value) is MappingProxyType:
            return dict, (dict(value),)
        return NotImplemented


def _unpack(data: bytes) -> Function:
    function, code = pickle.loads(data)
    assert isinstance(function, Function)
    for block, instrs in zip(function.blocks, code):
        block.instrs = instrs
    return function
