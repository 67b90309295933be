"""Spill uniform values to ordinary registers, when their own file is too small for them.

The values to spill are those with the fewest uses for their length. Each is spilled everywhere: it
is copied out where it is defined, unless it is a constant, and comes back just before each user
that cannot read an ordinary register. Reloading on edges, as `spill_plan` does, would not do: where
only part of the warp may be running, a uniform value lasts only until the lanes next switch paths.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Final

from gass.ir.function import UNDEF, Block, Function
from gass.isa.constraints import PARTIAL_WARP_WRITE
from gass.isa.instruction import Instr
from gass.isa.operands import PT, RZ, UPT, URZ, Const, Imm, Operand, Reg, with_regs
from gass.passes.analysis.remat import copy_sources
from gass.passes.regalloc.prepare import insert_after_definitions
from gass.passes.regalloc.ranges import Ranges
from gass.passes.regalloc.requirements import Requirements

_ORDINARY_FILE: Final = {"UR": "R", "UP": "P"}
_ORDINARY_ZERO: Final[dict[Operand, Operand]] = {URZ: RZ, UPT: PT}


def uniform_excess(ranges: Ranges, file: str, capacity: int) -> list[int]:
    """At each point, by how many values the file overflows. It is negative where there is room."""
    pressure, requirements = [*ranges.pressure(file)], ranges.requirements
    partial = {value for value in requirements.partial_warp_values() if value.kind == file}
    if partial:
        lasting = ranges.pressure(file, without=partial)
        lost = max(everything - kept for everything, kept in zip(pressure, lasting))
        for point in ranges.switch_points():
            pressure[point] = lasting[point] + lost
    return [live - capacity for live in pressure]


def spill_uniform(function: Function, ranges: Ranges, file: str, excess: list[int]) -> None:
    """Spill until no point has an excess, or nothing is left there to spill."""
    partial = ranges.requirements.partial_warp_values()
    costs: Counter[Reg] = Counter()
    for block in function.blocks:
        for instr in block.instrs:
            values = (reg for reg in (*instr.written(), *instr.read()) if reg.kind == file)
            for value in values:
                costs[value] += ranges.frequencies[block]  # type: ignore[assignment]

    def spans(group: list[Reg]) -> list[tuple[int, int]]:
        return [span for value in group for span in ranges.spans[value]]

    def weight(group: list[Reg]) -> float:
        return sum(costs[value] for value in group) / sum(e - s for s, e in spans(group))

    victims: list[Reg] = []
    groups = (group for group in _groups(function, file) if partial.isdisjoint(group))
    for group in sorted(groups, key=weight):
        if any(max(excess[start:end]) > 0 for start, end in spans(group)):
            victims += group
            for start, end in spans(group):
                excess[start:end] = [over - 1 for over in excess[start:end]]
    _Rewriter(function, ranges, file, victims).run()


def _groups(function: Function, file: str) -> Iterator[list[Reg]]:
    """The values that are spilled together: a wide result, and those that phis connect."""
    group_of: dict[Reg, list[Reg]] = {}
    for instr in function.instrs():
        together = [instr.written() + instr.read()] if instr.op == "phi" else []
        for regs in together or (result.regs for result in instr.defs):
            values = [reg for reg in regs if reg.virtual and reg.kind == file]
            groups = {id(g): g for g in (group_of.setdefault(v, [v]) for v in values)}.values()
            largest = max(groups, key=len, default=[])
            for group in (group for group in groups if group is not largest):
                largest += group
                group_of |= dict.fromkeys(group, largest)
    return iter({id(group): group for group in group_of.values()}.values())


class _Rewriter:
    def __init__(self, function: Function, ranges: Ranges, file: str, victims: list[Reg]) -> None:
        self.function = function
        self.codec = ranges.codec
        self.requirements: Requirements = ranges.requirements
        self.file = file
        definitions = function.definitions()
        self.constants: dict[Reg, Operand] = {}
        self.ordinary: dict[Reg, Reg] = {}
        """Where each of the other victims is kept."""
        for value in victims:
            source = copy_sources(definitions[value]).get(value)
            if isinstance(source, Imm | Const) or source is UNDEF:
                self.constants[value] = source
            else:
                self.ordinary[value] = function.new_reg(_ORDINARY_FILE[file])
        self.backing: dict[Reg, Operand] = {**self.constants, **self.ordinary}

    def run(self) -> None:
        stores = {value: [Instr("copy", (), [to], [value])] for value, to in self.ordinary.items()}
        for block in self.function.blocks:
            self._rewrite(block)
            insert_after_definitions(block, stores)

    def _rewrite(self, block: Block) -> None:
        instrs, block.instrs = block.instrs, []
        for instr in instrs:
            results = instr.written()
            if results and all(value in self.constants for value in results):
                continue
            if instr.op == "phi":
                self._rewrite_phi(instr)
            elif not self.backing.keys().isdisjoint(instr.read()) and not self._fold(instr):
                self._reload(instr, block.instrs)
            block.instrs.append(instr)

    def _rewrite_phi(self, phi: Instr) -> None:
        phi.srcs = [self.backing.get(s, s) if type(s) is Reg else s for s in phi.srcs]
        if phi.defs[0] in self.ordinary:
            phi.rename_defs(self.ordinary)
            phi.srcs = [_ORDINARY_ZERO.get(source, source) for source in phi.srcs]

    def _fold(self, user: Instr) -> bool:
        """Let the user read the ordinary registers instead, if it has a form for that."""
        if user in self.requirements.of or not self.constants.keys().isdisjoint(user.read()):
            return False
        trial = user.copy()
        trial.rename_uses(self.ordinary)
        if trial.keep != user.keep or (user.opcode.is_machine and not self.codec.accepts(trial)):
            return False
        user.rename_uses(self.ordinary)
        return True

    def _reload(self, user: Instr, code: list[Instr]) -> None:
        """A user that is not known to be run by the whole warp gets whole operands anew."""
        is_whole = self.requirements.shows_whole_warp(user)

        def reloaded(value: Reg) -> Reg:
            if is_whole and value not in self.backing:
                return value
            fresh = self.function.new_reg(self.file)
            code.append(Instr("copy", (), [fresh], [self.backing.get(value, value)]))
            if not is_whole:
                self.requirements.of[code[-1]] = PARTIAL_WARP_WRITE
            return fresh

        def renamed(operand: Operand) -> Operand:
            if self.backing.keys().isdisjoint(operand.regs):
                return operand
            return with_regs(operand, map(reloaded, operand.regs))

        user.srcs, user.keep = [*map(renamed, user.srcs)], [*map(renamed, user.keep)]
        user.guard = user.guard and renamed(user.guard)
