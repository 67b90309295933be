"""The parent's end of the child process in which LLVM runs.

LLVM aborts on some bad input, and its options are process-wide, so it is kept out of the user's
process. One child serves every compile, a request at a time, and is replaced if it dies.
"""

from __future__ import annotations

import atexit
import marshal
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from typing import Any

from gass.errors import CompileError, GassError
from gass.limits import LLVM_OPTIMISING, LLVM_READING, Allowance

_SERVER = os.path.join(os.path.dirname(__file__), "server.py")
_LONGEST_MESSAGE = 300
_PREAMBLE = re.compile(r"^LLVM ERROR: |^\S+: /\S*/")  # or an assertion's program and folder
_FAULTS = (
    signal.SIGABRT,
    signal.SIGSEGV,
    signal.SIGBUS,
    signal.SIGILL,
    signal.SIGFPE,
    signal.SIGTRAP,
)


class RejectedError(CompileError):
    """LLVM refused its input. The arguments are its message, and the index of the source."""

    def __str__(self) -> str:
        return str(self.args[0])


class CrashedError(CompileError):
    """LLVM's process died of a fault of its own, as it would again on this input."""

    def __init__(self, last_words: str) -> None:
        super().__init__(last_words)
        self.last_words = last_words

    def __str__(self) -> str:
        return f"LLVM gave up on this input: {self.last_words}"


class StoppedError(GassError):
    """LLVM's process was killed from outside, which says nothing about the input."""


class _Child:
    def __init__(self) -> None:
        # A file, where a pipe would fill up with warnings and block the child.
        self.log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-S", _SERVER, *map(str, sys.path)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            start_new_session=True,  # Ctrl-C is for the parent to act on
        )
        assert self.process.stdin and self.process.stdout
        self.requests, self.replies = self.process.stdin, self.process.stdout

    def exchange(self, request: tuple[Any, ...]) -> Any:
        self.log.seek(0)
        self.log.truncate()
        data = memoryview(marshal.dumps(request))
        while data:
            data = data[self.requests.write(data) :]
        return marshal.loads(self._read(int.from_bytes(self._read(8), "little")))

    def _read(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            if not (more := self.replies.read(size - len(data))):
                raise EOFError
            data += more
        return data

    def cause_of_death(self, allowance: Allowance) -> GassError:
        if (status := self.process.wait()) == -signal.SIGPROF:
            limit = f"it was stopped at its limit of {allowance.seconds:.0f} s"
            return CompileError(f"LLVM gave up on this input: {limit}")
        if status < 0 and -status not in _FAULTS:
            why = ", perhaps for want of memory" * (status == -signal.SIGKILL)
            return StoppedError(f"LLVM's process was killed by signal {-status}{why}")
        self.log.seek(0)
        lines = self.log.read().decode(errors="replace").strip().splitlines()
        said = "; ".join(_PREAMBLE.sub("", line.strip()) for line in lines[:3])
        return CrashedError(said[:_LONGEST_MESSAGE] or f"it crashed with status {status}")

    def close(self) -> None:
        for file in (self.requests, self.replies, self.log):
            file.close()


_lock = threading.RLock()
_child: _Child | None = None


def start() -> None:
    """Start the child if there is none, without waiting for it to load LLVM."""
    global _child
    with _lock:
        if _child is not None and _child.process.poll() is not None:
            stop()
        if _child is None:
            try:
                _child = _Child()
            except OSError as error:
                raise GassError(f"cannot start a process for LLVM: {error}") from None


@atexit.register
def stop() -> None:
    global _child
    child, _child = _child, None
    if child is not None:
        child.process.kill()
        child.process.wait()
        child.close()


def ask(job: str, subject: str | bytes | list[str], *arguments: object) -> str:
    """Run one of `server.JOBS`, and give the text that it makes."""
    size = sum(map(len, subject)) if isinstance(subject, list) else len(subject)
    allowance = (LLVM_OPTIMISING if job == "optimise" else LLVM_READING).for_input(size)
    with _lock:
        start()
        child = _child
        assert child is not None
        try:
            text, failure = child.exchange((*allowance, job, subject, *arguments))
        except (EOFError, BrokenPipeError):
            error = child.cause_of_death(allowance)
            stop()
            raise error from None
        except BaseException:
            stop()  # interrupted: the next request would get this one's reply
            raise
    if failure:
        raise RejectedError(*failure)
    return str(text)


def _disown() -> None:
    """After a fork, the child process and the lock are still the parent's."""
    global _child, _lock
    _lock = threading.RLock()
    if _child is not None:
        _child.close()
        _child.process.returncode = 0
        _child = None


os.register_at_fork(after_in_child=_disown)
