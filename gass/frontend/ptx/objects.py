"""Note which shared variable each access stays within, so that the scheduler can tell them apart.

PTX has only numbers for addresses. One is *based on* a variable if it is that variable's address,
plus or minus numbers that are based on nothing. Anything else that is made from an address is in
doubt. Bases flow forward, and each value changes at most twice.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Final

from gass.ir.function import Function, Module, Symbol
from gass.ir.generic import OPERATIONS
from gass.isa.attributes import OBJECT
from gass.isa.instruction import Instr
from gass.isa.operands import Operand

_IN_DOUBT: Final = ""
_KEEP_FIRST: Final = ("sub", "copy", "bitcast", "zext", "trunc", "to_generic", "from_generic")
_CHOICES: Final = {"phi": slice(1, None, 2), "select": slice(1, None)}


def note_shared_objects(function: Function, module: Module) -> None:
    bases: dict[Operand, str] = {}
    users: dict[Operand, list[Instr]] = defaultdict(list)
    for symbol in (s for instr in function.instrs() for s in instr.srcs if type(s) is Symbol):
        if (variable := module.variables.get(symbol.name)) and variable.space == "shared":
            # Every array of dynamic shared memory starts at the same address.
            bases[symbol] = "dynamic.shared" if variable.dynamic else symbol.name
    if len(set(bases.values())) < 2:
        return
    for instr in function.instrs():
        if instr.op == "phi" or (instr.op in OPERATIONS and OPERATIONS[instr.op].effect == "pure"):
            for source in instr.srcs if instr.op != "icmp" else ():
                users[source].append(instr)
    _spread(bases, users, list(bases))
    # So far, a choice has had the benefit of the doubt about sources that have no base.
    mixed = [
        instr.defs[0]
        for instr in function.instrs()
        if instr.op in _CHOICES and instr.defs[0] in bases
        if any(source not in bases for source in instr.srcs[_CHOICES[instr.op]])
    ]
    bases.update(dict.fromkeys(mixed, _IN_DOUBT))
    _spread(bases, users, mixed)
    for instr in function.instrs():
        if instr.op in ("load", "store", "atomic", "cas") and (base := bases.get(instr.srcs[0])):
            instr.set(OBJECT, base)


def _spread(
    bases: dict[Operand, str], users: dict[Operand, list[Instr]], changed: list[Operand]
) -> None:
    while changed:
        for instr in users.get(changed.pop(), ()):
            base = _base_of(instr, bases)
            for result in instr.defs:
                if bases.get(result) not in (base, _IN_DOUBT):
                    bases[result] = _IN_DOUBT if result in bases else base
                    changed.append(result)


def _base_of(instr: Instr, bases: dict[Operand, str]) -> str:
    found = [bases[source] for source in instr.srcs if source in bases]
    if instr.op in _CHOICES:
        return found[0] if len(set(found)) == 1 else _IN_DOUBT
    keeps = instr.op == "add" or (instr.op in _KEEP_FIRST and instr.srcs[0] in bases)
    return found[0] if keeps and len(found) == 1 else _IN_DOUBT
