"""Merge neighbouring accesses to shared and local memory into wide ones.

LLVM does this where the IR states the alignment. Once variables have their places, the arithmetic
itself shows much more of it. A merged load stands at its first part, and a store at its last.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Final

from gass.ir.function import Block, Function
from gass.ir.generic import bit_width, type_of
from gass.isa.attributes import ALIGN, OBJECT
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand, Reg
from gass.passes.analysis.alignment import Alignment
from gass.passes.analysis.uses import DefUse
from gass.passes.context import Context
from gass.passes.generic.addresses import base_and_offset
from gass.passes.generic.rewriter import HAVE_EFFECTS

_SPACES: Final = ("shared", "local")
_VECTOR_BYTES: Final = (16, 8)


@dataclass(slots=True)
class _Group:
    """Loads, or stores, of one type at offsets from one base, with no conflict between them."""

    base: Operand
    parts: dict[int, Instr] = field(default_factory=dict)
    """By offset."""
    order: dict[Instr, int] = field(default_factory=dict)


def vectorise(function: Function, context: Context) -> None:
    blocks = [block for block in function.blocks if sum(map(_is_candidate, block.instrs)) > 1]
    if not blocks:
        return
    definitions = function.analysis(DefUse).definitions
    groups = {b: [g for g in _groups(b, definitions) if len(g.parts) > 1] for b in blocks}
    if not any(groups.values()):
        return
    alignment = function.analysis(Alignment)
    for block in blocks:
        replacements: dict[Instr, list[Instr]] = {}
        for group in groups[block]:
            for start, width in _chunks(group, alignment.bytes(group.base)):
                replacements |= _merge(function, group, start, width)
        if replacements:
            block.instrs = [new for old in block.instrs for new in replacements.get(old, (old,))]
            function.invalidate()


def _values(access: Instr) -> list[Operand]:
    return access.defs or access.srcs[1:]


def _is_candidate(instr: Instr) -> bool:
    return instr.op in ("load", "store") and len(instr.mods) == 1 and instr.mods[0] in _SPACES


def _groups(block: Block, definitions: Mapping[Reg, Instr]) -> Iterator[_Group]:
    growing: dict[tuple[str, str, Operand, str], _Group] = {}
    for instr in block.instrs:
        if instr.op not in HAVE_EFFECTS:
            continue
        key = None
        if _is_candidate(instr):
            base, offset = base_and_offset(instr.srcs[0], definitions)
            key = instr.op, instr.mods[0], base, type_of(_values(instr)[0])
        for other in [other for other in growing if other != key and _conflicts(instr, *other[:2])]:
            yield growing.pop(other)
        if key:
            if key in growing and _overlaps(growing[key], offset, instr):
                yield growing.pop(key)
            group = growing.setdefault(key, _Group(base))
            group.parts[offset], group.order[instr] = instr, len(group.order)
    yield from growing.values()


def _conflicts(instr: Instr, op: str, space: str) -> bool:
    """Whether a load or store (`op`) in `space` must stay on its side of `instr`."""
    if instr.op not in ("load", "store") or not {"volatile", "relaxed"}.isdisjoint(instr.mods):
        return instr.op not in ("shfl", "vote")
    return instr.mods[0] in (space, "generic") and "store" in (op, instr.op)


def _overlaps(group: _Group, offset: int, access: Instr) -> bool:
    near = range(offset - _VECTOR_BYTES[0] + 1, offset + _size(access))
    return any(at in group.parts and at + _size(group.parts[at]) > offset for at in near)


def _size(access: Instr) -> int:
    values = _values(access)
    return len(values) * bit_width(type_of(values[0])) // 8


def _chunks(group: _Group, alignment: int) -> Iterator[tuple[int, int]]:
    """The aligned byte ranges, as start and width, that several of the parts fill exactly."""
    taken: set[int] = set()
    for start in sorted(group.parts):
        stated = group.parts[start].get(ALIGN) or 1
        for width in () if start in taken else _VECTOR_BYTES:
            at, offsets = start, []
            while at < start + width and at in group.parts:
                offsets.append(at)
                at += _size(group.parts[at])
            aligned = stated >= width or (alignment >= width and start % width == 0)
            if aligned and at == start + width and len(offsets) > 1:
                taken.update(offsets)
                yield start, width
                break


def _merge(function: Function, group: _Group, start: int, width: int) -> dict[Instr, list[Instr]]:
    """What replaces each part."""
    parts = [group.parts[at] for at in range(start, start + width) if at in group.parts]
    values = [value for part in parts for value in _values(part)]
    first = parts[0]
    notes = ALIGN.add(first.notes, width)
    if any(part.get(OBJECT) != first.get(OBJECT) for part in parts):
        notes = OBJECT.remove(notes)
    address: Operand = Imm(start & 0xFFFFFFFF, "i32")
    code = []
    if type(group.base) is Reg:
        code.append(Instr("add", (), [function.new_reg("i32")], [group.base, address]))
        address = code[0].defs[0]
    if first.op == "load":
        code.append(Instr("load", first.mods, values, [address], notes=notes))
        place = min(parts, key=group.order.__getitem__)
    else:
        code.append(Instr("store", first.mods, (), [address, *values], notes=notes))
        place = max(parts, key=group.order.__getitem__)
    return {part: code if part is place else [] for part in parts}
