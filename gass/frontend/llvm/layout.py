"""LLVM's types: where their bytes lie, and which generic scalars make up a value of each."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Final, Literal

from gass.errors import CompileError
from gass.integers import ceil_div, round_up
from gass.limits import VALUE_SCALARS, require_within

_SPACES: Final = {
    **{0: "generic", 1: "global", 3: "shared", 4: "constant", 5: "local", 101: "param"},
    7: "shared",  # of a cluster, which is one block
}
_FLOATS: Final = {
    "half": ("f16", 2),
    "bfloat": ("bf16", 2),
    "float": ("f32", 4),
    "double": ("f64", 8),
}


@dataclass(eq=False)
class Type:
    form: Literal["scalar", "vector", "array", "struct", "void"]
    size: int = 0
    """The distance between neighbours in an array."""
    align: int = 1
    kind: str = ""
    """The generic type of a scalar, or of a vector's lanes."""
    space: str = ""
    """Where a pointer, or a vector of pointers, points."""
    members: list[Type] = field(default_factory=list)
    """A struct's fields, or the one element type of a vector or an array."""
    offsets: list[int] = field(default_factory=list)
    count: int = 1

    @cached_property
    def paired(self) -> bool:
        """Whether this is a vector whose lanes are held two to a register."""
        return self.form == "vector" and self.kind in ("f16", "bf16") and self.count % 2 == 0

    @cached_property
    def scalars(self) -> int:
        """An empty struct counts as one, since it too takes time to visit."""
        return self.count * max(sum(member.scalars for member in self.members), 1)

    def require_value_size(self) -> None:
        require_within(self.scalars, VALUE_SCALARS, "scalars in one value")

    @cached_property
    def parts(self) -> list[str]:
        """The generic types of the scalars that hold a value."""
        self.require_value_size()
        if self.paired:
            return [self.kind + "x2"] * (self.count // 2)
        if self.form == "scalar":
            return [self.kind]
        return [part for member in self.members for part in member.parts] * self.count

    def member(self, index: int) -> tuple[Type, int]:
        """The type and the byte offset of a field or an element."""
        if self.form == "struct":
            return self.members[index], self.offsets[index]
        return self.members[0], index * self.members[0].size

    def first_part(self, index: int) -> int:
        """Where in `parts` a field of a struct, or an element of an array, starts."""
        if self.form == "struct":
            return sum(len(member.parts) for member in self.members[:index])
        return index * len(self.members[0].parts)

    @property
    def length(self) -> int:
        return len(self.members) if self.form == "struct" else self.count


VOID: Final = Type("void")


def _power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


class Layout:
    """Makes types, as a module's `target datalayout` sizes them."""

    def __init__(self, description: str) -> None:
        self._pointer_bytes: dict[int, int] = {}
        self._integer_aligns = {8: 1, 16: 2, 32: 4, 64: 4}
        for entry in description.split("-"):
            name, *numbers = entry.split(":")
            if name[:1] == "p":
                self._pointer_bytes[int(name[1:] or 0)] = int(numbers[0]) // 8
            elif name[:1] == "i":
                self._integer_aligns[int(name[1:])] = int(numbers[0]) // 8
        if self._pointer_bytes.get(0, 8) != 8 or description.startswith("E"):
            raise CompileError("the data layout must be little-endian, with 64-bit pointers")

    def scalar(self, name: str) -> Type:
        if name in _FLOATS:
            kind, size = _FLOATS[name]
            return Type("scalar", size, size, kind)
        if name[0] != "i" or not name[1:].isdigit():
            raise CompileError(f"the type {name} is not supported")
        bits, aligns = int(name[1:]), self._integer_aligns
        align = aligns[min((width for width in aligns if width >= bits), default=max(aligns))]
        return Type("scalar", round_up(ceil_div(bits, 8), align), align, name)

    def pointer(self, number: int) -> Type:
        if number not in _SPACES:
            raise CompileError(f"address space {number} is not supported")
        size = self._pointer_bytes.get(number, 8)
        return Type("scalar", size, size, "i64" if number <= 1 else "i32", _SPACES[number])

    @staticmethod
    def vector(element: Type, count: int) -> Type:
        size = _power_of_two(ceil_div(count, 8) if element.kind == "i1" else count * element.size)
        return Type("vector", size, size, element.kind, element.space, [element], count=count)

    @staticmethod
    def array(element: Type, count: int) -> Type:
        return Type("array", count * element.size, element.align, members=[element], count=count)

    @staticmethod
    def struct(fields: list[Type], packed: bool) -> Type:
        offsets, end = [], 0
        for member in fields:
            offsets.append(end if packed else round_up(end, member.align))
            end = offsets[-1] + member.size
        align = 1 if packed else max((member.align for member in fields), default=1)
        return Type("struct", round_up(end, align), align, members=fields, offsets=offsets)
