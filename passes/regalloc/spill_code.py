"""Carry out a spill plan, and stay in SSA.

A value gets a second name in a slower file: spill slots for general registers, general registers
for predicates. Stores and reloads are plain copies between the two, and every reload defines a new
value. Where paths with different names meet, a phi joins them. A phi whose source is in the other
file is itself a store or a reload, on that edge.

A value is stored once, at its definition, unless storing it where it is evicted runs less often.
"""

from __future__ import annotations

from collections.abc import Callable

from gass.ir.edit import replace_uses
from gass.ir.function import Block, Function, incoming, phi_sources
from gass.isa.instruction import Instr
from gass.isa.operands import Operand, Reg, ref
from gass.passes.regalloc.files import MEMORY
from gass.passes.regalloc.prepare import insert_after_definitions
from gass.passes.regalloc.spill_plan import SpillPlan

_Names = dict[Reg, Reg]


class SpillCode:
    def __init__(self, function: Function, plan: SpillPlan, backing_file: str) -> None:
        self.function = function
        self.plan = plan
        self.backing_file = backing_file
        self.predecessors = plan.loops.dominators.predecessors
        self.stored_once = {v: function.new_reg(backing_file) for v in self._best_stored_once()}
        self.held_names: dict[Block, _Names] = {}
        """At the end of each block. A value that is not listed goes by its own name."""
        self.stored_names: dict[Block, _Names] = {}
        self.slot_tuples: dict[Reg, tuple[Reg, ...]] = {}
        self.phis: list[Instr] = []
        """Their sources still have their original names."""
        self.joins: list[Instr] = []

    def insert(self) -> None:
        reloaded = {v for p in self.plan.blocks.values() for vs in p.reloads.values() for v in vs}
        for block, plan in self.plan.blocks.items():
            for predecessor in self.predecessors[block]:
                held = self.plan.blocks[predecessor].held_out
                live = self.plan.ranges.liveness.live_in[block]
                reloaded.update(v for v in plan.held_in if v in live and v not in held)
        for block in self.plan.blocks:
            self._rewrite(block, reloaded)
        for phi in self.phis:
            wants_slot = phi.defs[0].regs[0].kind != self.plan.file
            sources = incoming(phi).items()
            phi.srcs = phi_sources({p: self._at_end(p, v, wants_slot) for p, v in sources})
        self._remove_trivial_joins()
        _remove_dead_copies(self.function, self.plan.remat.__contains__)

    def _best_stored_once(self) -> list[Reg]:
        ranges = self.plan.ranges
        cost: dict[Reg, float] = {}
        for block, plan in self.plan.blocks.items():
            stores = [(v, ranges.frequencies[block]) for vs in plan.stores.values() for v in vs]
            for predecessor in self.predecessors[block]:
                done = self.plan.blocks[predecessor].stored_out
                late = (v for v in plan.stored_in if v in ranges.liveness.live_in[block])
                frequency = ranges.edge_frequency(predecessor, block)
                stores += [(value, frequency) for value in late if value not in done]
            for value, frequency in stores:
                cost[value] = cost.get(value, 0) + frequency
        return [
            value
            for block, plan in self.plan.blocks.items()
            for instr in block.instrs
            for value in instr.written()
            if cost.get(value, 0) >= ranges.frequencies[block]
            or (instr.op == "phi" and value in plan.stored_in)
        ]

    def _rewrite(self, block: Block, reloaded: set[Reg]) -> None:
        plan = self.plan.blocks[block]
        live = self.plan.ranges.liveness.live_in[block]
        phis = block.phis()
        body = block.instrs[len(phis) :]
        for phi in phis:
            if (result := phi.defs[0].regs[0]) in plan.stored_in:
                phi.defs = [self.stored_once[result]]
        self.phis += phis
        instrs = phis
        held = {
            value: self._at_top(block, value, self.plan.file, instrs)
            for value in plan.held_in
            if value in reloaded and value in live
        }
        stored = {
            value: self._at_top(block, value, self.backing_file, instrs)
            for value in plan.stored_in
            if value not in self.stored_once
        }
        for at, instr in enumerate(body):
            for value in plan.stores.get(at, ()):
                if value not in self.stored_once:
                    stored[value] = self.function.new_reg(self.backing_file)
                    instrs.append(Instr("copy", (), [stored[value]], [held.get(value, value)]))
            if at in plan.reloads:
                instrs += self._reloads(instr, plan.reloads[at], held, stored)
            if held:
                instr.rename_uses(held)
            instrs.append(instr)
        block.instrs = instrs
        self.held_names[block], self.stored_names[block] = held, stored
        insert_after_definitions(block, self._first_stores(instrs))

    def _at_top(self, block: Block, value: Reg, file: str, phis: list[Instr]) -> Reg:
        """The value's name in `file`: the one on which all predecessors agree, or a new phi."""
        predecessors = self.predecessors[block]
        if all(predecessor in self.held_names for predecessor in predecessors):
            name, *others = (self._at_end(p, value, file != self.plan.file) for p in predecessors)
            agreed = all(other is name for other in others)
            if agreed and type(name) is Reg and name.virtual and name.kind == file:
                return name
        name = self.function.new_reg(file)
        phis.append(Instr("phi", (), [name], phi_sources(dict.fromkeys(predecessors, value))))
        self.phis.append(phis[-1])
        self.joins.append(phis[-1])
        return name

    def _at_end(self, block: Block, value: Operand, wants_slot: bool) -> Operand:
        if type(value) is not Reg or not value.virtual or value.kind != self.plan.file:
            return value
        plan = self.plan.blocks[block]
        if value in plan.held_out and not (wants_slot and value in plan.stored_out):
            return self.held_names[block].get(value, value)
        return self._backing(value, self.stored_names[block])

    def _backing(self, value: Reg, stored: _Names) -> Operand:
        return self.plan.remat.get(value) or self.stored_once.get(value) or stored[value]

    def _reloads(self, user: Instr, values: list[Reg], held: _Names, stored: _Names) -> list[Instr]:
        sources = {value: self._backing(value, stored) for value in values}
        held |= {value: self.function.new_reg(value.kind) for value in values}
        copies = []
        for operand in user.srcs:
            slots = tuple(reg for value in operand.regs for reg in sources.get(value, value).regs)
            if len(slots) == len(operand.regs) and self._may_be_tuple(slots):
                copies.append(
                    Instr("copy", (), [ref(map(held.__getitem__, operand.regs))], [ref(slots)])
                )
                for value in operand.regs:
                    del sources[value]
        return copies + [Instr("copy", (), [held[v]], [source]) for v, source in sources.items()]

    def _first_stores(self, instrs: list[Instr]) -> dict[Reg, list[Instr]]:
        stores: dict[Reg, list[Instr]] = {}
        for result in (result for instr in instrs for result in instr.defs):
            slots = {v: self.stored_once[v] for v in result.regs if v in self.stored_once}
            if len(slots) == len(result.regs) and self._may_be_tuple(tuple(slots.values())):
                stores[result.regs[0]] = [Instr("copy", (), [ref(slots.values())], [ref(slots)])]
            else:
                stores |= {v: [Instr("copy", (), [slot], [v])] for v, slot in slots.items()}
        return stores

    def _may_be_tuple(self, slots: tuple[Reg, ...]) -> bool:
        """Whether one instruction can move these slots. Each slot may belong to only one tuple."""
        if len(slots) not in (2, 4) or len(set(slots)) < len(slots):
            return False
        if any(s.kind != MEMORY or self.slot_tuples.get(s, slots) != slots for s in slots):
            return False
        self.slot_tuples |= dict.fromkeys(slots, slots)
        return True

    def _remove_trivial_joins(self) -> None:
        """Drop the new phis that turn out to join one name with itself."""
        same: dict[Reg, Operand] = {}

        def final(name: Operand) -> Operand:
            while type(name) is Reg and name in same:
                name = same[name]
            return name

        known = -1
        while known < len(same):
            known = len(same)
            for phi in self.joins:
                result = phi.defs[0].regs[0]
                if result not in same:
                    name, *others = {final(source) for source in phi.srcs[1::2]} - {result}
                    if not others and type(name) is Reg and name.kind == result.kind:
                        same |= {result: name} if name.virtual else {}
        replace_uses(self.function, same)


def _remove_dead_copies(function: Function, is_rematerialised: Callable[[Reg], bool]) -> None:
    """Drop the phis, copies and constants that no real instruction depends on any more."""
    optional: dict[Reg, Instr] = {}
    pending: list[Instr] = []
    for instr in function.instrs():
        results = instr.written()
        if instr.op in ("phi", "copy") or (results and all(map(is_rematerialised, results))):
            optional |= dict.fromkeys(results, instr)
        else:
            pending.append(instr)
    needed = set(pending)
    while pending:
        for value in pending.pop().read():
            if (definition := optional.get(value)) and definition not in needed:
                needed.add(definition)
                pending.append(definition)
    for block in function.blocks:
        block.instrs = [instr for instr in block.instrs if instr in needed]
