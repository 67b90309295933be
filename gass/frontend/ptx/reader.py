"""Reads whole PTX files: links them, and translates each kernel with what it calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from gass.errors import CompileError, SourceError
from gass.frontend.calls import link_calls, undefined_pointer
from gass.frontend.emitter import Emitter, address_type, i32
from gass.frontend.encoding import decode
from gass.frontend.kernels import add_parameter, block_shape
from gass.frontend.ptx.body import Translator
from gass.frontend.ptx.calls import CallGraph
from gass.frontend.ptx.lexer import Tokens
from gass.frontend.ptx.linker import Symbols, Variables
from gass.frontend.ptx.objects import note_shared_objects
from gass.frontend.ptx.parser import Parser
from gass.frontend.ptx.syntax import Routine, Storage, Unit
from gass.frontend.ptx.use import Address
from gass.frontend.undefined import zero_undefined
from gass.ir.edit import remove_unreachable
from gass.ir.function import Function, Module, Symbol
from gass.isa.target import Target

_SHAPE_OF_CLUSTERS: Final = (".reqnctapercluster", ".explicitcluster")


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
    symbols = Symbols([_parse(source, index, target) for index, source in enumerate(sources)])
    program = _Program(symbols, target, fmad)
    for routine in symbols.definitions():
        if not (isinstance(routine, Routine) and routine.is_kernel):
            continue
        try:
            program.add_kernel(routine, stack_bytes)
        except SourceError:
            raise
        except CompileError as error:
            raise routine.tokens.error(str(error), routine.token) from None
    program.variables.keep_for_host()
    for routine in symbols.definitions():
        if isinstance(routine, Routine):
            routine.body.clear()  # or the reader's cycles would hold it until the collector runs
    module = program.module
    if not module.functions and not module.variables:  # XLA's constants have a module to themselves
        raise CompileError("no kernel: the PTX has no .entry")
    return module


def _parse(source: bytes, index: int, target: Target) -> Unit:
    tokens = Tokens(decode(source), index)
    try:
        unit = Parser(tokens).module()
    except RecursionError:
        raise tokens.error("brackets are nested too deeply") from None
    for name, number, token in unit.architectures:
        if number > target.sm:
            raise tokens.error(f"this PTX is for {name}, which is newer than {target.name}", token)
    return unit


class _Program:
    def __init__(self, symbols: Symbols, target: Target, fmad: bool) -> None:
        self.fmad = fmad
        self.module = Module(target)
        self.variables = Variables(self.module, symbols, self._function_address)
        self._symbols = symbols
        self._calls = CallGraph(self.module, symbols, self._translate_callee)

    def add_kernel(self, routine: Routine, stack_bytes: int | None) -> None:
        function = Function(routine.name)
        _read_launch_bounds(function, routine.directives)
        emitter = Emitter(function, self.module.target)
        translator = Translator(emitter, self, self.fmad, self._calls)
        for parameter in routine.parameters:
            if not isinstance(parameter, Storage):
                raise CompileError("a kernel's parameters must be .param")
            offset = add_parameter(function, emitter.target, parameter.size, parameter.align)
            translator.frame.addresses[parameter] = Address(i32(offset), 0, "param")
        translator.run(routine)
        emitter.effect("exit")
        translator.registers.finish([])
        zero_undefined(function)
        remove_unreachable(function)
        note_shared_objects(function, self.module)
        link_calls(function, stack_bytes)
        self.module.functions.append(function)

    def _translate_callee(self, routine: Routine) -> Function:
        function = Function(routine.name)
        translator = Translator(Emitter(function, self.module.target), self, self.fmad, self._calls)
        translator.run_as_callee(routine)
        translator.registers.finish([])
        zero_undefined(function)
        remove_unreachable(function)
        return function

    def function(self, name: str, caller: Routine) -> Routine | None:
        return self._symbols.function(name, caller.tokens.source)

    def _function_address(self, name: str, source: int) -> int:
        routine = self._symbols.function(name, source)
        return self._calls.pointer_to(routine) if routine else undefined_pointer(name)

    def variable(self, name: Storage | str) -> Address | None:
        if isinstance(name, str):
            return None
        variable = self.variables.named_by_code(name)
        return Address(Symbol(variable.name, address_type(variable.space)), 0, variable.space)


def _read_launch_bounds(function: Function, directives: dict[str, list[int]]) -> None:
    lone_blocks = set(directives.get(".reqnctapercluster", ())) == {1}  # as with no clusters
    for name in directives:
        if "cluster" in name and not (lone_blocks and name in _SHAPE_OF_CLUSTERS):
            raise CompileError(f"clusters are not supported ('{name}' on '{function.name}')")
    function.max_threads = block_shape(directives.get(".maxntid", []))
    function.required_threads = block_shape(directives.get(".reqntid", []))
    (blocks,) = directives.get(".minnctapersm") or directives.get(".maxnctapersm") or [0]
    (registers,) = directives.get(".maxnreg", [0])
    function.min_blocks = blocks or None
    function.max_registers = registers or None
