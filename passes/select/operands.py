"""Fit the loose operands that selection leaves into forms that the target can encode.

An instruction has room for one immediate or constant, usually only in its second source. Commute it
to get there if need be, and load whatever doesn't fit. Where arithmetic can't read constant banks,
a constant is loaded into a uniform register once, at the entry, which takes the same place.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from gass.errors import CompileError
from gass.ir.function import Function
from gass.isa import tma, wgmma
from gass.isa.codec import codec_for
from gass.isa.instruction import Instr
from gass.isa.logic import INPUTS, apply_table
from gass.isa.operands import RZ, Const, Imm, Operand, Reg, negated, ref, with_regs
from gass.passes.analysis.driver_calls import has_returning_calls
from gass.passes.context import Context
from gass.passes.select.selector import MASK, is_loose

_COMMUTATIVE: Final = frozenset(
    [
        "IADD3",
        "IMAD",
        "FADD",
        "FMUL",
        "FFMA",
        "DADD",
        "DMUL",
        "DFMA",
        "FMNMX",
        "IMNMX",
        "VIMNMX",
        "HADD2",
        "HMUL2",
        "HFMA2",
        "HMNMX2",
    ]
)
_COMPARISONS: Final = frozenset({"ISETP", "FSETP", "DSETP", "HSETP2"})
_MIRRORED: Final = {
    a + unordered: b + unordered
    for pair in (("LT", "GT"), ("LE", "GE"))
    for a, b in (pair, pair[::-1])
    for unordered in ("", "U")
}
_UNIFORM_CONSTANTS: Final = 40
"""Of the 63 uniform registers, how many may hold constants."""
_UNIFORM_CONSTANTS_WITH_CALLS: Final = 12


def fit_operands(function: Function, context: Context) -> None:
    fitter = _Fitter(function, context)
    for block in function.blocks:
        instrs, block.instrs = block.instrs, []
        fitter.out = block.instrs
        for instr in instrs:
            takes_any = instr.op in ("LDC", "ULDC", "CALL") or tma.is_tma(instr)
            if not takes_any and any(map(is_loose, instr.srcs)):
                instr = fitter.fit(instr)
            block.instrs.append(instr)
    function.blocks[0].instrs[:0] = fitter.prologue


def commuted(instr: Instr) -> Iterator[Instr]:
    """`instr` itself, then its equals with another source in second place."""
    yield instr
    op = instr.op
    for other in (0, 2) if op in ("IADD3", "LOP3") else (0,):
        if op not in _COMMUTATIVE and op not in _COMPARISONS and op not in ("SEL", "LOP3"):
            return
        twin = instr.copy()
        srcs = twin.srcs
        srcs[1], srcs[other] = srcs[other], srcs[1]
        if op in _COMPARISONS:
            twin.mods = tuple(_MIRRORED.get(mod, mod) for mod in instr.mods)
        elif op == "SEL":
            srcs[2] = negated(srcs[2])
        elif op == "LOP3":
            inputs = list(INPUTS)
            inputs[1], inputs[other] = inputs[other], inputs[1]
            assert isinstance(srcs[3], Imm)
            srcs[3] = Imm(apply_table(srcs[3].value, *inputs))
        yield twin


def _width(instr: Instr, position: int) -> int:
    """How many registers a source takes."""
    if instr.op in ("DADD", "DMUL", "DFMA", "DSETP"):
        return 2
    if instr.op == "IMAD":
        return 2 if position == 2 and ("WIDE" in instr.mods or "HI" in instr.mods) else 1
    if instr.op == "F2F":
        return 2 if [mod for mod in instr.mods if mod[-1].isdigit()][-1] == "F64" else 1
    return 2 if instr.op in ("F2I", "FRND") and "F64" in instr.mods else 1


class _Fitter:
    def __init__(self, function: Function, context: Context) -> None:
        self.function = function
        self.codec = codec_for(context.target)
        self.reads_constants = context.target.alu_reads_constants
        self.most_uniform = _UNIFORM_CONSTANTS
        if wgmma.any_wgmma(function.instrs()):
            self.most_uniform -= wgmma.DESCRIPTOR_ROOM
        if tma.any_tma(function.instrs()):
            self.most_uniform -= len(tma.OPERANDS)
        if has_returning_calls(function):
            self.most_uniform = _UNIFORM_CONSTANTS_WITH_CALLS
        self.out: list[Instr] = []
        self.prologue: list[Instr] = []
        self.uniform: dict[tuple[int, int], Reg] = {}
        self.paired: set[tuple[int, int]] = set()
        # Stand-ins, for asking the codec about registers that don't exist yet.
        self.trial = {file: [function.new_reg(file) for _ in range(2)] for file in ("R", "UR")}

    def fit(self, instr: Instr) -> Instr:
        for at, source in enumerate(instr.srcs):
            if type(source) is Imm and source.kind and not source.value:
                zero = ref([RZ] * _width(instr, at))
                instr.srcs[at] = source if instr.op == "SHFL" else zero
        for variant, kept in self._choices(instr):
            if self.codec.accepts(self._resolved(variant, kept, trial=True)):
                return self._resolved(variant, kept, trial=False)
        raise CompileError(f"the target has no form of {instr.name} for these operands")

    def _choices(self, instr: Instr) -> Iterator[tuple[Instr, list[int]]]:
        """Orders of the sources, and the loose ones to keep in place, best first."""
        variants = list(commuted(instr))
        loose = [[at for at, src in enumerate(v.srcs) if is_loose(src)] for v in variants]
        yield from zip(variants, loose)
        if len(loose[0]) > 1:  # keeping a wide one saves most, and those come last
            for variant, positions in zip(variants, loose):
                yield from ((variant, [at]) for at in reversed(positions))
        yield from ((variant, []) for variant in variants)

    def _resolved(self, instr: Instr, kept: list[int], trial: bool) -> Instr:
        result = instr.copy()
        for at, source in enumerate(instr.srcs):
            if not is_loose(source):
                continue
            width = _width(instr, at)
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
        notes = {"line": user.notes["line"]} if "line" in user.notes else {}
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
