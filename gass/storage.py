"""Writing a file so that a reader, or a failure, sees all of the old one or all of the new."""

import os
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    """A file that is replaced keeps its permissions. A failure leaves nothing behind."""
    partial = path.with_name(f".gass-{os.urandom(6).hex()}.partial")
    try:
        partial.write_bytes(data)
        if path.exists():
            partial.chmod(path.stat().st_mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
