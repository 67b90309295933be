"""A random kernel is a tree. Each node is a template of LLVM text, with holes for its children.

In a template, "; " separates lines, and:

    %a to %h        the value of a child, computed just before the first line that names it;
                    alone on a line, a child that is a statement
    %1, %.label     the node's own values and labels
    %v.NAME         the address of one of the kernel's variables
    opaque T %1     a copy that LLVM cannot see through, though gass can

An expression's last line has no name, and is its value; or it is "=" and a value.

Whatever keeps an operation defined, such as the mask on an index, is inside its template. So a tree
stays well defined when a child is replaced by any other value, which is all that the reducer needs.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final

from tools.fuzz.types import Type

THREADS: Final = 128
BLOCK_THREADS: Final = 64
REGION: Final = 64
"""The bytes that a thread has to itself in each writable space."""
WORDS: Final = REGION // 4
ROW: Final = 512
"""A thread's bytes in `%out`: its region, then its results. One more row is for all to share."""


class IllFormedError(Exception):
    """The program is at fault, not gass."""


@dataclass(eq=False, slots=True)
class Node:
    code: str
    """Empty for a sequence of statements."""
    children: list[Node] = field(default_factory=list)
    type: Type | None = None
    """None for a statement or a pointer."""
    on_cpu: str | None = None
    """The oracle's template, where it differs."""
    removable: bool = True
    """Whether the program stays well defined if one of its children takes its place."""

    def lines(self) -> Iterator[str]:
        """Of a node whose children are all statements."""
        for line in self.code.split("; ") if self.code else map(hole, range(len(self.children))):
            if len(line) == 2 and line[0] == "%":
                yield from self.children[ord(line[1]) - ord("a")].lines()
            else:
                yield line


def hole(at: int) -> str:
    return f"%{chr(ord('a') + at)}"


def needed(definitions: dict[str, str], text: str) -> list[str]:
    """The names that the text uses, and those that their definitions do, which come before them."""
    used = set(re.findall(r"[%\w]+", text))
    for name, code in reversed(definitions.items()):
        if name in used:
            used.update(re.findall(r"[%\w]+", code))
    return [name for name in definitions if name in used]


def sequence(*statements: Node) -> Node:
    return Node("", list(statements))


def literal(type_: Type, raw: int) -> Node:
    return Node(f"={type_.literal(raw)}", type=type_)


@dataclass
class Program:
    seed: int
    body: Node
    variables: dict[str, Type]
    """Each starts as zero."""
    restrict: bool
    """Whether the buffers are `noalias`. If not, `%alias` is a second way into `%out`."""
    max_registers: int | None
    block: int = BLOCK_THREADS
    """The threads in a block. Kernels for a warpgroup have all of them in one."""
    threads: int = THREADS

    @property
    def name(self) -> str:
        return f"k{self.seed}"
