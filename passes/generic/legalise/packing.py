"""Reduce `pack` and `unpack` to the legal forms, shifts, and byte permutations.

Parts that divide a word are gathered a word at a time. Bytes and half-words go through `prmt`,
and are fetched from the word that they were unpacked from, so that copying or shuffling a vector
of them costs one instruction a word or none.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from gass.ir.builder import Builder
from gass.ir.floats import PAIRS
from gass.ir.function import Function
from gass.ir.generic import bit_width, type_of
from gass.isa.instruction import Instr
from gass.isa.operands import Operand
from gass.passes.context import Context
from gass.passes.generic.legalise.rewrite import Results, rewrite

_Byte = tuple[Operand, int]
"""A word, and the index of a byte in it."""


def expand_packing(function: Function, context: Context) -> None:
    origins = {
        part: (instr.srcs[0], index * bit_width(type_of(part)))
        for instr in function.instrs()
        if instr.op == "unpack"
        for index, part in enumerate(instr.defs)
    }

    def rule(b: Builder, instr: Instr) -> Results:
        if instr.op == "unpack":
            whole, parts = instr.srcs[0], instr.defs
            return None if _is_legal(whole, parts) else _unpack(b, whole, [*map(type_of, parts)])
        whole, parts = instr.defs[0], instr.srcs
        return None if _is_legal(whole, parts) else _Packer(b, origins).pack(parts, type_of(whole))

    rewrite(function, ("pack", "unpack"), rule)


def _is_legal(whole: Operand, parts: Sequence[Operand]) -> bool:
    part = "i32" if type_of(whole) in ("i64", "f64") else PAIRS.get(type_of(whole))
    return len(parts) == 2 and type_of(parts[0]) == type_of(parts[1]) == part


def _as_integer(b: Builder, x: Operand) -> Operand:
    return b.bitcast(x, f"i{bit_width(type_of(x))}")


def _field(b: Builder, x: Operand, offset: int, bits: int) -> Operand:
    """Some bits of any value, as an integer, taken from a single word where they lie in one."""
    width = bit_width(type_of(x))
    if width > 32 and width % 32 == 0 and offset % 32 + bits <= 32:
        if width > 64:
            x = b.resize(b.lshr(x, offset - offset % 64), "i64")
        x, offset = b.unpack(x)[offset // 32 % 2], offset % 32
    x = _as_integer(b, x)
    return b.resize(b.lshr(x, offset) if offset else x, f"i{bits}")


def _unpack(b: Builder, whole: Operand, types: list[str]) -> list[Operand]:
    part, bits = types[0], bit_width(types[0])
    if part in PAIRS.values() and len(types) % 2 == 0:
        words = (_field(b, whole, 16 * index, 32) for index in range(0, len(types), 2))
        return [half for word in words for half in b.unpack(b.bitcast(word, f"{part}x2"), part)]
    return [b.bitcast(_field(b, whole, bits * i, bits), type_) for i, type_ in enumerate(types)]


class _Packer:
    def __init__(self, b: Builder, origins: dict[Operand, tuple[Operand, int]]) -> None:
        self.b = b
        self.origins = origins
        """For each result of an `unpack`, what it was cut from, and at which bit."""
        self.words: dict[tuple[Operand, int], Operand] = {}

    def pack(self, parts: Sequence[Operand], to: str) -> Operand:
        b, bits, width = self.b, bit_width(type_of(parts[0])), bit_width(to)
        if bits < 32 and 32 % bits == 0:
            step = 32 // bits
            parts = [self._word(parts[at : at + step]) for at in range(0, len(parts), step)]
        parts = [_as_integer(b, part) for part in parts]
        if type_of(parts[0]) == "i32" and len(parts) % 2 == 0:
            parts = [b.pack("i64", *pair) for pair in zip(parts[::2], parts[1::2])]
        return b.bitcast(self._by_shifts(parts, f"i{width}"), to)

    def _by_shifts(self, parts: Sequence[Operand], to: str) -> Operand:
        b, bits = self.b, bit_width(type_of(parts[0]))
        first, *rest = (b.resize(part, to) for part in parts)
        shifted = [b.shl(part, bits * (index + 1)) for index, part in enumerate(rest)]
        return reduce(lambda x, y: b.emit("or.disjoint", x, y), shifted, first)

    def _word(self, parts: Sequence[Operand]) -> Operand:
        """An i32 that starts with these parts. Any bits beyond them are undefined."""
        b, part = self.b, type_of(parts[0])
        if part in PAIRS.values() and len(parts) == 2:
            return b.bitcast(b.pack(f"{part}x2", *parts), "i32")
        if bit_width(part) < 8:
            return self._by_shifts(parts, "i32")
        return self._gather([byte for x in parts for byte in self._bytes(x)])

    def _bytes(self, part: Operand) -> list[_Byte]:
        b, count = self.b, bit_width(type_of(part)) // 8
        whole, offset = self.origins.get(part, (part, 0))
        if bit_width(type_of(whole)) % 32:
            word = b.emit("zext.any", _as_integer(b, part), to="i32")
            return [(word, index) for index in range(count)]
        key = (whole, offset - offset % 32)
        if key not in self.words:
            self.words[key] = _field(b, *key, 32)
        return [(self.words[key], offset % 32 // 8 + index) for index in range(count)]

    def _gather(self, wanted: list[_Byte]) -> Operand:
        """Merge the source words two at a time, each `prmt` putting its bytes in their places."""
        words = list(dict.fromkeys(word for word, _ in wanted))
        if len(words) == 1 and all(at == index for at, (_, index) in enumerate(wanted)):
            return words[0]
        pair = words[:2]
        selector = sum(
            (4 * pair.index(word) + index) << (4 * at)
            for at, (word, index) in enumerate(wanted)
            if word in pair
        )
        merged = self.b.emit("prmt", pair[0], pair[-1], selector)
        return self._gather([(merged, at) if x[0] in pair else x for at, x in enumerate(wanted)])
