"""The `Pipeline`, through which a plug-in changes the list of passes in `gass.manager.standard`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Final

from gass.errors import PipelineError
from gass.manager.contracts import Properties
from gass.manager.llvm import optimise_llvm, translate_llvm
from gass.manager.loading import load_plugin
from gass.manager.passes import STATES, Pass, adopt, name_of, standing_in
from gass.manager.program import Program
from gass.manager.standard import ALTERNATIVES, ENCODABLE, PASSES, REQUIRED
from gass.passes.schedule.schedule import Strategy, schedule

OPT_LEVELS: Final = (0, 1, 2, 3)


class Pipeline:
    """The passes of one optimisation level, to be listed or changed by name.

    A pass that does not run, at this level or since it was removed, keeps its place. So a plug-in
    can say `before="schedule"` at any level.
    """

    def __init__(self, opt: int = 2) -> None:
        if opt not in OPT_LEVELS:
            raise PipelineError(f"the optimisation level must be 0, 1, 2 or 3, not {opt!r}")
        self._places = list(PASSES)
        self._idle = {step.name for step in PASSES if (step.level or 0) > opt}

    def __iter__(self) -> Iterator[Pass]:
        return iter([step for step in self._places if step.name not in self._idle])

    def __repr__(self) -> str:
        return f"<Pipeline: {', '.join(self.names())}>"

    def names(self) -> list[str]:
        return [step.name for step in self]

    def insert(
        self,
        new: object,
        *,
        before: str | None = None,
        after: str | None = None,
        name: str | None = None,
    ) -> None:
        """Put a pass before or after another. With a `name` of its own, one can go in twice."""
        if (before is None) == (after is None):
            raise PipelineError("say where the pass goes, with either before= or after=")
        step, side = self._adopt(new, name), "before" if after is None else "after"
        at = self._find(before if after is None else after)
        neighbour = self._places[at]
        state = neighbour.state if after is None else neighbour.leaves
        self._check_place(step, state, f"{side} '{neighbour.name}'")
        self._put(step, at + (after is not None), 0)

    def replace(self, name: str, new: object) -> None:
        """Let a pass do another's work. It must leave the IR in the state that the other would."""
        at = self._find(name)
        old = self._places[at]
        step = _alternative(new, old) if isinstance(new, str) else self._adopt(new, None)
        if old.run is translate_llvm:
            raise PipelineError(f"'{old.name}' cannot be replaced: give gass.compile MIR instead")
        self._check_place(step, old.state, f"at '{old.name}'")
        if isinstance(new, Pass) and not set(old.establishes) <= set(new.establishes):
            raise PipelineError(f"'{new.name}' does not establish what '{old.name}' does")
        self._put(standing_in(step, old), at, 1)

    def remove(self, name: str) -> Pass:
        """Take a pass out, and give it back, for `insert` to put elsewhere."""
        step = self._places[self._find(name)]
        if step.role in REQUIRED:
            raise PipelineError(f"correct code needs '{name}': it can be replaced, but not removed")
        self._idle.add(step.name)
        return step

    def schedule_with(self, strategy: Strategy) -> None:
        """Keep the pass `schedule`, but let `strategy` order each region."""
        if not callable(strategy):
            raise PipelineError(f"a strategy is a function of a region, which {strategy!r} is not")
        run = partial(schedule, strategy=strategy)
        blamed = f"the scheduling strategy '{name_of(strategy)}'"
        step = Pass("schedule", "machine", run, whole_module=True, plugin=blamed)
        at = self._find("schedule")
        self._put(standing_in(step, self._places[at]), at, 1)

    def load(self, plugin: str | os.PathLike[str]) -> None:
        """Call `register(self)` of a Python file, or of the installed plug-in of this name."""
        load_plugin(plugin, self)

    def _find(self, name: object) -> int:
        """A pass's place. A replacement also answers to the name of what it replaced."""
        names = [step.name for step in self._places]
        for known in (names, [step.role for step in self._places]):
            if name in known:
                return known.index(name)
        raise unknown_pass(str(name), names, "in the pipeline")

    def _adopt(self, new: object, name: str | None) -> Pass:
        step = adopt(new, name)
        if isinstance(new, Pass) and (new.becomes or new.run is optimise_llvm):
            raise PipelineError(f"'{new.name}' runs once, in its own place")
        return step

    def _check_place(self, step: Pass, state: str, where: str) -> None:
        if step.state != state:
            fitting = [other.name for other in self if other.state == step.state]
            raise PipelineError(
                f"the pass '{step.name}' works on {step.state} IR, but {where} the IR is {state}; "
                f"it is {step.state} from '{fitting[0]}' to '{fitting[-1]}'"
            )

    def _put(self, step: Pass, at: int, replacing: int) -> None:
        before, after = self._places[:at], self._places[at + replacing :]
        if step.name not in self._idle and any(step.name == s.name for s in before + after):
            raise PipelineError(f"there is already a pass '{step.name}': give another name")
        running = [other for other in before if other.name not in self._idle]
        Properties().after(*running).check([step])  # later passes are checked at each compile
        places = [*before, step, *after]
        self._places = [other for other in places if other is step or other.name != step.name]
        self._idle.discard(step.name)


def _alternative(name: str, old: Pass) -> Pass:
    fitting = [step.name for step in ALTERNATIVES.values() if step.role == old.role]
    if name not in fitting:
        raise unknown_pass(name, fitting, f"that can replace '{old.name}'")
    return ALTERNATIVES[name]


def unknown_pass(name: str, known: Sequence[str], where: str) -> PipelineError:
    from difflib import get_close_matches

    close = get_close_matches(name, known, 1)
    hint = f"did you mean '{close[0]}'? " if close else ""
    return PipelineError(f"no pass '{name}' {where}; {hint}`gass opt --list` shows the passes")


def passes_named(pipeline: Pipeline, names: Sequence[str]) -> list[Pass]:
    return [ALTERNATIVES.get(name) or pipeline._places[pipeline._find(name)] for name in names]


def passes_to_come(pipeline: Pipeline, program: Program, only: Sequence[str] = ()) -> list[Pass]:
    """What is left to run: all after the furthest pass so far, and any required one before it.

    With `only`, these take the place of the optional passes. Together they must lead to a cubin.
    """
    done, places = set(program.module.history.passes), pipeline._places
    furthest = max((at for at, step in enumerate(places) if step.role in done), default=-1)
    behind = {step.name for step in places[: furthest + 1] if step.role not in REQUIRED}

    def is_undone(step: Pass) -> bool:
        lost = (each for each in step.establishes if each not in program.properties)
        return step.role in REQUIRED and any(each.restorable for each in lost)

    steps = [
        step
        for step in (_among_required(pipeline, only) if only else pipeline)
        if STATES.index(step.state) >= STATES.index(program.state)
        and step.name not in behind
        and (step.role not in done or is_undone(step))
    ]
    if problem := program.check(steps).shortfall(ENCODABLE):
        raise PipelineError(f"encoding {problem}")
    return steps


def _among_required(pipeline: Pipeline, names: Sequence[str]) -> list[Pass]:
    """The named passes in their order, each after the required ones that normally precede it."""
    steps: list[Pass] = []
    pending = [step for step in pipeline if step.role in REQUIRED]
    for step in passes_named(pipeline, names):
        while pending and pipeline._find(pending[0].name) <= pipeline._find(step.role):
            required = pending.pop(0)
            steps.append(step if step.role == required.role else required)
        if steps[-1:] != [step] or step.role not in REQUIRED:
            steps.append(step)
    return steps + pending
