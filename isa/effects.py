"""What a machine instruction does besides reading and writing its operands."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Final

from gass.isa.attributes import VOLATILE

if TYPE_CHECKING:
    from gass.isa.instruction import Instr

GLOBAL: Final = frozenset({"global"})
SHARED: Final = frozenset({"shared"})
LOCAL: Final = frozenset({"local"})
ALL: Final = GLOBAL | SHARED | LOCAL
VISIBLE: Final = GLOBAL | SHARED
"""What other threads can see."""


@dataclass(frozen=True, slots=True)
class Effects:
    reads: frozenset[str] = frozenset()
    """The memory spaces that it may read. Constant banks never change, and don't count."""
    writes: frozenset[str] = frozenset()
    convergent: bool = False
    """It involves other lanes, so it stays under the same control flow, and in order."""
    whole_warp: bool = False
    """Every lane is there already, so none waits for another, and the order is free after all."""
    pinned: bool = False
    """Nothing with an effect moves across it."""

    @property
    def removable(self) -> bool:
        """Whether it can go when its results are unused."""
        return not (self.writes or self.convergent or self.pinned)


PURE: Final = Effects()
PINNED: Final = Effects(ALL, ALL, pinned=True)


def effects(instr: Instr) -> Effects:
    """The attribute VOLATILE gives a read the weight of a write, and pins a clock read."""
    opcode = instr.opcode
    found = opcode.effects
    if instr.has(VOLATILE):
        return PINNED if found is PURE else replace(found, writes=found.reads | found.writes)
    if opcode.space == "global" and "CONSTANT" in instr.mods:
        return _READ_ONLY
    if opcode.is_constant_load and not opcode.is_uniform and instr.read():
        return _READ_ONLY
    return found


# Not PURE: its address may be bad where it was not meant to run.
_READ_ONLY: Final = Effects(reads=frozenset({"read-only"}))
