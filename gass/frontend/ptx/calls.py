"""The call graph of linked PTX files: what must really be called, and what a pointer may be."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from gass.errors import CompileError
from gass.frontend.calls import Callees, function_pointer
from gass.frontend.ptx.frame import word_count
from gass.frontend.ptx.linker import Symbols
from gass.frontend.ptx.syntax import Free, Instruction, Register, Routine, Storage, Term
from gass.ir.function import Function, Module


class CallSite(NamedTuple):
    results: list[Term]
    callee: Free | Register
    arguments: list[Term]
    prototype: Routine | None


def call_site(operands: Sequence[Term]) -> CallSite:
    """Of `(results), callee, (arguments), targets`, where all but the callee may be left out."""

    def take_list() -> list[Term]:
        found = terms[0] if terms else None
        return found if isinstance(found, list) and terms.pop(0) is found else []

    terms = list(operands)
    results = take_list()
    if not terms or not isinstance(callee := terms.pop(0), Free | Register):
        raise CompileError("a call needs a function, or a register that points to one")
    arguments = take_list()
    targets = terms.pop(0) if terms and isinstance(callee, Register) else None
    if terms or not isinstance(targets, Free | Storage | None):
        raise CompileError("the arguments of a call go in parentheses")
    label = targets.label() if isinstance(targets, Free) else None
    return CallSite(results, callee, arguments, label.prototype if label else None)


def _fit(terms: list[Term], parameters: list[Term]) -> bool:
    return len(terms) == len(parameters) and all(
        word_count(term) == word_count(parameter)
        for term, parameter in zip(terms, parameters)
        if isinstance(term, Register | Storage | list)
    )


class CallGraph:
    def __init__(
        self, module: Module, symbols: Symbols, translate: Callable[[Routine], Function]
    ) -> None:
        self.module = module
        self._units, self._find, self._translate = symbols.units, symbols.function, translate
        defined = (each for unit in self._units for each in unit.definitions.values())
        routines = dict.fromkeys(each for each in defined if isinstance(each, Routine))
        self._pointers = {routine: function_pointer(at) for at, routine in enumerate(routines)}
        self.variadic = {r: last for r in routines if not r.is_kernel and (last := r.unsized())}
        if self.variadic:
            self._size_open_parameters()
        self._callees: dict[Routine, list[Routine]] = {}
        self._recursive: dict[Routine, bool] = {}

    def pointer_to(self, routine: Routine) -> int:
        if routine.is_kernel:
            raise CompileError(f"the address of the kernel '{routine.name}' is not supported")
        return self._pointers[routine]

    def callees(self, routines: Sequence[Routine]) -> Callees:
        return {self.pointer_to(each): partial(self._translate, each) for each in routines}

    def candidates(self, site: CallSite) -> list[Routine]:
        """The functions that a call through a pointer may reach."""
        fixed, variadic = [], []
        for each in (r for r in self._address_taken if _fit(site.results, r.results)):
            if each not in self.variadic:
                fixed += [each] * _fit(site.arguments, each.parameters)
            elif len(site.arguments) <= len(each.parameters):
                named = each.parameters[:-1]
                variadic += [each] * _fit(site.arguments[: len(named)], named)
        if site.prototype:
            return variadic if site.prototype.unsized() else fixed
        return fixed or variadic

    def _size_open_parameters(self) -> None:
        """Give each unsized parameter room for the largest argument that any can get."""
        size = 4
        for routine in self._pointers:
            for statement in routine.body:
                if isinstance(statement, Instruction) and statement.name.startswith("call"):
                    size = max(size, self._open_argument_bytes(statement, routine.tokens.source))
        for parameter in self.variadic.values():
            parameter.size = size

    def _open_argument_bytes(self, call: Instruction, source: int) -> int:
        _, callee, arguments, _ = call_site(call.operands)
        may_be_open = (
            isinstance(callee, Register) or self._find(callee.name, source) in self.variadic
        )
        last = arguments[-1] if arguments and may_be_open else None
        return last.size if isinstance(last, Storage) else 0

    def is_recursive(self, routine: Routine) -> bool:
        """Whether direct calls lead from it back to it."""
        if routine not in self._recursive:
            reached: set[Routine] = set()
            pending = [routine]
            while pending:
                fresh = [each for each in self._called_by(pending.pop()) if each not in reached]
                reached.update(fresh)
                pending += fresh
            self._recursive[routine] = routine in reached
        return self._recursive[routine]

    def _called_by(self, routine: Routine) -> list[Routine]:
        if routine not in self._callees:
            self._callees[routine] = [*dict.fromkeys(self._named_in(routine, as_callee=True))]
        return self._callees[routine]

    @cached_property
    def _address_taken(self) -> list[Routine]:
        taken = {r for routine in self._pointers for r in self._named_in(routine, as_callee=False)}
        held = {
            self._find(pointee, source)
            for source, unit in enumerate(self._units)
            for pointee in unit.held_functions
        }
        return [r for r in self._pointers if (r in taken or r in held) and not r.is_kernel]

    def _named_in(self, routine: Routine, as_callee: bool) -> Iterator[Routine]:
        for statement in routine.body:
            if (
                isinstance(statement, Instruction)
                and statement.name.startswith("call") == as_callee
            ):
                for term in statement.operands:
                    name = term.name if isinstance(term, Free) else ""
                    if name and (found := self._find(name, routine.tokens.source)):
                        yield found
