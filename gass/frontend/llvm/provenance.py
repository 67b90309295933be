"""Finds the one argument, variable or `alloca` that each pointer is derived from, if there is one.

Roots flow forward through address arithmetic, casts, selects and phis. A pointer that two roots
reach has none, so each changes at most twice.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Final

from gass.frontend.llvm.syntax import Definition, Statement, Value

_DERIVING: Final = frozenset({"getelementptr", "addrspacecast", "bitcast", "phi", "select"})
_UNKNOWN: Final = ""


def base_name(pointer: Value) -> str:
    """The name that a pointer operand is, or that its constant expression starts from."""
    form = pointer.form
    while isinstance(form, Statement) and form.opcode in _DERIVING:
        form = form.operands[0].form
    return form if isinstance(form, str) else _UNKNOWN


def pointer_roots(definition: Definition) -> dict[str, str]:
    """The root of each derived pointer: a name that is not itself derived, or "" if in doubt."""
    users: dict[str, list[str]] = defaultdict(list)
    derived = set()
    for statements in definition.blocks.values():
        for statement in statements:
            if statement.type.space and statement.opcode in _DERIVING:
                derived.add(statement.result)
                for operand in statement.operands:
                    if operand.type.space:
                        users[base_name(operand)].append(statement.result)
    roots: dict[str, str] = {}
    pending = [(name, name) for name in users if name not in derived and name != "poison"]
    while pending:
        name, root = pending.pop()
        for user in users.get(name, ()):
            merged = root if roots.get(user, root) == root else _UNKNOWN
            if roots.get(user) != merged:
                roots[user] = merged
                pending.append((user, merged))
    return roots
