"""Compile a module's kernels in several processes.

Once the module's variables have their places, no pass of gass's looks beyond its own function. So
each forked worker takes a kernel through the remaining passes, and sends it back.
"""

from __future__ import annotations

import io
import multiprocessing
import pickle
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any

from gass.ir.function import Block, Function
from gass.isa.operands import Reg, physical
from gass.manager.passes import Pass
from gass.manager.processes import run_forked
from gass.manager.program import Program
from gass.manager.runner import blaming_gass, run_passes


def run_in_parallel(program: Program, steps: Sequence[Pass], jobs: int) -> None:
    """As `run_passes`. A plug-in may keep state or look at other kernels, so it runs here."""
    program.check(steps)
    serial = [at + 1 for at, step in enumerate(steps) if step.whole_module or step.state == "llvm"]
    split = max(serial, default=0)
    run_passes(program, steps[:split])
    rest, functions = steps[split:], program.module.functions
    if len(functions) < 2 or not rest or multiprocessing.current_process().daemon:
        run_passes(program, rest)
        return
    tasks = [partial(_compile_kernel, program, function, rest) for function in functions]
    with blaming_gass(program, "compiling in parallel"):
        finished = run_forked(tasks, jobs)
    functions[:] = map(_unpack, finished)
    for step in rest:
        program.record(step)


def _compile_kernel(program: Program, function: Function, steps: Sequence[Pass]) -> bytes:
    run_passes(replace(program, module=replace(program.module, functions=[function])), steps)
    file = io.BytesIO()
    _Packer(file).dump((function, [block.instrs for block in function.blocks]))
    return file.getvalue()


class _Packer(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if type(value) is Block:  # its code goes apart, or pickle would recurse along branches
            return Block, (value.name,)
        if type(value) is Reg:  # a physical register is compared by identity
            where = value.kind, value.index
            return (Reg, (*where, True)) if value.virtual else (physical, where)
        if type(value) is MappingProxyType:
            return dict, (dict(value),)
        return NotImplemented


def _unpack(data: bytes) -> Function:
    function, code = pickle.loads(data)
    assert isinstance(function, Function)
    for block, instrs in zip(function.blocks, code):
        block.instrs = instrs
    return function
