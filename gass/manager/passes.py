"""What a pass is, and how a plug-in's function or object becomes one."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final, Literal, TypeVar, get_args

from gass.errors import PipelineError

State = Literal["llvm", "generic", "machine", "physical"]
STATES: Final[tuple[State, ...]] = get_args(State)

_NAME: Final = re.compile(r"\w[\w.-]*")
_Definition = TypeVar("_Definition")


@dataclass(frozen=True, slots=True)
class Pass:
    """One step of a pipeline."""

    name: str
    state: State
    """The state of the IR that it works on."""
    run: Callable[..., object] = field(repr=False)
    becomes: State | None = field(default=None, repr=False)
    """The state that it leaves the IR in, if that is another."""
    plugin: str = field(default="", repr=False)
    """How a message names it, if it was put into the pipeline from outside."""
    replaces: str = field(default="", repr=False)
    """The pass of gass's own whose work it does."""
    canonical_loops: bool = field(default=False, repr=False)
    """Whether it takes loops in canonical, loop-closed form, and leaves them so."""

    @property
    def role(self) -> str:
        return self.replaces or self.name

    @property
    def leaves(self) -> State:
        return self.becomes or self.state


def works_on(state: State, name: str | None = None) -> Callable[[_Definition], _Definition]:
    """Declare a function, or a class with a `run` method, to be a pass over IR in `state`."""
    _check_state(state)

    def declare(definition: _Definition) -> _Definition:
        definition.state = state  # type: ignore[attr-defined]
        if name is not None:
            definition.name = name  # type: ignore[attr-defined]
        return definition

    return declare


def adopt(definition: object, name: str | None = None) -> Pass:
    """The pass that a function, a class or an object declares."""
    name = name or name_of(definition)
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise PipelineError(f"{name!r} cannot name a pass: use letters, digits, '-', '_' and '.'")
    if isinstance(definition, type):
        try:
            definition = definition()
        except TypeError as error:
            raise PipelineError(f"give an instance of the pass '{name}': {error}") from error
    run = getattr(definition, "run", definition)
    if not callable(run):
        raise PipelineError(f"a pass is a function, or has a `run` method: {definition!r} is not")
    if not hasattr(definition, "state"):
        raise PipelineError(
            f"the pass '{name}' declares no state: decorate it with @gass.plugin.works_on(...)"
        )
    return Pass(
        name,
        _check_state(definition.state),
        run,
        plugin=f"the plug-in pass '{name}'",
        canonical_loops=isinstance(definition, Pass) and definition.canonical_loops,
    )


def name_of(definition: object) -> str:
    """Its own `name`, or else `count-loads` for `count_loads` or `CountLoads`."""
    spelled = getattr(definition, "__name__", type(definition).__name__).strip("_<>")
    hyphenated = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_+", "-", spelled).lower()
    return getattr(definition, "name", None) or hyphenated


def _check_state(state: object) -> State:
    for known in STATES:
        if state == known:
            return known
    raise PipelineError(f"a pass works on one of the states {', '.join(STATES)}; not {state!r}")
