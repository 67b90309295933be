"""`gass.compile`: read the input, run the pipeline, encode, and verify the bytes."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from gass.cubin.build import build_image, lay_out
from gass.cubin.image import Image
from gass.cubin.writer import write_cubin
from gass.errors import CompileError, InternalError, PipelineError
from gass.huge import try_bulk
from gass.ir import function as ir
from gass.ir.claims import publish
from gass.ir.text.printer import print_module
from gass.isa.attributes import LINE
from gass.isa.target import target_named
from gass.manager.passes import Pass
from gass.manager.program import Program
from gass.manager.reading import read_program
from gass.manager.runner import (
    blaming_gass,
    collector_paused,
    run_function_passes,
    run_module_passes,
)
from gass.passes.generic.variables import address_slots, constant_offsets
from gass.pipeline import Pipeline, passes_to_come
from gass.verify import verify


@dataclass(frozen=True)
class Kernel:
    """What one compiled kernel needs of the GPU."""

    name: str
    registers: int
    shared_bytes: int
    """Static shared memory for each block."""
    local_bytes: int
    """Local memory for each thread, `spill_bytes` included."""
    spill_bytes: int
    instructions: int


@dataclass(frozen=True, eq=False)
class Module:
    """The result of a compile. Give it, or its `cubin`, to `gass.launch`."""

    arch: str
    cubin: bytes = field(repr=False)
    kernels: dict[str, Kernel]
    _ir: ir.Module = field(repr=False)
    _image: Image = field(repr=False)

    @cached_property
    def sass(self) -> str:
        """The listing, which `gass asm` reads."""
        from gass.asm.listing import disassemble

        lines = {f.name: [i.get(LINE) for i in lay_out(f)] for f in self._ir.functions}
        return disassemble(self._image, lines)

    @cached_property
    def mir(self) -> str:
        """The IR after the last pass, as text."""
        return print_module(self._ir)


class _BulkResult(Module):
    """A module from the bulk path, which has a cubin but never had any IR."""

    @cached_property
    def sass(self) -> str:
        from gass.asm.listing import disassemble
        from gass.cubin.reader import read_cubin

        return disassemble(read_cubin(self.cubin))

    @cached_property
    def mir(self) -> str:
        raise CompileError("the bulk path makes no MIR; pipeline=gass.Pipeline(0) avoids that path")


def compile(
    source: object,
    arch: str = "sm_86",
    opt: int = 2,
    pipeline: Pipeline | None = None,
    *,
    max_registers: int | None = None,
    fmad: bool | None = None,
    relaxed_atomics: bool = False,
    stack_bytes: int | None = None,
    jobs: int = 1,
) -> Module:
    """Compile LLVM IR, PTX or MIR: a `Path`, text, bytes, an llvmlite module, or a list to link.

    `fmad` says whether multiplies and adds may fuse where the input leaves it open: by default,
    they may in PTX and may not in LLVM IR. With `relaxed_atomics`, an `atomicrmw seq_cst` with no
    scope is CUDA's relaxed `atomicAdd`. `stack_bytes` is each thread's room for recursion.
    Up to `jobs` processes compile kernels at once, with the same result.
    """
    default = Pipeline(opt)
    if not isinstance(pipeline, Pipeline | None):
        raise PipelineError(f"expected a gass.Pipeline, not a {type(pipeline).__name__}")
    if not isinstance(jobs, int) or jobs < 1:
        raise PipelineError(f"the number of jobs must be 1 or more, not {jobs!r}")
    if opt == 0 and pipeline is None and stack_bytes is None:
        quick = compile_in_bulk(source, str(arch), max_registers)
        if isinstance(quick, Module):
            return quick
    with collector_paused():
        options = opt, max_registers, fmad, stack_bytes, bool(relaxed_atomics)
        program = read_program(source, str(arch), *options)
        run_jobs(program, passes_to_come(pipeline or default, program), jobs)
        return finish(program)


def compile_in_bulk(source: object, arch: str, max_registers: int | None) -> Module | str:
    """The module, if the input is a huge straight-line kernel; or else why it is not one."""
    made = try_bulk(source, arch, max_registers)
    if isinstance(made, str):
        return made
    spilled, target = made.spill_bytes, target_named(arch)
    kernels = {made.name: Kernel(made.name, made.registers, 0, spilled, spilled, made.instructions)}
    return _BulkResult(arch, bytes(made.cubin), kernels, ir.Module(target), Image(target))


def run_jobs(program: Program, steps: list[Pass], jobs: int) -> None:
    """Each kernel goes through all its passes at once, while it is in the processor's caches."""
    rest, functions = run_module_passes(program, steps), program.module.functions
    if jobs > 1 and rest and len(functions) > 1:
        from gass.manager.parallel import run_in_parallel  # slow to import

        run_in_parallel(program, rest, jobs)
    else:
        for function in functions:
            run_function_passes(program, function, rest)
    for step in rest:
        program.record(step)


def finish(program: Program) -> Module:
    """Encode a program that has been through all its passes."""
    with program.located(), blaming_gass(program, "encoding"):
        return _encode(program.module)


def _encode(module: ir.Module) -> Module:
    image = build_image(module, constant_offsets(module), address_slots(module))
    if hazards := verify(image):
        raise InternalError(f"the code has a hazard: {hazards[0]}")
    kernels = {}
    for function in module.functions:
        built = image.kernels[function.name]
        publish(built.code, built.required_threads, lay_out(function))
        kernels[function.name] = Kernel(
            name=function.name,
            registers=built.registers,
            shared_bytes=built.shared_bytes,
            local_bytes=built.stack_bytes,
            spill_bytes=function.spill_bytes,
            instructions=len(lay_out(function)),
        )
    return Module(module.target.name, write_cubin(image), kernels, module, image)
