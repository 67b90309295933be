"""Software pipelining of loads: start a loop's first loads during the trip before.

A long loop body often begins by loading what it is about to use, and then has nothing to do until
the data comes. This moves those loads, with the arithmetic for their addresses, to the end of the
body, where they fetch for the next trip under the loop's own condition. The scheduler then lifts
them among the work of this trip. A copy before the loop fetches for the first.
"""

from __future__ import annotations

from typing import Final

from gass.ir.function import Block, Function, incoming, phi_sources
from gass.isa.effects import PURE, effects
from gass.isa.instruction import Instr
from gass.isa.logic import A, B
from gass.isa.operands import PT, Imm, Operand, Reg, negated
from gass.passes.analysis.budget import register_limit
from gass.passes.analysis.liveness import Liveness
from gass.passes.analysis.loops import Loops
from gass.passes.context import Context
from gass.passes.dead_code import remove_dead_code

_MIN_BODY_INSTRS: Final = 128
_LATENCY_INSTRS: Final = {"shared": 48, "global": 128}
"""A load whose first use is this many instructions into the body has time enough as it is."""
_MAX_REGISTERS: Final = {"shared": 16, "global": 32}
_SPARE_REGISTERS: Final = 16


def prefetch_loads(function: Function, context: Context) -> None:
    loops = [
        loop
        for loop in function.analysis(Loops).loops
        if loop.header is loop.latch
        and loop.header.terminator.op == "branch"
        and len(loop.header.instrs) >= _MIN_BODY_INSTRS
    ]
    if not loops:
        return
    liveness, limit = function.analysis(Liveness), register_limit(function, context)
    for loop in reversed(loops):
        if loads := _exposed_loads(
            loop.header, limit - _SPARE_REGISTERS - liveness.peak(loop.header)
        ):
            _rotate(function, loop.header, loop.preheader, loads)
    function.invalidate()
    remove_dead_code(function)


def _exposed_loads(loop: Block, room: int) -> list[Instr]:
    """The loads that the body waits for, and that depend only on its phis, by plain arithmetic."""
    body = loop.instrs[len(loop.phis()) :]
    first_use: dict[Reg, int] = {}
    for at, instr in enumerate(body):
        for reg in instr.read():
            first_use.setdefault(reg, at)
    all_written = {space for instr in body[:-1] for space in effects(instr).writes}
    written: set[str] = set()
    late: set[Reg] = set()
    budgets = _MAX_REGISTERS | {"global": min(room, _MAX_REGISTERS["global"])}
    loads = []
    for instr in body[:-1]:
        does, results = effects(instr), instr.written()
        if does.pinned:
            break
        space = instr.opcode.space if instr.opcode.access == "load" else ""
        # Only a read-only global load could rise above the stores and barriers of the trip before.
        conflicts = all_written if space == "global" else written
        if space in budgets and not does.writes and does.reads.isdisjoint(conflicts):
            used_at = min(first_use.get(reg, len(body)) for reg in results)
            fits = len(results) <= budgets[space] and late.isdisjoint(instr.read())
            if fits and used_at < _LATENCY_INSTRS[space]:
                budgets[space] -= len(results)
                loads.append(instr)
        written |= does.writes
        if does is not PURE or not late.isdisjoint(instr.read()):
            late.update(results)
    return loads


def _rotate(function: Function, loop: Block, preheader: Block, loads: list[Instr]) -> None:
    phis = loop.phis()
    needed = {reg for load in loads for reg in load.read()}
    moved = list(loads)
    for instr in reversed(loop.instrs[len(phis) :]):
        if not needed.isdisjoint(instr.written()):
            needed.update(instr.read())
            moved.append(instr)
    chosen = set(moved)
    code = [instr for instr in loop.instrs if instr in chosen]
    used_phis = [phi for phi in phis if phi.defs[0] in needed]

    test, if_true, _ = loop.terminator.srcs
    again = test if if_true is loop else negated(test)
    first = _emit_copy(function, preheader, code, used_phis, loads, None)
    later = _emit_copy(function, loop, code, used_phis, loads, again)
    new_phis = [
        Instr("phi", (), [reg], phi_sources({preheader: first[reg], loop: later[reg]}))
        for load in loads
        for reg in load.written()
    ]
    loop.instrs = new_phis + [instr for instr in loop.instrs if instr not in loads]


def _emit_copy(
    function: Function,
    block: Block,
    code: list[Instr],
    phis: list[Instr],
    loads: list[Instr],
    guard: Operand | None,
) -> dict[Reg, Reg]:
    """`code` at the end of `block`, on what that gives the phis. Returns the copies' results."""
    names: dict[Reg, Reg] = {}
    out: list[Instr] = []
    for phi in phis:
        (reg,), value = phi.written(), incoming(phi)[block]
        if type(value) is not Reg or not value.virtual:
            out.append(Instr("copy", (), [function.new_reg(reg.kind)], [value]))
            value = out[-1].written()[0]
        names[reg] = value
    for instr in code:
        twin = instr.copy()
        twin.rename_uses(names)
        names |= {reg: function.new_reg(reg.kind) for reg in instr.written()}
        twin.rename_defs(names)
        if guard is not None and instr in loads:
            if twin.guard is None:
                twin.guard = guard
            else:
                sources = [twin.guard, guard, PT, Imm(A & B), Imm(0)]
                twin.guard = function.new_reg("P")
                out.append(Instr("PLOP3", ("LUT",), [twin.guard, PT], sources))
        out.append(twin)
    block.instrs[-1:-1] = out
    return names
