"""What a pass is, and how a plug-in's function or object becomes one."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Final, Literal, TypeVar, get_args

from gass.errors import PipelineError
from gass.ir.properties import Property

State = Literal["llvm", "generic", "machine", "physical"]
STATES: Final[tuple[State, ...]] = get_args(State)

CONTROL_FLOW: Final = (
    Property.RECONVERGED,
    Property.SETMAXNREG_DELIMITED,
    Property.LANES_SERIALISED,
    Property.UNIFORM_REGISTERS,
    Property.DESCRIPTORS_PLACED,
    Property.BLOCKS_LAID_OUT,
)
"""What a machine pass invalidates if it changes blocks and edges, or moves code between them."""

_NAME: Final = re.compile(r"\w[\w.-]*")
_CLAUSES: Final = ("requires", "establishes", "invalidates")
_Definition = TypeVar("_Definition")
_Named = str | Property | Iterable[str | Property]


@dataclass(frozen=True, slots=True, repr=False)
class Pass:
    """One step of a pipeline."""

    name: str
    state: State
    """The state of the IR that it works on."""
    run: Callable[..., object]
    _: KW_ONLY
    level: int | None = None
    """The lowest optimisation level at which gass runs it. Correct code needs level 0."""
    job: str = ""
    becomes: State | None = None
    """The state that it leaves the IR in, if that is another."""
    requires: tuple[Property, ...] = ()
    establishes: tuple[Property, ...] = ()
    invalidates: tuple[Property, ...] = ()
    keeps_analyses: bool = False
    """Whether cached analyses are still right afterwards: it drops them itself when it edits."""
    whole_module: bool = False
    """Whether it looks beyond the function that it is given, as any plug-in's may."""
    plugin: str = ""
    """How a message names it, if it was put into the pipeline from outside."""
    replaces: str = ""
    """The pass of gass's own whose work it does."""

    def __repr__(self) -> str:
        return f"Pass(name={self.name!r}, state={self.state!r})"

    @property
    def contract(self) -> dict[str, tuple[Property, ...]]:
        return {clause: getattr(self, clause) for clause in _CLAUSES}

    @property
    def role(self) -> str:
        return self.replaces or self.name

    @property
    def leaves(self) -> State:
        return self.becomes or self.state


def works_on(
    state: State,
    name: str | None = None,
    *,
    requires: _Named = (),
    establishes: _Named = (),
    invalidates: _Named = (),
) -> Callable[[_Definition], _Definition]:
    """Declare a function, or a class with a `run` method, to be a pass over IR in `state`.

    The other keywords are its contract, and each names a property or several.
    """
    declared: dict[str, object] = {"state": _check_state(state), "name": name}
    declared |= zip(_CLAUSES, map(_properties, (requires, establishes, invalidates)))

    def declare(definition: _Definition) -> _Definition:
        for attribute, value in declared.items():
            if value:
                setattr(definition, attribute, value)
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
    state = _check_state(definition.state)
    requires, establishes, invalidates = (_properties(getattr(definition, c, ())) for c in _CLAUSES)
    if Property.CANONICAL_LOOPS in requires and state not in ("generic", "machine"):
        raise PipelineError(f"the pass '{name}' requires canonical loops, which {state} IR lacks")
    if Property.CANONICAL_LOOPS in requires and state == "machine":
        invalidates = _union(invalidates, CONTROL_FLOW)
    return Pass(
        name,
        state,
        run,
        requires=requires,
        establishes=establishes,
        invalidates=invalidates,
        whole_module=True,
        plugin=f"the plug-in pass '{name}'",
    )


def standing_in(new: Pass, old: Pass) -> Pass:
    """`new` in the role of `old`. It takes on that contract, besides its own."""
    return replace(
        new,
        becomes=old.becomes,
        replaces=old.role,
        requires=_union(old.requires, new.requires),
        establishes=_union(old.establishes, new.establishes),
        invalidates=_union(old.invalidates, new.invalidates),
    )


def _union(first: tuple[Property, ...], second: tuple[Property, ...]) -> tuple[Property, ...]:
    return tuple(dict.fromkeys(first + second))


def _properties(named: object) -> tuple[Property, ...]:
    known = {str(each): each for each in Property}
    names = named if isinstance(named, Iterable) and not isinstance(named, str) else [named]
    try:
        return tuple(known[str(name)] for name in names)
    except KeyError as error:
        raise PipelineError(f"there is no property {error}; there are {', '.join(known)}") from None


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
