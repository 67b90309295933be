"""Call a runner's methods through any `concurrent.futures.Executor`.

A runner holds the launch's arrays, so each worker is sent it once, when it says that it lacks it.
It keeps the GPU in a child process of its own, and replaces that when a build faults or hangs.
"""

from __future__ import annotations

import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any, Final

from gass.errors import GassError
from gass.manager.processes import ChildDiedError
from gass.runtime.child import Child
from gass.tune.runners import Runner

_TIMEOUT_SECONDS: Final = 120.0
"""For a call whose length nobody can foresee."""
_START_SECONDS: Final = 60.0


class Workers:
    def __init__(self, executor: Executor, runner: Runner) -> None:
        self._executor, self._runner, self._key = executor, runner, uuid.uuid4().hex

    def start(
        self, method: str, *args: object, seconds: float = _TIMEOUT_SECONDS
    ) -> Callable[[], Any]:
        """Begin a call, and give the function that waits for its result or raises its error."""

        def submit(runner: Runner | None) -> Any:
            # Dask takes calls with equal arguments to have equal results, but timings must be new.
            ticket = uuid.uuid4().hex
            return self._executor.submit(_call, ticket, self._key, runner, method, args, seconds)

        def finish() -> Any:
            known, result = future.result()
            if not known:
                _, result = submit(self._runner).result()
            if isinstance(result, GassError):
                raise result
            return result

        future = submit(None)
        return finish

    def call(self, method: str, *args: object) -> Any:
        return self.start(method, *args)()

    def close(self) -> None:
        """Free this process's GPU. Other workers free theirs with their next runner, or on exit."""
        with _gpu_lock:
            if host := _hosts.pop(self._key, None):
                host.stop()


class _Host:
    """A runner, in a worker."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._child: Child | None = None

    def call(self, method: str, args: tuple[object, ...], seconds: float) -> object:
        """An error is returned, not raised: an executor need not preserve it."""
        try:
            if not self._runner.isolated:
                return _invoke(self._runner, method, args)
            # A child that is killed from outside says nothing about the build that it was running.
            with suppress(ChildDiedError):
                return self._ask_child(method, args, seconds)
            return self._ask_child(method, args, seconds)
        except GassError as error:
            return error

    def _ask_child(self, method: str, args: tuple[object, ...], seconds: float) -> object:
        if not (self._child and self._child.alive):
            self._child = Child(self._runner)
            seconds += _START_SECONDS
        return self._child.run(seconds, _invoke, method, args)

    def stop(self) -> None:
        if self._child:
            self._child.stop()


_hosts: dict[str, _Host] = {}
_gpu_lock = threading.Lock()
"""A worker's threads share a GPU, and would disturb each other's timings."""


def _call(
    ticket: str,
    key: str,
    runner: Runner | None,
    method: str,
    args: tuple[object, ...],
    seconds: float,
) -> tuple[bool, object]:
    with _gpu_lock:
        if key not in _hosts:
            if runner is None:
                return False, None
            while _hosts:
                _hosts.popitem()[1].stop()
            _hosts[key] = _Host(runner)
        return True, _hosts[key].call(method, args, seconds)


def _invoke(runner: Runner, method: str, args: tuple[object, ...]) -> object:
    return getattr(runner, method)(*args)
