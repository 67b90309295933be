"""Where each value is defined and used."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from operator import attrgetter

from gass.ir.function import Block, Function
from gass.isa.instruction import Instr
from gass.isa.operands import PT, RZ, UPT, URZ, Reg


def count_uses(function: Function) -> Counter[Reg]:
    """As `Instr.read` would count, but with no Python code run for each operand."""
    instrs = list(function.instrs())
    operands = list(chain.from_iterable(map(attrgetter("srcs"), instrs)))
    operands += [x for i in instrs if i.guard is not None for x in (i.guard, *i.keep)]
    counts = Counter(chain.from_iterable(map(attrgetter("regs"), operands)))
    for zero in (RZ, PT, URZ, UPT):
        del counts[zero]
    return counts


class DefUse:
    """Def-use chains, in SSA. Each table is built when it is first read, so read it before editing.

    `function.analysis(DefUse)` shares them between passes.
    """

    def __init__(self, function: Function) -> None:
        self._function = function
        self._definitions: dict[Reg, Instr] | None = None
        self._users: dict[Reg, list[Instr]] | None = None
        self._counts: Counter[Reg] | None = None
        self._blocks: dict[Instr, Block] | None = None

    @property
    def definitions(self) -> Mapping[Reg, Instr]:
        if self._definitions is None:
            self._definitions = self._function.definitions()
        return self._definitions

    @property
    def users(self) -> Mapping[Reg, Sequence[Instr]]:
        """The instructions that read each value, in the order of the code, once for each use.

        A value that nothing reads is absent.
        """
        if self._users is None:
            users: dict[Reg, list[Instr]] = {}
            for instr in self._function.instrs():
                for reg in instr.read():
                    if reg in users:
                        users[reg].append(instr)
                    else:
                        users[reg] = [instr]
            self._users = users
        return self._users

    @property
    def counts(self) -> Counter[Reg]:
        """How often each value is read."""
        if self._counts is None:
            self._counts = count_uses(self._function)
        return self._counts

    @property
    def blocks(self) -> Mapping[Instr, Block]:
        """The block that holds each instruction."""
        if self._blocks is None:
            self._blocks = {i: block for block in self._function.blocks for i in block.instrs}
        return self._blocks
