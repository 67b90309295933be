"""What the parser makes of PTX. Names are already resolved to what their scope declares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from gass.frontend.ptx.lexer import Tokens
from gass.frontend.ptx.use import FloatLiteral

NOUNROLL: Final = "nounroll"
"""The instruction that stands for this pragma, at the top of a loop."""


@dataclass(slots=True, eq=False)
class Register:
    kind: str


@dataclass(slots=True, eq=False)
class Storage:
    """A variable, or a parameter."""

    name: str
    space: str
    size: int
    align: int
    external: bool = False
    data: bytearray | None = None
    pointers: list[tuple[int, Storage | str, int]] = field(default_factory=list)
    """(offset, the variable or function pointed to, addend)."""
    source: int = 0
    """The index of its file."""


@dataclass(slots=True, eq=False)
class Label:
    """A place in a body, or with `targets`, a table of places for `brx`."""

    targets: list[Term] = field(default_factory=list)


class Free(NamedTuple):
    """A name that no scope declares: a special register, a function, or a label further on."""

    name: str
    labels: list[dict[str, Label]]
    """The labels of each enclosing scope, innermost last. They fill up as parsing goes on."""


class Not(NamedTuple):
    predicate: Term


class Offset(NamedTuple):
    """`base + offset`; with `bracketed`, the memory there."""

    base: Term
    offset: int
    bracketed: bool
    coordinates: Sequence[Term] = ()
    """Of `[map, {x, y}]`."""


Term = Register | Storage | Free | Not | Offset | int | float | FloatLiteral | list["Term"] | None
"""An operand. A list is `{a, b}`, `a|b` or `(a, b)`; None is the sink, `_`."""


class Instruction(NamedTuple):
    name: str
    operands: list[Term]
    guard: Term
    token: int
    """Where it starts, for an error message."""
    line: int
    """What the last `.loc` said, or 0."""


@dataclass(slots=True, eq=False)
class Routine:
    """A kernel, a device function, or a piece of inline assembly."""

    name: str
    tokens: Tokens
    token: int = 0
    is_kernel: bool = False
    parameters: list[Register | Storage] = field(default_factory=list)
    results: list[Register | Storage] = field(default_factory=list)
    directives: dict[str, list[int]] = field(default_factory=dict)
    rolled: bool = False
    """Whether `.pragma "nounroll"` covers all its loops."""
    body: list[Instruction | Label] = field(default_factory=list)
