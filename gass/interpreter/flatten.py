"""Turn a function's blocks into one list of instructions: phis become moves on the edges.

Until the IR is reconverged, lanes behave as PTX says. They rejoin wherever they can, and a
collective waits for the lanes of its mask, whichever instruction of its kind they come to. From
then on the IR says where lanes meet, and they follow the hardware's rules.
"""

from __future__ import annotations

from collections.abc import Container
from typing import Final

from gass.interpreter.choices import Choices
from gass.interpreter.code import Code
from gass.interpreter.lower_generic import GenericLowering
from gass.interpreter.lower_machine import MachineLowering
from gass.interpreter.order import Latch, ordered_blocks
from gass.interpreter.symbols import Layout
from gass.ir.function import Block, Function, incoming
from gass.ir.properties import Property
from gass.isa.attributes import VOLATILE
from gass.isa.instruction import Instr
from gass.isa.operands import PT, STACK_POINTER, Imm, Label, Operand
from gass.isa.target import Target
from gass.sim.memory import STACK_TOP

_EDGES: Final = ("jump", "branch", "switch", "fallthrough")
_WAITS: Final = ("mbarrier_test", "sleep", "SYNCS")
_SPINS: Final = 8
"""Rounds of a loop that polls memory, after which the rest of the warp gets a turn."""


def flatten(
    function: Function,
    target: Target,
    properties: Container[Property],
    layout: Layout,
    choices: Choices,
) -> Code:
    flattener = _Flattener(function, target, properties, layout, choices)
    code = flattener.code
    code.emit("start")
    if function.state != "physical":
        code.move([(STACK_POINTER, Imm(STACK_TOP - layout.frame_bytes))])
    if flattener.generic:
        flattener.generic.load_constants(function)
    if Property.TRAMPOLINES_BUILT in properties:
        flattener.follow([*function.blocks])
    else:
        flattener.follow(ordered_blocks(function, choices.reverses))
    return code


class _Flattener:
    def __init__(
        self,
        function: Function,
        target: Target,
        properties: Container[Property],
        layout: Layout,
        choices: Choices,
    ) -> None:
        follows_ptx = Property.RECONVERGED not in properties
        self.code = Code(function.blocks[0], follows_ptx)
        self.machine = MachineLowering(self.code, function, properties, choices)
        self.generic = None
        if function.state == "generic":
            self.generic = GenericLowering(self.machine, target, layout.symbols)
        self.lowering = self.generic or self.machine
        self.labels = {block: Label(block.name) for block in function.blocks}
        self.latches: dict[Block, Label] = {}
        """By header, the ends of the loops that are being flattened."""

    def follow(self, order: list[Block | Latch]) -> None:
        headers = {part.header for part in order if isinstance(part, Latch)}
        for part in order:
            if isinstance(part, Latch):
                self._close(part)
                continue
            if part in headers:
                self.latches[part] = Label(part.name)
            self._block(part)

    def _block(self, block: Block) -> None:
        code, instrs = self.code, block.instrs[len(block.phis()) :]
        code.origin = block, instrs[0]
        code.place(self.labels[block])
        self.machine.rejoin()
        for instr in instrs:
            code.origin = block, instr
            if instr.op in _EDGES:
                self._leave(block, self._edges(instr))
            elif instr.op == "exit":
                code.emit("EXIT", (), PT)
            else:
                own = instr.copy()
                own.srcs = [self.labels[x] if type(x) is Block else x for x in instr.srcs]
                own.control = instr.control
                self.lowering.add(own)

    def _close(self, loop: Latch) -> None:
        self.code.place(self.latches.pop(loop.header))
        self.machine.rejoin()
        instrs = [instr for block in loop.blocks for instr in block.instrs]
        if self.code.follows_ptx and any(map(_may_poll, instrs)):
            waits = any(instr.op in _WAITS for instr in instrs)
            self.code.emit("spin", (), Imm(1 if waits else _SPINS))
        self.code.jump(self.labels[loop.header])

    def _edges(self, last: Instr) -> list[tuple[Operand | None, Block]]:
        """Each way out, and its condition. The last one has none."""
        targets = [source for source in last.srcs if type(source) is Block]
        if last.op == "branch":
            return [(self.lowering.operand(last.srcs[0]), targets[0]), (None, targets[1])]
        if last.op != "switch":
            return [(None, targets[0])]
        assert self.generic
        value, *keys = map(self.generic.operand, last.srcs[::2])
        tests = [self.generic.compute("icmp.eq", "i1", value, key) for key in keys]
        return [*zip(tests, targets[1:]), (None, targets[0])]

    def _leave(self, block: Block, edges: list[tuple[Operand | None, Block]]) -> None:
        ways = [(Label(target.name), target) for _, target in edges]
        for (condition, _), (way, _) in zip(edges[:-1], ways):
            self.code.jump(way, condition)
        operand = self.lowering.operand
        for way, target in reversed(ways):
            self.code.place(way)
            self.code.move(
                [(operand(phi.defs[0]), operand(incoming(phi)[block])) for phi in target.phis()]
            )
            self.code.jump(self.latches.get(target) or self.labels[target])


def _may_poll(instr: Instr) -> bool:
    """Whether it can see what another lane does, so that a loop around it may wait for that."""
    ordered = {"volatile", "relaxed", "acquire", "seq_cst"}.intersection(instr.mods)
    loads = instr.op == "load" and bool(ordered)
    polls = instr.has(VOLATILE) and bool(instr.defs)
    return loads or polls or instr.op in ("atomic", "cas", "clock", *_WAITS)
