"""The names and numbers of the cubin format, shared by the reader and the writer.

A cubin is a 64-bit ELF executable in which every address is zero. A kernel K has its code in
`.text.K` and its properties in `.nv.info.K`, as a run of attributes. Each attribute is a format
byte, a code byte and a halfword, which is either the value or the length of what follows.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import Final

MAGIC: Final = b"\x7fELF"
MACHINE_CUDA: Final = 190

TEXT: Final = ".text."
KERNEL_INFO: Final = ".nv.info."
KERNEL_SHARED: Final = ".nv.shared."
KERNEL_PARAMS: Final = ".nv.constant0."
KERNEL_CONSTANTS: Final = ".nv.constant2."
MODULE_INFO: Final = ".nv.info"
COMPATIBILITY: Final = ".nv.compat"
CONSTANTS: Final = ".nv.constant3"
ADDRESSES: Final = ".nv.constant4"
INITIALISED: Final = ".nv.global.init"
ZEROED: Final = ".nv.global"

ENTRY_POINT: Final = 0x10
"""In a symbol's `st_other`: the function is a kernel."""
MANAGED: Final = 0x04
"""In a symbol's `st_other`: the driver puts the variable in unified memory."""
SPECIFIC_TARGET: Final = 0x09
"""An attribute in `.nv.compat`: the "a" of sm_90a."""

# Relocations: a 64-bit address in the symbol's own space, and a generic one.
ADDRESS_RELOCATION: Final = 2
POINTER_RELOCATION: Final = 4
BYTE_RELOCATIONS: Final = range(84, 92)
"""Each byte of a generic address, lowest first."""

PARAM_SIZE_SHIFT: Final = 18


class Format(IntEnum):
    FLAG = 1
    BYTE = 2
    HALF = 3
    SIZED = 4


class Code(IntEnum):
    """Attributes, named as cuobjdump names them."""

    CTAIDZ_USED = 0x04
    MAX_THREADS = 0x05
    PARAM_CBANK = 0x0A
    EXTERNS = 0x0F
    REQNTID = 0x10
    FRAME_SIZE = 0x11
    MIN_STACK_SIZE = 0x12
    KPARAM_INFO = 0x17
    CBANK_PARAM_SIZE = 0x19
    MAXREG_COUNT = 0x1B
    EXIT_INSTR_OFFSETS = 0x1C
    REGCOUNT = 0x2F
    INDIRECT_BRANCH_TARGETS = 0x34
    SW2861232_WAR = 0x35
    SW_WAR = 0x36
    RESERVED_SMEM_USED = 0x41
    KPARAM_INFO_V2 = 0x45
    SYSCALL_OFFSETS = 0x46
    NUM_BARRIERS = 0x4C
    REG_RECONFIG = 0x54


MANAGED_CODES: Final = frozenset(Code) - {
    Code.CTAIDZ_USED,
    Code.RESERVED_SMEM_USED,
    Code.REG_RECONFIG,
    Code.SW2861232_WAR,
    Code.SW_WAR,
}
"""The attributes that the writer makes from an image's fields. Any others are passed through."""
WORKAROUNDS: Final[dict[int, list[tuple[int, int, bytes]]]] = {
    75: [(Format.SIZED, Code.SW_WAR, b"\1\0\0\0")],
    80: [(Format.FLAG, Code.SW2861232_WAR, b"")],
    86: [(Format.FLAG, Code.SW2861232_WAR, b"")],
    90: [(Format.SIZED, Code.SW_WAR, b"\x08\0\0\0")],
}
"""What ptxas 13.0 puts on every kernel, by target. A kernel's own attribute takes its place."""
INLINE_BYTES: Final[dict[int, int]] = {Format.FLAG: 0, Format.BYTE: 1, Format.HALF: 2}


def pack_attribute(format: int, code: int, payload: bytes = b"") -> bytes:
    if format == Format.SIZED:
        return struct.pack("<BBH", format, code, len(payload)) + payload
    return struct.pack("<BB2s", format, code, payload)


def unpack_attributes(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    at = 0
    while at < len(data):
        format, code, length = struct.unpack_from("<BBH", data, at)
        if format == Format.SIZED:
            yield format, code, struct.unpack_from(f"{length}s", data, at + 4)[0]
            at += length
        else:
            yield format, code, data[at + 2 : at + 2 + INLINE_BYTES[format]]
        at += 4


def pack_words(*words: int) -> bytes:
    return struct.pack(f"<{len(words)}I", *words)


def unpack_words(data: bytes) -> list[int]:
    return list(struct.unpack(f"<{len(data) // 4}I", data))
