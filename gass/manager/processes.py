"""Child processes that end when their parent does, and whose own death is an error."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any, Final, TypeVar

from gass.errors import GassError

_Result = TypeVar("_Result")

_PR_SET_PDEATHSIG: Final = 1
_prctl: Final = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


class ChildDiedError(GassError):
    """A worker process ended without answering. `status` is negative for a signal."""

    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        how = signal.strsignal(-self.status) if self.status < 0 else f"exit status {self.status}"
        return f"a worker process died ({how})"


def die_with(parent: int) -> None:
    """Have Linux kill this process when the thread of `parent` that started it ends."""
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:  # it has ended already
        os._exit(1)


def run_tool(command: Sequence[str], **options: Any) -> subprocess.CompletedProcess[Any]:
    """As `subprocess.run`."""
    return subprocess.run(command, preexec_fn=partial(die_with, os.getpid()), **options)


def run_forked(tasks: Sequence[Callable[[], _Result]], jobs: int = 1) -> list[_Result]:
    """Each task's result, from up to `jobs` workers, or the error of the first task that fails.

    A `ProcessPoolExecutor` cannot be stopped in mid-task, and hangs if a worker dies in mid-reply.
    """
    fork = multiprocessing.get_context("fork")
    workers: dict[Connection, multiprocessing.context.ForkProcess] = {}
    running: dict[Connection, int] = {}
    waiting = iter(range(len(tasks)))
    replies: dict[int, tuple[Any, Exception | None]] = {}

    def assign(pipe: Connection) -> None:
        if (index := next(waiting, None)) is not None:
            running[pipe] = index
            pipe.send(index)

    def result(index: int) -> Any:
        while index not in replies:
            ready = wait(list(running))[0]
            assert isinstance(ready, Connection)
            try:
                replies[running.pop(ready)] = ready.recv()
                assign(ready)
            except (EOFError, OSError):
                workers[ready].join()
                raise ChildDiedError(workers[ready].exitcode or 0) from None
        value, error = replies.pop(index)
        if error:
            raise error
        return value

    try:
        for _ in range(min(jobs, len(tasks))):
            ours, theirs = fork.Pipe()
            with theirs:
                worker = fork.Process(target=_serve, args=(os.getpid(), theirs, tasks), daemon=True)
                worker.start()
                workers[ours] = worker
                assign(ours)
        return list(map(result, range(len(tasks))))
    finally:
        for pipe, worker in workers.items():
            worker.kill()
            worker.join()
            pipe.close()


def _serve(parent: int, pipe: Connection, tasks: Sequence[Callable[[], object]]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
    die_with(parent)
    while True:
        task = tasks[pipe.recv()]
        try:
            pipe.send((task(), None))
        except Exception as error:
            pipe.send((None, error))
