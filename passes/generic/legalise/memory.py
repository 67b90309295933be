"""Cut loads and stores into accesses that the hardware has: 1 to 16 bytes, naturally aligned.

The values of an access are one run of bits. It is cut, from the lowest address up, into the
largest pieces that the alignment allows, and the bits are regrouped between the values and the
pieces. Pieces of one or two bytes stay i8 or i16 here: promotion decides how they are extended.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, filterfalse
from math import gcd
from typing import Final

from gass.errors import CompileError
from gass.ir.builder import Builder
from gass.ir.function import Function
from gass.ir.generic import bit_width, type_of
from gass.ir.modifiers import choice
from gass.isa.attributes import ALIGN
from gass.isa.instruction import Instr
from gass.isa.operands import Operand
from gass.passes.context import Context
from gass.passes.generic.legalise.rewrite import Results, named, rewrite_chosen

NARROW_ACCESSES: Final = {"u8": "i8", "s8": "i8", "u16": "i16", "s16": "i16"}
_WORD_TYPES: Final = frozenset({"i32", "i64", "f32", "f64", "f16x2", "bf16x2"})
_WORD_OF: Final = {"f16": "f16x2", "bf16": "bf16x2"}


def split_accesses(function: Function, context: Context) -> None:
    accesses = (i for block in function.blocks for i in block.instrs if i.op in ("load", "store"))
    rewrite_chosen(function, filterfalse(_is_one_word, accesses), _split)


def _is_one_word(access: Instr) -> bool:
    """Whether it is of the commonest kind, which is legal as it is: one aligned word or pair."""
    values = access.defs or access.srcs[1:]
    if len(values) > 1 or (type_ := type_of(values[0])) not in _WORD_TYPES:
        return False
    aligned = 8 * (access.get(ALIGN) or 16) >= bit_width(type_)
    return aligned and NARROW_ACCESSES.keys().isdisjoint(access.mods)


def _split(b: Builder, instr: Instr) -> Results:
    values = instr.defs or instr.srcs[1:]
    narrow = choice(instr.mods, NARROW_ACCESSES)
    types = [NARROW_ACCESSES[narrow]] if narrow else [type_of(value) for value in values]
    if padding := -sum(map(bit_width, types)) % 8:
        types.append(f"i{padding}")
    pieces = _pieces(instr, types)
    if len(pieces) == 1 and pieces[0] == types:
        return None
    if len(pieces) > 1 and len(values) == 1 and "relaxed" in instr.mods:
        raise CompileError(f"an atomic {instr.op} of {types[0]} is misaligned or too wide")
    if instr.op == "load":
        results = _regroup(b, _access(b, instr, pieces, ()), types)
        return b.resize(results[0], "i32", signed=narrow[0] == "s") if narrow else results
    if narrow:
        values = [b.resize(values[0], types[0])]
    if padding:
        values = [*values, b.emit("copy", 0, to=types[-1])]
    return _access(b, instr, pieces, _regroup(b, values, [t for piece in pieces for t in piece]))


def _pieces(instr: Instr, types: list[str]) -> list[list[str]]:
    """The types of each legal access. None is larger than the one before, so all are aligned."""
    left = sum(map(bit_width, types)) // 8
    largest = min(instr.get(ALIGN) or 16, 8 if instr.mods[0] in ("constant", "param") else 16)
    # Keep the values' own types where they can fill the pieces.
    word = _WORD_OF.get(types[0], types[0])
    if word not in _WORD_TYPES or any(bit_width(t) != bit_width(types[0]) for t in types):
        word = "i32"
    pieces: list[list[str]] = []
    while left:
        size = min(largest, 1 << (left.bit_length() - 1))
        unit = word if 8 * size >= bit_width(word) else f"i{8 * min(size, 4)}"
        pieces.append([unit] * (8 * size // bit_width(unit)))
        left -= size
    return pieces


def _access(
    b: Builder, instr: Instr, pieces: list[list[str]], stored: Sequence[Operand]
) -> list[Operand]:
    """Emit one access a piece, and give what they load."""
    name = named(instr.op, *(mod for mod in instr.mods if mod not in NARROW_ACCESSES))
    base, offset, done = instr.srcs[0], 0, 0
    loaded: list[Operand] = []
    for types in pieces:
        size = sum(map(bit_width, types)) // 8
        address = b.add(base, offset) if offset else base
        data = stored[done : done + len(types)]
        notes = ALIGN.add(instr.notes, max(size, gcd(instr.get(ALIGN) or 1, offset)))
        loaded += b.emit_many(name, () if data else types, address, *data, notes=notes)
        offset, done = offset + size, done + len(types)
    return loaded


def _regroup(b: Builder, values: Sequence[Operand], types: list[str]) -> list[Operand]:
    """The bits of `values`, low first, as values of `types`."""
    old_ends = list(accumulate(bit_width(type_of(value)) for value in values))
    new_ends = {end: index + 1 for index, end in enumerate(accumulate(map(bit_width, types)))}
    results: list[Operand] = []
    start = 0
    for index, end in enumerate(old_ends):
        if end in new_ends:  # both sides have a boundary here
            results += _recut(b, values[start : index + 1], types[len(results) : new_ends[end]])
            start = index + 1
    return results


def _recut(b: Builder, values: Sequence[Operand], types: list[str]) -> list[Operand]:
    """Cut the values into equal parts that fit both sides, and join those."""
    if len(values) == len(types) == 1:
        return [b.bitcast(values[0], types[0])]
    grain = gcd(*map(bit_width, (*map(type_of, values), *types)))
    part = next((t for t in (*map(type_of, values), *types) if bit_width(t) == grain), f"i{grain}")
    parts: list[Operand] = []
    for value in values:
        whole = bit_width(type_of(value)) == grain
        parts += [b.bitcast(value, part)] if whole else b.unpack(value, part)
    results: list[Operand] = []
    for type_ in types:
        count = bit_width(type_) // grain
        results.append(b.bitcast(parts[0], type_) if count == 1 else b.pack(type_, *parts[:count]))
        del parts[:count]
    return results
