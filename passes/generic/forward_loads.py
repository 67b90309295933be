"""Redundant load elimination and store-to-load forwarding.

LLVM does this too, but it must take inline assembly to touch any memory, and never sees PTX. What
is known carries on from a block into successors that have no other way in.
"""

from __future__ import annotations

from typing import Final

from gass.ir.edit import replace_uses
from gass.ir.function import Block, Function
from gass.ir.generic import bit_width, type_of
from gass.isa.instruction import Instr
from gass.isa.operands import Operand, Reg
from gass.passes.analysis.dominators import Dominators
from gass.passes.analysis.uses import DefUse
from gass.passes.context import Context
from gass.passes.generic.addresses import base_and_offset
from gass.passes.generic.rewriter import HAVE_EFFECTS

Place = tuple[Operand, int, str]
"""A base, an offset and a type."""
Known = dict[str, dict[Place, Operand]]
"""By memory space, the value at each place."""

_SPACES: Final = ("global", "shared", "local", "generic")
_UNCHANGING: Final = "invariant"
_MAX_KNOWN_VALUES: Final = 128


def forward_loads(function: Function, context: Context) -> None:
    definitions, tree = function.analysis(DefUse).definitions, function.analysis(Dominators)
    predecessors = tree.predecessors
    at_end: dict[Block, Known] = {}
    replaced: dict[Reg, Operand] = {}
    for block in tree.order:
        inherited = at_end[predecessors[block][0]] if len(predecessors[block]) == 1 else {}
        known = at_end[block] = {space: dict(places) for space, places in inherited.items()}
        kept = []
        for instr in block.instrs:
            if instr.op in ("load", "store") and _is_plain(instr):
                base, offset = base_and_offset(instr.srcs[0], definitions)
                if values := _access(known, instr, base, offset):
                    replaced.update(zip(instr.written(), values))
                    continue
            elif instr.op in HAVE_EFFECTS:
                _note_other(known, instr)
            kept.append(instr)
        block.instrs = kept
    replace_uses(function, replaced)


def _is_plain(access: Instr) -> bool:
    return access.mods[0] in _SPACES and access.mods[1:] in ((), (_UNCHANGING,))


def _access(known: Known, instr: Instr, base: Operand, offset: int) -> list[Operand] | None:
    """Record a load or a store. Gives the values of a load that is not needed."""
    values = instr.defs or instr.srcs[1:]
    type_ = type_of(values[0])
    size = bit_width(type_) // 8
    places = [(base, offset + size * at, type_) for at in range(len(values))]
    here = known.setdefault(instr.mods[-1], {})
    if instr.op == "load" and all(place in here for place in places):
        return [here[place] for place in places]
    if instr.op == "store":
        end = offset + size * len(values)
        apart = {
            place: value
            for place, value in here.items()
            if place[0] == base
            and (place[1] >= end or place[1] + bit_width(place[2]) // 8 <= offset)
        }
        _forget(known, instr.mods[0])
        here = known[instr.mods[0]] = apart
    here.update(zip(places, values))
    while len(here) > _MAX_KNOWN_VALUES:
        del here[next(iter(here))]
    return None


def _note_other(known: Known, instr: Instr) -> None:
    """Narrow accesses are not tracked. Anything ordered may show another thread's writes."""
    if instr.op not in ("load", "store") or "volatile" in instr.mods or "relaxed" in instr.mods:
        _forget(known, "generic")
    elif instr.op == "store":
        _forget(known, instr.mods[0])


def _forget(known: Known, space: str) -> None:
    for name in _SPACES if space == "generic" else (space, "generic"):
        known.pop(name, None)
