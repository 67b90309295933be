"""Rematerialisation: compute values again after a loop, instead of carrying them through it.

A kernel often works out its indices once, and needs them both before its main loop and after it.
Most follow from the thread's position and the parameters in a few steps. If the loop needs so many
registers that doing without them may let more warps run, they are computed twice.
"""

from __future__ import annotations

from typing import Final

from gass.ir.function import Block, Function, incoming, phi_sources
from gass.isa import wgmma
from gass.isa.instruction import Instr
from gass.isa.operands import Reg
from gass.passes.analysis.budget import register_limit
from gass.passes.analysis.liveness import Liveness
from gass.passes.analysis.loops import Loop, Loops
from gass.passes.analysis.occupancy import resident_warps
from gass.passes.analysis.remat import is_rematerialisable
from gass.passes.context import Context
from gass.passes.dead_code import remove_dead_code

_MAX_CHAIN_LENGTH: Final = 16
_HIGH_PRESSURE_REGISTERS: Final = 64
"""A loop with fewer live values leaves room for enough warps anyway."""
_OVERHEAD_REGISTERS: Final = 8
"""The registers that a kernel may need beyond its live values."""


def rematerialise(function: Function, context: Context) -> None:
    loops = function.analysis(Loops)
    outermost = [loop for loop in loops.loops if loop.parent is None]
    if not outermost or loops.irreducible or function.reg_count < _HIGH_PRESSURE_REGISTERS:
        return
    liveness, definitions = function.analysis(Liveness), _rematerialisable(loops)
    remat = _Rematerialiser(function, loops, definitions)
    for loop in outermost:
        used = {reg for block in loop.blocks for instr in block.instrs for reg in instr.read()}
        idle = [
            reg for reg in liveness.live_in[loop.header] if reg in definitions and reg not in used
        ]
        if idle and _gains(function, context, _demand(loop, liveness), len(idle)):
            for value in idle:
                remat.carried[value] = min(remat.rank[loop.header], remat.start(value))
    if remat.carried:
        remat.run()
        remove_dead_code(function)


def _rematerialisable(loops: Loops) -> dict[Reg, Instr]:
    """The values that depend on nothing that changes. Uniform registers are there to be read."""
    definitions: dict[Reg, Instr] = {}
    depths: dict[Reg, int] = {}
    for instr in (instr for block in loops.dominators.order for instr in block.instrs):
        opcode = instr.opcode
        if opcode.is_constant_load and opcode.is_uniform:
            depths.update(dict.fromkeys(instr.written(), 0))
        elif opcode.is_machine and is_rematerialisable(instr):
            depth = 1 + max((depths.get(reg, _MAX_CHAIN_LENGTH) for reg in instr.read()), default=0)
            if depth <= _MAX_CHAIN_LENGTH:
                results = [reg for reg in instr.written() if reg.kind in ("R", "P")]
                depths.update(dict.fromkeys(results, depth))
                definitions.update(dict.fromkeys(results, instr.copy()))
    return definitions


def _demand(loop: Loop, liveness: Liveness) -> int:
    mmas = (i for block in loop.blocks for i in block.instrs if i.opcode.is_wgmma)
    held = sum(len(wgmma.register_factor(mma)) for mma in mmas)
    return max(map(liveness.peak, loop.blocks)) + held


def _gains(function: Function, context: Context, demand: int, saving: int) -> bool:
    most, least = demand + _OVERHEAD_REGISTERS, demand - saving
    if demand < _HIGH_PRESSURE_REGISTERS or most > register_limit(function, context):
        return demand >= _HIGH_PRESSURE_REGISTERS
    warps = [resident_warps(function, context.target, count) for count in (most, least)]
    return warps[0] < warps[1]


class _Rematerialiser:
    def __init__(self, function: Function, loops: Loops, definitions: dict[Reg, Instr]) -> None:
        self.function = function
        self.loops = loops
        self.definitions = definitions
        self.rank = loops.dominators.rank
        self.carried: dict[Reg, int] = {}
        """The values to compute again, and the rank of the loop after which to do so."""
        self.code: dict[Block, list[Instr]] = {}
        self.names: dict[Block, dict[Reg, Reg]] = {}

    def start(self, value: Reg) -> int:
        return self.carried.get(value, len(self.rank))

    def run(self) -> None:
        for block in self.loops.dominators.order:
            for instr in block.instrs:
                if self.carried.keys().isdisjoint(instr.read()):
                    continue
                if instr.op == "phi":
                    values = incoming(instr).items()
                    fresh = {p: self._near(x, p) if type(x) is Reg else x for p, x in values}
                    instr.srcs = phi_sources(fresh)
                else:
                    instr.rename_uses({reg: self._near(reg, block) for reg in instr.read()})
        for block, code in self.code.items():
            top = len(block.phis())
            block.instrs[top:top] = code

    def _near(self, value: Reg, user: Block) -> Reg:
        """What `user` should read: a copy in the last block before it that is in no loop."""
        while self.loops.depth(user):
            user = self.loops.dominators.parent[user]
        return self._copy(value, user) if self.rank[user] > self.start(value) else value

    def _copy(self, value: Reg, block: Block) -> Reg:
        names = self.names.setdefault(block, {})
        if value in self.definitions and value not in names:
            instr = self.definitions[value].copy()
            instr.rename_uses({reg: self._copy(reg, block) for reg in instr.read()})
            names |= {reg: self.function.new_reg(reg.kind) for reg in instr.written()}
            instr.rename_defs(names)
            self.code.setdefault(block, []).append(instr)
        return names.get(value, value)
