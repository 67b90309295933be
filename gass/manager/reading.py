"""Read the input, whichever language it is in, as a program for the pipeline."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Final

from gass.cubin.image import ADDRESS_BYTES
from gass.errors import CompileError, SourceError
from gass.frontend.encoding import decode, is_mir, is_ptx
from gass.ir.function import History, Module, Variable
from gass.ir.properties import Property
from gass.ir.validate import InvalidIRError
from gass.isa.target import Target, target_named
from gass.manager.checks import check_function
from gass.manager.llvm import read_llvm
from gass.manager.passes import Pass
from gass.manager.program import Program
from gass.manager.runner import blaming_gass
from gass.manager.standard import passes_establishing, properties_of

_SUFFIXES: Final = (".ll", ".bc", ".ptx", ".mir")
_HEADER_IN_COMMENTS: Final = re.compile(r"(?:; (?:gass-mir|target|history) .*\n)+")
_UNLOWERED: Final = ("jump", "branch", "exit")


def read_program(
    source: object,
    arch: str | None,
    opt: int | None = None,
    max_registers: int | None = None,
    fmad: bool | None = None,
    stack_bytes: int | None = None,
    relaxed_atomics: bool = False,
) -> Program:
    """An option that is None is taken from MIR's own header, or has its default."""
    if stack_bytes is not None and not (isinstance(stack_bytes, int) and stack_bytes > 0):
        raise CompileError(f"the stack size must be a positive number, not {stack_bytes!r}")
    target = None if arch is None else target_named(arch)
    names, contents = zip(*map(_load, _listed(source)))
    program = Program(names, Module(target or target_named("sm_86")))
    with program.located(), blaming_gass(program, "reading the input"):
        if any(map(is_mir, contents)):
            _read_mir(program, contents, target)
        elif target is None:
            raise CompileError("this is not MIR, which starts with 'gass-mir'")
        elif all(map(is_ptx, contents)):
            from gass.frontend.ptx import read_ptx  # slow to import

            fuses = fmad is None or fmad
            program.module = read_ptx(contents, target, fmad=fuses, stack_bytes=stack_bytes)
            program.properties = properties_of(program.module, program.state)
        elif any(map(is_ptx, contents)):
            raise CompileError("PTX and LLVM IR cannot be linked together")
        else:
            read_llvm(program, contents)
    history = program.module.history
    _override(history, opt, max_registers, fmad)
    history.stack_bytes = stack_bytes or history.stack_bytes
    history.relaxed_atomics |= relaxed_atomics
    return program


def _override(
    history: History, opt: int | None, max_registers: int | None, fmad: bool | None
) -> None:
    history.opt = history.opt if opt is None else opt
    history.max_registers = history.max_registers if max_registers is None else max_registers
    if fmad is not None:
        history.fmad = history.inline_fmad = fmad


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
        if "\n" not in source and source.endswith(_SUFFIXES):
            return _load(Path(source))  # no program is one line that ends like this
        return "<text>", source.encode(errors="replace")
    if type(source).__module__.startswith("llvmlite."):
        return "<llvmlite module>", str(source).encode()
    raise CompileError(f"cannot compile a {type(source).__name__}: give a Path, text or bytes")


def _read_mir(program: Program, contents: Sequence[bytes], target: Target | None) -> None:
    from gass.ir.text.parser import parse_module

    if len(contents) > 1:
        raise CompileError("MIR cannot be linked with other files")
    text = decode(contents[0])
    lines: dict[object, int] = {}
    if header := _HEADER_IN_COMMENTS.match(text):
        program.module = parse_module(re.sub("(?m)^;", " ", header[0]))
        read_llvm(program, contents)
    else:
        program.module, program.from_text = parse_module(text, lines), True
        _check_mir(program, lines)
    if target not in (None, program.module.target):
        assert target is not None
        raise CompileError(f"this MIR is for {program.module.target.name}, not {target.name}")


def _check_mir(program: Program, lines: dict[object, int]) -> None:
    from gass.manager.upgrade import upgrade_version_1

    functions, history = program.module.functions, program.module.history
    if not functions and not program.module.variables:
        raise CompileError("this MIR has no function")
    for variable in program.module.variables.values():
        _check_addresses(variable, program.module.variables)
    ends = [block.instrs[-1].op for f in functions for block in f.blocks if block.instrs]
    if program.state == "physical" and not any(op in _UNLOWERED for op in ends):
        # Code without those terminators is lowered, whatever its history says.
        implied = [step.name for step in passes_establishing(Property.BRANCHES_LOWERED)]
        history.passes += [name for name in implied if name not in history.passes]
    program.properties = properties_of(program.module, program.state)
    for function in functions:
        try:
            if function.state != program.state:
                raise InvalidIRError(f"every function must be in one state, here {program.state}")
            check_function(function, program.context, program.properties)
            if program.module.text_version == 1:
                upgrade_version_1(function, program.module.target, program.properties)
        except InvalidIRError as error:
            raise SourceError(str(error), 0, lines.get(error.place, lines[function])) from None


def assume_requirements(program: Program, steps: Sequence[Pass]) -> None:
    """Take MIR without a history, as people write it, to be ready for these optional passes."""
    if program.from_text and not program.module.history.passes:
        established = {each for step in steps for each in step.establishes}
        wanted = {each for step in steps if step.level for each in step.requires} - established
        assumed = dict.fromkeys(wanted - {Property.CANONICAL_LOOPS}, "the text")
        held = {**program.properties.established_by, **assumed}
        program.properties = replace(program.properties, established_by=held)


def _check_addresses(holder: Variable, variables: dict[str, Variable]) -> None:
    for pointee in holder.pointees():
        if pointee not in variables:
            raise CompileError(f"'{holder.name}' points to '{pointee}', which is not a variable")
    ends = [at + ADDRESS_BYTES for at, _, _ in holder.pointers]
    for piece in holder.address_bytes:
        ends.append(piece.offset + 1)
        if not piece.generic and variables[piece.pointee].space != "constant":
            raise CompileError(f"'{piece.pointee}' has only a generic address")
    if max(ends, default=0) > holder.size:
        raise CompileError(f"a pointer lies outside '{holder.name}'")
