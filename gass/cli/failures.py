"""How a command ends when something goes wrong: with a message, and never with a traceback."""

from __future__ import annotations

import os
import signal
import sys
from typing import Final

from gass.errors import GassError, InternalError

_BUG: Final = (
    "This is a bug. Please report it, with the input file, the command and `gass --version`."
)
_KILLED_BY: Final = 128
"""Shells report a death by a signal as this plus the signal's number."""


class UsageError(GassError):
    """The command line is wrong."""


def report(command: str, error: Exception | KeyboardInterrupt) -> int:
    """Tell the user whatever is worth telling, and give the exit status."""
    if isinstance(error, KeyboardInterrupt):
        return _KILLED_BY + signal.SIGINT
    if isinstance(error, BrokenPipeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains as it flushes at exit
        return _KILLED_BY + signal.SIGPIPE
    print(f"{command}: {_message(error)}", file=sys.stderr)
    return 2 if isinstance(error, UsageError) else 1


def _message(error: Exception) -> str:
    if isinstance(error, MemoryError) or isinstance(error.__cause__, MemoryError):
        return "error: out of memory"
    if isinstance(error, GassError | OSError) and not isinstance(error, InternalError):
        return f"error: {error}"
    from gass.manager.loading import describe

    return f"internal error: {describe(error)}\n{_BUG}"
