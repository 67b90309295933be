"""Turns PTX's registers, which may be assigned many times, into SSA values.

Code is cut into *stretches*: one way in, at the top, and one way out, at the bottom. Reading a
register that the stretch has not written gives a fresh value, which stands for whatever comes in.
Once all the edges are known, each of those becomes a phi that asks the same of the predecessors,
and the phis that merge only one value are replaced by it.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from gass.frontend.emitter import Emitter
from gass.frontend.ptx.syntax import Register
from gass.ir.function import UNDEF, Block
from gass.ir.generic import type_of
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand, Reg


@dataclass(slots=True, eq=False)
class Stretch:
    first: Block
    predecessors: list[tuple[Stretch, Block]] = field(default_factory=list)
    """Each with the block that it ends in."""
    values: dict[Register, Operand] = field(default_factory=dict)


class Registers:
    def __init__(self, emitter: Emitter) -> None:
        self._e = emitter
        self._first_block = len(emitter.function.blocks)
        self._entry = self.current = Stretch(emitter.block)
        self._stretches = [self._entry]
        self._incoming: list[tuple[Stretch, Register, Reg]] = []
        self._unset: dict[str, Imm] = {}

    def unset(self, kind: str) -> Imm:
        """What a register holds before it is written: a zero, known by its identity."""
        return self._unset.get(kind) or self._unset.setdefault(kind, Imm(0, kind))

    def read(self, register: Register, stretch: Stretch | None = None) -> Operand:
        stretch = stretch or self.current
        if register in stretch.values:
            return stretch.values[register]
        if stretch is self._entry:
            return self.unset(register.kind)
        value = stretch.values[register] = self._e.function.new_reg(register.kind)
        self._incoming.append((stretch, register, value))
        return value

    def write(self, register: Register, value: Operand) -> None:
        """`value` may have any type of the register's width, and keeps it within the stretch."""
        self.current.values[register] = value

    def new_stretch(self) -> Stretch:
        return Stretch(self._e.function.new_block())

    def enter(self, stretch: Stretch) -> None:
        self._stretches.append(stretch)
        self.current = stretch
        self._e.start(stretch.first)

    def leave(self, name: str, *operands: Operand | Stretch) -> None:
        """End the current stretch with a terminator."""
        for target in dict.fromkeys(x for x in operands if isinstance(x, Stretch)):
            target.predecessors.append((self.current, self._e.block))
        self._e.effect(name, *(x.first if isinstance(x, Stretch) else x for x in operands))

    def finish(self, results: list[Operand]) -> list[Operand]:
        """Place the phis. `results` are values that were read, for the caller to go on using."""
        if len(self._stretches) == 1:
            return results
        self._forget_dead_edges()
        phis: dict[Reg, tuple[Stretch, list[Operand]]] = {}
        for stretch, register, value in self._incoming:  # reading makes this list grow
            phis[value] = stretch, [self._leaving(register, *edge) for edge in stretch.predecessors]
        same = self._trivial(phis)
        for value, (stretch, sources) in phis.items():
            if value not in same:
                pairs = zip((block for _, block in stretch.predecessors), sources)
                phi = Instr("phi", defs=[value], srcs=[x for pair in pairs for x in pair])
                stretch.first.instrs.insert(0, phi)
        unset = {id(zero) for zero in self._unset.values()}
        for block in self._e.function.blocks[self._first_block :]:
            for instr in block.instrs:
                instr.srcs = [_resolved(same, source) for source in instr.srcs]
                if instr.op == "phi":
                    instr.srcs = [UNDEF if id(x) in unset else x for x in instr.srcs]
        return [_resolved(same, result) for result in results]

    def _leaving(self, register: Register, stretch: Stretch, last: Block) -> Operand:
        """What a register holds at the end of a stretch, as its declared type."""
        value = self.read(register, stretch)
        if type_of(value) != register.kind:
            resumed, self._e.block, terminator = self._e.block, last, last.instrs.pop()
            value = stretch.values[register] = self._e.bitcast(value, register.kind)
            last.instrs.append(terminator)
            self._e.block = resumed
        return value

    def _forget_dead_edges(self) -> None:
        blocks, pending = {self._entry.first}, [self._entry.first]
        while pending:
            last = pending.pop()
            fresh = [b for b in last.successors() if b not in blocks] if last.instrs else []
            blocks.update(fresh)
            pending += fresh
        for stretch in self._stretches:
            stretch.predecessors = [edge for edge in stretch.predecessors if edge[1] in blocks]

    def _trivial(self, phis: dict[Reg, tuple[Stretch, list[Operand]]]) -> dict[Operand, Operand]:
        """Each phi that merges only one value other than itself, and that value."""
        position = {stretch: index for index, stretch in enumerate(self._stretches)}
        remaining = sorted(phis, key=lambda value: position[phis[value][0]])
        same: dict[Operand, Operand] = {}
        while True:
            for value in remaining:
                sources = [_resolved(same, source) for source in phis[value][1]]
                others = [source for source in sources if source is not value]
                if all(other is others[0] for other in others):
                    same[value] = others[0] if others else self.unset(value.kind)
            count, remaining = len(remaining), [value for value in remaining if value not in same]
            if len(remaining) == count:
                return same


def _resolved(same: dict[Operand, Operand], value: Operand) -> Operand:
    chain = []
    while type(value) is Reg and value in same:
        chain.append(value)
        value = same[value]
    for link in chain:
        same[link] = value
    return value
