"""One use of a PTX instruction, as its lowering sees it; and the table of lowerings."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Final, NamedTuple, TypeVar

from gass.errors import CompileError
from gass.float_bits import float_value
from gass.frontend.emitter import Emitter, address_type, constant, width_of
from gass.frontend.ptx.hints import HINTS
from gass.ir.generic import bit_width, is_integer, type_of
from gass.isa.operands import Imm, Operand, Reg
from gass.isa.target import TARGETS, Target

KINDS: Final = {
    **{f"{sign}{bits}": f"i{bits}" for sign in "bus" for bits in (8, 16, 32, 64)},
    **{name: name for name in ("f16", "f16x2", "bf16", "bf16x2", "f32", "f64")},
    **{"pred": "i1", "b128": "i128", "tf32": "i32", "u16x2": "i32", "s16x2": "i32"},
    **{"e4m3x2": "i16", "e5m2x2": "i16"},
}
"""The generic type that holds each of PTX's types."""


class Address(NamedTuple):
    """`[base + offset]`. `space` is known if the base is a variable, or one of LLVM's pointers."""

    base: Operand
    offset: int = 0
    space: str = ""
    coordinates: Sequence[Argument] = ()
    """Of `[map, {x, y}]`."""


class FloatLiteral(NamedTuple):
    """A float written as bits, such as `0f3F800000`."""

    bits: Imm


Argument = Operand | int | float | FloatLiteral | Address | list["Argument"]
Results = Operand | Sequence[Operand] | None


def fitted(e: Emitter, value: Operand, kind: str, sign: bool = False) -> Operand:
    """A value in a register of another type, which may be wider or narrower."""
    if type_of(value) == kind:
        return value
    if width_of(value) != bit_width(kind):
        value = e.resize(e.bits(value), f"i{bit_width(kind)}", sign)
    return e.bitcast(value, kind)


class Use:
    """`arguments` are the sources alone; `results` counts the registers of the destination."""

    def __init__(
        self,
        emitter: Emitter,
        name: str,
        arguments: list[Argument],
        results: int = 1,
        fmad: bool = True,
    ) -> None:
        self.e = emitter
        self.name = name
        self.lowering, self.opcode, mods, self.types = _parsed(name)
        self._mods = list(mods)
        self._unread_types = (1 << len(self.types)) - 1
        self._kind = ""
        self.arguments = arguments
        self.results = results
        self.fmad = fmad
        self.carry: Operand | None = None
        """The carry flag: given to the instructions that read it, and set by those with `.cc`."""

    def apply(self) -> Sequence[Operand]:
        least, most = self.lowering.sources
        if not least <= len(self.arguments) <= most:
            raise CompileError(f"wrong number of operands for '{self.name}'")
        results = self.lowering.expand(self)
        if self._mods or self._unread_types:
            self.finish()
        return (results,) if isinstance(results, Operand) else results or ()

    def finish(self) -> None:
        """Refuse any modifier or type that was not asked for, unless it is implied or a hint."""
        types = [name for at, name in enumerate(self.types) if self._unread_types >> at & 1]
        for mod in self._mods + types:
            if mod not in self.lowering.implied and mod not in HINTS.get(self.opcode, ()):
                raise CompileError(f"'.{mod}' is not supported in '{self.name}'")

    # Modifiers

    def flag(self, mod: str) -> str:
        """`mod` if the instruction has it, else nothing."""
        if mod not in self._mods:
            return ""
        self._mods.remove(mod)
        return mod

    def choice(self, options: Collection[str], default: str | None = None) -> str:
        for mod in self._mods:
            if mod in options:
                return self.flag(mod)
        if default is None:
            raise CompileError(f"'{self.name}' needs one of .{', .'.join(options)}")
        return default

    def setting(self, key: str) -> str:
        """The value of a modifier `key=value`: how the parser passes on an operand's selector."""
        mod = next((mod for mod in self._mods if mod.startswith(f"{key}=")), "")
        return self.flag(mod).partition("=")[2]

    # Types

    def type(self, position: int = -1) -> str:
        count = len(self.types)
        if not -count <= position < count:
            raise CompileError(f"'{self.name}' lacks a type")
        self._unread_types &= ~(1 << position % count)
        return self.types[position]

    def all_types(self) -> tuple[str, ...]:
        self._unread_types = 0
        return self.types

    @property
    def kind(self) -> str:
        """The generic type that holds its last type."""
        self._kind = self._kind or KINDS[self.type()]
        return self._kind

    @property
    def sign(self) -> str:
        """`s` or `u`, as generic operations spell it."""
        return "s" if self.type()[0] == "s" else "u"

    def require(self, condition: object) -> None:
        if not condition:
            raise CompileError(f"'{self.name}' is not supported")

    def require_target(self, has_feature: Callable[[Target], bool]) -> None:
        """The error names the first target that has the feature."""
        if not has_feature(self.e.target):
            first = next(filter(has_feature, TARGETS.values()))
            needed = first.name if first.arch_specific else f"{first.name} or later"
            raise CompileError(f"'{self.name}' needs {needed}, not {self.e.target.name}")

    def require_generation(self, sm: int) -> None:
        """For a form that PTX dates by generation, whether the hardware has it or emulates it."""
        self.require_target(lambda target: target.sm >= sm)

    # Sources

    def argument(self, position: int) -> Argument:
        if position >= len(self.arguments):
            raise CompileError(f"too few operands for '{self.name}'")
        return self.arguments[position]

    def source(self, position: int, kind: str = "") -> Operand:
        return self.value(self.argument(position), kind or self.kind)

    def sources(self, count: int) -> list[Operand]:
        self.argument(count - 1)
        kind, values = self.kind, []
        for argument in self.arguments[:count]:
            values.append(self.value(argument, kind))
        return values

    def vector(self, position: int, kind: str = "") -> list[Operand]:
        """The members of `{a, b}`, or a lone value."""
        argument = self.argument(position)
        members = argument if isinstance(argument, list) else [argument]
        return [self.value(member, kind or self.kind) for member in members]

    def literal(self, position: int) -> int:
        argument = self.argument(position)
        if isinstance(argument, Imm):
            return argument.value
        if not isinstance(argument, int):
            raise CompileError(f"'{self.name}' needs a constant operand")
        return argument

    def value(self, argument: Argument, kind: str) -> Operand:
        if type(argument) is Reg and argument.kind == kind:
            return argument
        if isinstance(argument, Operand):
            return fitted(self.e, argument, kind)
        if isinstance(argument, FloatLiteral):
            if bit_width(kind) == width_of(argument.bits):
                return Imm(argument.bits.value, kind)
            argument = float_value(argument.bits.value, argument.bits.kind)
        if isinstance(argument, float):
            self.require(kind in ("i32", "i64") or not is_integer(kind))
            return Imm(constant(argument, kind.replace("i", "f")).value, kind)
        if isinstance(argument, int):
            return constant(bool(argument) if kind == "i1" else argument, kind)
        if isinstance(argument, list) and len(argument) == 1:
            return self.value(argument[0], kind)
        raise CompileError(f"'{self.name}' needs a register or a number here")

    def address(self, position: int, space: str) -> tuple[Operand, str]:
        """An address and its space, which is the instruction's unless that is generic."""
        argument = self.argument(position)
        if not isinstance(argument, Address):
            raise CompileError(f"'{self.name}' needs an address in brackets")
        if argument.coordinates:
            raise CompileError(f"'{self.name}' takes no coordinates here")
        if argument.space not in ("", "generic") and space == "generic":
            space = argument.space
        return self.e.offset(
            fitted(self.e, argument.base, address_type(space)), argument.offset
        ), space


@dataclass(frozen=True, slots=True)
class Lowering:
    expand: Callable[[Use], Results]
    sources: tuple[int, int]
    """The least and the most that it takes."""
    writes: bool
    """Whether the first operand is a destination."""
    pure: bool
    """Whether it may run even where its guard is false."""
    updates: bool = False
    """Whether the destination is also the first source."""
    implied: frozenset[str] = frozenset()
    """Modifiers and types that ask for nothing but what the lowering always does."""


LOWERINGS: Final[dict[str, Lowering]] = {}
"""By opcode, with as many leading modifiers as it takes to tell instructions apart."""

_Expand = TypeVar("_Expand", bound=Callable[[Use], Results])


def lowers(
    *names: str,
    sources: int | tuple[int, int],
    writes: bool = True,
    pure: bool = True,
    updates: bool = False,
    implied: str = "",
) -> Callable[[_Expand], _Expand]:
    counts = (sources, sources) if isinstance(sources, int) else sources

    def register(expand: _Expand) -> _Expand:
        found = Lowering(
            expand, counts, writes, pure and writes, updates, frozenset(implied.split())
        )
        LOWERINGS.update(dict.fromkeys(names, found))
        return expand

    return register


@cache
def lowering_of(name: str) -> Lowering:
    return _parsed(name)[0]


@cache
def _parsed(name: str) -> tuple[Lowering, str, tuple[str, ...], tuple[str, ...]]:
    """An instruction's lowering, its key in the table, its other modifiers, and its types."""
    opcode = name
    while opcode not in LOWERINGS:
        opcode = opcode.rpartition(".")[0]
        if not opcode:
            raise CompileError(f"the PTX instruction '{name}' is not supported")
    rest = [mod for mod in name[len(opcode) :].split(".") if mod]
    mods = tuple(mod for mod in rest if mod not in KINDS)
    return LOWERINGS[opcode], opcode, mods, tuple(mod for mod in rest if mod in KINDS)
