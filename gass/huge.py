"""Decide whether a compile at -O0 takes the bulk path. Small inputs never import it, or NumPy."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Final

from gass.errors import CompileError
from gass.isa.target import target_named

if TYPE_CHECKING:
    from gass.bulk import BulkModule

HUGE_BYTES: Final = 1 << 20
"""From here on, the ordinary pipeline takes longer than loading Numba does."""


def is_huge(source: object) -> bool:
    """Whether this is one large file or text. A file is not opened: it may be a pipe."""
    source = _alone(source)
    if isinstance(source, os.PathLike):
        return os.path.isfile(source) and os.path.getsize(source) >= HUGE_BYTES
    return isinstance(source, str | bytes | bytearray) and len(source) >= HUGE_BYTES


def try_bulk(source: object, arch: str, max_registers: int | None) -> BulkModule | str:
    """The compiled kernel, or the reason why the ordinary pipeline must do the work."""
    if not is_huge(source):
        return f"the input is not one file of {HUGE_BYTES >> 20} MiB or more"
    try:
        from gass.bulk.text import OutsideSubsetError, compile_text
    except ImportError as error:
        return str(error)
    try:
        return compile_text(_contents(_alone(source)), target_named(arch), max_registers)
    except (OutsideSubsetError, CompileError, OSError) as error:
        return str(error)


def _alone(source: object) -> object:
    if isinstance(source, list | tuple) and len(source) == 1:
        source = source[0]
    names_file = isinstance(source, str) and source.endswith((".ll", ".ptx")) and "\n" not in source
    return Path(str(source)) if names_file else source


def _contents(source: object) -> bytes:
    if isinstance(source, os.PathLike):
        return Path(source).read_bytes()
    if isinstance(source, str):
        return source.encode(errors="replace")
    assert isinstance(source, bytes | bytearray)
    return bytes(source)
