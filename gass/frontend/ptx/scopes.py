"""What each name stands for, in the nested scopes of a PTX file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from string import digits

from gass.frontend.ptx.syntax import Free, Label, Term


@dataclass(slots=True)
class _Scope:
    names: dict[str, Term] = field(default_factory=dict)
    ranges: dict[str, tuple[int, Callable[[str], Term]]] = field(default_factory=dict)
    """For `%r<9>`, the count, and how to make each member when it is first named."""


class Scopes:
    def __init__(self, names: dict[str, Term]) -> None:
        self._scopes = [_Scope(names)]
        self._labels: list[dict[str, Label]] = [{}]
        self.resolved: dict[str, Term] = {}
        """The names that `lookup` has found, until a declaration or a scope's end changes one."""

    def open(self) -> None:
        self._scopes.append(_Scope())
        self._labels = [*self._labels, {}]  # a new list: each `Free` keeps the one that it saw

    def close(self) -> None:
        scope = self._scopes.pop()
        if scope.ranges:
            self.resolved.clear()
        for name in scope.names:
            self.resolved.pop(name, None)
        self._labels = self._labels[:-1]

    def declare(self, name: str, term: Term) -> Term:
        """Gives what the innermost scope now means by the name. An earlier meaning stays."""
        self.resolved.pop(name, None)
        return term if name == "_" else self._scopes[-1].names.setdefault(name, term)

    def declare_range(self, prefix: str, count: int, make: Callable[[str], Term]) -> None:
        self.resolved.clear()
        self._scopes[-1].ranges[prefix] = count, make

    def declare_label(self, name: str, label: Label) -> bool:
        """Whether the name was new. From here on, it hides an outer scope's register."""
        self.declare(name, Free(name, self._labels))
        return self._labels[-1].setdefault(name, label) is label

    def lookup(self, name: str) -> Term:
        if name in self.resolved:
            return self.resolved[name]
        prefix = name.rstrip(digits)
        for scope in reversed(self._scopes):
            member = name
            if name not in scope.names:
                if prefix == name or prefix not in scope.ranges:
                    continue
                number, (count, make) = int(name[len(prefix) :]), scope.ranges[prefix]
                if number >= count:
                    continue
                member = f"{prefix}{number}"  # `%r01` is `%r1`
                if member not in scope.names:
                    scope.names[member] = make(member)
            if type(found := scope.names[member]) is Free:  # a label: a nearer one may follow
                break
            self.resolved[name] = found
            return found
        return None if name == "_" else Free(name, self._labels)
