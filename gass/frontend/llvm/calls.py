"""The calls that LLVM leaves, other than intrinsics: the driver's, recursive and indirect ones.

A `byval` argument is passed as its bytes, which the callee puts into a variable of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from gass.errors import CompileError
from gass.frontend.calls import call_driver, emit_call
from gass.frontend.emitter import aligned_to
from gass.frontend.llvm.layout import Type
from gass.frontend.llvm.scope import Parts, Scope
from gass.frontend.llvm.syntax import Argument, Attributes, Statement, plain_name
from gass.ir.function import Function, Symbol, Variable
from gass.ir.generic import type_of


def _held(attributes: Attributes) -> Type | None:
    return held if isinstance(held := attributes.get("byval"), Type) else None


def _alignment(held: Type, attributes: Attributes) -> int:
    return stated if isinstance(stated := attributes.get("align"), int) else held.align


def _passed_as(argument: Argument) -> list[str]:
    if held := _held(argument.attributes):
        return ["i32"] * (held.size // 4) + ["i8"] * (held.size % 4)
    return argument.type.parts


def receive_arguments(scope: Scope, arguments: Sequence[Argument]) -> None:
    kinds = [kind for argument in arguments for kind in _passed_as(argument)]
    received = iter(scope.emit("arguments", kinds, ()))
    for argument in arguments:
        parts = [next(received) for _ in _passed_as(argument)]
        if not (held := _held(argument.attributes)):
            scope.values[argument.name] = parts
            continue
        stack, align = scope.function.stack, max(held.align, _alignment(held, argument.attributes))
        stack.append(Variable(f"stack.{len(stack)}", "local", held.size, align))
        address = scope.by_value[argument.name] = Symbol(stack[-1].name, "i32")
        if parts:
            scope.emit("store.local", (), [address, *parts], {"align": align})


def move_parameters_to_stack(function: Function) -> None:
    """LLVM puts `byval` arguments in the param space. Only a kernel's are really there."""
    for instr in function.instrs():
        if instr.mods[:1] == ("param",):
            instr.mods = ("local", *instr.mods[1:])


def _sent_arguments(scope: Scope, call: Statement) -> Parts:
    sent: Parts = []
    for operand, attributes in zip(call.operands, call.attributes):
        parts = scope.parts(operand)
        if held := _held(attributes):
            kinds = _passed_as(Argument("", operand.type, attributes))
            notes = aligned_to(_alignment(held, attributes))
            parts = scope.emit(f"load.{operand.type.space}", kinds, parts, notes) if kinds else []
        sent += parts
    return sent


def call_function(scope: Scope, call: Statement, translate: Callable[[str], Function]) -> Parts:
    """`translate` makes a copy of a function of the module."""
    source, arguments = scope.source, _sent_arguments(scope, call)
    if call.callee[0] == "@" and not source.defines_function(call.callee):
        results = call_driver(scope, scope.module, plain_name(call.callee), arguments)
        if call.type.parts not in ([], [*map(type_of, results)]):
            raise CompileError(f"'{plain_name(call.callee)}' has the wrong result type")
        return results

    def fits(name: str) -> bool:
        result, parameters = source.signature(name)
        kinds = [kind for parameter in parameters for kind in _passed_as(parameter)]
        return call.type.parts == result.parts and kinds == [*map(type_of, arguments)]

    names = [call.callee] if call.callee[0] == "@" else source.address_taken
    callees = {scope.variables.pointer_to(n): partial(translate, n) for n in names if fits(n)}
    assert call.pointer
    return emit_call(scope, scope.scalar(call.pointer), callees, arguments, call.type.parts)
