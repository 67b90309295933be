"""Running compiled batches on a GPU, and keeping them in a folder until there is one.

No module is launched until nvdisasm has decoded it. The launches happen in a child process,
since a fault ruins its CUDA context and a hang must be ended from outside.
"""

from __future__ import annotations

import json
import lzma
import math
import time
from collections import ChainMap, Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

import numpy as np

import gass
from gass.cubin.reader import read_cubin
from gass.runtime import gpu as driver
from gass.runtime.child import Child, HangError
from tools.fuzz.campaign import Compiled, Failure, SeededLaunch, digest
from tools.fuzz.inputs import inputs_for
from tools.support.nvidia import decoding_error

_FORMAT: Final = 2
MODULES_PER_FILE: Final = 25
_MODULES_PER_LISTING: Final = 12
"""nvdisasm is slow to start, and its time grows faster than its input."""
_FORK: Final = False
"""A forked child could not use a driver that its parent has opened."""
_START_SECONDS: Final = 60
_KERNEL_SECONDS: Final = 10
_MOST_FAULTS: Final = 10
_MOST_HANGS: Final = 2


def save(folder: Path, modules: Sequence[Compiled]) -> None:
    """Add a file to the folder. Seeds stand for the inputs, and digests for the outputs."""
    entries = [[m.label, m.arch, len(m.cubin), m.launches] for m in modules]
    index = json.dumps({"format": _FORMAT, "modules": entries}).encode()
    data = b"".join([index, b"\n", *(module.cubin for module in modules)])
    words = {"id": lzma.FILTER_LZMA2, "preset": 4, "lc": 0, "lp": 4, "pb": 4}  # of 16 bytes
    folder.mkdir(parents=True, exist_ok=True)
    name = f"{modules[0].label}-{modules[0].launches[0].seed}.xz"
    (folder / name).write_bytes(lzma.compress(data, filters=[words]))


def load(folder: Path) -> Iterator[Compiled]:
    for path in sorted(folder.glob("*.xz")):
        head, _, cubins = lzma.decompress(path.read_bytes()).partition(b"\n")
        index, start = json.loads(head), 0
        if index["format"] != _FORMAT:
            raise gass.GassError(f"{path} has format {index['format']}, not {_FORMAT}")
        for label, arch, size, launches in index["modules"]:
            yield Compiled(
                label, arch, cubins[start : start + size], [SeededLaunch(*x) for x in launches]
            )
            start += size


def undecodable(modules: Sequence[Compiled], jobs: int) -> dict[int, Failure]:
    """nvdisasm's complaints, by the module's place in the list."""

    def complaints(start: int) -> dict[int, Failure]:
        group = modules[start : start + _MODULES_PER_LISTING]
        return {
            at: Failure(module.label, module.launches[0].seed, "batch undecodable", said)
            for at, module in enumerate(
                group if decoding_error([m.cubin for m in group]) else (), start
            )
            if (said := decoding_error([module.cubin]))
        }

    with ThreadPoolExecutor(jobs) as pool:
        return dict(ChainMap(*pool.map(complaints, range(0, len(modules), _MODULES_PER_LISTING))))


@dataclass
class Launcher:
    """It gives up after a few faults or hangs, each of which costs a new process."""

    jobs: int = 1
    deadline: float = math.inf
    """By `time.monotonic`."""
    launched: Counter[str] = field(default_factory=Counter)
    """By label."""
    _failed: Counter[str] = field(default_factory=Counter)

    def _goes_on(self) -> bool:
        worn = self._failed["GPU fault"] >= _MOST_FAULTS or self._failed["hang"] >= _MOST_HANGS
        return not worn and time.monotonic() < self.deadline

    def launch(self, modules: Sequence[Compiled]) -> list[Failure]:
        refused = undecodable(modules, self.jobs) if self._goes_on() else {}
        sound = (module for at, module in enumerate(modules) if at not in refused)
        pending = deque((module, launch) for module in sound for launch in module.launches)
        failures = list(refused.values())
        while pending and self._goes_on():
            with Child(_Device(), fork=_FORK) as child:
                child.run(_START_SECONDS, _Device.open, pending[0][0].cubin)
                while pending and child.alive and self._goes_on():
                    module, launch = pending.popleft()
                    self.launched[module.label] += 1
                    if verdict := _verdict(child, module.cubin, launch):
                        failures.append(Failure(module.label, launch.seed, *verdict))
                        self._failed[verdict[0]] += 1
        return failures


def _verdict(child: Child, cubin: bytes, launch: SeededLaunch) -> tuple[str, str] | None:
    try:
        found = child.run(_KERNEL_SECONDS, _Device.run, cubin, launch)
    except HangError as error:
        return "hang", str(error)
    except gass.LaunchError as error:
        return "GPU fault", str(error)
    return None if found == launch.digest else ("wrong result", "on the GPU")


class _Device:
    """In the child. Kernels share buffers, and a module stays loaded until the next is needed."""

    def open(self, cubin: bytes) -> None:
        driver.find_gpu(read_cubin(cubin).target).make_current()
        sample, never_closed = inputs_for(0), ExitStack()
        self._table = driver.allocate(sample.table.nbytes, never_closed)
        self._out = driver.allocate(sample.out.nbytes, never_closed)
        self._module: driver.Module | None = None

    def run(self, cubin: bytes, launch: SeededLaunch) -> str:
        """The digest of the output."""
        if self._module and self._module.cubin != cubin:
            self._module.unload()
            self._module = None
        self._module = self._module or driver.Module(cubin)
        function, inputs = self._module.function(f"k{launch.seed}"), inputs_for(launch.seed)
        driver.copy_to_gpu(self._table, inputs.table)
        driver.copy_to_gpu(self._out, inputs.out)
        parameters = driver.Parameters([self._table, self._out, self._out, *inputs.by_value])
        function.bind((launch.grid, 1, 1), (launch.block, 1, 1), parameters)()
        driver.call("cuCtxSynchronize")
        return digest(driver.copy_from_gpu(np.empty_like(inputs.out), self._out))
