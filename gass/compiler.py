"""`gass.compile`: read the input, run the pipeline, encode, and verify the bytes."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from gass.cubin.build import build_image, lay_out
from gass.cubin.image import Image
from gass.cubin.writer import write_cubin
from gass.errors import CompileError, GassError, InternalError, SourceError
from gass.frontend.encoding import is_ptx
from gass.frontend.llvm import read_llvm
from gass.frontend.ptx import read_ptx
from gass.ir import function as ir
from gass.ir.validate import validate
from gass.isa.target import target_named
from gass.passes.context import Context
from gass.passes.generic.variables import address_slots, constant_offsets
from gass.pipeline import Pipeline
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

        lines = {f.name: [i.notes.get("line") for i in lay_out(f)] for f in self._ir.functions}
        return disassemble(self._image, lines)

    @cached_property
    def mir(self) -> str:
        """The IR after the last pass, as text."""
        from gass.ir.text import print_module

        return print_module(self._ir)


def compile(
    source: object,
    arch: str = "sm_86",
    opt: int = 2,
    pipeline: Pipeline | None = None,
    *,
    max_registers: int | None = None,
    fmad: bool = False,
) -> Module:
    """Compile LLVM IR or PTX: a `Path`, text, bytes, an llvmlite module, or a list to link."""
    target = target_named(arch)
    default = Pipeline(opt)
    names, contents = zip(*map(_load, _listed(source)))
    with _located(names):
        if all(map(is_ptx, contents)):
            module = read_ptx(contents, target, opt)  # PTX itself says which products may fuse
        elif any(map(is_ptx, contents)):
            raise CompileError("PTX and LLVM IR cannot be linked together")
        else:
            module = read_llvm(contents, target, opt, fmad)
    context = Context(module, opt, max_registers)
    for function in module.functions:
        with _located(names, function):
            _run(default if pipeline is None else pipeline, function, context)
    with _located(names):
        return _finish(module)


def _listed(source: object) -> Sequence[object]:
    if not isinstance(source, list | tuple):
        return [source]
    if not source:
        raise CompileError("there is nothing to compile")
    return source


def _load(source: object) -> tuple[str, bytes]:
    """A name for messages, and the contents."""
    if isinstance(source, os.PathLike):
        try:
            return os.fspath(source), Path(source).read_bytes()
        except OSError as error:
            raise CompileError(f"cannot read {os.fspath(source)}: {error.strerror}") from None
    if isinstance(source, bytes | bytearray | memoryview):
        return "<bytes>", bytes(source)
    if isinstance(source, str):
        if "\n" not in source and source.endswith((".ll", ".bc", ".ptx")):
            return _load(Path(source))  # no program is one line that ends like this
        return "<text>", source.encode(errors="replace")
    if type(source).__module__.startswith("llvmlite."):
        return "<llvmlite module>", str(source).encode()
    raise CompileError(f"cannot compile a {type(source).__name__}: give a Path, text or bytes")


@contextmanager
def _located(names: Sequence[str], function: ir.Function | None = None) -> Iterator[None]:
    """Add the file and the function to an error."""
    where = f": in {function.name}" if function else ""
    try:
        yield
    except SourceError as error:
        raise CompileError(f"{names[error.source]}{where}: {error}") from None
    except GassError as error:
        kind = InternalError if isinstance(error, InternalError) else CompileError
        raise kind(f"{', '.join(names)}{where}: {error}") from error.__cause__


def _run(pipeline: Pipeline, function: ir.Function, context: Context) -> None:
    checking = bool(os.environ.get("GASS_VALIDATE"))
    for step in pipeline:
        try:
            step.run(function, context)
            if checking:
                validate(function)
        except InternalError as error:
            raise InternalError(f"pass {step.name}: {error}") from error


def _finish(module: ir.Module) -> Module:
    image = build_image(module, constant_offsets(module), address_slots(module))
    if hazards := verify(image):
        raise InternalError(f"the code has a hazard: {hazards[0]}")
    kernels = {}
    for function in module.functions:
        built = image.kernels[function.name]
        kernels[function.name] = Kernel(
            name=function.name,
            registers=built.registers,
            shared_bytes=built.shared_bytes,
            local_bytes=built.stack_bytes,
            spill_bytes=function.spill_bytes,
            instructions=len(lay_out(function)),
        )
    return Module(module.target.name, write_cubin(image), kernels, module, image)
