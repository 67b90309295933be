"""What the parser makes of LLVM's text. Names keep their sigils: `%x`, `@f`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gass.frontend.llvm.layout import VOID, Type

Attributes = dict[str, Type | int | None]


class Value(NamedTuple):
    type: Type
    form: str | list[Value] | Statement
    """A name or a literal; the members of a constant; or a constant expression."""


@dataclass(slots=True, eq=False)
class Statement:
    """An instruction, or a constant expression."""

    opcode: str
    flags: list[str]
    """Its keywords: `nsw`, `volatile`, a comparison, an ordering, a quoted scope."""
    type: Type = VOID
    operands: Sequence[Value] = ()
    result: str = ""
    labels: Sequence[str] = ()
    """A branch's targets, a switch's (the default first), or a phi's predecessors."""
    subject: Type = VOID
    """The type that a `getelementptr` indexes, or that an `alloca` holds."""
    indices: Sequence[int] = ()
    align: int = 1
    """Of an access; for a call, of the least aligned argument that states one."""
    callee: str = ""
    pointer: Value | None = None
    """The callee, as a value."""
    attributes: Sequence[Attributes] = ()
    """Of each argument of a call."""
    asm: tuple[str, str] | None = None
    """The text and the constraints of inline assembly."""
    metadata: Mapping[str, str] | None = None


class Argument(NamedTuple):
    name: str
    type: Type
    attributes: Attributes


@dataclass(slots=True)
class Definition:
    name: str
    arguments: list[Argument]
    attributes: dict[str, str]
    """The quoted attributes, such as "nvvm.maxntid"."""
    blocks: dict[str, list[Statement]] = field(default_factory=dict)


class Global(NamedTuple):
    space: str
    type: Type
    align: int
    constant: bool
    initialiser: Value | None


def unescaped(quoted: str) -> bytes:
    """The bytes of a string such as `"a\\0A"`."""
    return re.sub(
        rb"\\(\\|[0-9A-Fa-f]{2})",
        lambda match: b"\\" if match[1] == b"\\" else bytes.fromhex(match[1].decode()),
        quoted[1:-1].encode(),
    )


def plain_name(name: str) -> str:
    """`@f` or `@"f"` as `f`."""
    return unescaped(name[1:]).decode(errors="replace") if name[1] == '"' else name[1:]
