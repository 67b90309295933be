"""A child process for work on a GPU, so that a fault or a hang costs only one job.

After a fault, CUDA refuses all further work in that process, and a kernel that hangs can only be
ended from outside. So a child is killed when a job fails, and the caller starts another.
"""

from __future__ import annotations

import multiprocessing
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from time import monotonic
from typing import Any, Final, Self

from gass.errors import GassError, LaunchError
from gass.manager.processes import ChildDiedError, die_with

_PROTOCOL: Final = 5  # sends arrays without copying them first
_MAIN: Final = "from gass.runtime.child import serve; serve({parent}, {descriptor})"
_STDERR: Final = 2


class HangError(LaunchError):
    """A job outlasted its time limit."""


class Child:
    """It runs one job at a time, as `job(*state, *args)`. `state` stays in the child between jobs.

    By default the child is a new interpreter, so that the parent may use the driver too. With
    `fork`, it starts at once and has all that the parent has loaded, which must not be the driver.
    """

    def __init__(self, *state: object, fork: bool = False) -> None:
        self._socket, theirs = socket.socketpair()
        self._reader, self._writer = self._socket.makefile("rb"), self._socket.makefile("wb")
        self._unsent_state = () if fork else state
        self._starter = ThreadPoolExecutor(1)
        """A child dies with the thread that started it, and the caller's may be short-lived."""
        with theirs:
            self._process = _fork(theirs, state) if fork else self._spawn(theirs)
        self.alive, self.deadline = True, 0.0

    def _spawn(self, theirs: socket.socket) -> subprocess.Popen[bytes]:
        main = _MAIN.format(parent=os.getpid(), descriptor=theirs.fileno())
        return self._starter.submit(
            subprocess.Popen,
            [sys.executable, "-P", "-c", main],
            stdin=subprocess.DEVNULL,
            stdout=_STDERR,  # a kernel may print
            pass_fds=[theirs.fileno()],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # or it would hear Ctrl-C, after which it may still have work
        ).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def submit(self, seconds: float, job: Callable[..., object], *args: object) -> None:
        self.deadline = monotonic() + seconds
        with suppress(ConnectionError):  # `result` reports a death
            pickle.dump((self._unsent_state, job, args), self._writer, _PROTOCOL)
            self._writer.flush()
        self._unsent_state = ()

    def result(self) -> Any:
        """Any failure stops the child, and is raised as a `GassError`."""
        try:
            if self.has_answered(self.deadline - monotonic()):
                value, error = pickle.load(self._reader)
            else:
                error = HangError("the kernel did not finish in time")
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            error = ChildDiedError(self._wait())
        if error:
            self.stop()
            raise error
        return value

    def run(self, seconds: float, job: Callable[..., object], *args: object) -> Any:
        self.submit(seconds, job, *args)
        return self.result()

    def has_answered(self, within_seconds: float) -> bool:
        return bool(wait([self._socket], max(0, within_seconds)))

    def stop(self) -> None:
        self.alive = False
        self._process.kill()
        self._wait()
        self._starter.shutdown()
        for end in (self._reader, self._writer, self._socket):
            with suppress(ConnectionError):  # a job may be half sent
                end.close()

    def _wait(self) -> int:
        if isinstance(self._process, subprocess.Popen):
            return self._process.wait()
        self._process.join()
        return self._process.exitcode or 0


def first_finished(children: Sequence[Child]) -> Child:
    """The one whose result, or whose deadline, comes first."""
    soonest = min(children, key=lambda child: child.deadline)
    ready = wait([child._socket for child in children], max(0, soonest.deadline - monotonic()))
    return next((child for child in children if child._socket in ready), soonest)


def _fork(theirs: socket.socket, state: tuple[object, ...]) -> BaseProcess:
    args = os.getpid(), theirs.fileno(), state
    process = multiprocessing.get_context("fork").Process(target=serve, args=args, daemon=True)
    process.start()
    return process


def serve(parent: int, descriptor: int, state: tuple[object, ...] = ()) -> None:
    """The child's life: run jobs until the parent goes away."""
    die_with(parent)
    with suppress(EOFError, ConnectionError), socket.socket(fileno=descriptor) as connection:
        reader, writer = connection.makefile("rb"), connection.makefile("wb")
        while True:
            given, job, args = pickle.load(reader)
            state = given or state
            pickle.dump(_attempt(job, *state, *args), writer, _PROTOCOL)
            writer.flush()


def _attempt(job: Callable[..., object], *args: object) -> tuple[object, GassError | None]:
    try:
        return job(*args), None
    except GassError as error:
        return None, error
    except Exception as error:  # its class may not survive the journey
        return None, GassError(f"{type(error).__name__}: {error}")
