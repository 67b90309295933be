"""Give machine instructions the form that the simulator runs, whichever passes are yet to come.

Most need only their registers numbered. The rest are those that later passes complete: warp syncs,
calls, TMA and wgmma.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Final

from gass.interpreter.choices import Choices
from gass.interpreter.code import Code, Value
from gass.ir.function import UNDEF, Function
from gass.ir.properties import Property
from gass.isa import wgmma
from gass.isa.attributes import TRAMPOLINE, UNORDERED
from gass.isa.effects import PURE, effects
from gass.isa.instruction import Control, Instr
from gass.isa.operands import PT, Imm, Label, Operand, Reg, negated, ref, with_regs
from gass.sim.lanes import FULL_MASK

_MEETING: Final = ("SHFL", "VOTE", "MATCH", "REDUX", "ELECT", "BAR", "NOP")
"""The collectives whose lanes need not all come to the same instruction."""
_RACING: Final = frozenset({"ST", "STG", "STS", "ATOM", "ATOMG", "ATOMS", "RED", "REDG"})
_UNFUSED: Final = {
    "FFMA": ("FMUL", "FADD"),
    "DFMA": ("DMUL", "DADD"),
    "HFMA2": ("HMUL2", "HADD2"),
}
_NAN_TYPES: Final = {
    **dict.fromkeys(("FADD", "FMUL", "FFMA"), "f32"),
    **dict.fromkeys(("DADD", "DMUL", "DFMA"), "f64"),
}


class MachineLowering:
    def __init__(
        self, code: Code, function: Function, properties: Container[Property], choices: Choices
    ) -> None:
        self.code, self.choices = code, choices
        self._physical = function.state == "physical"
        self._has_trampolines = Property.TRAMPOLINES_BUILT in properties
        self._fenced = Property.WGMMA_FENCED in properties
        self._sync: Instr | None = None
        """A WARPSYNC that is kept back until its collective comes."""
        for instr in function.instrs():  # the simulator needs these results side by side
            for result in instr.defs if instr.opcode.is_wgmma else ():
                code.renamed(result)

    def operand(self, operand: Operand) -> Operand:
        if type(operand) is Imm and operand.kind == "f64":  # all 64 bits, until operands are legal
            pair = [self.code.new_reg("R"), self.code.new_reg("R")]
            self.code.move([*zip(pair[::-1], map(Imm, divmod(operand.value, 1 << 32)))])
            return ref(pair)
        return self.code.renamed(operand)

    def rejoin(self) -> None:
        if self.code.follows_ptx and self.choices.rejoins:
            self.code.emit("rejoin")

    def add(self, instr: Instr) -> None:
        """Lower an instruction, which is the caller's own copy."""
        code = self.code
        if instr.keep and not self._physical:
            kept = zip(instr.written(), instr.keep)
            code.move([(self.operand(to), self.operand(old)) for to, old in kept])
        instr.defs, instr.srcs = ([*map(self.operand, xs)] for xs in (instr.defs, instr.srcs))
        instr.guard = instr.guard and self.operand(instr.guard)
        may_meet = instr.has(TRAMPOLINE) and not self._has_trampolines
        if instr.op == "WARPSYNC" and (self.code.follows_ptx or may_meet):
            self._sync, mask = instr, instr.srcs[0] if instr.srcs else Imm(FULL_MASK)
            instr.srcs = [code.scratch("R", "mask")]
            code.move([(instr.srcs[0], mask)])
        elif self._sync and (effects(instr) is not PURE if self.code.follows_ptx else may_meet):
            sync, self._sync = self._sync, None
            self._gather(sync, instr)
        elif self._reads_active_mask(instr):
            self.unordered(instr)
        else:
            self._plain(instr)

    def unordered(self, instr: Instr) -> None:
        """Emit an instruction that its lanes may run in any order, and need not run together."""
        instr.mark(UNORDERED)
        self.code.append(instr)

    def _reads_active_mask(self, instr: Instr) -> bool:
        """The vote of an aggregated atomic does not count: its lanes must stay together."""
        if not (self.code.follows_ptx and instr.op == "VOTE" and instr.srcs == [PT]):
            return False
        return not any(other.op.startswith(("ATOM", "RED")) for other in self.code.origin[0].instrs)

    def _plain(self, instr: Instr) -> None:
        code = self.code
        if instr.op == "copy":
            code.move([(instr.defs[0], instr.srcs[0])], instr.guard)
        elif instr.op == "CALL":
            instr.op = "call"
            code.append(instr)
        elif instr.op == "USETMAXREG":  # every claim is granted
            code.move([(granted, PT) for granted in instr.defs], instr.guard)
        elif instr.opcode.is_wgmma and not self._fenced:
            self._wgmma(instr)
        elif instr.op in _UNFUSED and not self.choices.fuses and "F32" not in instr.mods:
            self._unfuse(instr)
        elif instr.op in _RACING:
            self.unordered(instr)
        else:
            if (counter := instr.opcode.group_counter) and instr.control is None:
                instr.control = Control()
                setattr(instr.control, *counter)
            code.append(instr)
        if instr.op in _NAN_TYPES:
            self.vary_nans(Value(instr.defs[0].regs, _NAN_TYPES[instr.op]), instr.guard)

    def vary_nans(self, result: Value, guard: Operand | None = None) -> None:
        if self.choices.seed:
            self.code.emit("vary_nans", [result], result, guard=guard)

    def _registers(self, words: Sequence[Operand], file: str) -> list[Reg]:
        regs = [self.code.scratch(file, ("word", at)) for at in range(len(words))]
        self.code.move([*zip(regs, words)])
        return regs

    def _gather(self, sync: Instr, collective: Instr) -> None:
        if collective.op in _MEETING:
            self._meet(sync.srcs[0], collective)
        else:
            self.code.append(sync)
            self._plain(collective)

    def _meet(self, mask: Operand, collective: Instr) -> None:
        """All the lanes of the mask run one copy of the collective, on registers that all use."""
        code, after, skip = self.code, Label("after"), Label("skip")

        def carrier(operand: Operand, name: object) -> Operand:
            files = ["P" if "P" in reg.kind else "R" for reg in operand.regs] or ["R"]
            return ref(code.scratch(file, (name, at)) for at, file in enumerate(files))

        if collective.guard:
            code.jump(skip, negated(collective.guard))
        sources = [carrier(x, ("source", at)) for at, x in enumerate(collective.srcs)]
        results = [carrier(x, ("result", at)) for at, x in enumerate(collective.defs)]
        code.move([*zip(sources, collective.srcs)])
        if collective.op == "BAR":  # which reads a register otherwise than a number
            sources = [new if old.regs else old for new, old in zip(sources, collective.srcs)]
        code.emit("meet.COLLECTIVE", (), mask, after)
        code.emit(collective.name, results, *sources)
        if collective.op == "SHFL" and self.choices.seed:
            self._vary_absent(collective.name, results[1], sources[1:])
        code.emit("part")
        code.place(after)
        code.move([*zip(collective.defs, results)])
        code.place(skip)
        self.rejoin()

    def _vary_absent(self, shuffle: str, result: Operand, selectors: list[Operand]) -> None:
        """What a shuffle reads from a lane that takes no part is undefined."""
        code = self.code
        found, present = code.new_reg("R"), code.new_reg("P")
        code.emit(shuffle, [PT, found], Imm(1), *selectors)
        code.move([(present, found)])
        code.move([(result, UNDEF)], negated(present))

    def _wgmma(self, instr: Instr) -> None:
        """It accumulates in place, and its results come at once: phis and spills copy them."""
        at = wgmma.descriptor_position(instr)
        descriptors = instr.srcs[at]
        instr.srcs[at] = with_regs(descriptors, self._registers(descriptors.regs, "UR"))
        if instr.guard is not None:
            instr.srcs[at + 1], instr.guard = instr.defs[0], None
        self.code.append(instr)
        self.code.emit("deliver")

    def _unfuse(self, instr: Instr) -> None:
        multiply, add = _UNFUSED[instr.op]
        product = ref(self.code.new_reg("R") for _ in instr.defs[0].regs)
        first = tuple(mod for mod in instr.mods if mod not in ("SAT", "RELU"))
        self.code.append(Instr(multiply, first, [product], instr.srcs[:2]))
        self.code.append(Instr(add, instr.mods, instr.defs, [product, instr.srcs[2]], instr.guard))
