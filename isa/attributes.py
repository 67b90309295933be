"""Attributes: the facts about an instruction that do not change its encoding.

Each is declared here once, with its key, its type and its meaning. An instruction keeps them in
`notes`, a mapping that is shared and never edited, where a plug-in may add keys of its own.

    instr.has(VOLATILE)      instr.get(ALIGN) or 1      instr.mark(ROLLED)      instr.set(ALIGN, 16)
    builder.emit("load.global", address, to="i32", notes=ALIGN.add(builder.notes, 4))
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Final, Generic, NamedTuple, TypeVar

Notes = Mapping[str, int | str]
NO_NOTES: Final[Notes] = MappingProxyType({})

Value = TypeVar("Value", bound=int | str)


class ValueType(NamedTuple):
    name: str
    admits: Callable[[object], bool]


_FLAG: Final = ValueType("a flag", lambda value: isinstance(value, int))
_NUMBER: Final = ValueType("a number", lambda value: isinstance(value, int) and value >= 0)
_POWER_OF_TWO: Final = ValueType(
    "a power of two", lambda value: isinstance(value, int) and value > 0 and value.bit_count() == 1
)
_STRING: Final = ValueType("a string", lambda value: isinstance(value, str))
_IDENTIFIER: Final = ValueType("a string or a number", lambda value: isinstance(value, int | str))

ATTRIBUTES: Final[dict[str, Declaration]] = {}
"""Every attribute, by its key."""


class Declaration:
    def __init__(self, key: str, type_: ValueType, meaning: str) -> None:
        self.key = key
        self.type = type_
        self.meaning = meaning
        ATTRIBUTES[key] = self

    def remove(self, notes: Notes) -> Notes:
        return {key: value for key, value in notes.items() if key != self.key}

    def __repr__(self) -> str:
        return self.key


class Flag(Declaration):
    """An attribute that is present or absent."""

    def __init__(self, key: str, meaning: str) -> None:
        super().__init__(key, _FLAG, meaning)

    def add(self, notes: Notes) -> Notes:
        return {**notes, self.key: 1}


class Attribute(Declaration, Generic[Value]):
    """An attribute with a value."""

    def get(self, notes: Notes) -> Value | None:
        return notes.get(self.key)  # type: ignore[return-value]

    def add(self, notes: Notes, value: Value) -> Notes:
        return {**notes, self.key: value}


def attribute_error(key: object, value: object) -> str | None:
    """What is wrong with one note. The value of an undeclared key is its owner's business."""
    if not isinstance(key, str):
        return f"the key of a note must be a string, not {key!r}"
    declared = ATTRIBUTES.get(key)
    if declared is None or declared.type.admits(value):
        return None
    return f"the attribute '{key}' must be {declared.type.name}"


# The source location, which `gass.isa.location` reads and writes as a whole.

LINE: Final = Attribute[int](
    "line",
    _NUMBER,
    "The source line. For inlined code, that of the outermost call.",
)
COLUMN: Final = Attribute[int]("source_column", _NUMBER, "The column in that line.")
FILE: Final = Attribute[str]("source_file", _STRING, "The file that has that line.")
INLINED_FROM: Final = Attribute[str](
    "inlined_from",
    _STRING,
    "Where the code is in the functions inlined there, innermost first: `b.h:3:9 @ a.h:12:5`.",
)

# What the front ends know.

ALIGN: Final = Attribute[int]("align", _POWER_OF_TWO, "The alignment of an access, in bytes.")
OBJECT: Final = Attribute[int | str](
    "object",
    _IDENTIFIER,
    "What the access stays within. Accesses to different objects never overlap.",
)
BANK: Final = Attribute[int]("bank", _NUMBER, "The bank of a generic constant load.")
VOLATILE: Final = Flag(
    "volatile", "The machine instruction keeps its order among others with effects."
)
ROLLED: Final = Flag("rolled", "On a loop's last branch: do not unroll.")
ALIGNED: Final = Flag(
    "aligned", "PTX's `.aligned`: all the lanes of a warp run this same collective instruction."
)

# What one pass decides for a later one.

MUST_COMPLETE: Final = Flag(
    "must_complete",
    "A fence relies on this atomic's result arriving, so it may not become a reduction.",
)
WATERFALL: Final = Flag(
    "waterfall",
    "Several lanes may reach it at once, but must run it one by one: a waterfall loop.",
)
ELECTED: Final = Flag("elected", "Its guard holds in exactly one of the active lanes.")
TRAMPOLINE: Final = Attribute[int | str](
    "trampoline",
    _IDENTIFIER,
    "The convergence trampoline in which this collective, with its sync, may meet others.",
)
AFTER_WGMMA_WAIT: Final = Flag(
    "after_wgmma_wait", "It reads the results of a wgmma, and so stays below the wait before it."
)
SCHEDULING_BARRIER: Final = Flag(
    "scheduling_barrier", "Floating-point arithmetic may not cross it."
)
STREAMED: Final = Flag(
    "streamed", "It is one of a long sequence of instructions that keep an in-order pipe full."
)
PARTIAL_WARP: Final = Flag(
    "partial_warp", "It writes a uniform register although only some lanes may be running."
)
RETURN_OFFSET: Final = Flag(
    "return_offset", "It adds the distance from the LEPC before it to the end of the call."
)

# What the analyses claim, for the simulator to assert. Present only while checking is on.

CONVERGED: Final = Flag("converged", "All lanes of a warp that have not exited run it together.")
UNIFORM_GUARD: Final = Flag("uniform_guard", "Its guard is the same in all active lanes.")
UNIFORM_DEFS: Final = Attribute[int](
    "uniform_defs", _NUMBER, "A mask of the results that are the same in all active lanes."
)
UNIFORM_SRCS: Final = Attribute[int](
    "uniform_srcs", _NUMBER, "A mask of the sources that are the same in all active lanes."
)

# What the assembler and the interpreter keep on their own copies of the code.

STATEMENT: Final = Attribute[int](
    "statement", _NUMBER, "In the assembler, the index of the statement that it was read from."
)
UNORDERED: Final = Flag("unordered", "In the interpreter, its lanes may run it in any order.")
