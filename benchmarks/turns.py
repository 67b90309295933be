"""Let several processes share one GPU: each works on the CPU, and then waits for its turn."""

import fcntl
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from gass.tune.rigs import GpuRig

_LOCK = Path(tempfile.gettempdir(), f"gass-benchmarks-{os.getuid()}.lock")


@contextmanager
def turn():
    with open(_LOCK, "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


class SharedRig(GpuRig):
    def run(self, cubin, args):
        with turn():
            super().run(cubin, args)

    def milliseconds(self, cubins, rounds):
        self.open()
        with turn():
            return super().milliseconds(cubins, rounds)
