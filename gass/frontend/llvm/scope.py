"""What one function's translation knows: each LLVM value's scalars, and where pointers point."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, TypeVar

from gass.frontend.emitter import Emitter, aligned_to
from gass.frontend.llvm.attributes import flushed_types
from gass.frontend.llvm.layout import Type
from gass.frontend.llvm.parser import Source
from gass.frontend.llvm.provenance import base_name, pointer_roots
from gass.frontend.llvm.syntax import Definition, Statement, Value, unescaped
from gass.frontend.llvm.variables import BLANK, UNDEFINED, Variables, literal_bits
from gass.frontend.undefined import undefined
from gass.ir.function import Function, Module
from gass.isa.attributes import OBJECT, Notes
from gass.isa.operands import Imm, Operand

Parts = list[Operand]
"""A value, as the scalars that `Type.parts` lists. Lists are shared: copy before changing one."""

Rule = Callable[["Scope", Statement], Parts]
_R = TypeVar("_R", bound=Rule)

INSTRUCTIONS: Final[dict[str, Rule]] = {}
"""How to translate each opcode."""
CALLS: Final[dict[str, Rule]] = {}
"""How to translate a call, by the callee's name, less any types at its end."""


def rule(table: dict[str, Rule], *names: str) -> Callable[[_R], _R]:
    def register(function: _R) -> _R:
        table.update(dict.fromkeys(names, function))
        return function

    return register


class Scope(Emitter):
    def __init__(
        self,
        function: Function,
        module: Module,
        source: Source,
        variables: Variables,
        definition: Definition,
    ) -> None:
        super().__init__(function, module.target)
        self.module = module
        self.source = source
        self.variables = variables
        self.options = module.history
        self.pays_for_fences = False
        """Whether `relaxed_atomics` would save any, here or in a callee."""
        self._flushed = flushed_types(definition.attributes)
        self.flushes = "f32" in self._flushed
        self.values: dict[str, Parts] = {}
        self.by_value: dict[str, Operand] = {}
        """Each `byval` argument's address in the param space."""
        self.objects: dict[str, str] = {}
        """The `object` note for each `noalias` argument and each `alloca`."""
        self.read_only: set[str] = set()
        self._roots = pointer_roots(definition)

    def parts(self, value: Value) -> Parts:
        type_, form = value
        if isinstance(form, str):
            return self.values.get(form) or self._named(type_, form)
        if isinstance(form, Statement):
            return INSTRUCTIONS[form.opcode](self, form)
        parts = [part for member in form for part in self.parts(member)]
        return self.from_lanes(parts, type_)

    def _named(self, type_: Type, name: str) -> Parts:
        if name in BLANK or not type_.parts:
            return [undefined(kind) if name in UNDEFINED else Imm(0, kind) for kind in type_.parts]
        if name[0] == "@" and not self.source.defines_variable(name):
            return [Imm(self.variables.pointer_to(name), type_.kind)]
        if name[0] == "@":
            symbol, space = self.variables.symbol(name)
            return [self.cast_address(symbol, space, type_.space)]
        if name[0] == "%":
            return [self.cast_address(self.by_value[name], "param", type_.space)]
        if name[0] == "c":
            return [Imm(byte, "i8") for byte in unescaped(name[1:])]
        return [Imm(literal_bits(name, type_.kind), type_.kind)]

    def scalar(self, value: Value) -> Operand:
        return self.parts(value)[0]

    def lanes(self, value: Value) -> Parts:
        """Like `parts`, but with packed pairs taken apart."""
        parts, kind = self.parts(value), value.type.kind
        if not value.type.paired:
            return parts
        return [lane for pair in parts for lane in self.unpack(pair, kind)]

    def from_lanes(self, lanes: Parts, type_: Type) -> Parts:
        return self.regroup(lanes, type_.parts) if type_.paired else lanes

    def lanewise(
        self, statement: Statement, compute: Callable[..., Operand], packed: bool = False
    ) -> Parts:
        """Apply `compute` to each lane of the operands, or if `packed`, to each pair."""
        type_, operands = statement.type, statement.operands
        if type_.form == "scalar":
            return [compute(*[self.parts(operand)[0] for operand in operands])]
        read, count = (self.parts, len(type_.parts)) if packed else (self.lanes, type_.count)
        columns = [read(x) if x.type.form == "vector" else read(x) * count for x in operands]
        results = [compute(*row) for row in zip(*columns)]
        return results if packed else self.from_lanes(results, type_)

    def ftz(self, kind: str, on_halves: bool = False) -> str:
        """`on_halves` says that the hardware has the operation for f16, and can flush there."""
        return "ftz" if kind in self._flushed and (kind == "f32" or on_halves) else ""

    def root(self, pointer: Value) -> str:
        name = base_name(pointer)
        return self._roots.get(name, name)

    def is_read_only(self, pointer: Value) -> bool:
        root = self.root(pointer)
        return root in self.read_only or root in self.variables.read_only

    def access_notes(self, pointer: Value, align: int) -> Notes:
        root = self.root(pointer)
        if root[:1] == "@" and root not in self.objects and self.source.defines_variable(root):
            name = self.variables.symbol(root)[0].name
            # Every array of dynamic shared memory starts at the same address.
            self.objects[root] = "dynamic.shared" if self.module.variables[name].dynamic else name
        notes = aligned_to(align)
        return OBJECT.add(notes, self.objects[root]) if root in self.objects else notes
