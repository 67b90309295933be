"""Reads whole PTX files: links them, and translates each kernel with what it calls."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import cast

from gass.errors import CompileError, SourceError
from gass.frontend.calls import link_calls, undefined_pointer
from gass.frontend.emitter import Emitter, address_type, i32
from gass.frontend.encoding import decode
from gass.frontend.kernels import add_parameter, block_shape
from gass.frontend.ptx.body import Translator
from gass.frontend.ptx.calls import CallGraph
from gass.frontend.ptx.lexer import Tokens
from gass.frontend.ptx.objects import note_shared_objects
from gass.frontend.ptx.parser import Parser, Unit
from gass.frontend.ptx.syntax import Routine, Storage
from gass.frontend.ptx.use import Address
from gass.ir.edit import remove_unreachable
from gass.ir.function import Function, Module, Space, Symbol, Variable
from gass.isa.target import Target


def read_ptx(
    sources: Sequence[bytes],
    target: Target,
    opt: int = 2,
    fmad: bool = True,
    stack_bytes: int | None = None,
) -> Module:
    """The kernels of PTX files, in generic IR.

    With `fmad`, a multiply and an add that name no rounding may fuse, as PTX allows. `opt` is
    there to match `read_llvm`: this reader does the same at every level. `stack_bytes`
    replaces the default room for recursion.
    """
    program = _Program([_parse(s, index, target) for index, s in enumerate(sources)], target, fmad)
    kernels = [r for unit in program.units for r in unit.routines.values() if r.is_kernel]
    exported = program.exported_data()
    if not kernels and not exported:  # XLA keeps its constants in a module of their own
        raise CompileError("no kernel: the PTX has no .entry")
    for routine in kernels:
        try:
            program.add_kernel(routine, stack_bytes)
        except SourceError:
            raise
        except CompileError as error:
            raise routine.tokens.error(str(error), routine.token) from None
    for storage in exported:
        program.variable(storage)
    return program.module


def _parse(source: bytes, index: int, target: Target) -> Unit:
    tokens = Tokens(decode(source), index)
    try:
        unit = Parser(tokens).module()
    except RecursionError:
        raise tokens.error("brackets are nested too deeply") from None
    if unit.architecture:
        name, token = unit.architecture
        if (number := re.search(r"\d+", name)) and int(number[0]) > target.sm:
            raise tokens.error(f"this PTX is for {name}, which is newer than {target.name}", token)
    return unit


class _Program:
    """The linked files. A variable enters the module when a kernel first names it."""

    def __init__(self, units: list[Unit], target: Target, fmad: bool) -> None:
        self.units = units
        self.fmad = fmad
        self.module = Module(target)
        self._exports = {
            name: found for unit in units[::-1] for name, found in unit.exports.items()
        }
        self._kernels: dict[str, Routine] = {}
        self._variables: dict[Storage, Variable] = {}
        self._calls = CallGraph(self.module, units, self._function_named, self._translate_callee)

    def exported_data(self) -> list[Storage]:
        """The variables that the host may look up, so they stay though no kernel names them.

        One that holds addresses does not: it would bring in all that it points to.
        """
        return [
            found
            for found in self._exports.values()
            if isinstance(found, Storage) and found.space != "shared" and not found.pointers
        ]

    def add_kernel(self, routine: Routine, stack_bytes: int | None) -> None:
        if self._kernels.setdefault(routine.name, routine) is not routine:
            raise CompileError(f"'{routine.name}' is defined twice")
        function = Function(routine.name)
        _read_launch_bounds(function, routine.directives)
        emitter = Emitter(function, self.module.target)
        translator = Translator(emitter, self, self.fmad, self._calls)
        for parameter in routine.parameters:
            if not isinstance(parameter, Storage):
                raise CompileError("a kernel's parameters must be .param")
            offset = add_parameter(function, emitter.target, parameter.size, parameter.align)
            translator.addresses[parameter] = Address(i32(offset), 0, "param")
        translator.run(routine)
        emitter.effect("exit")
        translator.registers.finish([])
        remove_unreachable(function)
        note_shared_objects(function, self.module)
        link_calls(function, stack_bytes)
        self.module.functions.append(function)

    def _translate_callee(self, routine: Routine) -> Function:
        function = Function(routine.name)
        translator = Translator(Emitter(function, self.module.target), self, self.fmad, self._calls)
        translator.run_as_callee(routine)
        translator.registers.finish([])
        remove_unreachable(function)
        return function

    def function(self, name: str, caller: Routine) -> Routine | None:
        return self._function_named(name, caller.tokens.source)

    def _function_named(self, name: str, source: int) -> Routine | None:
        found = self.units[source].routines.get(name) or self._exports.get(name)
        return found if isinstance(found, Routine) else None

    def variable(self, name: Storage | str) -> Address | None:
        if isinstance(name, str):
            return None
        pending: list[tuple[Storage, Variable]] = []
        variable = self._declare(name, pending)
        for storage, holder in pending:  # declaring makes this list grow
            for at, pointee, addend in storage.pointers:
                if isinstance(pointee, Storage):
                    holder.pointers.append((at, self._declare(pointee, pending).name, addend))
                    continue
                routine = self._function_named(pointee, storage.source)
                pointer = self._calls.pointer_to(routine) if routine else undefined_pointer(pointee)
                data = holder.data or b""
                holder.data = data[:at] + pointer.to_bytes(8, "little") + data[at + 8 :]
        return Address(Symbol(variable.name, address_type(variable.space)), 0, variable.space)

    def _declare(self, storage: Storage, pending: list[tuple[Storage, Variable]]) -> Variable:
        exported = self._exports.get(storage.name)
        if storage.external and isinstance(exported, Storage):
            storage = exported
        if storage in self._variables:
            return self._variables[storage]
        if storage.external and storage.space != "shared":
            raise CompileError(f"the variable '{storage.name}' is declared but never defined")
        name = storage.name
        if name in self.module.variables or self._exports.get(name, storage) is not storage:
            name += f".{len(self._variables)}"  # one of a file's or a function's own
        variable = Variable(name, cast(Space, storage.space), storage.size, storage.align)
        variable.data = None if storage.data is None else bytes(storage.data)
        if storage.external:
            variable.size, variable.dynamic = 0, True
        self._variables[storage] = self.module.variables[name] = variable
        pending.append((storage, variable))
        return variable


def _read_launch_bounds(function: Function, directives: dict[str, list[int]]) -> None:
    if max(directives.get(".reqnctapercluster") or [1]) > 1:
        raise CompileError("clusters are not supported")
    function.max_threads = block_shape(directives.get(".maxntid", []))
    function.required_threads = block_shape(directives.get(".reqntid", []))
    function.min_blocks = min(directives.get(".minnctapersm", []), default=0) or None
    function.max_registers = min(directives.get(".maxnreg", []), default=0) or None
