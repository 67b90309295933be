"""What selection rules work with: the machine value of each generic one, and a way to emit.

A generic value becomes a list of *words*: one operand, or two for 64 bits, low first. A word may be
a *constant*: a typed immediate or a constant-bank operand, put wherever a register could stand.
Operand legalisation (`fit_operands`) later keeps those that the instruction can encode and loads
the others, so rules need not know which forms exist. A predicate's word may be negated.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Final

from gass.errors import CompileError
from gass.ir.function import Function, Module, param_bytes
from gass.ir.generic import bit_width, type_of
from gass.isa.attributes import NO_NOTES, Notes
from gass.isa.codec import codec_for
from gass.isa.instruction import Instr
from gass.isa.operands import (
    NOT_PT,
    PT,
    RZ,
    URZ,
    Const,
    Imm,
    Operand,
    Reg,
    ref,
)
from gass.isa.target import DRIVER_BANK
from gass.passes.analysis.loops import Loops
from gass.passes.analysis.uses import DefUse
from gass.passes.generic.variables import constant_offsets

Words = Sequence[Operand]
Rule = Callable[["Selector", Instr], "Operand | Words | None"]
"""Emits code for one generic instruction, and gives the words of all its results."""

RULES: Final[dict[tuple[str, str], Rule]] = {}
MASK: Final = 0xFFFFFFFF

# The results of the operations that have more than one register. `_` discards a predicate and `0`
# a register; `RR` is a pair.
_RESULTS: Final = {
    **dict.fromkeys(("ISETP", "FSETP", "DSETP", "HSETP2", "PLOP3"), "P _"),
    **dict.fromkeys(("LEA", "FLO"), "R _"),
    **dict.fromkeys(("DADD", "DMUL", "DFMA"), "RR"),
    "IADD3": "R _ _",
    "LOP3": "_ R",
}
_DISCARD: Final = {"_": PT, "0": RZ, "00": ref([RZ, RZ]), "U0": URZ}


def rule(ops: str, types: str = "*") -> Callable[[Rule], Rule]:
    """Register a rule for these operations, where their last data source has one of these types."""

    def register(function: Rule) -> Rule:
        RULES.update({(op, type_): function for op in ops.split() for type_ in types.split()})
        return function

    return register


def word(value: int) -> Imm:
    """A 32-bit immediate that is yet to be legalised."""
    return Imm(value & MASK, "i32")


ZERO: Final = word(0)


class Selector:
    def __init__(self, function: Function, module: Module) -> None:
        self.function = function
        self._module = module
        self.target = module.target
        self.codec = codec_for(module.target)
        self.loops = function.analysis(Loops)
        chains = function.analysis(DefUse)
        self.uses, self._definitions, self._blocks = (
            chains.counts,
            chains.definitions,
            chains.blocks,
        )
        self.block = function.blocks[0]
        self.out: list[Instr] = []
        self.prologue: list[Instr] = []
        self.notes: Notes = NO_NOTES
        self.values: dict[Operand, Words] = {}
        self._sizes = {"param": param_bytes(function.params)}
        self._placeholders: dict[str, list[Operand]] = {}
        """Results for the instructions that `offers` only asks about."""
        self._multiplications = {
            (block, instr.op, *instr.srcs)
            for block in function.blocks
            for instr in block.instrs
            if instr.op in ("mul", "umulhi", "smulhi")
        }

    def size_of(self, space: str) -> int:
        """How many bytes the constant or the param space holds."""
        if space not in self._sizes:  # which is the constant space, until a rule asks
            variables, offsets = self._module.variables, constant_offsets(self._module)
            ends = (at + variables[name].size for name, at in offsets.items())
            self._sizes[space] = max(ends, default=0)
        return self._sizes[space]

    # Looking at generic values

    def also_computes(self, op: str, x: Operand, y: Operand) -> bool:
        """Whether this block has that multiplication of the same two values."""
        return not self._multiplications.isdisjoint(
            {(self.block, op, x, y), (self.block, op, y, x)}
        )

    def made_by(self, value: Operand, *ops: str) -> Instr | None:
        """The instruction that defines `value`, if it is one of `ops`."""
        instr = self._definitions.get(value) if type(value) is Reg else None
        return instr if instr is not None and instr.op in ops else None

    def absorbable(self, value: Operand, *ops: str, shared: bool = False) -> Instr | None:
        """Like `made_by`, if doing that work again here costs nothing: it isn't pulled into a loop,
        and, unless `shared`, has no other user."""
        if (instr := self.made_by(value, *ops)) is None:
            return None
        innermost = self.loops.innermost
        same_loop = innermost.get(self._blocks[instr]) is innermost.get(self.block)
        return instr if same_loop and (shared or self.uses[value.regs[0]] == 1) else None

    def words(self, value: Operand) -> Words:
        return _words_of(value) if type(value) is Imm else self.values[value]

    def one(self, value: Operand) -> Operand:
        """The word of a value that has one, or the low word."""
        return (_words_of(value) if type(value) is Imm else self.values[value])[0]

    def sources(self, instr: Instr) -> list[Operand]:
        return list(map(self.one, instr.srcs))

    # Making operands

    def register(self, operand: Operand) -> Reg:
        """A word, in an ordinary register of its own."""
        if type(operand) is Reg:
            return operand
        if operand == ZERO:
            return RZ
        if operand.regs:
            return self.emit("PLOP3.LUT", operand, PT, PT, Imm(0xF0), Imm(0))
        return self.emit("MOV", operand)

    def tuple_of(self, words: Words) -> Operand:
        return ref(map(self.register, words))

    def wide(self, words: Words, type_: str = "i64") -> Operand:
        """Two words as one 64-bit operand, a constant if they both are."""
        low, high = words
        if type(low) is Imm and type(high) is Imm:
            return Imm(low.value | high.value << 32, type_)
        if type(low) is Const and low.offset % 8 == 0 and high == Const(low.bank, low.offset + 4):
            return low
        return self.tuple_of(words)

    def driver_words(self, offset: int, count: int = 1) -> Words:
        return [Const(DRIVER_BANK, offset + 4 * index) for index in range(count)]

    # Emitting

    def emit(self, name: str, *sources: Operand) -> Reg:
        """An instruction with its usual results. Gives the first."""
        return self.emit_for(_RESULTS.get(_parse(name)[0], "R"), name, *sources)[0]

    def emit_for(self, results: str, name: str, *sources: Operand) -> list[Reg]:
        """An instruction with these results, spelled as in `_RESULTS`. Gives the new registers."""
        op, mods = _parse(name)
        defs, regs = self._results(results)
        self.out.append(Instr(op, mods, defs, sources, notes=self.notes))
        return regs

    def offers(self, results: str, name: str, *sources: Operand) -> bool:
        """Whether the target has this instruction, at least with registers for its constants."""
        if results not in self._placeholders:
            self._placeholders[results], _ = self._results(results)
        op, mods = _parse(name)
        srcs = [RZ if needs_legalising(source) else source for source in sources]
        return self.codec.accepts(Instr(op, mods, self._placeholders[results], srcs))

    def emit_first(self, results: str, names: Sequence[str], *sources: Operand) -> list[Reg]:
        """The first of these spellings that the target has."""
        for name in names:
            if self.offers(results, name, *sources):
                return self.emit_for(results, name, *sources)
        raise CompileError(f"{self.target.name} has no {names[0]} instruction")

    def _results(self, results: str) -> tuple[list[Operand], list[Reg]]:
        """The operands, and the new registers in them."""
        new = self.function.new_reg
        if results == "R":
            reg = new("R")
            return [reg], [reg]
        defs: list[Operand] = []
        regs: list[Reg] = []
        for spec in results.split():
            if spec in _DISCARD:
                defs.append(_DISCARD[spec])
            elif spec.startswith("RR"):
                regs += [new("R") for _ in spec]
                defs.append(ref(regs[-len(spec) :]))
            else:
                regs.append(new(spec))
                defs.append(regs[-1])
        return defs, regs


@cache
def _parse(name: str) -> tuple[str, tuple[str, ...]]:
    op, *mods = name.split(".")
    return op, tuple(mods)


@lru_cache(maxsize=4096)
def _words_of(constant: Imm) -> Words:
    if constant.kind == "i1":
        return (PT if constant.value else NOT_PT,)
    return tuple(word(constant.value >> at) for at in range(0, bit_width(constant.kind), 32))


def needs_legalising(operand: Operand) -> bool:
    return type(operand) is Const or (type(operand) is Imm and operand.kind != "")


def word_count(value: Operand) -> int:
    return 2 if bit_width(type_of(value)) == 64 else 1


@cache
def spelled(*parts: str | bool | None) -> str:
    """An instruction's name from its parts, leaving out those that are empty or false."""
    return ".".join(part for part in parts if isinstance(part, str) and part)
