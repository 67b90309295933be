"""A cubin with room for a huge kernel's code, which is encoded in place and never copied.

The ordinary writer makes the file around a stub. The code is its last section, so growing it moves
only the section headers, and changes two sizes.
"""

from __future__ import annotations

import struct
from dataclasses import replace
from typing import Final

import numpy as np

from gass.bulk.jit import Array
from gass.cubin.image import Image, Kernel
from gass.cubin.writer import write_cubin
from gass.errors import InternalError
from gass.isa.target import SMALL_PARAM_BYTES, Target
from gass.limits import require_within

_STUB: Final = bytes(128)
_WORD: Final = struct.Struct("<Q")
_SECTION_HEADERS_AT: Final = 0x28  # in the ELF header
_SECTION_BYTES: Final = 64
_SECTION_OFFSET_AT: Final = 24
_SECTION_SIZE_AT: Final = 32
_SYMBOL_TABLE: Final = 3  # its section's index


def cubin_with_room(target: Target, kernel: Kernel, code_bytes: int) -> tuple[Array, Array]:
    """The cubin's bytes, and the view of them that the code must fill."""
    require_within(kernel.param_bytes, SMALL_PARAM_BYTES, "bytes of parameters")
    small = bytearray(write_cubin(Image(target, {kernel.name: replace(kernel, code=_STUB)})))

    def word(at: int) -> int:
        return int(_WORD.unpack_from(small, at)[0])

    headers = word(_SECTION_HEADERS_AT)
    text, symbols = len(small) - _SECTION_BYTES, headers + _SYMBOL_TABLE * _SECTION_BYTES
    start = word(text + _SECTION_OFFSET_AT)
    # The kernel's symbol is the last, and a symbol ends with its size.
    symbols_end = word(symbols + _SECTION_OFFSET_AT) + word(symbols + _SECTION_SIZE_AT)
    sizes = text + _SECTION_SIZE_AT, symbols_end - _WORD.size
    if start + len(_STUB) != headers or any(word(at) != len(_STUB) for at in sizes):
        raise InternalError("the code is not the cubin's last section")
    for at in sizes:
        _WORD.pack_into(small, at, code_bytes)
    end = start + code_bytes
    _WORD.pack_into(small, _SECTION_HEADERS_AT, end)

    cubin = np.empty(end + len(small) - headers, np.uint8)
    cubin[:start], cubin[end:] = memoryview(small)[:start], memoryview(small)[headers:]
    return cubin, cubin[start:end]
