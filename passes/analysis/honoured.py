"""The check that lowering drops no modifier of a generic instruction in silence.

A rule honours a modifier by asking for it, by name (`"sat" in mods`, `choice`) or by position
(`mods[0]`), or by passing it on to an instruction that it emits. Iterating is not asking. Any other
modifier is an error, unless it is a hint.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any, Final

from gass.errors import CompileError
from gass.isa.instruction import Instr

HINTS: Final = frozenset(
    {"nsw", "nuw", "disjoint", "nneg", "any", "contract", "invariant"}
    | {"likely", "unlikely", "uniform", "ca", "prefetch64", "prefetch128", "prefetch256"}
)
"""Facts and permissions. Code that makes no use of them is still right."""
_DEFAULTS: Final = {"atomic": {"relaxed"}, "cas": {"relaxed"}}
_NAMED_BY_FIRST: Final = frozenset({"load", "store", "icmp", "fcmp"})
"""Their first modifier, the space or the relation, is part of the name: no rule does without it."""


class Watched(tuple[str, ...]):
    """An instruction's modifiers while a rule lowers it, which note what the rule asks for."""

    unread: set[str]

    def __contains__(self, mod: Any) -> bool:
        self.unread.discard(mod)
        return super().__contains__(mod)

    def __getitem__(self, at: Any) -> Any:
        found = super().__getitem__(at)
        self.unread.difference_update(found if isinstance(at, slice) else (found,))
        return found


def watch(instr: Instr) -> bool:
    """Call this before a rule sees `instr`. If it says so, call `require_honoured` afterwards."""
    if not instr.mods or not (unread := _to_be_read(instr.op, instr.mods)):
        return False
    instr.mods = mods = Watched(instr.mods)
    mods.unread = set(unread)
    return True


@cache
def _to_be_read(op: str, mods: tuple[str, ...]) -> frozenset[str]:
    optional = frozenset(mods[1:] if op in _NAMED_BY_FIRST else mods)
    return optional - HINTS - _DEFAULTS.get(op, set())


def require_honoured(instr: Instr, emitted: Iterable[Instr]) -> None:
    if not isinstance(mods := instr.mods, Watched):
        return
    instr.mods = tuple(iter(mods))
    if mods.unread:
        passed_on = {mod.lower() for new in emitted for mod in new.mods}
        if dropped := mods.unread - passed_on:
            types = ", ".join(dict.fromkeys(_types(instr)))
            raise CompileError(f"'.{min(dropped)}' is not supported in `{instr.name}` on {types}")


def _types(instr: Instr) -> list[str]:
    return [x.kind for x in (*instr.srcs, *instr.defs) if hasattr(x, "kind")] or ["this target"]
