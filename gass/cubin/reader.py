"""Read a cubin, gass's or ptxas's, in the container of CUDA 12 or 13 (ELF ABI 7 or 8).

Debug information is dropped, as are the notes that point tools at particular instructions, which
would go stale as soon as the code was edited.
"""

from __future__ import annotations

import io
import struct
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile

from gass.cubin import container, elf
from gass.cubin.container import Code, unpack_attributes, unpack_words
from gass.cubin.image import ADDRESS_BYTES, Image, Kernel
from gass.errors import CompileError
from gass.ir.function import AddressByte, Parameter, Space, Variable
from gass.isa.instruction import INSTRUCTION_BYTES
from gass.isa.target import MAX_REGISTERS, TARGETS, Target
from gass.limits import ALIGNMENT

_SPACES: Final[dict[str, Space]] = {
    container.CONSTANTS: "constant",
    container.INITIALISED: "global",
    container.ZEROED: "global",
}
_WHOLE: Final = (container.ADDRESS_RELOCATION, container.POINTER_RELOCATION)
_INSTRUCTION_NOTES: Final = {0x1D, 0x28, 0x29, 0x31, 0x39, 0x44, 0x55}
"""Lists of S2Rs, warp-wide instructions, mbarrier instructions, partly used loads and spills."""
_UNKNOWN_STACK: Final = 0xFFFFFFFF
"""ptxas's stack size for a kernel with recursion."""
_ABI_7_SPECIFIC: Final = 0x800
_ABI_7_BARRIERS_SHIFT: Final = 20
"""CUDA 12 counts a kernel's barriers in its section's flags, and CUDA 13 in an attribute."""

# What parsing raises when an offset, a size or an index in the file is wrong.
_DAMAGE: Final = (
    ELFError,
    ConstructError,
    struct.error,
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


class _Symbol(NamedTuple):
    name: str
    type: str
    section: str
    value: int
    size: int
    managed: bool


def is_cubin(data: bytes) -> bool:
    """Whether `data` is meant as a cubin. It may still be damaged."""
    return data.startswith(container.MAGIC)


def read_cubin(data: bytes) -> Image:
    if not is_cubin(data):
        raise CompileError("not a cubin: it has no ELF header")
    try:
        return _Reader(bytes(data)).image()
    except _DAMAGE as error:
        raise CompileError("the cubin is damaged or cut short") from error


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise CompileError(f"the cubin is damaged: {fault}")


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.elf = ELFFile(io.BytesIO(data))
        if self.elf["e_machine"] != "EM_CUDA" or self.elf.elfclass != 64:
            raise CompileError("not a cubin: an ELF file for another kind of machine")
        if self.elf["e_type"] != "ET_EXEC":
            raise CompileError("the cubin holds relocatable device code: link it first")
        listed = list(self.elf.iter_sections())
        self.sections: dict[str, Any] = {section.name: section for section in listed}
        table = self._contents(elf.SYMBOLS)
        self.symbols = [
            _Symbol(
                symbol.name,
                symbol["st_info"]["type"],
                listed[index].name if isinstance(index := symbol["st_shndx"], int) else "",
                symbol["st_value"],
                symbol["st_size"],
                bool(elf.symbol_other(table, number) & container.MANAGED),
            )
            for number, symbol in enumerate(self.sections[elf.SYMBOLS].iter_symbols())
        ]
        self.members: dict[tuple[str, str], list[_Symbol]] = {}
        for symbol in sorted(self.symbols, key=lambda symbol: (symbol.value, symbol.size)):
            self.members.setdefault((symbol.section, symbol.type), []).append(symbol)

    def image(self) -> Image:
        image = Image(self._target())
        for section in self.sections:
            if section.startswith(container.TEXT):
                name = section.removeprefix(container.TEXT)
                image.kernels[name] = self._kernel(name, image.target)
        self._read_module_info(image)
        for section, space in _SPACES.items():
            if section in self.sections:
                self._read_variables(image, section, space)
        for variable in image.variables.values():
            for pointee in variable.pointees():
                if pointee not in image.variables:
                    raise CompileError(f"unsupported: '{variable.name}' points to '{pointee}'")
        image.addresses = self._addresses()
        _require(image.kernels or image.variables, "it holds no kernel")
        return image

    def _contents(self, name: str) -> bytes:
        """A section's bytes; none if it is absent."""
        if name not in self.sections or self.sections[name]["sh_type"] == "SHT_NOBITS":
            return b""
        start, size = self.sections[name]["sh_offset"], self.sections[name]["sh_size"]
        _require(start + size <= len(self.data), f"{name} runs past the end of the file")
        return self.data[start : start + size]

    def _target(self) -> Target:
        abi, flags = self.elf["e_ident"]["EI_ABIVERSION"], self.elf["e_flags"]
        if abi == 7:
            sm, specific = flags & 0xFF, bool(flags & _ABI_7_SPECIFIC)
        elif abi == 8:
            records = unpack_attributes(self._contents(container.COMPATIBILITY))
            sm = flags >> 8 & 0xFF
            specific = any(c == container.SPECIFIC_TARGET and any(v) for _, c, v in records)
        else:
            raise CompileError(f"the cubin has ELF ABI version {abi}; gass reads 7 and 8")
        name = f"sm_{sm}{'a' if specific else ''}"
        if name not in TARGETS:
            raise CompileError(f"the cubin is for {name}; gass knows {', '.join(TARGETS)}")
        return TARGETS[name]

    def _kernel(self, name: str, target: Target) -> Kernel:
        text = container.TEXT + name
        if container.KERNEL_PARAMS + name not in self.sections or any(self._relocations(text)):
            raise CompileError(f"unsupported: '{name}' is or calls a separately compiled function")
        kernel = Kernel(name, self._contents(text), self.sections[text]["sh_info"] >> 24)
        kernel.barriers = self.sections[text]["sh_flags"] >> _ABI_7_BARRIERS_SHIFT & 0x7F
        whole = kernel.code and len(kernel.code) % INSTRUCTION_BYTES == 0
        _require(whole, f"'{name}' does not hold whole instructions")
        kernel.constants = self._contents(container.KERNEL_CONSTANTS + name)
        if (shared := self.sections.get(container.KERNEL_SHARED + name)) is not None:
            size = shared["sh_size"]
            kernel.shared_bytes = size - (target.shared_start if size >= target.shared_start else 0)
            _require(kernel.shared_bytes <= target.max_shared_per_block, "too much shared memory")
        functions = self.members.get((text, "STT_FUNC"), ())
        kernel.subroutines = {symbol.value: symbol.name for symbol in functions if symbol.value}
        _read_kernel_info(kernel, self._contents(container.KERNEL_INFO + name))
        implied = container.WORKAROUNDS.get(target.sm, ())
        kernel.attributes = [each for each in kernel.attributes if each not in implied]
        _require(kernel.param_bytes <= target.max_param_bytes, "too many bytes of parameters")
        _check_offsets(kernel)
        return kernel

    def _read_module_info(self, image: Image) -> None:
        for _, code, payload in unpack_attributes(self._contents(container.MODULE_INFO)):
            if code not in (Code.REGCOUNT, Code.FRAME_SIZE, Code.MIN_STACK_SIZE):
                continue
            symbol, value = unpack_words(payload)
            if (kernel := image.kernels.get(self.symbols[symbol].name)) is None:
                continue
            if code == Code.REGCOUNT:
                _require(value <= MAX_REGISTERS, "too many registers")
                kernel.registers = value
            elif value != _UNKNOWN_STACK:
                _require(value <= image.target.max_local_bytes, "too large a stack")
                kernel.stack_bytes = max(kernel.stack_bytes, value)

    def _read_variables(self, image: Image, section: str, space: Space) -> None:
        header, contents = self.sections[section], self._contents(section)
        symbols = self.members.get((section, "STT_OBJECT"), [])
        align = header["sh_addralign"] or 1
        _require(align <= ALIGNMENT and align.bit_count() == 1, f"{section} is oddly aligned")
        unnamed = bytearray(contents)
        for name, _, _, start, size, managed in symbols:
            _require(start + size <= header["sh_size"], f"'{name}' lies outside {section}")
            _require(name and name not in image.variables, "its variables' names are not distinct")
            data = contents[start : start + size]
            unnamed[start : start + size] = bytes(len(data))
            own_align = min(align, start & -start or align)
            image.variables[name] = Variable(
                name, space, size, own_align, data or None, managed=managed
            )
            if space == "constant":
                _require(start + size <= image.target.max_constant_bytes, "too many constants")
                image.constant_offsets[name] = start
        if space == "constant" and any(unnamed):
            raise CompileError(f"unsupported: data in {section} that belongs to no variable")

        starts = [symbol.value for symbol in symbols]
        for offset, pointee, addend, kind in sorted(self._relocations(section)):
            owner = symbols[bisect_right(starts, offset) - 1]
            holder, at = image.variables[owner.name], offset - owner.value
            whole = kind not in container.BYTE_RELOCATIONS
            end = at + (ADDRESS_BYTES if whole else 1)
            _require(at >= 0 and end <= owner.size, "a pointer lies outside its variable")
            if whole:
                holder.pointers.append((at, pointee, addend))
            else:
                byte = container.BYTE_RELOCATIONS.index(kind)
                holder.address_bytes.append(AddressByte(at, pointee, addend, byte, True))

    def _addresses(self) -> list[str]:
        slots = sorted(self._relocations(container.ADDRESSES))
        for slot, (offset, name, addend, kind) in enumerate(slots):
            if offset != slot * ADDRESS_BYTES or addend or not name or kind not in _WHOLE:
                raise CompileError(f"unsupported: the address bank's entry for '{name}'")
        return [name for _, name, _, _ in slots]

    def _relocations(self, section: str) -> Iterator[tuple[int, str, int, int]]:
        """The addresses that the loader writes into a section: (offset, symbol, addend, type)."""
        for table in (f".rel{section}", f".rela{section}"):
            if table not in self.sections:
                continue
            contents = self._contents(section)
            for entry in self.sections[table].iter_relocations():
                offset, kind = entry["r_offset"], entry["r_info_type"]
                if kind not in _WHOLE and kind not in container.BYTE_RELOCATIONS:
                    raise CompileError(f"unsupported: a relocation of type {kind} in {section}")
                (in_place,) = struct.unpack_from("<q" if kind in _WHOLE else "<b", contents, offset)
                addend = entry["r_addend"] if entry.is_RELA() else in_place
                yield offset, self.symbols[entry["r_info_sym"]].name, addend, kind


def _read_kernel_info(kernel: Kernel, info: bytes) -> None:
    params = {}
    for format, code, payload in unpack_attributes(info):
        match code:
            case Code.KPARAM_INFO:
                _, ordinal, offset, size = struct.unpack("<IHHI", payload)
                params[ordinal] = Parameter(offset, size >> container.PARAM_SIZE_SHIFT)
            case Code.KPARAM_INFO_V2:
                _, ordinal, offset, size, _ = struct.unpack("<I4H", payload)
                params[ordinal] = Parameter(offset, size)
            case Code.NUM_BARRIERS:
                (kernel.barriers,) = payload
            case Code.MAXREG_COUNT:
                (limit,) = struct.unpack("<H", payload)
                kernel.max_registers = limit if limit < MAX_REGISTERS else None
            case Code.MAX_THREADS:
                kernel.max_threads = struct.unpack("<3I", payload)
            case Code.REQNTID:
                kernel.required_threads = struct.unpack("<3I", payload)
            case Code.EXIT_INSTR_OFFSETS:
                kernel.exits = unpack_words(payload)
            case Code.SYSCALL_OFFSETS:
                kernel.syscalls = unpack_words(payload)
            case Code.INDIRECT_BRANCH_TARGETS:
                words = unpack_words(payload)
                while words:
                    at, _, count, *words = words
                    kernel.branch_targets[at], words = words[:count], words[count:]
            case _ if code not in container.MANAGED_CODES and code not in _INSTRUCTION_NOTES:
                kernel.attributes.append((format, code, payload))
    kernel.params = [params[ordinal] for ordinal in range(len(params))]


def _check_offsets(kernel: Kernel) -> None:
    targets = [target for table in kernel.branch_targets.values() for target in table]
    offsets = (*kernel.exits, *kernel.syscalls, *kernel.subroutines, *kernel.branch_targets)
    instructions = range(0, len(kernel.code), INSTRUCTION_BYTES)
    inside = all(offset in instructions for offset in (*offsets, *targets))
    _require(inside, f"an attribute of '{kernel.name}' points outside its code")
