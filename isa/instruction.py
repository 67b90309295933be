"""One instruction, in any state of the IR, and the control code that goes with a physical one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Final, cast

from gass.isa.attributes import NO_NOTES, Attribute, Declaration, Flag, Notes, Value
from gass.isa.location import Location, location_in, only_location
from gass.isa.opcode import Opcode
from gass.isa.opcodes import OPCODES, opcode_named
from gass.isa.operands import Operand, Reg, with_regs

INSTRUCTION_BYTES: Final = 16
SCOREBOARDS: Final = 6
MAX_STALL: Final = 15

_NO_OPERANDS: Final[list[Operand]] = []
_NO_REGS: Final[list[Reg]] = []


@dataclass(slots=True)
class Control:
    """What the compiler tells the warp scheduler about one instruction."""

    stall: int = 1
    """Cycles from this instruction's issue to the next one's."""
    yields: bool = False
    """Prefer another warp next. The hardware requires it with stalls of 0 and of 12 or more."""
    write: int | None = None
    """The scoreboard that stays raised until the results are written."""
    read: int | None = None
    """The scoreboard that stays raised until the sources are read."""
    wait: int = 0
    """A mask of the scoreboards to wait for before issue."""
    reuse: int = 0
    """A mask of the operand slots (A = 1, B = 2, C = 4) to keep in the reuse cache."""


class Instr:
    """`@guard defs = op.mods srcs`. Every effect on a register is an operand.

    Machine operations are upper case and spelled as nvdisasm spells them. Generic operations and
    pseudo-operations are lower case.

    The registers that it reads and writes are stored, beside a copy of the operands that they came
    from. Operands are interned, so one quick comparison of lists tells whether they still hold, and
    any code may edit `defs`, `srcs`, `guard` and `keep` in place.
    """

    __slots__ = (
        "_read", "_read_from", "_written", "_written_from",
        "control", "defs", "guard", "keep", "mods", "notes", "op", "srcs",
    )  # fmt: skip

    def __init__(
        self,
        op: str,
        mods: tuple[str, ...] = (),
        defs: Sequence[Operand] = (),
        srcs: Sequence[Operand] = (),
        guard: Operand | None = None,
        keep: Sequence[Operand] = (),
        notes: Notes = NO_NOTES,
        control: Control | None = None,
    ) -> None:
        self.op = op
        self.mods = mods
        self.defs = list(defs)
        self.srcs = list(srcs)
        self.guard = guard
        """The predicate, perhaps negated, under which this runs. None means always."""
        self.keep = list(keep)
        """In SSA, what each of `written()` holds when the guard is false. Empty: nobody cares.

        Without results, and under the guard PT: values that stay in their registers until here.
        """
        self.notes = notes
        """The attributes, by key. Instructions share these: replace, don't edit."""
        self.control = control
        self._read_from = self._written_from = _NO_OPERANDS
        self._read = self._written = _NO_REGS

    @property
    def opcode(self) -> Opcode:
        """The row of the opcode table for `op`."""
        return OPCODES.get(self.op) or opcode_named(self.op)

    # Registers

    def written(self) -> list[Reg]:
        """The registers that this defines, in order, less RZ and PT."""
        if self.defs != self._written_from:
            self._written_from = list(self.defs)
            self._written = _registers(self.defs)
        return self._written.copy()

    def read(self) -> list[Reg]:
        """The registers that this uses, as sources, guard or kept values, less RZ and PT."""
        operands = self.srcs if self.guard is None else [*self.srcs, self.guard, *self.keep]
        if operands != self._read_from:
            self._read_from = list(operands)
            self._read = _registers(operands)
        return self._read.copy()

    def rename_uses(self, names: Mapping[Reg, Operand]) -> None:
        """A register in a tuple, or under a modifier, can only become another register."""
        self.srcs = _renamed(self.srcs, names)
        if self.guard is not None:
            (self.guard,) = _renamed([self.guard], names)
            self.keep = _renamed(self.keep, names)

    def rename_defs(self, names: Mapping[Reg, Reg]) -> None:
        self.defs = _renamed(self.defs, names)

    # Attributes

    def has(self, attribute: Declaration) -> bool:
        return attribute.key in self.notes

    def get(self, attribute: Attribute[Value]) -> Value | None:
        return attribute.get(self.notes)

    def set(self, attribute: Attribute[Value], value: Value) -> None:
        self.notes = attribute.add(self.notes, value)

    def mark(self, flag: Flag) -> None:
        self.notes = flag.add(self.notes)

    def discard(self, attribute: Declaration) -> None:
        if self.has(attribute):
            self.notes = attribute.remove(self.notes)

    @property
    def location(self) -> Location | None:
        return location_in(self.notes)

    def location_notes(self) -> Notes:
        """The source location alone: the notes for any code that is made to stand for this."""
        return only_location(self.notes)

    # The whole instruction

    def copy(self) -> Instr:
        """The same instruction on the same operands, with no control code."""
        return Instr(self.op, self.mods, self.defs, self.srcs, self.guard, self.keep, self.notes)

    def __reduce__(self) -> tuple[object, ...]:
        operands = self.defs, self.srcs, self.guard, self.keep
        return Instr, (self.op, self.mods, *operands, dict(self.notes), self.control)

    @property
    def name(self) -> str:
        return ".".join((self.op, *self.mods))

    def __repr__(self) -> str:
        guard = f"@{self.guard} " if self.guard else ""
        return f"<{guard}{self.defs} = {self.name} {self.srcs}>"


def _registers(operands: Sequence[Operand]) -> list[Reg]:
    regs = []  # here and below, a plain loop is quicker than a comprehension's call
    for operand in operands:
        for reg in operand.regs:
            if not reg.fixed:
                regs.append(reg)
    return regs


def _renamed(operands: Sequence[Operand], names: Mapping[Reg, Operand]) -> list[Operand]:
    renamed = []
    for operand in operands:
        if type(operand) is Reg:
            operand = names.get(operand, operand)
        elif operand.regs and not names.keys().isdisjoint(operand.regs):
            operand = with_regs(operand, cast("list[Reg]", [names.get(r, r) for r in operand.regs]))
        renamed.append(operand)
    return renamed
