"""Just enough ELF to write a cubin: sections that refer to each other by name, and symbols."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

from gass.cubin.container import MACHINE_CUDA, MAGIC
from gass.errors import CompileError

# Section types and flags.
PROGBITS: Final = 1
SYMTAB: Final = 2
STRTAB: Final = 3
RELA: Final = 4
NOTE: Final = 7
NOBITS: Final = 8
WRITE: Final = 1
ALLOC: Final = 2
EXECUTE: Final = 4
INFO_LINK: Final = 0x40

# A symbol's binding and type.
LOCAL_OBJECT: Final = 0x01
LOCAL_FUNCTION: Final = 0x02
LOCAL_SECTION: Final = 0x03
GLOBAL_FUNCTION: Final = 0x12

SYMBOLS: Final = ".symtab"

_HEADER: Final = struct.Struct("<4s5B7xHHIQQQI6H")
_SECTION: Final = struct.Struct("<IIQQQQIIQQ")
_SYMBOL: Final = struct.Struct("<IBBHQQ")
_MAX_SECTIONS: Final = 0xFF00
_PROGRAM_HEADER_BYTES: Final = 56
_EXECUTABLE: Final = 2


@dataclass(slots=True)
class Section:
    """`link` and `info` hold a number, or the name of the section whose index is meant."""

    type: int
    flags: int = 0
    data: bytes = b""
    link: str | int = 0
    info: str | int = 0
    align: int = 4
    entry_size: int = 0
    reserved: int = 0
    """The size of a NOBITS section, which has no data."""


@dataclass(slots=True)
class Symbol:
    name: str
    info: int
    section: str = ""
    value: int = 0
    size: int = 0
    other: int = 0


def symbol_table(symbols: Iterable[Symbol]) -> list[Symbol]:
    """The symbols in the order that ELF requires: the null one, the local ones, the rest."""
    return [Symbol("", 0), *sorted(symbols, key=_is_global)]


def symbol_other(table: bytes, number: int) -> int:
    """A symbol's whole `st_other`, which pyelftools cuts up as other machines use it."""
    return int(_SYMBOL.unpack_from(table, number * _SYMBOL.size)[2])


def section_index(sections: dict[str, Section]) -> dict[str, int]:
    """The index that each section has in the file, after the ones that `write_elf` adds."""
    names = ["", ".shstrtab", ".strtab", SYMBOLS, *sections]
    return {name: index for index, name in enumerate(names)}


def write_elf(
    sections: dict[str, Section], symbols: list[Symbol], os_abi: int, abi_version: int, flags: int
) -> bytes:
    index = section_index(sections)
    if len(index) >= _MAX_SECTIONS:
        raise CompileError("too many kernels for one cubin")
    section_names, section_name_at = _string_table(index)
    symbol_names, symbol_name_at = _string_table(symbol.name for symbol in symbols)
    table = b"".join(
        _SYMBOL.pack(symbol_name_at[s.name], s.info, s.other, index[s.section], s.value, s.size)
        for s in symbols
    )
    local_count = sum(not _is_global(symbol) for symbol in symbols)
    sections = {
        ".shstrtab": Section(STRTAB, data=section_names, align=1),
        ".strtab": Section(STRTAB, data=symbol_names, align=1),
        SYMBOLS: Section(SYMTAB, 0, table, ".strtab", local_count, 8, _SYMBOL.size),
        **sections,
    }

    out, headers = bytearray(_HEADER.size), [bytes(_SECTION.size)]
    for name, s in sections.items():
        out += bytes(-len(out) % s.align)
        link, info = (index[x] if isinstance(x, str) else x for x in (s.link, s.info))
        place = (0, len(out), len(s.data) or s.reserved)
        fields = (s.type, s.flags, *place, link, info, s.align, s.entry_size)
        headers.append(_SECTION.pack(section_name_at[name], *fields))
        out += s.data
    out += bytes(-len(out) % 8)

    identity = (MAGIC, 2, 1, 1, os_abi, abi_version)  # 64-bit, little-endian, ELF version 1
    kind = (_EXECUTABLE, MACHINE_CUDA, 1)
    places = (0, 0, len(out))  # no entry point and no program headers; then the section headers
    sizes = (_HEADER.size, _PROGRAM_HEADER_BYTES, 0, _SECTION.size, len(headers))
    _HEADER.pack_into(out, 0, *identity, *kind, *places, flags, *sizes, index[".shstrtab"])
    return b"".join((out, *headers))


def _is_global(symbol: Symbol) -> bool:
    return symbol.info >> 4 != 0


def _string_table(names: Iterable[str]) -> tuple[bytes, dict[str, int]]:
    table, offsets = bytearray(), {}
    for name in names:
        if "\0" in name:
            raise CompileError(f"the name {name!r} holds a null character")
        offsets[name] = len(table)
        table += name.encode() + b"\0"
    return bytes(table), offsets
