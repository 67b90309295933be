"""PTX's registers as variables of `gass.ir.ssa`, and the control flow between their uses."""

from __future__ import annotations

from functools import partial

from gass.frontend.emitter import Emitter
from gass.frontend.ptx.syntax import Register
from gass.frontend.undefined import is_undefined, undefined
from gass.ir.cfg import reverse_postorder
from gass.ir.function import UNDEF, Block
from gass.ir.ssa import SourceBlock, SSAConstruction
from gass.isa.instruction import Instr
from gass.isa.operands import Operand

PtxBlock = SourceBlock[Register]


class Registers:
    def __init__(self, emitter: Emitter) -> None:
        self._e = emitter
        self._first_block = len(emitter.function.blocks)
        self.current = PtxBlock(emitter.block)
        self._blocks = [self.current]
        convert = partial(_cast_at_end, emitter)
        self._ssa = SSAConstruction(emitter.function, self.current, undefined, convert)

    def read(self, register: Register) -> Operand:
        return self.current.values.get(register) or self._ssa.read(register, self.current)

    def write(self, register: Register, value: Operand) -> None:
        """`value` may have any type of the register's width, and keeps it within the block."""
        self.current.values[register] = value

    def new_block(self) -> PtxBlock:
        return PtxBlock(self._e.function.new_block())

    def enter(self, block: PtxBlock) -> None:
        self._blocks.append(block)
        self.current = block
        self._e.start(block.first)

    def leave(self, name: str, *operands: Operand | PtxBlock) -> None:
        """End the current block with a terminator."""
        for target in dict.fromkeys(x for x in operands if isinstance(x, SourceBlock)):
            target.predecessors.append((self.current, self._e.block))
        self._e.effect(name, *(x.first if isinstance(x, SourceBlock) else x for x in operands))

    def finish(self, results: list[Operand]) -> list[Operand]:
        """Place the phis. `results` are values that were read, for the caller to go on using."""
        if len(self._blocks) == 1:
            return results
        self._forget_dead_edges()
        phis, values = self._ssa.finish(self._blocks)
        for value, phi in phis.items():
            phi.block.first.instrs.insert(0, Instr("phi", defs=[value], srcs=phi.operands()))
        replacements: dict[Operand, Operand] = dict(values.items())
        replaced = replacements.keys()
        for block in self._e.function.blocks[self._first_block :]:
            for instr in block.instrs:
                if not replaced.isdisjoint(instr.srcs):
                    instr.srcs = [replacements.get(source, source) for source in instr.srcs]
                if instr.op == "phi":
                    instr.srcs = [UNDEF if is_undefined(x) else x for x in instr.srcs]
        return [replacements.get(result, result) for result in results]

    def _forget_dead_edges(self) -> None:
        reached = set(reverse_postorder(self._blocks[0].first, Block.successors))
        for block in self._blocks:
            block.predecessors = [edge for edge in block.predecessors if edge[1] in reached]


def _cast_at_end(e: Emitter, value: Operand, kind: str, last: Block) -> Operand:
    resumed, e.block, terminator = e.block, last, last.instrs.pop()
    value = e.bitcast(value, kind)
    last.instrs.append(terminator)
    e.block = resumed
    return value
