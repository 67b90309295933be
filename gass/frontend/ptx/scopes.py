"""What each name stands for, in the nested scopes of a PTX file."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from gass.frontend.ptx.syntax import Free, Label, Term

_NUMBERED = re.compile(r"(.*?)([0-9]+)")


@dataclass(slots=True)
class _Scope:
    names: dict[str, Term] = field(default_factory=dict)
    ranges: dict[str, tuple[int, Callable[[str], Term]]] = field(default_factory=dict)
    """For `%r<9>`, the count, and how to make each member when it is first named."""


class Scopes:
    def __init__(self, names: dict[str, Term]) -> None:
        self._scopes = [_Scope(names)]
        self._labels: list[dict[str, Label]] = [{}]

    def open(self) -> None:
        self._scopes.append(_Scope())
        self._labels = [*self._labels, {}]  # a new list: each `Free` keeps the one that it saw

    def close(self) -> None:
        self._scopes.pop()
        self._labels = self._labels[:-1]

    def declare(self, name: str, term: Term) -> Term:
        """Gives what the innermost scope now means by the name. An earlier meaning stays."""
        return term if name == "_" else self._scopes[-1].names.setdefault(name, term)

    def declare_range(self, prefix: str, count: int, make: Callable[[str], Term]) -> None:
        self._scopes[-1].ranges[prefix] = count, make

    def declare_label(self, name: str, label: Label) -> bool:
        """Whether the name was new. From here on, it hides an outer scope's register."""
        self._scopes[-1].names.setdefault(name, Free(name, self._labels))
        return self._labels[-1].setdefault(name, label) is label

    def lookup(self, name: str) -> Term:
        for scope in reversed(self._scopes):
            if name in scope.names:
                if type(found := scope.names[name]) is Free:  # a label: a nearer one may follow
                    break
                return found
            if scope.ranges and (numbered := _NUMBERED.fullmatch(name)):
                prefix, number = numbered[1], int(numbered[2])
                if prefix in scope.ranges and number < scope.ranges[prefix][0]:
                    member = f"{prefix}{number}"  # `%r01` is `%r1`
                    if member not in scope.names:
                        scope.names[member] = scope.ranges[prefix][1](member)
                    return scope.names[member]
        return None if name == "_" else Free(name, self._labels)
