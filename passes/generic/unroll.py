"""Unroll small loops that load from global memory, so that several loads are in flight at once.

Each extra copy of the body runs only if the loop would have got that far:

    body(i);  if (more(i)) body(i + 1);  if (more(i) && more(i + 1)) body(i + 2);  ...

The counters and the tests are computed regardless, so no copy waits for the one before, and
if-conversion then turns the rest into guarded instructions. There is no remainder loop, and lanes
with different trip counts stay together.
"""

from __future__ import annotations

from typing import Final

from gass.ir.builder import Builder
from gass.ir.function import Block, Function, incoming, phi_sources
from gass.ir.generic import OPERATIONS
from gass.isa.attributes import OBJECT, ROLLED
from gass.isa.instruction import Instr
from gass.isa.operands import Operand, Reg
from gass.passes.analysis.loops import Loops
from gass.passes.analysis.uses import DefUse
from gass.passes.context import Context
from gass.passes.generic.rewriter import can_speculate
from gass.passes.generic.simplify import simplify
from gass.passes.loop_form import canonicalise_loops

_MAX_LOADS_IN_FLIGHT: Final = 16
_FREE: Final = frozenset({"sext", "zext", "trunc", "bitcast", "shl", "pack", "unpack", "fneg"})
"""Operations that selection nearly always folds into others."""
_MAX_INSTRS_PER_LOAD: Final = 20
"""A loop with more work than this for each load is not waiting for memory."""
_MAX_UNROLLED_INSTRS: Final = 160
_MIN_FREQUENCY: Final = 0.5
"""A loop that is expected to run less often than this is on a slow path."""


def unroll_loops(function: Function, context: Context) -> None:
    loops, plans = function.analysis(Loops), {}
    for loop in reversed(loops.loops):
        block = loop.header
        if (
            block is loop.latch
            and block.terminator.op == "branch"
            and (copies := _copies(block)) > 1
        ):
            counters = _counters(block, function.analysis(DefUse))
            if block.terminator.srcs[0] in counters:
                plans[block] = counters, copies
    if plans:
        frequencies = loops.frequencies()
        plans = {
            block: plan for block, plan in plans.items() if frequencies[block] >= _MIN_FREQUENCY
        }
    if not plans:
        return
    for block, (counters, copies) in plans.items():
        _Unroller(function, block, counters).unroll(copies)
    function.invalidate()
    simplify(function, context)
    canonicalise_loops(function)


def _copies(loop: Block) -> int:
    body = loop.instrs[len(loop.phis()) : -1]
    loads = [i for i in body if i.op == "load" and i.mods[0] in ("global", "generic")]
    size = sum(instr.op not in _FREE for instr in body)
    if loop.terminator.has(ROLLED) or size > _MAX_INSTRS_PER_LOAD * len(loads):
        return 1
    if any(OPERATIONS[instr.op].effect == "convergent" or instr.op == "fence" for instr in body):
        return 1
    writes = [instr for instr in body if instr.op in ("store", "atomic", "cas")]
    if not loads or not all(_can_start_early(load, writes) for load in loads):
        return 1
    most = min(_MAX_LOADS_IN_FLIGHT // len(loads), _MAX_UNROLLED_INSTRS // size)
    return next(copies for copies in (4, 2, 1) if copies <= max(most, 1))


def _can_start_early(load: Instr, writes: list[Instr]) -> bool:
    """Whether the next copy's load need not wait for this copy's writes."""
    if "volatile" in load.mods or "relaxed" in load.mods:
        return False

    def apart(write: Instr) -> bool:
        objects = {write.get(OBJECT), load.get(OBJECT)}
        spaces = {write.mods[0], load.mods[0]}
        return len(objects - {None}) == 2 or len(spaces - {"generic"}) == 2

    return "invariant" in load.mods or all(map(apart, writes))


def _counters(loop: Block, chains: DefUse) -> set[Operand]:
    """The loop's values that may be computed for a trip that never comes."""
    inside = set(loop.instrs)
    counters: set[Operand] = {result for instr in loop.instrs for result in instr.defs}
    pending = [instr for instr in loop.instrs if instr.op != "phi" and not can_speculate(instr)]
    while pending:
        for result in pending.pop().written():
            if result in counters:
                counters.remove(result)
                pending += [user for user in chains.users.get(result, ()) if user in inside]
    return counters


class _Unroller:
    def __init__(self, function: Function, loop: Block, counters: set[Operand]) -> None:
        self.function, self.loop, self.counters = function, loop, counters
        (self.after,) = (block for block in loop.successors() if block is not loop)
        self.phis = loop.phis()
        self.body = loop.instrs[len(self.phis) : -1]
        self.branch = loop.instrs.pop()
        self.builder = Builder(function, loop)
        self.names: dict[Reg, Operand] = {}
        """Each value of the loop, in the latest copy."""
        defined = {reg for instr in loop.instrs for reg in instr.written()}
        carried = [incoming(phi)[loop] for phi in self.phis if phi.defs[0] not in counters]
        escaping = [incoming(phi)[loop] for phi in self.after.phis()]
        self.latest: dict[Reg, Operand] = {
            reg: reg for value in (*carried, *escaping) for reg in value.regs if reg in defined
        }
        """The values that later code needs, as of the last copy that really ran."""

    def unroll(self, copies: int) -> None:
        b = self.builder
        going = self._continues()
        for _ in range(copies - 1):
            self.names = {phi.written()[0]: self._next_value(phi) for phi in self.phis}
            self._copy(counters=True)
            merged = b.if_then(going, self._copy_the_rest, list(self.latest.values()))
            self.latest = dict(zip(self.latest, merged))
            going = b.emit("and", going, self._continues())

        b.branch(going, self.loop, self.after)
        for phi in self.phis:
            values = incoming(phi) | {b.block: self._next_value(phi)}
            del values[self.loop]
            phi.srcs = phi_sources(values)
        for phi in self.after.phis():
            phi.srcs = [b.block, _renamed(incoming(phi)[self.loop], self.latest)]

    def _continues(self) -> Operand:
        test = _renamed(self.branch.srcs[0], self.names)
        return test if self.branch.srcs[1] is self.loop else self.builder.not_(test)

    def _next_value(self, phi: Instr) -> Operand:
        names = self.names if phi.defs[0] in self.counters else self.latest
        return _renamed(incoming(phi)[self.loop], names)

    def _copy(self, counters: bool) -> None:
        for instr in self.body:
            if (bool(instr.defs) and instr.defs[0] in self.counters) == counters:
                twin = instr.copy()
                twin.srcs = [_renamed(source, self.names) for source in instr.srcs]
                twin.defs = [self.function.new_reg(reg.kind) for reg in instr.written()]
                self.names.update(zip(instr.written(), twin.defs))
                self.builder.append(twin)

    def _copy_the_rest(self) -> list[Operand]:
        self._copy(counters=False)
        return [self.names[reg] for reg in self.latest]


def _renamed(value: Operand, names: dict[Reg, Operand]) -> Operand:
    return names.get(value, value) if type(value) is Reg else value
