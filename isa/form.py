"""A row of the instruction table, and the layouts that it stands for.

A `Form` lists an operation's modifiers, results and sources in nvdisasm's order. It stands for one
`Layout` for each spelling of its modifiers and, if it is arithmetic, for each way to supply its
sources. Layouts are made on demand: a compile meets a few hundred of the many thousands.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Final

from gass.isa.fields import (
    Choice,
    Constant,
    Field,
    Mods,
    Number,
    Register,
    Value,
    always,
)
from gass.isa.operands import Operand, physical, ref
from gass.isa.target import Target

LAST: Final = 1000
"""Later than any target."""
UNIFORM_OPERAND: Final = 1 << 91
"""Set in most instructions that name a uniform register."""

# Bits 9-11 of an arithmetic opcode say which source is not a register, and what it is instead.
_ALL_REGISTERS: Final = 1
_SUPPLIES: Final = {
    "B": {"immediate": 4, "constant": 5, "uniform": 6},
    "C": {"immediate": 2, "constant": 3, "uniform": 7},
}
_PLAIN_SECOND: Final = Register("R", 64)
_SLOTS: Final = {"B": 2, "C": 4}


@dataclass(frozen=True)
class Source(Value):
    """Arithmetic's source B or C: a register, an immediate, a constant or a uniform register.

    Bits 32-63 can hold any of those, and 64-71 only a register. B has the first place and C the
    second, unless C is no register, when they swap. Modifier bits belong to the place: `neg`, `abs`
    and `select` here are those of the first, and `second` has those of the other.
    """

    letter: str
    at: int
    """Its place when all sources are registers."""
    second: Register = _PLAIN_SECOND
    style: str = "hex"
    """The spelling of its immediate."""
    supplies: str = "immediate constant uniform"
    file: str = "R"
    cached: bool = True
    """Whether its register can come from the reuse cache."""

    def as_register(self, at: int) -> Register:
        slot = _SLOTS[self.letter] if self.cached and self.file == "R" else 0
        if at == self.second.at:
            shared = self._shared("width", "sign", "suffix")
            return self.second(file=self.file, slot=slot, **shared)
        return Register(self.file, at, slot)(**self._shared())

    def supplied(self, supply: str) -> Field:
        if supply == "immediate":
            return Number(32, 16 if self.style.endswith("f16") else 32, self.style)
        return (Constant() if supply == "constant" else Register("UR", 32))(**self._shared())

    def _shared(self, *names: str) -> dict[str, object]:
        names = names or ("width", "sign", "suffix", "neg", "abs", "select")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True, eq=False)
class Form:
    """One row: `defs = op.mods srcs`, on the targets from `since` up to but excluding `before`."""

    op: str
    opcode: int
    """Bits 0-11, less bits 9-11 if there is a `Source`."""
    mods: Sequence[Choice | str] = ()
    defs: Sequence[Field] = ()
    srcs: Sequence[Field] = ()
    unused: Mapping[Register, Operand] = field(default_factory=dict)
    """Fields that this form ignores, with what ptxas leaves in them."""
    bits: int = 0
    """Other bits that are always set."""
    guard: str = "P"
    """The register file of its guard."""
    scoreboards: str = "read write"
    """The scoreboards that its control code may raise."""
    waits: bool = True
    """Whether its control code may wait for scoreboards."""
    since: int = 0
    before: int = LAST
    specific: bool = False
    """Only on targets such as sm_90a."""

    def exists_on(self, target: Target) -> bool:
        return self.since <= target.sm < self.before and (target.arch_specific or not self.specific)

    def choices(self, target: Target) -> list[Choice]:
        return [always(mod) if isinstance(mod, str) else mod.on(target.sm) for mod in self.mods]

    def variants(self) -> Iterator[tuple[int, list[Field]]]:
        """The fixed bits and the source fields, for each way to supply the sources."""
        fixed = self.opcode | self.bits
        for register, operand in self.unused.items():
            fixed |= register.encode(operand)
        sources = [src for src in self.srcs if isinstance(src, Source)]
        if not sources:
            yield fixed, list(self.srcs)
            return
        plain = [src.as_register(src.at) if isinstance(src, Source) else src for src in self.srcs]
        yield fixed | _ALL_REGISTERS << 9, plain
        for source in sources:
            for supply in source.supplies.split():
                bits = _SUPPLIES[source.letter][supply] << 9
                bits |= UNIFORM_OPERAND * (supply == "uniform")
                yield fixed | bits, [_placed(src, source, supply) for src in self.srcs]


def _placed(src: Field, special: Source, supply: str) -> Field:
    if not isinstance(src, Source):
        return src
    return src.supplied(supply) if src is special else src.as_register(src.second.at)


def uniform_twin(form: Form) -> Form:
    """The same operation on the uniform datapath: UIADD3 for IADD3."""

    def twin(of: Field) -> Field:
        if isinstance(of, Source):
            return of(file="UR", supplies="immediate" * ("immediate" in of.supplies))
        if isinstance(of, Register):
            return of(file="U" + of.file, slot=0, default=of.default and twin_operand(of.default))
        return of

    def twin_operand(operand: Operand) -> Operand:
        (reg,) = operand.regs
        return ref([physical("U" + reg.kind, reg.index & 63)], operand.neg)

    return replace(
        form,
        op="U" + form.op,
        opcode=form.opcode | 0x80,
        defs=[twin(of) for of in form.defs],
        srcs=[twin(of) for of in form.srcs],
        unused={of(file="U" + of.file): twin_operand(held) for of, held in form.unused.items()},
        bits=form.bits | UNIFORM_OPERAND,
        guard="UP",
    )


def spell(choices: Sequence[Choice], mods: Mods) -> int | None:
    """The bits with which `choices` spell exactly `mods`, if they can."""
    if not choices:
        return None if mods else 0
    for name, bits in choices[0].values.items():
        parts = tuple(name.split(".")) if name else ()
        if mods[: len(parts)] == parts:
            rest = spell(choices[1:], mods[len(parts) :])
            if rest is not None:
                return bits | rest
    return None


def read_mods(choices: Sequence[Choice], word: int) -> Mods | None:
    """The modifiers that `word` spells, if each choice knows its bits."""
    mods: list[str] = []
    for one in choices:
        name = one.names.get(word & one.mask)
        if name is None:
            return None
        mods += name.split(".") if name else ()
    return tuple(mods)
