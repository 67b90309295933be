"""Reading and writing the files that a command names."""

from __future__ import annotations

import os
from pathlib import Path

from gass.errors import GassError


def read_input(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise GassError(f"cannot read {path}: {error.strerror}") from None


def write_output(path: str | Path, data: bytes) -> None:
    """Replace `path` in one step, so that a failure leaves the old file, or none."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            Path(path).write_bytes(data)  # a pipe or a device, such as /dev/stdout, is not replaced
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise GassError(f"cannot write {path}: {error.strerror}") from None


def _replace(path: Path, data: bytes) -> None:
    partial = path.with_name(f".gass-{os.urandom(6).hex()}.partial")
    try:
        partial.write_bytes(data)
        if path.exists():
            partial.chmod(path.stat().st_mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
