"""Restate the instructions' constraints (`gass.isa.constraints`) as facts about values.

A clobber becomes a dead result that is precoloured, so that pressure, spilling and assignment see
it like any other value. An operand in a fixed register becomes a precoloured copy, which lives only
next to its instruction. Both are undone, or cost nothing, once registers are assigned.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from gass.ir.function import Block, Function
from gass.isa.constraints import Constraints
from gass.isa.instruction import Instr
from gass.isa.operands import Operand, Reg
from gass.passes.regalloc.files import UNIFORM_FILES


class Requirements:
    def __init__(self, function: Function, constraints: Mapping[Instr, Constraints]) -> None:
        self.function = function
        self.of = dict(constraints)
        self.precoloured: dict[Reg, int] = {}
        self.hints: dict[Reg, int] = {}
        """The register in which a value would need no move to or from a precoloured one."""
        self._result_counts: dict[Instr, int] = {}

    def add_clobbers(self, is_usable: Callable[[Block, Reg], bool], all_of_them: bool) -> None:
        """Unless `all_of_them`, an instruction that ends the kernel gets none."""
        if not any(constraints.clobbers for constraints in self.of.values()):
            return
        for block in self.function.blocks:
            for instr in block.instrs:
                constraints = self.of.get(instr)
                if constraints and constraints.clobbers:
                    if constraints.ends_kernel and not all_of_them:
                        continue
                    results = zip(instr.defs, constraints.fixed_results)
                    taken = {reg for result, reg in results if result.regs[0].virtual}
                    clobbers = (r for r in constraints.clobbers if r not in taken)
                    dead = [self._precoloured(reg) for reg in clobbers if is_usable(block, reg)]
                    self._result_counts[instr] = len(instr.defs)
                    instr.defs = [*instr.defs, *dead]

    def remove_clobbers(self) -> None:
        for instr, count in self._result_counts.items():
            instr.defs = instr.defs[:count]

    def isolate_fixed_operands(self) -> bool:
        """This comes after spilling, which would rename them. Tells whether there are any."""
        fixed = {i: c for i, c in self.of.items() if c.fixed_sources or c.fixed_results}
        for block in self.function.blocks if fixed else ():
            instrs, block.instrs = block.instrs, []
            for instr in instrs:
                block.instrs += self._isolated(instr, fixed[instr]) if instr in fixed else (instr,)
        return bool(fixed)

    def _isolated(self, instr: Instr, constraints: Constraints) -> list[Instr]:
        before, after, results = [], [], [*instr.defs]
        for source, reg in zip(instr.srcs, constraints.fixed_sources):
            before.append(Instr("copy", (), [self._precoloured(reg, source)], [source]))
        for at, reg in enumerate(constraints.fixed_results):
            if (result := results[at]).regs[0].virtual:
                results[at] = self._precoloured(reg, result)
                after.append(Instr("copy", (), [result], [results[at]]))
        instr.defs, instr.srcs = results, [copy.defs[0] for copy in before]
        return [*before, instr, *after]

    def _precoloured(self, reg: Reg, partner: Operand | None = None) -> Reg:
        value = self.function.new_reg(reg.kind)
        self.precoloured[value] = reg.index
        if type(partner) is Reg and partner.virtual and partner.kind == reg.kind:
            self.hints[partner] = reg.index
        return value

    def lowest_registers(self) -> dict[Reg, int]:
        """The register below which each value in flight should not lie."""
        return {
            value: constraints.preferred_lowest
            for instr, constraints in self.of.items()
            for value in constraints.in_flight_values(instr)
        }

    def registers_named(self) -> int:
        """How many ordinary registers there must be, for each value to have the one it asks for."""
        fixed = (
            reg.index for c in self.of.values() for reg in (*c.fixed_sources, *c.fixed_results)
        )
        clobbered = (index for value, index in self.precoloured.items() if value.kind == "R")
        return max((*fixed, *clobbered), default=-1) + 1

    def partial_warp_values(self) -> set[Reg]:
        """The uniform values that part of a warp may write. None outlives a switch of paths."""
        writers = (instr for instr, constraints in self.of.items() if constraints.partial_warp)
        return {reg for instr in writers for reg in instr.written() if reg.kind in UNIFORM_FILES}

    def shows_whole_warp(self, instr: Instr) -> bool:
        """Whether it defines a uniform value for good, which only the whole warp may do."""
        for reg in instr.written():
            if reg.kind in UNIFORM_FILES:
                return not (instr in self.of and self.of[instr].partial_warp)
        return False

    def may_write_uniform(self, block: Block) -> bool:
        """Anywhere else, a write might destroy a value that lanes on another path still need."""
        return any(map(self.shows_whole_warp, block.instrs))
