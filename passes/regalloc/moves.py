"""Turn parallel copies between physical places into machine instructions.

A place is a register of any file, or a spill slot. Moves go in waves: those whose destination no
other move still has to read. What is left then is cycles, which exclusive-or swaps undo without
needing a free register. Within a wave, neighbouring loads, stores and zeros become one wide
instruction.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Final

from gass.errors import InternalError
from gass.ir.function import UNDEF
from gass.isa.instruction import Instr
from gass.isa.moves import exclusive_or, machine_move
from gass.isa.operands import (
    RZ,
    STACK_POINTER,
    URZ,
    Const,
    Imm,
    Name,
    Operand,
    Reg,
    physical,
    ref,
)
from gass.isa.target import Target
from gass.passes.regalloc.files import MEMORY, WORD_BYTES, OutOfRegisters

ParallelCopy = dict[Reg, Operand]
"""The source of each destination."""

_WIDTH_MODS: Final = {1: (), 2: ("64",), 4: ("128",)}
_BORROWED: Final = physical("R", 0)


class Mover:
    def __init__(self, target: Target, spills_at: int | None, slots: int) -> None:
        self.target = target
        self.spills_at = spills_at
        """The offset in the frame of the first spill slot; None without a stack pointer."""
        self.slots = slots
        """How many spill slots the code uses, which grows if a move needs one of its own."""
        self._first_scratch = slots

    def sequence(self, copy: ParallelCopy) -> list[Instr]:
        pending = {to: src for to, src in copy.items() if src is not to and src is not UNDEF}
        readers = Counter(pending.values())
        wave = [to for to in pending if not readers[to]]
        code: list[Instr] = []
        while pending:
            if not wave:
                wave = self._break_cycle(pending, code)
            moves = {to: pending.pop(to) for to in wave}
            code += self._independent(dict(moves))
            wave = []
            for source in moves.values():
                readers[source] -= 1
                if not readers[source] and type(source) is Reg and source in pending:
                    wave.append(source)
        return code

    def _break_cycle(self, pending: ParallelCopy, code: list[Instr]) -> list[Reg]:
        """Perform one whole cycle by swaps, or open it. The result is the next wave."""
        cycle = [next(iter(pending))]
        while (source := pending[cycle[-1]].regs[0]) is not cycle[0]:
            cycle.append(source)
        if all(place.kind == cycle[0].kind != MEMORY for place in cycle):
            for one, other in pairwise(cycle):
                swap = (one, other), (other, one), (one, other)
                code += [exclusive_or(to, source, self.target) for to, source in swap]
            for place in cycle:
                del pending[place]
            return []
        at = next((at for at, place in enumerate(cycle) if place.kind == "R"), 0)
        pending[cycle[at - 1]] = parked = self._scratch(0)
        code += self._move(parked, cycle[at])
        return [cycle[at]]

    def _scratch(self, number: int) -> Reg:
        if self.spills_at is None:
            raise OutOfRegisters(MEMORY)
        self.slots = max(self.slots, self._first_scratch + number + 1)
        return physical(MEMORY, self._first_scratch + number)

    def _independent(self, moves: ParallelCopy) -> Iterator[Instr]:
        for to in sorted(moves, key=lambda place: (place.kind, place.index)):
            if to not in moves:
                continue
            wide = self._wide_move(to, moves, 4) or self._wide_move(to, moves, 2)
            yield from [wide] if wide else self._move(to, moves[to])

    def _wide_move(self, first: Reg, moves: ParallelCopy, width: int) -> Instr | None:
        """One instruction for the moves to `width` places from `first` on, which it removes."""
        places = [physical(first.kind, first.index + at) for at in range(width)]
        if first.index % width or not all(place in moves for place in places):
            return None
        sources = [RZ if moves[place] == Imm(0) else moves[place] for place in places]
        source, move = sources[0], None
        if first.kind == "R" and sources == [RZ, RZ]:
            move = Instr("CS2R", (), [ref(places)], [Name("SRZ")])
        elif isinstance(source, Const):
            halves = [source, Const(source.bank, source.offset + WORD_BYTES)]
            if first.kind == "R" and sources == halves and source.offset % 8 == 0:
                slow = not self.target.alu_reads_constants
                move = Instr("LDC", ("64",), [ref(places)], [source, RZ]) if slow else None
        elif type(source) is Reg and source.index % width == 0:
            regs = [physical(source.kind, source.index + at) for at in range(width)]
            if sources == regs and {first.kind, source.kind} == {"R", MEMORY}:
                move = self._transfer(places, regs)
        for place in places if move else ():
            del moves[place]
        return move

    def _transfer(self, to: list[Reg], source: list[Reg]) -> Instr:
        assert self.spills_at is not None
        slot = to[0] if to[0].kind == MEMORY else source[0]
        address = [STACK_POINTER, URZ, Imm(self.spills_at + WORD_BYTES * slot.index)]
        if to[0] is slot:
            return Instr("STL", _WIDTH_MODS[len(to)], [], [*address, ref(source)])
        return Instr("LDL", _WIDTH_MODS[len(to)], [ref(to)], address)

    def _move(self, to: Reg, source: Operand) -> list[Instr]:
        if to.kind == MEMORY and source == Imm(0):
            source = RZ
        files = {to.kind, source.regs[0].kind if source.regs else ""}
        if files == {"R", MEMORY}:
            return [self._transfer([to], [source.regs[0]])]
        if MEMORY in files:
            # Memory is reached only through a general register, so one is set aside for a moment.
            saved = self._scratch(1)
            steps = (saved, _BORROWED), (_BORROWED, source), (to, _BORROWED), (_BORROWED, saved)
            return [instr for step in steps for instr in self._move(*step)]
        if move := machine_move(to, source, self.target):
            return [move]
        raise InternalError(f"no instruction copies {source} to {to}")
