"""Accesses by threads to global memory, with tests only for the edges that a tile may cross."""

from __future__ import annotations

from functools import reduce
from math import prod
from typing import Final

from gass.tile.emit.arithmetic import narrow, widen
from gass.tile.emit.code import Reg
from gass.tile.emit.role import Role
from gass.tile.ir import BYTES, HALVES, Op
from gass.tile.registers import column_offsets, is_packed, row_offsets

_TYPES: Final = {2: "i16", 4: "i32", 8: "<2 x i32>", 16: "<4 x i32>"}


class Window:
    """The part of a tensor under an access of `shape`, seen from one thread's first element."""

    def __init__(self, role: Role, op: Op, shape: tuple[int, ...], row: Reg, column: Reg) -> None:
        self._code = code = role.code
        self._early = op.attrs.get("early")
        self.tensor = tensor = role.program.tensors[op.attrs["tensor"]]
        self._base, self._size = role.function.base(tensor), BYTES[tensor.element]
        at = op.operands[-len(tensor.shape) :]
        self._indices = [role.one(index) for index in at]
        self._indices[-2:] = self._indices[-2] + row, self._indices[-1] + column
        ranges, sizes = role.function.ranges, (*(1,) * (len(at) - 2), *shape)
        self._crossed = [
            axis
            for axis, (index, size, limit) in enumerate(zip(at, sizes, tensor.shape))
            if ranges[index].low < 0 or ranges[index].high + size > limit
        ]
        terms = (
            index.convert("sext", "i64") * (prod(tensor.shape[axis + 1 :]) * self._size)
            for axis, index in enumerate(self._indices)
        )
        offset = reduce(Reg.__add__, terms)
        self._first = code.add(self._base.type, f"getelementptr i8, {self._base}, {offset}")

    def inside(self, row: int, column: int) -> Reg | None:
        """Whether the element so far from the first is in the tensor. None if it always is."""
        offsets = (*(0,) * (len(self._indices) - 2), row, column)
        tests = [
            (self._indices[axis] + offsets[axis]).compare("ult", self.tensor.shape[axis])
            for axis in self._crossed
        ]
        return reduce(Reg.__and__, tests) if tests else None

    def address(self, row: int, column: int) -> Reg:
        offset = row * self.tensor.row_bytes + column * self._size
        return self._code.add(self._base.type, f"getelementptr i8, {self._first}, i64 {offset}")

    def safe_address(self, row: int, column: int) -> tuple[Reg, Reg | None]:
        """Outside the tensor, the address is that of its start."""
        address, inside = self.address(row, column), self.inside(row, column)
        return (inside.select(address, self._base) if inside else address), inside

    def load(self, row: int, column: int, width: int) -> Reg:
        (address, inside), kind = self.safe_address(row, column), _TYPES[width]
        # LLVM moves an invariant load down to where it is used, past loops too.
        free = "" if self._early else ", !invariant.load !2"
        data = self._code.add(kind, f"load {kind}, {address}, align {width}{free}")
        return inside.select(data, Reg(self._code, kind, "zeroinitializer")) if inside else data

    def store(self, row: int, column: int, data: list[Reg]) -> None:
        """One half, or up to four words."""
        address = self.address(row, column).convert("ptrtoint", "i64")
        listed = ", ".join(f"${1 + n}" for n in range(len(data)))
        vector = f".v{len(data)}" if len(data) > 1 else ""
        text = (
            f"st.global{vector}.b{data[0].type[1:]} [$0], {f'{{{listed}}}' if vector else listed};"
        )
        if inside := self.inside(row, column):
            self._code.asm(f"@${1 + len(data)} {text}", address, *data, inside)
        else:
            self._code.asm(text, address, *data)


def words_of(data: Reg, width: int) -> list[Reg]:
    if width <= 4:
        return [data]
    return [data.code.add("i32", f"extractelement {data}, i32 {n}") for n in range(width // 4)]


def _in_pairs(op: Op, element: str, columns: int) -> bool:
    wide = op.attrs.get("width", 0) >= 2 * BYTES[element]
    return bool(wide and columns > 1 and not op.attrs.get("transposed"))


def load(role: Role, op: Op) -> None:
    kind, order = op.result.type, -1 if op.attrs.get("transposed") else 1
    window = Window(role, op, kind.shape[::order], *role.corner(kind)[::order])
    count = 2 if _in_pairs(op, kind.element, kind.shape[1]) else 1
    width, registers = count * BYTES[kind.element], []
    for row in row_offsets(kind):
        for column in column_offsets(kind)[::count]:
            line, element = (row, column)[::order]
            registers += words_of(window.load(line, element, width), width)
    if width == 2:
        registers = [half.convert("zext", "i32") for half in registers]
        if is_packed(kind):
            registers = [low | high << 16 for low, high in zip(registers[::2], registers[1::2])]
        else:
            registers = [widen(word, kind.element)[0] for word in registers]
    elif kind.element == "f32":
        registers = [word.convert("bitcast", "float") for word in registers]
    role.values[op.result] = registers


def store(role: Role, op: Op) -> None:
    kind, data = op.operands[0].type, role.values[op.operands[0]]
    window = Window(role, op, kind.shape, *role.corner(kind))
    count = 2 if _in_pairs(op, kind.element, kind.shape[1]) else 1
    if kind.element not in HALVES:
        data = [register.convert("bitcast", "i32") for register in data]
    elif not is_packed(kind):
        data = [narrow(role, x, x, kind.element).convert("trunc", "i16") for x in data]
    elif count == 1:
        data = [(word >> shift).convert("trunc", "i16") for word in data for shift in (0, 16)]
    places = [(r, c) for r in row_offsets(kind) for c in column_offsets(kind)[::count]]
    each = len(data) // len(places)
    for number, (row, column) in enumerate(places):
        window.store(row, column, data[number * each : (number + 1) * each])
