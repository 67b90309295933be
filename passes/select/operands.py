"""Operand legalisation: fit the constants that selection leaves into forms that the target has.

An instruction has room for one immediate or constant, usually only in its second source. Commute it
to get there if need be, and load whatever doesn't fit. Where arithmetic can't read constant banks,
a constant is loaded into a uniform register once, at the entry, which takes the same place.
"""

from __future__ import annotations

from collections.abc import Iterator

from gass.errors import CompileError
from gass.ir.function import Function
from gass.isa.codec import codec_for
from gass.isa.instruction import Instr
from gass.isa.operands import RZ, Const, Imm, Operand, Reg, ref, with_regs
from gass.isa.rewrites import commuted
from gass.passes.context import Context
from gass.passes.select.selector import MASK, needs_legalising


def fit_operands(function: Function, context: Context) -> None:
    legaliser = _Legaliser(function, context)
    for block in function.blocks:
        instrs, block.instrs = block.instrs, []
        legaliser.out = block.instrs
        for instr in instrs:
            for source in instr.srcs:
                if type(source) is not Reg and needs_legalising(source):
                    instr = instr if _takes_any_constant(instr) else legaliser.legalise(instr)
                    break
            block.instrs.append(instr)
    function.blocks[0].instrs[:0] = legaliser.prologue
    function.invalidate()


def _takes_any_constant(instr: Instr) -> bool:
    return instr.opcode.is_constant_load or instr.opcode.is_call


def _choices(instr: Instr) -> Iterator[tuple[Instr, list[int], list[int]]]:
    """Orders of the sources, with where the constants are and which to keep there, best first."""
    variants = []
    for variant in commuted(instr):
        constants = [at for at, source in enumerate(variant.srcs) if needs_legalising(source)]
        variants.append((variant, constants))
        yield variant, constants, constants
    for variant, constants in variants:
        if len(constants) > 1:  # keeping a wide one saves most, and those come last
            yield from ((variant, constants, [at]) for at in reversed(constants))
    yield from ((variant, constants, []) for variant, constants in variants)


class _Legaliser:
    def __init__(self, function: Function, context: Context) -> None:
        self.function = function
        self.codec = codec_for(context.target)
        self.reads_constants = context.target.alu_reads_constants
        self.most_uniform = context.target.uniform_budget
        self.out: list[Instr] = []
        self.prologue: list[Instr] = []
        self.uniform: dict[tuple[int, int], Reg] = {}
        self.paired: set[tuple[int, int]] = set()
        # Placeholders, for asking the codec about registers that don't exist yet.
        self.trial = {file: [function.new_reg(file) for _ in range(2)] for file in ("R", "UR")}

    def legalise(self, instr: Instr) -> Instr:
        for at, source in enumerate(instr.srcs):
            if type(source) is Imm and source.kind and not source.value:
                zero = ref([RZ] * self.codec.source_width(instr, at))
                instr.srcs[at] = source if instr.opcode.is_shuffle else zero
        for variant, constants, kept in _choices(instr):
            trial = self._resolved(variant, constants, kept, trial=True)
            if self.codec.accepts(trial):
                is_final = not any(trial.srcs[at].regs for at in constants)
                return trial if is_final else self._resolved(variant, constants, kept, trial=False)
        raise CompileError(f"the target has no form of {instr.name} for these operands")

    def _resolved(self, instr: Instr, constants: list[int], kept: list[int], trial: bool) -> Instr:
        result = instr.copy()
        for at in constants:
            source = instr.srcs[at]
            width = self.codec.source_width(instr, at)
            operand = self._in_place(source, width, trial) if at in kept else None
            if operand is None:
                regs = self.trial["R"][:width] if trial else self._load(source, width, instr)
                operand = with_regs(source, regs)
            result.srcs[at] = operand
        return result

    def _in_place(self, source: Operand, width: int, trial: bool) -> Operand | None:
        if isinstance(source, Imm):
            if width == 1:
                return Imm(source.value)
            return (
                Imm(source.value >> 32)
                if source.kind == "f64" and not source.value & MASK
                else None
            )
        assert isinstance(source, Const)
        if self.reads_constants:
            return source
        places = [(source.bank, source.offset + 4 * word) for word in range(width)]
        loaded = places[0] in (self.paired if width == 2 else self.uniform)
        if not loaded and len(self.prologue) + len(self.paired) >= self.most_uniform:
            return None
        if trial:
            return with_regs(source, self.trial["UR"][:width])
        if not loaded:
            regs = [self.function.new_reg("UR") for _ in places]
            mods = ("64",) * (width == 2)
            self.prologue.append(Instr("ULDC", mods, [ref(regs)], [Const(*places[0])]))
            self.uniform.update(zip(places, regs))
            self.paired.update(places[: width - 1])
        return with_regs(source, [self.uniform[place] for place in places])

    def _load(self, source: Operand, width: int, user: Instr) -> list[Reg]:
        regs = [self.function.new_reg("R") for _ in range(width)]
        notes = user.location_notes()
        if isinstance(source, Const) and not self.reads_constants:
            plain = Const(source.bank, source.offset)
            self.out.append(
                Instr("LDC", ("64",) * (width == 2), [ref(regs)], [plain, RZ], notes=notes)
            )
            return regs
        for at, reg in enumerate(regs):
            part: Operand
            if isinstance(source, Const):
                part = Const(source.bank, source.offset + 4 * at)
            else:
                assert isinstance(source, Imm)
                part = Imm(source.value >> 32 * at & MASK)
            self.out.append(Instr("MOV", (), [reg], [part], notes=notes))
        return regs
