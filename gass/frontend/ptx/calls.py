"""The call graph of linked PTX files: what must really be called, and what a pointer may be."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

from gass.errors import CompileError
from gass.frontend.calls import Callees, function_pointer
from gass.frontend.ptx.parser import Unit
from gass.frontend.ptx.syntax import Free, Instruction, Register, Routine, Storage, Term
from gass.ir.function import Function, Module
from gass.ir.generic import bit_width


def word_count(parameter: Register | Storage) -> int:
    """A real call passes everything as 32-bit words."""
    bits = 8 * parameter.size if isinstance(parameter, Storage) else bit_width(parameter.kind)
    return -(-bits // 32)


def _fit(terms: Term, parameters: Sequence[Register | Storage]) -> bool:
    if not isinstance(terms, list) or len(terms) != len(parameters):
        return False
    return all(
        word_count(term) == word_count(parameter)
        for term, parameter in zip(terms, parameters)
        if isinstance(term, Register | Storage)
    )


class CallGraph:
    def __init__(
        self,
        module: Module,
        units: Sequence[Unit],
        find: Callable[[str, int], Routine | None],
        translate: Callable[[Routine], Function],
    ) -> None:
        """`find` looks up a name as one of the files sees it."""
        self.module = module
        self._units, self._find, self._translate = units, find, translate
        routines = (routine for unit in units for routine in unit.routines.values())
        self._pointers = {routine: function_pointer(at) for at, routine in enumerate(routines)}
        self._callees: dict[Routine, list[Routine]] = {}
        self._recursive: dict[Routine, bool] = {}

    def pointer_to(self, routine: Routine) -> int:
        if routine.is_kernel:
            raise CompileError(f"the address of the kernel '{routine.name}' is not supported")
        return self._pointers[routine]

    def callees(self, routines: Sequence[Routine]) -> Callees:
        return {self.pointer_to(each): partial(self._translate, each) for each in routines}

    def candidates(self, arguments: Term, results: Term) -> list[Routine]:
        """The functions that a call through a pointer may reach."""
        taken = self._address_taken
        return [r for r in taken if _fit(arguments, r.parameters) and _fit(results, r.results)]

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
