"""Call a rig's methods through any `concurrent.futures.Executor`.

A rig holds the launch's arrays, so each worker is sent it once, when it says that it lacks it.
After a fault, CUDA refuses all further work in that process. So a worker keeps the GPU in a child
process of its own, and replaces the child when a build faults or hangs.
"""

from __future__ import annotations

import os
import pickle
import select
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Final

from gass.errors import GassError, LaunchError
from gass.manager.processes import ChildDiedError, die_with
from gass.tune.rigs import Rig

_PATIENCE: Final = 120.0
"""Seconds, for a call whose length nobody can foresee."""
_START_SECONDS: Final = 60.0
_ATTEMPTS: Final = 2
"""A child that is killed from outside says nothing about the build that it was running."""
_PROTOCOL: Final = 5  # sends arrays without copying them first
_CHILD: Final = "from gass.tune.workers import serve; serve({parent})"


class Workers:
    def __init__(self, executor: Executor, rig: Rig) -> None:
        self._executor, self._rig, self._key = executor, rig, uuid.uuid4().hex

    def start(self, method: str, *args: object, seconds: float = _PATIENCE) -> Callable[[], Any]:
        """Begin a call, and give the function that waits for its result or raises its error."""

        def submit(rig: Rig | None) -> Any:
            # Dask takes calls with equal arguments to have equal results, but timings must be new.
            ticket = uuid.uuid4().hex
            return self._executor.submit(_call, ticket, self._key, rig, method, args, seconds)

        def finish() -> Any:
            known, result = future.result()
            if not known:
                _, result = submit(self._rig).result()
            if isinstance(result, GassError):
                raise result
            return result

        future = submit(None)
        return finish

    def call(self, method: str, *args: object) -> Any:
        return self.start(method, *args)()

    def close(self) -> None:
        """Free this process's GPU. Other workers free theirs with their next rig, or on exit."""
        with _turn:
            if host := _hosts.pop(self._key, None):
                host.stop()


class _Host:
    """A rig, in a worker."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._child: subprocess.Popen[bytes] | None = None
        self._starter = ThreadPoolExecutor(1)
        """A child dies with the thread that started it, and an executor may retire its own."""

    def call(self, method: str, args: tuple[object, ...], seconds: float) -> object:
        if not self._rig.isolated:
            return _attempt(self._rig, method, args)
        for _ in range(_ATTEMPTS):
            try:
                result = self._ask_child(method, args, seconds)
            except (BrokenPipeError, EOFError, pickle.UnpicklingError):
                assert self._child
                result = ChildDiedError(self._child.wait())
            if isinstance(result, GassError):
                self.stop()
            if not isinstance(result, ChildDiedError):
                break
        return result

    def _ask_child(self, method: str, args: tuple[object, ...], seconds: float) -> object:
        if fresh := self._child is None:
            # In a session of its own it does not hear Ctrl-C, after which it still has work to do.
            self._child = self._starter.submit(
                subprocess.Popen,
                [sys.executable, "-P", "-c", _CHILD.format(parent=os.getpid())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,
            ).result()
        assert self._child and self._child.stdin and self._child.stdout
        pickle.dump((self._rig if fresh else None, method, args), self._child.stdin, _PROTOCOL)
        self._child.stdin.flush()
        if not select.select([self._child.stdout], [], [], seconds + fresh * _START_SECONDS)[0]:
            return LaunchError("the kernel did not finish in time")
        return pickle.load(self._child.stdout)

    def stop(self) -> None:
        if self._child:
            with suppress(OSError), self._child as child:
                child.kill()
            self._child = None


_hosts: dict[str, _Host] = {}
_turn = threading.Lock()
"""A worker's threads share a GPU, and would disturb each other's timings."""


def _call(
    ticket: str, key: str, rig: Rig | None, method: str, args: tuple[object, ...], seconds: float
) -> tuple[bool, object]:
    with _turn:
        if key not in _hosts:
            if rig is None:
                return False, None
            while _hosts:
                _hosts.popitem()[1].stop()
            _hosts[key] = _Host(rig)
        return True, _hosts[key].call(method, args, seconds)


def _attempt(rig: Rig, method: str, args: tuple[object, ...]) -> object:
    try:
        return getattr(rig, method)(*args)
    except GassError as error:
        return error


def serve(parent: int) -> None:
    """The child's life: answer calls until the worker goes away."""
    die_with(parent)
    answers, rig = os.fdopen(os.dup(1), "wb"), None
    os.dup2(2, 1)  # a kernel may print
    with suppress(EOFError, BrokenPipeError):
        while True:
            given, method, args = pickle.load(sys.stdin.buffer)
            rig = given or rig
            assert rig is not None
            pickle.dump(_attempt(rig, method, args), answers, _PROTOCOL)
            answers.flush()
