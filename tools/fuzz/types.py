"""The types that random kernels compute with."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Final

FLOAT_BITS: Final = {"half": 16, "bfloat": 16, "float": 32, "double": 64}


@dataclass(frozen=True, eq=False)
class Type:
    name: str
    """As LLVM spells it."""
    bits: int
    parts: tuple[Type, ...] = ()
    """A vector's lanes, or an aggregate's members, which leave no padding."""

    def __str__(self) -> str:
        return self.name

    @cached_property
    def is_vector(self) -> bool:
        return self.name[0] == "<"

    @cached_property
    def lane(self) -> Type:
        return self.parts[0] if self.is_vector else self

    @cached_property
    def lanes(self) -> int:
        return len(self.parts) if self.is_vector else 1

    @cached_property
    def is_integer(self) -> bool:
        return self.lane.name[0] == "i"

    @cached_property
    def is_float(self) -> bool:
        return self.lane.name in FLOAT_BITS

    @cached_property
    def room(self) -> int:
        """The power of two of bytes that holds it."""
        return max(8, 1 << (self.bits - 1).bit_length()) // 8

    def literal(self, raw: int) -> str:
        """The constant with these bits."""
        raw %= 1 << self.bits
        if not self.parts:
            return f"bitcast (i{self.bits} {raw} to {self})" if self.is_float else str(raw)
        members = []
        for part in self.parts:
            members.append(f"{part} {part.literal(raw)}")
            raw >>= part.bits
        return self.name[0] + ", ".join(members) + self.name[-1]

    def number(self, value: float) -> str:
        """The constant with this value, which must be exact, in every lane."""
        text = repr(float(value)) if self.is_float else str(int(value) % (1 << self.lane.bits))
        return f"splat ({self.lane} {text})" if self.is_vector else text


def _made_of(name: str, *parts: Type) -> Type:
    return Type(name, sum(part.bits for part in parts), parts)


INTEGERS: Final = {n: Type(f"i{n}", n) for n in (1, 3, 8, 13, 16, 24, 32, 33, 48, 64, 96, 128)}
I1, I8, I16, I32, I64, I128 = (INTEGERS[bits] for bits in (1, 8, 16, 32, 64, 128))
HALF, BFLOAT, FLOAT, DOUBLE = FLOATS = [Type(*entry) for entry in FLOAT_BITS.items()]
VECTORS: Final = [
    _made_of(f"<{count} x {lane}>", *[lane] * count)
    for count, lanes in ((2, (I16, I32, I64, *FLOATS)), (3, (I32,)), (4, (I8, I32, HALF, FLOAT)))
    for lane in lanes
]
AGGREGATES: Final = [
    _made_of("{i32, i16, i8, i8}", I32, I16, I8, I8),
    _made_of("{i64, float, i32}", I64, FLOAT, I32),
    _made_of("[3 x i16]", I16, I16, I16),
]
TYPES: Final = {t.name: t for t in (*INTEGERS.values(), *FLOATS, *VECTORS, *AGGREGATES)}
