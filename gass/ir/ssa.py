"""SSA construction: variables that may be assigned many times become values and phis.

This follows Braun et al., "Simple and Efficient Construction of Static Single Assignment Form".
Reading a variable that a block has not written gives a fresh value, a placeholder for whatever
comes in. Once all the edges are known, each placeholder becomes a phi that asks the same of the
predecessors, and the phis that merge only one value are replaced by it. As in LLVM's mem2reg, a
variable with one assignment, which dominates the read, needs none of that.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

from gass.ir.cfg import DominatorTree
from gass.ir.function import Block, Function
from gass.isa.operands import Operand, Reg


class HasKind(Protocol):
    @property
    def kind(self) -> str:
        """The type, or the register file, of its values."""


Variable = TypeVar("Variable", bound=HasKind)


class SourceBlock(Generic[Variable]):
    """A basic block of the source. Its code may take several blocks of the IR, from `first` on."""

    __slots__ = ("first", "predecessors", "values")

    def __init__(self, first: Block) -> None:
        self.first = first
        self.predecessors: list[tuple[SourceBlock[Variable], Block]] = []
        """Each with the block of the IR that it ends in."""
        self.values: dict[Variable, Operand] = {}
        """What each variable holds so far. To write a variable, put its value here."""


class Phi(NamedTuple, Generic[Variable]):
    block: SourceBlock[Variable]
    variable: Variable
    sources: list[Operand]
    """One for each of the block's predecessors."""

    def operands(self) -> list[Operand]:
        pairs = zip(self.block.predecessors, self.sources)
        return [operand for (_, last), source in pairs for operand in (last, source)]


class SSAConstruction(Generic[Variable]):
    def __init__(
        self,
        function: Function,
        entry: SourceBlock[Variable],
        undefined: Callable[[str], Operand],
        convert: Callable[[Operand, str, Block], Operand] | None = None,
    ) -> None:
        """`undefined` gives what a variable of a kind holds before it is written.

        Within a block, a variable may hold a value of another kind, if `convert` can turn it into
        one of the right kind at the end of a block.
        """
        self._function = function
        self._entry = entry
        self._undefined = undefined
        self._convert = convert
        self._placeholders: dict[Operand, Phi[Variable]] = {}
        self._unfilled: list[tuple[Reg, Phi[Variable]]] = []
        self._replacements: dict[Reg, Operand] = {}

    def read(self, variable: Variable, block: SourceBlock[Variable]) -> Operand:
        if (value := block.values.get(variable)) is not None:
            return value
        if block is self._entry:
            return self._undefined(variable.kind)
        placeholder = block.values[variable] = self._function.new_reg(variable.kind)
        phi = self._placeholders[placeholder] = Phi(block, variable, [])
        self._unfilled.append((placeholder, phi))
        return placeholder

    def finish(
        self, blocks: list[SourceBlock[Variable]]
    ) -> tuple[dict[Reg, Phi[Variable]], dict[Reg, Operand]]:
        """The placeholders that are phis, oldest first, and the value of each of the others.

        `blocks` have all their predecessors, none of which is unreachable.
        """
        self._forward_single_assignments(blocks)
        phis = {}
        for placeholder, phi in self._unfilled:  # reading makes this list grow
            for predecessor, last in phi.block.predecessors:
                phi.sources.append(self._read_at_end(phi.variable, predecessor, last))
            phis[placeholder] = phi
        position = {block: at for at, block in enumerate(blocks)}
        self._remove_trivial(sorted(phis.items(), key=lambda item: position[item[1].block]))
        needed = {value: phi for value, phi in phis.items() if value not in self._replacements}
        for phi in needed.values():
            phi.sources[:] = map(self._resolved, phi.sources)
        return needed, {value: self._resolved(value) for value in list(self._replacements)}

    def _forward_single_assignments(self, blocks: list[SourceBlock[Variable]]) -> None:
        """A short cut: in a reducible graph, their phis would all turn out to be trivial."""
        successors: dict[SourceBlock[Variable], list[SourceBlock[Variable]]]
        successors = {block: [] for block in blocks}
        writers: dict[Variable, SourceBlock[Variable] | None] = {}
        for block in blocks:
            for predecessor, _ in block.predecessors:
                successors[predecessor].append(block)
            for variable, value in block.values.items():
                phi = self._placeholders.get(value)
                if phi is None or phi.block is not block or phi.variable is not variable:
                    writers[variable] = None if variable in writers else block
        tree = DominatorTree(self._entry, successors.__getitem__)
        if not tree.is_reducible():
            return
        remaining = []
        for placeholder, phi in self._unfilled:
            writer, reader = writers.get(phi.variable), phi.block
            if (
                writer is not None
                and writer is not reader
                and writer in tree.rank
                and reader in tree.rank
                and tree.dominates(writer, reader)
                and not self._needs_conversion(writer.values[phi.variable], phi.variable)
            ):
                self._replacements[placeholder] = writer.values[phi.variable]
            else:
                remaining.append((placeholder, phi))
        self._unfilled = remaining

    def _needs_conversion(self, value: Operand, variable: Variable) -> bool:
        return self._convert is not None and getattr(value, "kind", "") != variable.kind

    def _read_at_end(
        self, variable: Variable, block: SourceBlock[Variable], last: Block
    ) -> Operand:
        value = self.read(variable, block)
        if self._convert is not None and self._needs_conversion(value, variable):
            value = block.values[variable] = self._convert(value, variable.kind, last)
        return value

    def _remove_trivial(self, phis: list[tuple[Reg, Phi[Variable]]]) -> None:
        """Replace each phi that merges only one value other than itself."""
        while True:
            remaining = []
            for value, phi in phis:
                others = set(map(self._resolved, phi.sources))
                others.discard(value)
                if len(others) > 1:
                    remaining.append((value, phi))
                else:
                    only = others.pop() if others else self._undefined(value.kind)
                    self._replacements[value] = only
            if len(remaining) == len(phis):
                return
            phis = remaining

    def _resolved(self, value: Operand) -> Operand:
        replacements, chain = self._replacements, []
        while type(value) is Reg and value in replacements:
            chain.append(value)
            value = replacements[value]
        for link in chain:
            replacements[link] = value
        return value
