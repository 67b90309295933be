"""Write an image as a cubin, in the container of CUDA 13 (ELF ABI 8).

The driver forgives much that it should not: a kernel that lacks its register count, its stack size
or its parameter table loads without an error and then misbehaves. So all are always written.

gass leaves out ptxas's other notes: the API's version, CRS_STACK_SIZE, WMMA_USED, and the offsets
of warp-wide, cooperative-group and mbarrier instructions. On sm_90, kernels run right without them.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from math import prod
from typing import Final

from gass.cubin import container, elf
from gass.cubin.container import Code, Format, pack_attribute, pack_words
from gass.cubin.elf import ALLOC, INFO_LINK, NOBITS, PROGBITS, SYMBOLS, WRITE, Section, Symbol
from gass.cubin.image import ADDRESS_BYTES, Image, Kernel
from gass.errors import CompileError
from gass.ir.function import Variable
from gass.isa.target import MAX_BLOCK_THREADS, MAX_REGISTERS, SMALL_PARAM_BYTES, Target
from gass.limits import ALIGNMENT, DATA_BYTES, VARIABLE_BYTES, require_within

_OS_ABI: Final = 0x41
_ABI_VERSION: Final = 8
_TOOLKIT_VERSION: Final = 130
_TOOL_NOTE: Final = ".note.nv.tkinfo"
_CUDA_NOTE: Final = ".note.nv.cuinfo"

# NVIDIA's section types.
_INFO: Final = 0x70000000
_CALL_GRAPH: Final = 0x70000001
_COMPATIBILITY: Final = 0x70000086

_CODE_ALIGN: Final = 128
_IN_CONSTANT_BANK: Final = 0x1F000
_RELOCATION: Final = struct.Struct("<QIIQ")
_MAX_BARRIERS: Final = 16
_MAX_WORDS: Final = 0xFFFF // 4
"""In one attribute."""

_Numbers = dict[str, int]
"""Each symbol's index."""


def write_cubin(image: Image) -> bytes:
    """The same image always gives the same bytes."""
    _check_limits(image)
    places = _place_variables(image)
    symbols = elf.symbol_table(_symbols(image, places))
    numbers = {symbol.name: number for number, symbol in enumerate(symbols)}
    if len(numbers) < len(symbols):
        twice = next(s.name for number, s in enumerate(symbols) if numbers[s.name] != number)
        raise CompileError(f"the name '{twice}' is defined twice")

    sections = _identity(image.target)
    sections[container.MODULE_INFO] = Section(_INFO, 0, _module_info(image, numbers), SYMBOLS)
    for kernel in image.kernels.values():
        sections |= _kernel_sections(image, kernel, numbers)
    sections |= _data_sections(image, places, numbers)
    if image.externals():
        sections[".nv.callgraph"] = _call_graph(image, numbers)
    flags = elf.section_index(sections)[_CUDA_NOTE] << 24 | image.target.sm << 8 | 4
    return elf.write_elf(sections, symbols, _OS_ABI, _ABI_VERSION, flags)


def _check_limits(image: Image) -> None:
    target = image.target
    constants = [at + image.variables[name].size for name, at in image.constant_offsets.items()]
    needs = [
        ("the module", "bytes of constants", max(constants, default=0), target.max_constant_bytes),
        ("the module", "addresses", len(image.addresses), target.max_constant_bytes // 8),
    ]
    for k in image.kernels.values():
        needs += [
            (f"kernel '{k.name}'", *need)
            for need in (
                ("registers", k.registers, MAX_REGISTERS),
                ("bytes of parameters", k.param_bytes, target.max_param_bytes),
                ("bytes of static shared memory", k.shared_bytes, target.max_shared_per_block),
                ("bytes of local memory", k.stack_bytes, target.max_local_bytes),
                ("bytes of constants", len(k.constants), target.max_constant_bytes),
                ("barriers", k.barriers, _MAX_BARRIERS),
                ("threads in a block", prod(k.required_threads or ()), MAX_BLOCK_THREADS),
            )
        ]
    for who, what, count, limit in needs:
        if count > limit:
            allowed = f"{target.name} allows {limit}: {count - limit} too many"
            raise CompileError(f"{who} needs {count} {what}, and {allowed}")
    for name, variable in image.variables.items():
        filled = variable.data is not None or variable.pointees()
        require_within(
            variable.size, DATA_BYTES if filled else VARIABLE_BYTES, f"bytes in '{name}'"
        )
        require_within(variable.align, ALIGNMENT, f"bytes of alignment for '{name}'")


def _place_variables(image: Image) -> dict[str, tuple[str, int]]:
    """Each variable's section and offset."""
    places = {}
    ends = {container.INITIALISED: 0, container.ZEROED: 0}
    for name, variable in image.variables.items():
        if variable.space == "constant":
            places[name] = container.CONSTANTS, image.constant_offsets[name]
            continue
        zeroed = variable.data is None and not variable.pointees()
        section = container.ZEROED if zeroed else container.INITIALISED
        offset = ends[section] + -ends[section] % variable.align
        places[name] = section, offset
        ends[section] = offset + max(variable.size, 1)  # an empty variable has its own address too
    return places


def _symbols(image: Image, places: dict[str, tuple[str, int]]) -> Iterator[Symbol]:
    for name, (section, offset) in places.items():
        variable = image.variables[name]
        other = container.MANAGED * variable.managed
        yield Symbol(name, elf.LOCAL_OBJECT, section, offset, variable.size, other)
    for name, kernel in image.kernels.items():
        text, bank = container.TEXT + name, container.KERNEL_PARAMS + name
        yield Symbol(bank, elf.LOCAL_SECTION, bank)
        yield Symbol(name, elf.GLOBAL_FUNCTION, text, 0, len(kernel.code), container.ENTRY_POINT)
        starts = sorted(kernel.subroutines)
        for start, end in zip(starts, [*starts[1:], len(kernel.code)]):
            yield Symbol(kernel.subroutines[start], elf.LOCAL_FUNCTION, text, start, end - start)
    for name in image.externals():
        yield Symbol(name, elf.GLOBAL_FUNCTION)


def _identity(target: Target) -> dict[str, Section]:
    """Who made the file, and for what. The driver needs both notes, and nvdisasm the rest."""
    strings = b"\0gass\0\0\0"
    tool = pack_words(2, 0, 1, 6, 6, 6) + strings  # the format's version, then five string offsets
    cuda = struct.pack("<HHI", 2, target.sm, _TOOLKIT_VERSION)
    sections = {
        _TOOL_NOTE: Section(elf.NOTE, 0x2000000, _note(2000, tool)),
        _CUDA_NOTE: Section(elf.NOTE, 0x1000000, _note(1000, cuda), _TOOL_NOTE),
    }
    if target.sm >= 90:
        record = pack_attribute(
            Format.BYTE, container.SPECIFIC_TARGET, bytes([target.arch_specific])
        )
        sections[container.COMPATIBILITY] = Section(_COMPATIBILITY, 0, record)
        sections[_CUDA_NOTE].flags |= INFO_LINK
        sections[_CUDA_NOTE].info = container.COMPATIBILITY
    return sections


def _note(kind: int, body: bytes) -> bytes:
    owner = b"NVIDIA Corp\0"  # names the note's format, not its author
    return pack_words(len(owner), len(body), kind) + owner + body


def _words(code: Code, *words: int) -> bytes:
    if len(words) > _MAX_WORDS:
        raise CompileError(f"too many entries ({len(words)}) for the cubin's {code.name} table")
    return pack_attribute(Format.SIZED, code, pack_words(*words)) if words else b""


def _half(code: Code, value: int) -> bytes:
    return pack_attribute(Format.HALF, code, value.to_bytes(2, "little"))


def _module_info(image: Image, numbers: _Numbers) -> bytes:
    return b"".join(
        _words(Code.REGCOUNT, numbers[name], kernel.registers)
        + _words(Code.FRAME_SIZE, numbers[name], kernel.stack_bytes)
        + _words(Code.MIN_STACK_SIZE, numbers[name], kernel.stack_bytes)
        for name, kernel in image.kernels.items()
    )


def _kernel_info(image: Image, kernel: Kernel, numbers: _Numbers) -> Iterator[bytes]:
    given = {code for _, code, _ in kernel.attributes}
    for attribute in container.WORKAROUNDS.get(image.target.sm, ()):
        if attribute[1] not in given:
            yield pack_attribute(*attribute)
    total = kernel.param_bytes
    for ordinal, param in enumerate(kernel.params):
        place = param.offset << 16 | ordinal
        if total > SMALL_PARAM_BYTES:
            yield _words(Code.KPARAM_INFO_V2, 0, place, param.size)
        else:
            size = param.size << container.PARAM_SIZE_SHIFT | _IN_CONSTANT_BANK
            yield _words(Code.KPARAM_INFO, 0, place, size)
    if kernel.params:
        bank = numbers[container.KERNEL_PARAMS + kernel.name]
        yield _half(Code.CBANK_PARAM_SIZE, total)
        yield _words(Code.PARAM_CBANK, bank, total << 16 | image.target.params_start(total))
    yield _words(Code.EXIT_INSTR_OFFSETS, *kernel.exits)
    if kernel.barriers:
        yield pack_attribute(Format.BYTE, Code.NUM_BARRIERS, bytes([kernel.barriers]))
    if kernel.max_registers is not None:
        yield _half(Code.MAXREG_COUNT, min(kernel.max_registers, MAX_REGISTERS))
    yield _words(Code.MAX_THREADS, *kernel.max_threads or ())
    yield _words(Code.REQNTID, *kernel.required_threads or ())
    tables = [(at, 0, len(targets), *targets) for at, targets in kernel.branch_targets.items()]
    yield _words(Code.INDIRECT_BRANCH_TARGETS, *(word for table in tables for word in table))
    if kernel.syscalls:
        yield _words(Code.EXTERNS, *(numbers[name] for name in image.externals()))
        yield _words(Code.SYSCALL_OFFSETS, *kernel.syscalls)
    for attribute in kernel.attributes:
        yield pack_attribute(*attribute)


def _kernel_sections(image: Image, kernel: Kernel, numbers: _Numbers) -> dict[str, Section]:
    target, text = image.target, container.TEXT + kernel.name
    info = b"".join(_kernel_info(image, kernel, numbers))
    bank = bytes(target.params_start(kernel.param_bytes) + kernel.param_bytes)
    owner = numbers[kernel.name] | (kernel.registers << 24 if target.sm < 90 else 0)
    sections = {
        container.KERNEL_INFO: Section(_INFO, INFO_LINK, info, SYMBOLS, text),
        container.KERNEL_PARAMS: Section(PROGBITS, ALLOC | INFO_LINK, bank, 0, text),
        container.TEXT: Section(
            PROGBITS, ALLOC | elf.EXECUTE, kernel.code, SYMBOLS, owner, _CODE_ALIGN
        ),
    }
    if kernel.constants:
        sections[container.KERNEL_CONSTANTS] = Section(
            PROGBITS, ALLOC | INFO_LINK, kernel.constants, 0, text, 8
        )
    if kernel.shared_bytes:
        size = target.shared_start + kernel.shared_bytes
        sections[container.KERNEL_SHARED] = Section(
            NOBITS, WRITE | ALLOC | INFO_LINK, info=text, align=16, reserved=size
        )
    return {prefix + kernel.name: section for prefix, section in sections.items()}


def _data_sections(
    image: Image, places: dict[str, tuple[str, int]], numbers: _Numbers
) -> dict[str, Section]:
    members: dict[str, list[tuple[int, Variable]]] = {}
    for name, (section, offset) in places.items():
        members.setdefault(section, []).append((offset, image.variables[name]))

    sections = {}
    for name, placed in members.items():
        sections[name] = _variable_section(name, placed)
        pointers = [
            (offset + at, kind, numbers[pointee], addend % (1 << 64))
            for offset, variable in placed
            for at, kind, pointee, addend in _held_addresses(variable)
        ]
        sections |= _relocations(name, pointers)
    if image.addresses:
        slots = [
            (ADDRESS_BYTES * slot, container.ADDRESS_RELOCATION, numbers[name], 0)
            for slot, name in enumerate(image.addresses)
        ]
        bank = bytes(ADDRESS_BYTES * len(slots))
        sections[container.ADDRESSES] = Section(PROGBITS, ALLOC, bank, align=ADDRESS_BYTES)
        sections |= _relocations(container.ADDRESSES, slots)
    return sections


def _held_addresses(variable: Variable) -> Iterator[tuple[int, int, str, int]]:
    for at, pointee, addend in variable.pointers:
        yield at, container.POINTER_RELOCATION, pointee, addend
    for at, pointee, addend, byte, _ in variable.address_bytes:
        yield at, container.BYTE_RELOCATIONS[byte], pointee, addend


def _variable_section(name: str, placed: list[tuple[int, Variable]]) -> Section:
    size = max(offset + max(variable.size, 1) for offset, variable in placed)
    align = max(4, *(variable.align for _, variable in placed))
    if name == container.ZEROED:
        return Section(NOBITS, WRITE | ALLOC, align=align, reserved=size)
    contents = bytearray(size)
    for offset, variable in placed:
        data = variable.data or b""
        contents[offset : offset + len(data)] = data
    flags = ALLOC if name == container.CONSTANTS else WRITE | ALLOC
    return Section(PROGBITS, flags, bytes(contents), align=align)


def _relocations(section: str, entries: Iterable[tuple[int, int, int, int]]) -> dict[str, Section]:
    """Entries are (offset, type, symbol, addend)."""
    data = b"".join(_RELOCATION.pack(*entry) for entry in entries)
    table = Section(elf.RELA, INFO_LINK, data, SYMBOLS, section, 8, _RELOCATION.size)
    return {f".rela{section}": table} if data else {}


def _call_graph(image: Image, numbers: _Numbers) -> Section:
    """(caller, callee) pairs, from which the driver sizes the stack that its own functions need.

    A negative callee opens one of four lists. Only the first, of direct calls, is used here.
    """
    calls = [
        (numbers[name], numbers[callee])
        for name, kernel in image.kernels.items()
        if kernel.syscalls
        for callee in image.externals()
    ]
    pairs = [(0, -1), *calls, (0, -2), (0, -3), (0, -4)]
    data = b"".join(struct.pack("<ii", *pair) for pair in pairs)
    return Section(_CALL_GRAPH, 0, data, SYMBOLS, entry_size=8)
