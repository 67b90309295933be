"""Reading and writing the files that a command names."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from stat import S_ISREG
from typing import Any, Final

from gass.cli.failures import UsageError
from gass.errors import GassError
from gass.storage import write_atomically

_STDIN, _STDOUT = 0, 1
_MOST_LINKS: Final = 40

_inputs: list[set[str | bytes | int]] = []
"""While a command runs, the one set of files that it has opened to read."""


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Meanwhile, no output may be a file that has been read.

    Arguments do not name them all: there are includes, plug-ins, and whatever those read. So Python
    reports each file as it is opened.
    """
    _watch_opens()
    _inputs.append({_STDIN})
    try:
        yield
    finally:
        _inputs.pop()


@cache
def _watch_opens() -> None:
    def note(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and _inputs:
            path, _, flags = args
            if not isinstance(path, int) and flags & os.O_ACCMODE == os.O_RDONLY:
                _inputs[-1].add(path)

    sys.addaudithook(note)


def check_outputs(*paths: str | Path | None) -> None:
    """Refuse an output that is an input, or another output, by any name.

    `write_output` does this itself. Call it sooner before long work, or before several writes.
    """
    read = set(map(_identity, _inputs[-1] if _inputs else ())) - {None}
    places = []
    for path in filter(None, paths):
        if _identity(path) in read:
            raise UsageError(f"the output would overwrite the input {path}")
        if _is_replaced(path):
            if (place := os.path.realpath(path)) in places:
                raise UsageError(f"two outputs would go to {path}")
            places.append(place)


def _identity(path: str | bytes | int | Path) -> tuple[int, int] | None:
    """Of a regular file. A terminal or a socket may well be both read and written."""
    with suppress(OSError, ValueError):
        if S_ISREG((status := os.stat(path)).st_mode):
            return status.st_dev, status.st_ino
    return None


def read_input(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise GassError(f"cannot read {path}: {error.strerror}") from None


def write_output(path: str | Path, data: bytes) -> None:
    """Replace a file in one step, so that a failure leaves the old one, or none."""
    check_outputs(path)
    try:
        if _is_replaced(path):
            write_atomically(Path(os.path.realpath(path)), data)
            return
        sys.stdout.flush()
        descriptor = _descriptor(path)
        # Opening one of our own descriptors anew would lose the place that the shell has reached.
        with open(path, "ab") if descriptor is None else open(os.dup(descriptor), "wb") as stream:
            stream.write(data)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise GassError(f"cannot write {path}: {error.strerror}") from None


def is_stdout(path: str | Path | None) -> bool:
    """Whether a command's report must keep off standard output, since `path` leads there."""
    return path is not None and _descriptor(path) == _STDOUT


def _is_replaced(path: str | Path) -> bool:
    """A pipe, a device, or a file that some process has open for us, is only added to."""
    return _open_file(path) is None and (os.path.isfile(path) or not os.path.exists(path))


def _descriptor(path: str | Path) -> int | None:
    link = _open_file(path)
    ours = link and os.path.realpath("/dev/fd") == str(link.parent)
    return int(link.name) if link and ours else None


def _open_file(path: str | Path) -> Path | None:
    """The /proc/PID/fd/N that a name such as /dev/stdout leads to."""
    for _ in range(_MOST_LINKS):
        link = Path(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        if link.parent.name == "fd" and link.parts[1] in ("proc", "dev") and link.name.isdecimal():
            return link
        if not os.path.islink(link):
            break
        path = link.parent / link.readlink()
    return None
