"""Let several processes share one GPU: each works on the CPU, and then waits for its turn."""

import fcntl
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from gass.tune.runners import GpuRunner

_LOCK = Path(tempfile.gettempdir(), f"gass-benchmarks-{os.getuid()}.lock")


@contextmanager
def gpu_lock():
    with open(_LOCK, "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


class SharedRunner(GpuRunner):
    def run(self, cubin, args):
        with gpu_lock():
            super().run(cubin, args)

    def milliseconds(self, cubins, rounds):
        self.open()
        with gpu_lock():
            return super().milliseconds(cubins, rounds)
