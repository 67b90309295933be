"""Give each TMA instruction its operands in uniform registers: see `gass.isa.tma`.

Each word is copied to a uniform value just ahead of the instruction, and the lanes vote on its
guard. Any lanes may be running there, so the copies have the attribute `PARTIAL_WARP`. A word that
the last such instruction had in the same place is not copied again.
"""

from __future__ import annotations

from gass.ir.function import Block, Function
from gass.isa import tma
from gass.isa.attributes import ELECTED, PARTIAL_WARP
from gass.isa.constraints import may_switch_paths
from gass.isa.instruction import Instr
from gass.isa.moves import machine_move
from gass.isa.operands import Const, Imm, Operand, Reg, with_regs
from gass.passes.analysis.remat import copy_sources
from gass.passes.analysis.uses import DefUse
from gass.passes.context import Context
from gass.passes.dead_code import remove_dead_code


def place_tma_operands(function: Function, context: Context) -> None:
    if not context.target.has_tma:
        return
    if blocks := [block for block in function.blocks if any(map(tma.is_tma, block.instrs))]:
        placer = _Placer(function, context)
        for block in blocks:
            placer.rewrite(block)
        function.invalidate()
        remove_dead_code(function)


class _Placer:
    def __init__(self, function: Function, context: Context) -> None:
        self.function = function
        self.target = context.target
        self.definitions = function.analysis(DefUse).definitions
        self.code: list[Instr] = []
        self.latest: dict[object, tuple[Operand, Operand | None, Reg]] = {}
        """For each place among the operands: what was last copied, under which guard, and where."""

    def rewrite(self, block: Block) -> None:
        self.code = []
        for instr in block.instrs:
            if tma.is_tma(instr):
                self._place(instr)
            elif may_switch_paths(instr):
                self.latest = {}
            self.code.append(instr)
        block.instrs = self.code

    def _place(self, instr: Instr) -> None:
        lanes = instr.guard if instr.guard and instr.guard.regs[0].kind == "P" else None
        if lanes and instr.has(ELECTED):
            instr.guard = None
        elif lanes:
            instr.guard = self._copy("guard", "UP", lanes, None, instr)
        for at, operand in reversed([*enumerate(instr.srcs)]):
            regs = operand.regs
            if regs and not _is_zero_base(instr, at):
                places = ((at, word, len(regs)) for word in range(len(regs)))
                words = map(self._constant_or_self, regs)
                copies = [self._copy(p, "UR", word, lanes, instr) for p, word in zip(places, words)]
                instr.srcs[at] = with_regs(operand, copies)

    def _constant_or_self(self, value: Reg) -> Operand:
        """A constant is made again, since moving it from an ordinary register is slow."""
        word: Operand | None = Imm(0) if value.fixed else value
        while type(word) is Reg and word.virtual:
            word = copy_sources(self.definitions[word]).get(word)
        if type(word) is Reg and word.fixed:
            return Imm(0)
        return word if isinstance(word, Imm | Const) else value

    def _copy(
        self, place: object, file: str, source: Operand, lanes: Operand | None, user: Instr
    ) -> Reg:
        """`lanes` holds in the lanes whose ordinary registers count."""
        guard = lanes if type(source) is Reg and source.kind == "R" else None
        if self.latest.get(place, ())[:2] != (source, guard):
            value = self.function.new_reg(file)
            move = machine_move(value, source, self.target)
            assert move is not None
            move.guard, move.notes = guard, PARTIAL_WARP.add(user.notes)
            self.code.append(move)
            self.latest[place] = source, guard, value
        return self.latest[place][2]


def _is_zero_base(instr: Instr, at: int) -> bool:
    """An address is RZ, then its uniform registers, then an offset."""
    return at + 2 < len(instr.srcs) and type(instr.srcs[at + 2]) is Imm
