"""What the parser makes of PTX. Names are already resolved to what their scope declares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from gass.frontend.ptx.lexer import Tokens
from gass.frontend.ptx.use import FloatLiteral
from gass.integers import ceil_div
from gass.ir.generic import bit_width

NOUNROLL: Final = "nounroll"
"""The instruction that stands for this pragma, at the top of a loop."""


@dataclass(slots=True, eq=False)
class Register:
    kind: str


class InitialAddress(NamedTuple):
    """An address among a variable's initial values."""

    offset: int
    pointee: Storage | str
    """A variable, or the name of a function."""
    addend: int
    generic: bool
    bytes: range
    """Which of its bytes stand there."""


@dataclass(slots=True, eq=False)
class Storage:
    """A variable, or a parameter."""

    name: str
    space: str
    kind: str
    size: int = 0
    """0 for an array whose size is left out."""
    align: int = 1
    linkage: str = ""
    managed: bool = False
    data: bytearray | None = None
    addresses: list[InitialAddress] = field(default_factory=list)
    source: int = 0
    """The index of its file."""
    exposed: bool = False
    """Whether its address is taken, or it has an index that is not constant."""

    @property
    def scalar_bytes(self) -> int:
        return ceil_div(bit_width(self.kind), 8)


@dataclass(slots=True, eq=False)
class Label:
    """A place in a body; or a table of places for `brx`; or a prototype for `call`."""

    targets: list[Term] = field(default_factory=list)
    prototype: Routine | None = None


class Free(NamedTuple):
    """A name that no scope declares: a special register, a function, or a label further on."""

    name: str
    labels: list[dict[str, Label]]
    """The labels of each enclosing scope, innermost last. They fill up as parsing goes on."""

    def label(self) -> Label | None:
        for scope in reversed(self.labels):
            if self.name in scope:
                return scope[self.name]
        return None


class Not(NamedTuple):
    predicate: Term


class Offset(NamedTuple):
    """`base + offset`; with `bracketed`, the memory there."""

    base: Term
    offset: int
    bracketed: bool = False
    coordinates: Sequence[Term] = ()
    """Of `[map, {x, y}]`."""
    is_element: bool = False
    """Whether it was written `base[...]`, which is memory in a load or a store."""
    subscript: Term = None
    """The register of `base[r + 1]`, which counts scalars."""


Term = Register | Storage | Free | Not | Offset | int | float | FloatLiteral | list["Term"] | None
"""An operand. A list is `{a, b}`, `a|b` or `(a, b)`; None is the sink, `_`."""


class Position(NamedTuple):
    file: int
    """An index, to which a `.file` gives a name, perhaps further on."""
    line: int
    column: int


@dataclass(slots=True, eq=False)
class Instruction:
    name: str
    operands: list[Term]
    guard: Term
    token: int
    """Where it starts, for an error message."""
    positions: tuple[Position, ...]
    """What the last `.loc` said, and then the calls through which that code was inlined."""


@dataclass(slots=True, eq=False)
class Routine:
    """A kernel, a device function, or a piece of inline assembly."""

    name: str
    tokens: Tokens
    token: int = 0
    is_kernel: bool = False
    parameters: list[Term] = field(default_factory=list)
    results: list[Term] = field(default_factory=list)
    directives: dict[str, list[int]] = field(default_factory=dict)
    rolled: bool = False
    """Whether `.pragma "nounroll"` covers all its loops."""
    body: list[Instruction | Label] = field(default_factory=list)
    files: dict[int, str] = field(default_factory=dict)
    """The names that its source's `.file` directives give."""

    def unsized(self) -> Storage | None:
        """The last parameter, if it is an array that takes any number of bytes, or is left out."""
        last = self.parameters[-1] if self.parameters else None
        return last if isinstance(last, Storage) and not last.size else None


@dataclass(slots=True)
class Unit:
    """One source file."""

    definitions: dict[str, Routine | Storage] = field(default_factory=dict)
    linkages: dict[str, str] = field(default_factory=dict)
    held_functions: list[str] = field(default_factory=list)
    """The names in initial values that are not those of variables."""
    architectures: list[tuple[str, int, int]] = field(default_factory=list)
    """What `.target` names: each with its number, and its token."""
