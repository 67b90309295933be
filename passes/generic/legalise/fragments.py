"""Expand the loads and stores of whole matrix fragments.

From shared memory, one instruction loads up to four tiles, and can transpose them if they hold
halves. Elsewhere each lane accesses its own elements: all at once if they are neighbours in memory,
and otherwise one by one, unless transposing the tile in registers will do.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final

from gass.ir.builder import Builder
from gass.ir.fragments import LANES_PER_ROW, TILE_ROWS, Corner, Fragment
from gass.ir.function import Function
from gass.ir.generic import type_of
from gass.isa.attributes import ALIGN, Notes
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand, Reg
from gass.passes.analysis.uses import DefUse
from gass.passes.context import Context
from gass.passes.generic.legalise.rewrite import named, rewrite

_OPS: Final = ("load_fragment", "store_fragment")
_TILES_PER_LDMATRIX: Final = 4
_MAX_ADDRESS_TERMS: Final = 8


def expand_fragments(function: Function, context: Context) -> None:
    if not any(instr.op in _OPS for instr in function.instrs()):
        return
    definitions = function.analysis(DefUse).definitions

    def rule(b: Builder, instr: Instr) -> list[Operand]:
        access = _Access(b, instr, definitions)
        return access.load() if instr.op == "load_fragment" else access.store(instr.srcs[2:])

    rewrite(function, _OPS, rule)


def _is_shared(address: Operand, definitions: Mapping[Reg, Instr]) -> bool:
    """Whether a generic address is an offset from a shared one, on every path."""
    pending, seen = [address], {address}
    while pending:
        value = pending.pop()
        if type(value) is not Reg:
            return False
        instr = definitions[value]
        if instr.name == "to_generic.shared":
            continue
        if instr.op == "add":
            bases = [x for x in instr.srcs if _starts_shared(x, definitions)][:1] or instr.srcs[:1]
        elif instr.op in ("phi", "select"):
            bases = instr.srcs[1 :: 2 if instr.op == "phi" else 1]
        else:
            return False
        pending += [base for base in bases if base not in seen]
        seen.update(bases)
    return True


def _starts_shared(value: Operand, definitions: Mapping[Reg, Instr]) -> bool:
    return type(value) is Reg and definitions[value].name == "to_generic.shared"


def _as_shared(b: Builder, address: Operand, definitions: Mapping[Reg, Instr]) -> Operand:
    """Redo the sum in 32 bits, from the shared address that it began with."""
    offsets: list[Operand] = []
    while (instr := definitions[address.regs[0]]).op == "add" and len(offsets) < _MAX_ADDRESS_TERMS:
        address, offset = instr.srcs[:: -1 if _starts_shared(instr.srcs[1], definitions) else 1]
        offsets.append(offset)
    if instr.op == "to_generic":
        address = instr.srcs[0]
    else:
        address = b.emit("from_generic.shared", address, to="i32")
    for offset in reversed(offsets):
        address = b.add(address, b.resize(offset, "i32"))
    return address


class _Access:
    """A *line* is a row or a column, whichever is contiguous in memory."""

    def __init__(self, b: Builder, instr: Instr, definitions: Mapping[Reg, Instr]) -> None:
        self.b = b
        self.space, self.fragment = instr.mods[0], Fragment.parse(instr.mods[1])
        self.corners = self.fragment.corners(TILE_ROWS if "rows" in instr.mods else 2 * TILE_ROWS)
        self.crosswise = "trans" in instr.mods
        self.scattered = self.crosswise and self.fragment.bits != 16
        """Whether each element needs an access of its own."""
        self.start, stride = instr.srcs[:2]
        if self.space == "generic" and _is_shared(self.start, definitions):
            self.space, self.start = "shared", _as_shared(b, self.start, definitions)
        up = self.fragment.bits.bit_length() - 4
        self.pitch = b.shl(stride, up) if up >= 0 else b.lshr(stride, -up)
        """The bytes from one line to the next."""
        self.lane = b.emit("sreg.laneid", to="i32")

    def load(self) -> list[Operand]:
        if self.space == "shared" and self.fragment.tile_words == 1 and not self.scattered:
            starts = range(0, len(self.corners), _TILES_PER_LDMATRIX)
            groups = (self.corners[at : at + _TILES_PER_LDMATRIX] for at in starts)
            return [word for corners in groups for word in self._ldmatrix(corners)]
        return [word for corner in self.corners for word in self._load_own(corner)]

    def _ldmatrix(self, corners: list[Corner]) -> list[Reg]:
        """Each eight lanes give the addresses of the lines of one tile."""
        b, first = self.b, self._place(corners[0])
        line: Operand = b.and_(self.lane, TILE_ROWS - 1)
        byte: Operand = Imm(0, "i32")
        for bit, corner in enumerate(corners[1:3], 3):
            down, across = (new - old for new, old in zip(self._place(corner), first))
            chosen = b.and_(b.lshr(self.lane, bit), 1)
            line, byte = b.add(line, b.mul(chosen, down)), b.add(byte, b.mul(chosen, across))
        name = named("ldmatrix", "trans" * self.crosswise)
        return b.emit_many(name, ["i32"] * len(corners), self._address(line, byte, *first))

    def _load_own(self, corner: Corner) -> list[Operand]:
        b, name = self.b, named("load", self.space)
        types, notes = self._piece()
        values = [
            value
            for address in self._own_addresses(corner)
            for value in b.emit_many(name, types, address, notes=notes)
        ]
        return self._turned([b.pack("i32", *values)] if types == ["i8"] else [*values])

    def store(self, words: list[Operand]) -> list[Operand]:
        types, notes = self._piece()
        pending = self._turned(words)
        for corner in self.corners:
            for address in self._own_addresses(corner):
                data, pending = pending[: len(types)], pending[len(types) :]
                self.b.effect(named("store", self.space), address, *data, notes=notes)
        return []

    def _turned(self, words: list[Operand]) -> list[Operand]:
        if not self.crosswise or self.scattered:
            return words
        return [self.b.emit("movmatrix", word, to="i32") for word in words]

    def _piece(self) -> tuple[list[str], Notes]:
        """The types and the notes of one of a lane's accesses."""
        size = self.fragment.bits // 8 if self.scattered else 4 * self.fragment.tile_words
        return ["i32"] * (size // 4) or ["i8"], ALIGN.add(self.b.notes, size)

    def _own_addresses(self, corner: Corner) -> list[Operand]:
        b, fragment = self.b, self.fragment
        row, part = b.lshr(self.lane, 2), b.and_(self.lane, LANES_PER_ROW - 1)
        down, across = self._place(corner)
        if not self.scattered:
            return [self._address(row, b.mul(part, 4 * fragment.tile_words), down, across)]
        line, byte = b.mul(part, fragment.per_lane), b.mul(row, fragment.bits // 8)
        return [self._address(line, byte, down + n, across) for n in range(fragment.per_lane)]

    def _place(self, corner: Corner) -> tuple[int, int]:
        """The line in which a tile starts, and the byte."""
        line, element = corner[::-1] if self.crosswise else corner
        return line, element * self.fragment.bits // 8

    def _address(self, line: Operand, byte: Operand, down: int, across: int) -> Operand:
        """The parts that vary by lane come first, so that all of a fragment's tiles share them."""
        b, kind = self.b, type_of(self.start)
        pitch = b.resize(self.pitch, kind)
        own = b.add(b.mul(b.resize(line, kind), pitch), b.resize(byte, kind))
        return b.add(b.add(b.add(self.start, own), b.mul(pitch, down)), across)
