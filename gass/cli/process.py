"""What a command may do only when the process is its own, and not a Python caller's."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_is_ours = False


@contextmanager
def owning_process() -> Iterator[None]:
    """For a command that ends with the process. Python need not search its heap on the way out."""
    global _is_ours
    _is_ours = True
    try:
        yield
    finally:
        _is_ours = False
        gc.freeze()


def stop_collecting() -> None:
    """For one compile, whose many small objects stay alive, to be scanned again and again."""
    if _is_ours:
        gc.disable()
