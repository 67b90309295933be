"""One instruction, in any state of the IR, and the control code that goes with a physical one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Final

from gass.isa.operands import Operand, Reg, with_regs

INSTRUCTION_BYTES: Final = 16
SCOREBOARDS: Final = 6
MAX_STALL: Final = 15

Notes = Mapping[str, int | str]
NO_NOTES: Final[Notes] = MappingProxyType({})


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
    """

    __slots__ = ("control", "defs", "guard", "keep", "mods", "notes", "op", "srcs")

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
        """In SSA, what each of `written()` holds when the guard is false. Empty: nobody cares."""
        self.notes = notes
        """Facts that don't change the encoding. Instructions share these: replace, don't edit."""
        self.control = control

    def written(self) -> list[Reg]:
        """The registers that this defines, in order, less RZ and PT."""
        regs = []  # here and below, a plain loop is quicker than a comprehension's call
        for operand in self.defs:
            for reg in operand.regs:
                if not reg.fixed:
                    regs.append(reg)
        return regs

    def read(self) -> list[Reg]:
        """The registers that this uses, as sources, guard or kept values, less RZ and PT."""
        regs = []
        for operand in self.srcs if self.guard is None else (*self.srcs, self.guard, *self.keep):
            for reg in operand.regs:
                if not reg.fixed:
                    regs.append(reg)
        return regs

    def rename_uses(self, names: Mapping[Reg, Reg]) -> None:
        self.srcs = [_renamed(operand, names) for operand in self.srcs]
        if self.guard is not None:
            self.guard = _renamed(self.guard, names)
            self.keep = [_renamed(operand, names) for operand in self.keep]

    def rename_defs(self, names: Mapping[Reg, Reg]) -> None:
        self.defs = [_renamed(operand, names) for operand in self.defs]

    def copy(self) -> Instr:
        """The same instruction on the same operands, with no control code."""
        return Instr(self.op, self.mods, self.defs, self.srcs, self.guard, self.keep, self.notes)

    @property
    def name(self) -> str:
        return ".".join((self.op, *self.mods))

    def __repr__(self) -> str:
        guard = f"@{self.guard} " if self.guard else ""
        return f"<{guard}{self.defs} = {self.name} {self.srcs}>"


def _renamed(operand: Operand, names: Mapping[Reg, Reg]) -> Operand:
    if type(operand) is Reg:
        return names.get(operand, operand)
    if any(reg in names for reg in operand.regs):
        return with_regs(operand, [names.get(reg, reg) for reg in operand.regs])
    return operand
