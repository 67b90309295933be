"""Follow the IR's properties from pass to pass, and refuse an order that cannot work.

The answer depends only on the passes' contracts, never on a kernel. There are three rules:

- What a pass requires must hold. Canonical loops are the exception: the runner makes them on
  demand, and they last only through those of gass's passes that require them.
- A property that is not restorable is established once,
- and from then on no pass may invalidate it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from gass.errors import PipelineError
from gass.ir.properties import Property
from gass.manager.passes import Pass


@dataclass(frozen=True)
class Properties:
    """What is true of the IR at one place in a pipeline."""

    established_by: Mapping[Property, str] = field(default_factory=dict)
    invalidated_by: Mapping[Property, str] = field(default_factory=dict)

    def __contains__(self, wanted: object) -> bool:
        return wanted in self.established_by

    def __iter__(self) -> Iterator[Property]:
        return iter(self.established_by)

    def after(self, *steps: Pass) -> Properties:
        held, lost = dict(self.established_by), dict(self.invalidated_by)
        for step in steps:
            for invalid in step.invalidates:
                if held.pop(invalid, None):
                    lost[invalid] = step.name
            held.pop(Property.CANONICAL_LOOPS, None)
            if Property.CANONICAL_LOOPS in step.requires and not step.plugin:
                held[Property.CANONICAL_LOOPS] = step.name
            held |= dict.fromkeys(step.establishes, step.name)
        return Properties(held, lost)

    def check(self, steps: Iterable[Pass]) -> Properties:
        """What holds after `steps`, each of which must be able to run in its place."""
        now = self
        for step in steps:
            if problem := now.obstacle(step):
                raise PipelineError(f"the pass '{step.name}' {problem}")
            now = now.after(step)
        return now

    def obstacle(self, step: Pass) -> str | None:
        """Why `step` cannot run here, if it cannot."""
        settled = {each: by for each, by in self.established_by.items() if not each.restorable}
        if broken := [each for each in step.invalidates if each in settled]:
            earliest = next(by for each, by in settled.items() if each in broken)
            return (
                f"cannot run after '{settled[broken[0]]}': it invalidates {_explained(broken[0])}; "
                f"put it before '{earliest}'"
            )
        for each in step.establishes:
            if each in settled:
                return f"cannot run after '{settled[each]}': '{each}' is established only once"
        return self.shortfall(step.requires)

    def shortfall(self, required: Iterable[Property]) -> str | None:
        """The first of these that does not hold, and why."""
        for wanted in required:
            if wanted not in self and wanted is not Property.CANONICAL_LOOPS:
                culprit = self.invalidated_by.get(wanted)
                why = f"'{culprit}' has invalidated" if culprit else "no pass has established yet"
                return f"requires {_explained(wanted)}, which {why}"
        return None


def _explained(named: Property) -> str:
    return f"'{named}' ({named.meaning})"
